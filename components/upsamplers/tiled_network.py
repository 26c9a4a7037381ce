"""The base of the anti-aliasing paper's four networks, which work on tiles of eight antennas or beams."""

from typing import Any, ClassVar

import numpy as np
from keras import ops

from ..core.arrays import Array
from ..core.learned import Example, Learned, root_loss
from ..core.tiles import TILE
from .base import Observation, Upsampler, normalize


class TiledUpsampler(Learned, Upsampler):
    """A fully convolutional upsampler. A subclass defines `reconstruct`, `tile_error` and `training_inputs`."""

    needs_noise_var = False
    takes_tensors = True
    fewest_pilots = 4
    mixed_fits: ClassVar[tuple[str, ...]] = ("pilot_spacing_khz",)

    def fits(self) -> dict[str, Any]:
        return {"pilot_spacing_khz": round(self.grid.pilot_step * self.grid.spacing_hz / 1e3)}

    def upsample(self, observation: Observation) -> Array:
        return self.reconstruct(observation, training=False)

    def upsample_in_training(self, observation: Observation) -> Array:
        return self.reconstruct(observation, training=True)

    def reconstruct(self, observation: Observation, training: bool) -> Array:
        """The channel [batch, rx, port, subcarrier]. `training` picks the convolutions with the faster gradient."""
        raise NotImplementedError

    def tile_error(self, inputs: dict[str, Array], training: bool) -> Array:
        """An estimate of each sample's NMSE, as a ratio, from some of its tiles, [batch]."""
        raise NotImplementedError

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        error = self.tile_error(inputs, training)
        return root_loss(error) if training else error


def observe(example: Example) -> tuple[Observation, np.ndarray]:
    """The first UE antenna's observation, and its channel on the same scale, [batch, port, subcarrier]."""
    uplink = None if example.uplink is None else example.uplink[:, :1]
    observation, scale = normalize(example.source[:, :1], uplink, example.noise_var, example.uplink_noise_var)
    return observation, example.target[:, 0] * (1 / scale[:, 0])


def tile_rows(tiles: np.ndarray, rows: int) -> np.ndarray:
    """The rows [batch, 8] of the numbered `tiles` [batch]. A last tile that is not full overlaps the one before."""
    size = min(TILE, rows)
    return np.minimum(tiles * TILE, rows - size)[:, None] + np.arange(size)


def random_tile_rows(batch: int, rows: int, rng: np.random.Generator) -> np.ndarray:
    return tile_rows(rng.integers(-(-rows // TILE), size=batch), rows)


def take_rows(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Picks each sample's own `rows` [batch, n] from `x` [batch, row, ...]."""
    return x[np.arange(len(x))[:, None], rows]


def mean_squared_error(estimate: Array, target: Array) -> Array:
    """The mean of |estimate − target|² for each sample: planes [batch, row, position, 2] -> [batch]."""
    return 2 * ops.mean(ops.square(estimate - target), axis=(1, 2, 3))
