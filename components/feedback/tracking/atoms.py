"""Atoms on a fine grid of beams and delays, and the orthonormal basis that a list of them spans.

An atom is three whole numbers: its column, row and delay on the grid. The k-th vector of the basis is the part of the
k-th atom that the earlier ones lack, so a new atom changes no earlier coefficient. `upper` is the Cholesky factor of
the atoms' overlaps: it turns gains of atoms into coefficients of the basis. Phases count from the middle of the panel
and the band, which makes it real.
"""

import math

import numpy as np

from ...core.arrays import phasor
from ...core.compiled import exact, exact_part
from ...core.geometry import Panel
from .exact import sin_pi

OVERSAMPLING = 8
# An atom adds at least this share of its power to the span of the earlier ones.
LEAST_NOVELTY = 0.02
_RIDGE = 1e-7


class AtomGrid:
    """The atoms of a panel and a band. Channels are [stream, element, pilot], with the elements of one polarisation."""

    def __init__(self, panel: Panel, pilots: int) -> None:
        self.shape = (panel.columns, panel.rows, pilots)
        self.sizes = tuple(OVERSAMPLING * size if size > 1 else 1 for size in self.shape)
        self.steering = tuple(
            phasor(sign * 2 * np.pi * np.outer(np.arange(fine) / fine, np.arange(size) - (size - 1) / 2)) / size**0.5
            for size, fine, sign in zip(self.shape, self.sizes, (1, 1, -1), strict=True)
        )
        # The overlap of two atoms along each axis, by their distance on the grid: [axis, distance].
        self.overlaps = np.ones((3, max(self.sizes)))
        for axis, (size, fine) in enumerate(zip(self.shape, self.sizes, strict=True)):
            self.overlaps[axis, 1:fine] = [sin_pi(d * size / fine) / (size * sin_pi(d / fine)) for d in range(1, fine)]

    def factors(self, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each atom over the elements, [atom, element], and over the pilots, [atom, pilot]."""
        columns, rows, pilots = (table[atoms[:, axis]] for axis, table in enumerate(self.steering))
        return (columns[:, :, None] * rows[:, None]).reshape(len(atoms), math.prod(self.shape[:2])), pilots

    def channel(self, atoms: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """The sum of `atoms` with `gains` [atom, stream]."""
        beams, pilots = self.factors(atoms)
        return (gains.T.astype(np.complex64)[:, None] * beams.T) @ pilots

    def matches(self, atoms: np.ndarray, channel: np.ndarray) -> np.ndarray:
        """What each pilot adds to the channel's inner product with each atom, [atom, stream, pilot]."""
        beams, pilots = self.factors(atoms)
        return (beams.conj() @ channel).swapaxes(0, 1) * pilots.conj()[:, None]


@exact
def extend(upper: np.ndarray, atoms: np.ndarray, overlaps: np.ndarray, start: int, stop: int) -> None:
    """Fills the columns of `upper` from `start` to `stop`, given the earlier ones."""
    column = np.empty(stop)
    for k in range(start, stop):
        for j in range(k):
            column[j] = overlaps[0, abs(atoms[j, 0] - atoms[k, 0])] * overlaps[1, abs(atoms[j, 1] - atoms[k, 1])]
            column[j] *= overlaps[2, abs(atoms[j, 2] - atoms[k, 2])]
        novelty = 1 + _RIDGE
        for j in range(k):
            share = column[j] / upper[j, j]
            upper[j, k] = share
            novelty -= share * share
            _subtract(column[j + 1 : k], upper[j, j + 1 : k], share)
        upper[k, k] = math.sqrt(max(novelty, LEAST_NOVELTY / 2))


@exact
def to_gains(upper: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Coefficients of the basis, complex128 [atom, n] -> the gains of the atoms."""
    gains = coefficients.copy()
    parts = gains.view(np.float64)
    for k in range(len(gains) - 1, -1, -1):
        for j in range(k + 1, len(gains)):
            share = upper[k, j]
            for i in range(parts.shape[1]):
                parts[k, i] -= share * parts[j, i]
        for i in range(parts.shape[1]):
            parts[k, i] /= upper[k, k]
    return gains


@exact
def remove(upper: np.ndarray, coefficients: np.ndarray, count: int, atom: int) -> None:
    """Takes one of `count` atoms out of `upper`, and turns `coefficients`, float32 [atom, n], to the new basis."""
    for j in range(count):
        for k in range(max(atom, j - 1), count - 1):
            upper[j, k] = upper[j, k + 1]
    for k in range(atom, count - 1):
        length = math.sqrt(upper[k, k] * upper[k, k] + upper[k + 1, k] * upper[k + 1, k])
        cosine, sine = upper[k, k] / length, upper[k + 1, k] / length
        _turn(upper[k, k : count - 1], upper[k + 1, k : count - 1], cosine, sine)
        _turn(coefficients[k], coefficients[k + 1], cosine, sine)
        upper[k + 1, k] = 0
    coefficients[count - 1] = 0


@exact_part
def _subtract(total: np.ndarray, part: np.ndarray, share: float) -> None:
    for i in range(len(total)):
        total[i] -= share * part[i]


@exact_part
def _turn(first: np.ndarray, second: np.ndarray, cosine: float, sine: float) -> None:
    for i in range(len(first)):
        first[i], second[i] = cosine * first[i] + sine * second[i], cosine * second[i] - sine * first[i]


@exact
def to_coefficients(upper: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """Inner products with the atoms, complex128 [atom, n] -> coefficients of the basis."""
    coefficients = matches.copy()
    parts = coefficients.view(np.float64)
    for k in range(len(parts)):
        for i in range(parts.shape[1]):
            parts[k, i] /= upper[k, k]
        for j in range(k + 1, len(parts)):
            share = upper[k, j]
            for i in range(parts.shape[1]):
                parts[j, i] -= share * parts[k, i]
    return coefficients


@exact
def losses(upper: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """The mean power that `coefficients`, float32 [atom, n], would lose if an atom alone left the list, [atom]."""
    count, width = coefficients.shape
    lost, row, gain = np.empty(count), np.empty(count), np.empty(width)
    for k in range(count):
        # This solves for the k-th row of the inverse of `upper`, and applies it.
        row[:], gain[:] = 0, 0
        row[k], length, total = 1, 0.0, 0.0
        for j in range(k, count):
            share = row[j] / upper[j, j]
            length += share * share
            _subtract(row[j + 1 :], upper[j, j + 1 : count], share)
            for i in range(width):
                gain[i] += share * coefficients[j, i]
        for i in range(width):
            total += gain[i] * gain[i]
        lost[k] = 2 * total / (width * length)
    return lost
