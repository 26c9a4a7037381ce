"""The UE's search for new atoms: a matching pursuit that weighs what an atom gains against the bits of its position."""

from typing import NamedTuple

import numpy as np

from ...core import vectors as v
from ...core.arrays import power
from ...core.compiled import exact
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
        # Each row gives one vector of the basis from the atoms. `_novelties` reads up to three rows past the last.
        self._inverse = np.zeros((len(upper) + 3, len(upper)), np.float32)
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
        return _novelties(self._inverse, self.listed[:count], self.grid.overlaps, *points)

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
            _factors(kernels, axis, fine, kinds, centres, at)
            for axis, (at, fine) in enumerate(zip(points, self.grid.sizes, strict=True))
        )
        beams = (weights.astype(np.float32)[:, None] * columns)[:, :, None] * rows[:, None]
        return (beams.reshape(len(kinds), -1).T @ delays).reshape(*beams.shape[1:], -1)


@exact
def _novelties(
    inverse: np.ndarray,
    listed: np.ndarray,
    overlaps: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    delays: np.ndarray,
) -> np.ndarray:
    count, novelty = len(listed), np.empty((len(columns), len(rows), len(delays)), np.float32)
    in_delay, with_atoms = np.zeros((count, v.WIDTH), np.float32), np.empty((count, v.WIDTH), np.float32)
    for start in range(0, len(delays), v.WIDTH):
        for atom, place in np.ndindex(count, min(v.WIDTH, len(delays) - start)):
            in_delay[atom, place] = overlaps[2, abs(listed[atom, 2] - delays[start + place])]
        for column, row in np.ndindex(len(columns), len(rows)):
            for atom in range(count):
                in_beam = (
                    overlaps[0, abs(listed[atom, 0] - columns[column])] * overlaps[1, abs(listed[atom, 1] - rows[row])]
                )
                v.store(with_atoms[atom], 0, in_beam * v.load(in_delay[atom], 0))
            left = v.filled(1)
            # Four vectors of the basis at a time share the reading. Each is made of the atoms up to its own.
            for k in range(0, count, 4):
                a = b = c = d = v.filled(0)
                for atom in range(min(k + 4, count)):
                    x = v.load(with_atoms[atom], 0)
                    a, b = a + inverse[k, atom] * x, b + inverse[k + 1, atom] * x
                    c, d = c + inverse[k + 2, atom] * x, d + inverse[k + 3, atom] * x
                shares = a, b, c, d
                for index in range(min(4, count - k)):
                    left -= shares[index] * shares[index]
            v.store(novelty[column, row], start, left, len(delays))
    return novelty


@exact
def _factors(
    kernels: np.ndarray, axis: int, size: int, kinds: np.ndarray, centres: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """The terms of the prior along one axis of `size` points, [term, point]."""
    factors = np.empty((len(kinds), len(points)), np.float32)
    for term in range(len(kinds)):
        for place in range(len(points)):
            offset = points[place] - centres[term, axis]
            factors[term, place] = kernels[kinds[term], axis, offset + size if offset < 0 else offset]
    return factors
