"""SRCNN (Dong et al.) as a CSI upsampler (Lin et al., section VI-C)."""

from typing import Any

import numpy as np
from keras import ops

from ..core.arrays import Array, namespace
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from ..core.learned import Example
from ..core.tiles import from_planes, from_tiles, residual_stack, row_order, to_planes, to_tiles
from .base import Observation
from .linear import interpolate
from .tiled_network import TiledUpsampler, mean_squared_error, observe, random_tile_rows, take_rows


class SRCNN(TiledUpsampler):
    """Corrects the linearly interpolated channel as if it were a blurred image of antennas by subcarriers.

    The defaults are the paper's size, 63,266 parameters.
    """

    mixed_fits = ()

    def __init__(self, panel: Panel, grid: PilotGrid, widths: tuple[int, int] = (64, 32)) -> None:
        super().__init__(panel, grid)
        self.widths = widths
        self.adopt(residual_stack(2, [(9, 9, widths[0]), (5, 5, widths[1]), (5, 5, 2)], "relu"))

    def fits(self) -> dict[str, Any]:
        # The kernels count subcarriers, and undo one pattern of interpolation errors.
        return super().fits() | {"pilot_step": self.grid.pilot_step, "even_pilots": self.grid.is_uniform}

    def reconstruct(self, observation: Observation, training: bool) -> Array:
        blurred, order = interpolate(observation.pilots, self.grid), row_order(self.panel)
        xp = namespace(blurred)
        images = to_planes(xp.take(xp.reshape(blurred, (-1, *blurred.shape[2:])), order, axis=1))
        sharp = self._sharpen(images, training)
        return ops.reshape(ops.take(from_planes(sharp), np.argsort(order), axis=1), (-1, *blurred.shape[1:]))

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        observation, target = observe(example)
        ports = row_order(self.panel)[random_tile_rows(len(target), self.panel.ports, rng)]
        channels = {"blurred": interpolate(observation.pilots, self.grid)[:, 0], "target": target}
        return {name: to_planes(take_rows(channel, ports)) for name, channel in channels.items()}

    def tile_error(self, inputs: dict[str, Array], training: bool) -> Array:
        return mean_squared_error(self._sharpen(inputs["blurred"], training), inputs["target"])

    def _sharpen(self, planes: Array, training: bool = False) -> Array:
        tiles = ops.convert_to_tensor(to_tiles(planes))
        return from_tiles(tiles + self.network(tiles, training=training), planes.shape[1])
