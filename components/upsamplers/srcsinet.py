"""SRCsiNet (Lin et al., section IV)."""

import keras
import numpy as np
from keras import ops

from ..core.arrays import Array, adjoint, like
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from ..core.learned import Example
from ..core.tiles import (
    ConvStack,
    from_planes,
    from_tiles,
    level,
    real_form,
    residual_stack,
    row_order,
    times,
    to_planes,
    to_tiles,
)
from .base import Observation
from .delay_window import TAP_GAIN, DelayWindow
from .tiled_network import TiledUpsampler, mean_squared_error, observe, random_tile_rows, take_rows


def bandpass_design(widths: tuple[int, int], threshold: float, slope: float) -> ConvStack:
    """Takes the uplink's `level` to a mask's logit. It starts as UL Masking, with a soft edge at R = `threshold`."""
    stack = ConvStack(1, [(3, 7, widths[0]), (3, 5, widths[1]), (3, 3, 1)], "relu")
    stack.start_as(0, np.ones((1, 1)))
    stack.start_as(1, np.full((1, 1), 2.0))
    stack.start_as(2, np.full((1, 1), slope / 2), bias=-slope * float(level(np.float32(threshold**2))))
    return stack


class SRCsiNetwork(keras.layers.Layer):
    def __init__(self, mask_widths: tuple[int, int], refiner_widths: tuple[int, int]) -> None:
        super().__init__()
        refiner = [(9, 9, refiner_widths[0]), (1, 1, refiner_widths[1]), (5, 5, 2)]
        self.bandpass = bandpass_design(mask_widths, threshold=1.5, slope=6)
        self.beam_delay_refiner = residual_stack(2, refiner, "tanh", pace=0.3)
        self.antenna_frequency_refiner = residual_stack(2, refiner, "tanh", pace=0.3)
        self.built = True


class SRCsiNet(TiledUpsampler):
    """Repeats the aliased delays, keeps the copies that a mask learned from the uplink passes, and refines the rest.

    The defaults are the paper's size, 6,989 parameters.
    """

    needs_uplink = True

    def __init__(
        self,
        panel: Panel,
        grid: PilotGrid,
        mask_widths: tuple[int, int] = (8, 4),
        refiner_widths: tuple[int, int] = (16, 8),
        window_us: float = 21.0,
        oversampling: float = 1.25,
    ) -> None:
        super().__init__(panel, grid)
        if not grid.is_uniform:
            raise CsiloopError("srcsinet needs evenly spaced pilots; sristanet takes virtual pilots")
        self.mask_widths, self.refiner_widths = mask_widths, refiner_widths
        self.window_us, self.oversampling = window_us, oversampling
        self.window = DelayWindow(panel, grid, window_us, oversampling)
        gain = TAP_GAIN**2 * grid.pilot_step / (grid.subcarriers * oversampling)
        self._true_peaks = real_form(gain * adjoint(self.window.to_pilots))
        self._to_antennas = adjoint(self.window.beams)[row_order(panel)]
        self.adopt(SRCsiNetwork(mask_widths, refiner_widths))

    def reconstruct(self, observation: Observation, training: bool) -> Array:
        refined = self._refine(*self._pictures(observation), self._to_antennas, training)
        channel = ops.take(from_planes(refined), np.argsort(row_order(self.panel)), axis=1)
        return ops.reshape(channel, (-1, *observation.pilots.shape[1:3], self.grid.subcarriers))

    def passband(self, observation: Observation) -> np.ndarray:
        """The mask for the first UE antenna, [batch, beam, tap], on the axes of `to_beam_delay`."""
        mask = ops.sigmoid(self.network.bandpass(to_tiles(self._pictures(observation)[1])))
        return self.window.passband(mask, observation.pilots.shape[1])

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        observation, target = observe(example)
        repeated, uplink = self._pictures(observation)
        rows = random_tile_rows(len(target), self.panel.ports, rng)
        target = to_planes(take_rows(target, row_order(self.panel)[rows]))
        return {"repeated": repeated, "uplink": uplink, "to_antennas": self._to_antennas[rows], "target": target}

    def tile_error(self, inputs: dict[str, Array], training: bool) -> Array:
        estimate = self._refine(inputs["repeated"], inputs["uplink"], inputs["to_antennas"], training)
        return mean_squared_error(estimate, inputs["target"])

    def _pictures(self, observation: Observation) -> tuple[Array, Array]:
        """The picture with every alias of each path (the paper's "true peak recovery"), and the uplink's level."""
        window = self.window
        repeated = window.from_rows(times(window.measured(observation.pilots), self._true_peaks))
        return repeated, window.uplink_level(observation)

    def _refine(self, repeated: Array, uplink: Array, to_antennas: Array, training: bool = False) -> Array:
        """The channel at the rows of `to_antennas` [(batch,) antenna, beam], as [batch, antenna, subcarrier, 2]."""
        network = self.network
        x = ops.multiply(ops.sigmoid(network.bandpass(to_tiles(uplink), training=training)), to_tiles(repeated))
        x = from_tiles(x + network.beam_delay_refiner(x, training=training), self.panel.ports)
        x = to_tiles(self.window.to_band(to_planes(ops.matmul(like(to_antennas, x), from_planes(x)))))
        return from_tiles(x + network.antenna_frequency_refiner(x, training=training), to_antennas.shape[-2])
