"""SRISTA-Net (Lin et al., section V-C)."""

import numpy as np
from keras import ops

from ..core.arrays import Array
from ..core.tiles import TILE, ConvStack, level, to_tiles
from .base import Observation
from .istanet import ISTANet, Phase
from .srcsinet import bandpass_design

# Brings the power of a tap to about the uplink's scale.
ESTIMATE_GAIN = 40.0


class AssistedPhase(Phase):
    """A phase with the reciprocity block: the uplink's mask Φ, and the weight W that says where to trust it."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.built = False
        self.bandpass = bandpass_design((8, 4), threshold=0.4, slope=4)
        self.trust = ConvStack(2, [(5, 5, width // 2), (5, 5, 1)], "relu")
        self.trust.start_as(1, np.zeros((1, 1)), bias=1.0)
        self.built = True

    def mask(self, uplink: Array, training: bool = False) -> Array:
        return ops.sigmoid(self.bandpass(uplink, training=training))

    def assist(self, tiles: Array, uplink: Array | None, training: bool) -> Array:
        """Applies the uplink's mask wherever it is trusted (equation 9)."""
        real, imag = ops.split(ops.square(tiles), 2, axis=3)
        trust = self.trust(ops.concatenate([uplink, level(ESTIMATE_GAIN * (real + imag))], axis=3), training=training)
        # Max pooling over three delays, with the tile's beams as channels.
        pooled = ops.max_pool(ops.reshape(trust, (-1, tiles.shape[1], TILE)), 3, 1, "same", "channels_last")
        passed = 1 - ops.sigmoid(ops.expand_dims(pooled, 3)) * (1 - self.mask(uplink, training))
        return tiles * ops.concatenate([passed, passed], axis=3)


class SRISTANet(ISTANet):
    """ISTA-Net with a mask learned from the uplink in every phase. Takes any pilots.

    The defaults are the paper's size, 215,000 parameters.
    """

    needs_uplink = True
    phase_class = AssistedPhase

    def passband(self, observation: Observation) -> np.ndarray:
        """The phases' mean mask for the first UE antenna, [batch, beam, tap], on the axes of `to_beam_delay`."""
        uplink = to_tiles(self._inputs(observation)["uplink"])
        mask = sum(phase.mask(uplink) for phase in self.network.phases) / self.phases
        return self.window.passband(mask, observation.pilots.shape[1])

    def _inputs(self, observation: Observation) -> dict[str, Array]:
        return super()._inputs(observation) | {"uplink": self.window.uplink_level(observation)}
