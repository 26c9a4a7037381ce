"""What both ends agree on before the first report, and the state that they share after each."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.checkpoint import read_checkpoint
from ...core.geometry import Panel
from .atoms import AtomGrid
from .features import HISTORY, INNOVATIONS, TRENDS
from .points import LAW
from .position_prior import kernels

WEIGHTS_FILE = Path(__file__).with_name("weights.npz")
# The forecast gives the coefficients of the last report's time but one, of the last report's, and of the next one's.
TIMES = 3
_MOST_ATOMS = 512


class Weights(NamedTuple):
    """The kernels of two networks, each with its bias as the last row, and the parameters of the position prior."""

    forecast: list[np.ndarray]
    newcomer: list[np.ndarray]
    position: np.ndarray

    @staticmethod
    def of(arrays: list[np.ndarray]) -> "Weights":
        return Weights(arrays[:3], arrays[3:6], arrays[6])

    def arrays(self) -> list[np.ndarray]:
        return [*self.forecast, *self.newcomer, self.position]


@functools.cache
def shipped_weights() -> Weights:
    return Weights.of(read_checkpoint(WEIGHTS_FILE).weights)


class Track(NamedTuple):
    """The gNB's state, of which the UE keeps a copy. The first axis of every array is the batch, and is left out here.

    Only the first `size` atoms are in use. Coefficients are in steps.
    """

    size: np.ndarray
    reports: np.ndarray  # how many have been read
    missed: np.ndarray  # how many have been lost since the last one
    error_level: np.ndarray  # of the last report's squared error in steps, in octaves
    step: np.ndarray  # of the quantiser, or 0 before the first report
    newcomers: np.ndarray  # the running mean of the atoms that a report adds
    atoms: np.ndarray  # [atom, axis]
    ages: np.ndarray  # [atom], in reports
    past: np.ndarray  # [atom, HISTORY + INNOVATIONS, stream]
    trends: np.ndarray  # [atom, TRENDS]
    bases: np.ndarray  # [atom + 1, eigenvector, stream]: the last is for new atoms
    means: np.ndarray  # [atom, stream]: the forecast for the next report
    laws: np.ndarray  # [atom, eigenvector, LAW]
    gains: np.ndarray  # [atom, TIMES, stream]: the coefficients around the last report's time, less their Doppler
    turns: np.ndarray  # [atom]: that Doppler, as a phasor for one period

    def user(self, index: int) -> "Track":
        """Views of one user's entries."""
        return Track(*(field[index, ...] for field in self))

    def copy(self) -> "Track":
        return Track(*(field.copy() for field in self))


class Model:
    """The sizes, tables and weights for reports of `bits` bits on `rows` rows of a channel."""

    def __init__(self, panel: Panel, pilots: int, rows: int, bits: int, weights: Weights) -> None:
        self.grid, self.weights, self.bits = AtomGrid(panel, pilots), weights, bits
        self.polarizations, self.streams = panel.polarizations, rows * panel.polarizations
        self.dimensions = math.prod(self.grid.shape)
        self.root_size = math.sqrt(self.dimensions * self.streams)
        self.capacity = min(self.dimensions, _MOST_ATOMS, 24 + int(0.8 * bits / math.sqrt(self.streams)))
        self.kernels = kernels(weights.position, self.grid.sizes)
        # For a first look on a coarse grid: the likeliest offset nearby.
        self.coarse_kernels = self.kernels.copy()
        for axis, size in enumerate(self.grid.sizes):
            moved = [np.roll(self.kernels[:, axis, :size], offset, axis=1) for offset in range(-2, 3)]
            self.coarse_kernels[:, axis, :size] = np.max(moved, axis=0)

    def start(self, batch: int) -> Track:
        """The state before the first report."""
        atoms, streams = self.capacity, self.streams

        def zeros(dtype: type, *shape: int) -> np.ndarray:
            return np.zeros((batch, *shape), dtype)

        track = Track(
            size=zeros(np.int64),
            reports=zeros(np.int64),
            missed=zeros(np.int64),
            error_level=zeros(np.int64),
            step=zeros(np.float64),
            newcomers=zeros(np.float64),
            atoms=zeros(np.int32, atoms, 3),
            ages=zeros(np.int32, atoms),
            past=zeros(np.complex64, atoms, HISTORY + INNOVATIONS, streams),
            trends=zeros(np.float32, atoms, TRENDS),
            bases=zeros(np.complex64, atoms + 1, streams, streams),
            means=zeros(np.complex64, atoms, streams),
            laws=zeros(np.float32, atoms, streams, LAW),
            gains=zeros(np.complex64, atoms, TIMES, streams),
            turns=zeros(np.complex64, atoms),
        )
        # Paths mostly keep a vertical or horizontal polarisation: the sum or the difference of the two slants.
        slants = np.array([[1, 1], [1, -1]]) * math.sqrt(0.5) if self.polarizations == 2 else np.ones((1, 1))
        track.bases[:, -1] = np.kron(np.eye(streams // self.polarizations), slants)
        return track
