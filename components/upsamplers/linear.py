"""Linear interpolation between pilots."""

import numpy as np

from ..core.arrays import Array, like, namespace, scaled
from ..core.grid import PilotGrid
from .base import Observation, Upsampler


class Linear(Upsampler):
    """Joins each port's pilots with straight lines, and holds the outermost ones to the edges of the band."""

    needs_noise_var = False
    takes_tensors = True

    def upsample(self, observation: Observation) -> Array:
        return interpolate(observation.pilots, self.grid)


def interpolate(pilots: Array, grid: PilotGrid) -> Array:
    """[batch, rx, port, pilot] -> [batch, rx, port, subcarrier], with each port's pilots where they really sit."""
    xp, ports = namespace(pilots), pilots.shape[-2]
    mix, offsets = grid.port_sampling(ports)
    position = np.interp(np.arange(grid.subcarriers) - offsets[:, None], grid.downlink, np.arange(grid.pilots))
    first = np.arange(ports)[:, None] * grid.pilots
    unpaired = xp.matmul(like(mix, pilots), pilots) if grid.paired else pilots
    flat = xp.reshape(unpaired, (-1, pilots.shape[1], ports * grid.pilots))
    below, above = (xp.take(flat, first + side(position).astype(int), axis=-1) for side in (np.floor, np.ceil))
    lines = below + scaled(above - below, like((position % 1).astype(np.float32), pilots))
    return xp.matmul(like(mix, pilots), lines) if grid.paired else lines
