"""A known resource grid: sending it through a channel, and estimating the channel from what arrives."""

from dataclasses import dataclass

import numpy as np

from csiloop.components.arrays import power


@dataclass(frozen=True, eq=False)
class ReferenceSignal:
    """What each port sends: `values` [port, symbol, tone] on `subcarriers` [tone], and nothing elsewhere.

    Every `block` successive tones give one estimate per port. The ports are orthogonal within a block.
    """

    subcarriers: np.ndarray
    values: np.ndarray
    block: int = 1

    def transmit(self, channel: np.ndarray) -> np.ndarray:
        """[user, receiver, port, tone] -> the received grid [user, receiver, symbol, tone]."""
        ports, symbols, tones = self.values.shape
        if ports == 1:
            return channel * self.values[0]
        by_tone = np.ascontiguousarray(channel.reshape(-1, ports, tones).transpose(2, 0, 1))
        received = by_tone @ np.ascontiguousarray(self.values.transpose(2, 0, 1))
        return np.ascontiguousarray(received.transpose(1, 2, 0)).reshape(*channel.shape[:2], symbols, tones)

    def estimate(self, received: np.ndarray) -> np.ndarray:
        """Least squares, which despreads: [user, receiver, symbol, tone] -> [user, receiver, port, block]."""
        ports, symbols, tones = self.values.shape
        blocks = tones // self.block
        values = self.values.reshape(ports, symbols, blocks, self.block)
        weights = values.conj() / power(values).sum(axis=(1, 3), keepdims=True)
        if ports == self.block == 1:
            matched = received * weights[0, ..., 0]
            return matched if symbols == 1 else matched.sum(axis=2, keepdims=True)
        by_block = received.reshape(-1, symbols, blocks, self.block).transpose(2, 0, 1, 3)
        weights = np.ascontiguousarray(weights.transpose(2, 1, 3, 0)).reshape(blocks, -1, ports)
        estimates = np.ascontiguousarray(by_block).reshape(blocks, -1, symbols * self.block) @ weights
        return np.ascontiguousarray(estimates.transpose(1, 2, 0)).reshape(*received.shape[:2], ports, blocks)
