"""The UE's search for new atoms: a matching pursuit that weighs what an atom gains against the bits of its position."""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import power
from . import atoms
from .model import Model
from .position_prior import terms

# The first look is at every fourth point of the grid, which is two for each beam or tap.
STRIDE = 4
# The second is at these offsets from its peak.
REACH = np.arange(-3, 4)
_ATTEMPTS = 3


class Found(NamedTuple):
    """An atom's coefficients [stream], and the bits of its position."""

    coefficients: np.ndarray
    bits: float


def first_look_atoms(model: Model, size: int) -> int:
    """Against how many of `size` atoms the first look reckons novelty: fewer on a large grid, to bound the work."""
    return min(size, 96, 2**17 // model.dimensions)


class AtomSearch:
    """Finds one atom after another in `residual` [stream, element, pilot], which the first `size` atoms leave.

    An atom gains the power of its match with the residual, divided by its novelty: the share of it that the earlier
    atoms lack. Without that division the search would miss the atoms that correct a close neighbour.
    """

    def __init__(self, model: Model, listed: np.ndarray, upper: np.ndarray, size: int, residual: np.ndarray) -> None:
        """`listed` and `upper` get the atoms that are accepted."""
        self.model, self.grid, self.listed, self.upper, self.size = model, model.grid, listed, upper, size
        self.residual = residual
        # Each row gives one vector of the basis from the atoms.
        self._inverse = np.zeros(upper.shape, np.float32)
        self._inverse[:size, :size] = np.linalg.inv(upper[:size, :size]).T
        self._coarse = [np.arange(0, fine, STRIDE) for fine in self.grid.sizes]
        self._matches = self._correlations(residual, self._coarse)
        self._novelty = self._novelties(self._coarse, first_look_atoms(model, size))
        self._terms = terms(listed[:size])
        self._chances = self._coarse_chances(slice(None))

    def best(self, price: float) -> Found | None:
        """The atom that gains most, when a bit of its position costs `price` in squared error."""
        merit = power(self._matches).sum(axis=0) / (np.abs(self._novelty) + 2 * atoms.LEAST_NOVELTY)
        merit += np.float32(price) * np.log2(self._chances)
        for _ in range(_ATTEMPTS):
            peak = np.unravel_index(merit.argmax(), merit.shape)
            near = [(STRIDE * at + REACH[:fine]) % fine for at, fine in zip(peak, self.grid.sizes, strict=True)]
            matches, novelty = self._correlations(self.residual, near), self._novelties(near, self.size)
            gain = power(matches).sum(axis=0) / np.where(novelty > atoms.LEAST_NOVELTY, novelty + 0.01, -1e-9)
            bits = -np.log2(self._joint(self.model.kernels, near, slice(None)) / self._total_weight)
            place = np.unravel_index((gain - price * bits).argmax(), bits.shape)
            self.listed[self.size] = [points[at] for points, at in zip(near, place, strict=True)]
            atoms.extend(self.upper, self.listed, self.grid.overlaps, self.size, self.size + 1)
            if (length := self.upper[self.size, self.size]) ** 2 >= atoms.LEAST_NOVELTY:
                return Found(matches[:, *place] / length, bits[place])
            merit[peak] = -np.inf
        return None

    def accept(self, found: Found) -> None:
        """Takes the atom that `best` last returned out of the residual."""
        self.size += 1
        unit = np.zeros((self.size, 1), complex)
        unit[-1] = 1
        gains, coefficients = atoms.to_gains(self.upper, unit), found.coefficients.astype(np.complex64)
        self._inverse[self.size - 1, : self.size] = gains[:, 0].real
        vector = self.grid.channel(self.listed[: self.size], gains)
        overlaps = self._correlations(vector, self._coarse)
        self.residual = self.residual - coefficients[:, None, None] * vector
        self._matches -= coefficients[:, None, None, None] * overlaps
        self._novelty -= power(overlaps[0])
        known, self._terms = len(self._terms[0]), terms(self.listed[: self.size])
        self._chances += self._coarse_chances(slice(known, None))

    def _novelties(self, points: list[np.ndarray], count: int) -> np.ndarray:
        """Against the first `count` atoms, at all combinations of `points`: [column, row, delay]."""
        columns, rows, delays = (
            self.grid.overlaps[axis, abs(self.listed[:count, axis, None] - at)].astype(np.float32)
            for axis, at in enumerate(points)
        )
        overlaps = (columns[:, :, None] * rows[:, None])[..., None] * delays[:, None, None]
        shares = self._inverse[:count, :count] @ overlaps.reshape(count, math.prod(overlaps.shape[1:]))
        return 1 - np.einsum("kn,kn->n", shares, shares).reshape(overlaps.shape[1:])

    @property
    def _total_weight(self) -> float:
        kinds, _, weights = self._terms
        return weights @ self.model.weights.position[kinds, 0]

    def _correlations(self, channel: np.ndarray, points: list[np.ndarray]) -> np.ndarray:
        """With the atoms at all combinations of `points`, [stream, column, row, delay]."""
        columns, rows, delays = (table[at].conj() for table, at in zip(self.grid.steering, points, strict=True))
        taps = (channel.reshape(-1, channel.shape[2]) @ delays.T).reshape(len(channel), self.grid.shape[0], -1)
        return rows @ (columns @ taps).reshape(len(channel), len(columns), self.grid.shape[1], len(delays))

    def _coarse_chances(self, some: slice) -> np.ndarray:
        return self._joint(self.model.coarse_kernels, self._coarse, some)

    def _joint(self, kernels: np.ndarray, points: list[np.ndarray], some: slice) -> np.ndarray:
        """The sum of `some` of the prior's terms at all combinations of `points`."""
        kinds, centres, weights = (x[some] for x in self._terms)
        columns, rows, delays = (
            kernels[:, axis, :fine][kinds[:, None], at - centres[:, axis, None]].astype(np.float32)
            for axis, (at, fine) in enumerate(zip(points, self.grid.sizes, strict=True))
        )
        beams = (weights.astype(np.float32)[:, None] * columns)[:, :, None] * rows[:, None]
        return (beams.reshape(len(kinds), -1).T @ delays).reshape(*beams.shape[1:], -1)
