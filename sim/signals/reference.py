"""A known resource grid: sending it through a channel, and estimating the channel from what arrives."""

from dataclasses import dataclass

import numpy as np

from csiloop.components.core.arrays import power


@dataclass(frozen=True, eq=False)
class ReferenceSignal:
    """Each pilot is a small block of tones and symbols, within which the ports are orthogonal.

    On `subcarriers` [tone, pilot], a port sends `covers` [tone, symbol, port] times `sequence` [tone, symbol, pilot].
    """

    subcarriers: np.ndarray
    covers: np.ndarray
    sequence: np.ndarray

    def transmit(self, channel: np.ndarray) -> np.ndarray:
        """[..., port, flattened subcarriers] -> the received grid [..., tone, symbol, pilot]."""
        by_tone = channel.reshape(*channel.shape[:-1], *self.subcarriers.shape).swapaxes(-2, -3)
        if self.covers.shape[-1] == 1:
            return by_tone * (self.covers * self.sequence)
        received = self.covers @ by_tone
        received *= self.sequence
        return received

    def estimate(self, received: np.ndarray) -> np.ndarray:
        """Least squares, which despreads: [..., tone, symbol, pilot] -> [..., port, pilot]."""
        covers, sequence = (part.reshape(-1, part.shape[-1]) for part in (self.covers, self.sequence))
        elements = received.reshape(*received.shape[:-3], *sequence.shape)
        gain = 1 / (power(covers).T @ power(sequence))
        if covers.size == 1:
            return elements * ((covers * sequence).conj() * gain)
        return covers.conj().T @ (elements * sequence.conj()) * gain
