"""The weights of beamformed ports: how a UE finds them, and how the gNB turns them into precoders."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from csiloop.components.core.arrays import adjoint, delay_phasors, phasor, power, rms
from csiloop.components.precoders import right_singular_vectors

from ..signals.beams import Beams
from .messages import Decoded
from .source import ReportSource

_TIMING_OVERSAMPLING = 8
_REFITS = 6
_RESOURCE_BLOCK = 12
# Layers that the panel makes nearly parallel are not pulled apart by more than this factor.
_MOST_STRETCH = 10


@dataclass(frozen=True)
class PortSource(ReportSource):
    """A UE on beamformed ports. Its report has `frequencies` subbands, and 1 or 2 neighbouring `delays`.

    The gNB has moved every path to one delay, so the UE filters over the whole band, and needs no interpolation.
    """

    frequencies: int = 1
    delays: int = 1

    def precoders(self, pilots: np.ndarray, rank: int, noise_var: np.ndarray | float = 0) -> np.ndarray:
        """[user, rx, beamformed port, pilot] -> the weights to quantise, [user, layer, beamformed port, subband]."""
        (users, rx, ports, _), scale = pilots.shape, rms(pilots)
        # A port at the second delay is fitted as one more port.
        by_delay = self.at_tones(pilots / scale)[:, :, None] * self._delay_phases[:, None, self.tone_subbands]
        channel = np.moveaxis(by_delay.reshape(users, rx, -1, self.grid.pilots), 3, 1)
        weights = _fit_weights(channel, rank, noise_var / scale.ravel().astype(float) ** 2)
        return np.einsum("udpl,ds->ulps", weights.reshape(users, -1, ports, rank), self._delay_phases)

    def at_tones(self, pilots: np.ndarray, noise_var: np.ndarray | float = 0) -> np.ndarray:
        """The pilots without the links' timing offset: the UE's timing loop puts most power on the report's delays."""
        size = _TIMING_OVERSAMPLING * self.grid.pilots
        by_delay = (np.fft.ifft(pilots * phases, size) for phases in self._delay_phases[:, self.tone_subbands])
        captured = np.sum([power(taps).sum(axis=(1, 2)) for taps in by_delay], axis=0)
        timing = np.fft.fftfreq(size, self.grid.pilot_step)[captured.argmax(axis=1)]
        by_port = delay_phasors(-timing, np.array(self.grid.port_offsets or [0]))
        return pilots * by_port[:, None, :, None] * delay_phasors(-timing, self.tones)[:, None, None]

    def on_panel(self, decoded: Decoded, beams: Beams) -> Decoded:
        """At the gNB: decoded weights W -> the precoders F(k)·W at unit norm, one for each resource block."""
        weights, subbands = decoded.values[:, 0], self.feedback.subbands(self.grid)[1]
        starts = np.arange(0, self.grid.subcarriers, _RESOURCE_BLOCK)
        middles = np.minimum(starts + _RESOURCE_BLOCK // 2, self.grid.subcarriers - 1)
        precoders = beams.panel_weights(weights[..., subbands[middles]], middles)

        at_pilots = weights[..., self.tone_subbands]
        sent = beams.panel_weights(at_pilots, self.tones + round(np.mean(self.grid.port_offsets or 0)))
        left, spread, _ = np.linalg.svd(np.moveaxis(sent / _norms(sent), 3, 1), full_matrices=False)
        orthogonalizer = (left / np.maximum(spread, 1 / _MOST_STRETCH)[..., None, :]) @ adjoint(left)
        port_weights = np.moveaxis(orthogonalizer @ np.moveaxis(at_pilots / _norms(sent), 3, 1), 1, 3)
        return decoded._replace(values=(precoders / _norms(precoders))[:, None], port_weights=port_weights)

    @cached_property
    def tones(self) -> np.ndarray:
        return np.array(self.grid.downlink)

    @cached_property
    def tone_subbands(self) -> np.ndarray:
        """The report's subband of each pilot."""
        return self.feedback.subbands(self.grid)[1][self.tones]

    @cached_property
    def subbands(self) -> np.ndarray:
        """Which of the gNB's precoders serves each subcarrier."""
        return np.arange(self.grid.subcarriers) // _RESOURCE_BLOCK

    @cached_property
    def _delay_phases(self) -> np.ndarray:
        """What the report's delays turn a weight by, [delay, subband]."""
        return phasor(2 * np.pi * np.outer(np.arange(self.delays), np.arange(self.frequencies)) / self.frequencies)


def _fit_weights(channel: np.ndarray, rank: int, noise_var: np.ndarray) -> np.ndarray:
    """Weights for the whole band: [user, pilot, rx, port] -> [user, port, layer].

    They start as the eigenvectors of the band's mean channel. A receiver may combine its antennas anew at each pilot,
    with any phase, so the combiners and the weights are then fitted to each other in turn.
    """
    weights = right_singular_vectors(channel.mean(axis=1), rank)
    for _ in range(_REFITS):
        received = channel @ weights[:, None]
        mean = received.mean(axis=1, keepdims=True)
        # Of a pilot's difference from the mean, only the share that is not noise is followed.
        spread = power(received - mean).mean(axis=(1, 2), keepdims=True)
        signal_share = np.maximum(1 - noise_var[:, None, None, None] / (spread + 1e-20), 0).astype(np.float32)
        combiners, triangle = np.linalg.qr(mean + signal_share * (received - mean))
        combiners *= np.where(np.diagonal(triangle, axis1=2, axis2=3).real < 0, -1, 1)[:, :, None]
        weights = (adjoint(channel) @ combiners).sum(axis=1)
        weights /= _norms(weights, axis=1)
    return weights


def _norms(x: np.ndarray, axis: int = 2) -> np.ndarray:
    return np.linalg.norm(x, axis=axis, keepdims=True) + np.float32(1e-20)
