"""Where a new atom is likely to lie: near earlier ones in beam, in delay or in both.

The prior is a mixture. Each earlier atom brings one term of each kind, and the origin brings one of its own kind. A
term is a product of one kernel along each axis.
"""

import math

import numpy as np

from ...core.compiled import exact, exact_part
from .atoms import OVERSAMPLING
from .choices import choice

KINDS = 6  # the last is the origin's
# For each kind: its weight, and then five numbers for each axis, as `axis_kernel` takes them.


def kernels(parameters: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """The chance of each offset around the grid, [kind, axis, offset]. The delay's carries the kind's weight."""
    tables = np.zeros((KINDS, 3, max(sizes)))
    for kind, row in enumerate(parameters.astype(float)):
        for axis, size in enumerate(sizes):
            tables[kind, axis, :size] = axis_kernel(size, *row[1 + 5 * axis : 6 + 5 * axis])
        tables[kind, 2] *= row[0]
    return tables


@exact
def axis_kernel(size: int, later: float, earlier: float, spike: float, fineness: float, floor: float) -> np.ndarray:
    """A bell with a width on each side, in beams or taps. Offsets off the half-cell lattice lose `fineness`."""
    kernel, total = np.empty(size), 0.0
    for offset in range(size):
        distance = min(offset / later, (size - offset) / earlier) / OVERSAMPLING
        spread = 1 + distance * distance
        lattice = fineness * fineness if offset % 2 else fineness if offset % 4 else 1.0
        kernel[offset] = (1 / (spread * spread) + floor / size) * lattice * (spike if offset == 0 else 1.0)
        total += kernel[offset]
    return kernel / total


@exact
def terms(atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mixture after `atoms`: each term's kind, centre [term, axis] and weight. Earlier atoms weigh more."""
    count = 1 + (KINDS - 1) * len(atoms)
    kinds, centres, weights = np.full(count, KINDS - 1), np.zeros((count, 3), np.int64), np.ones(count)
    for term in range(1, count):
        atom, kinds[term] = divmod(term - 1, KINDS - 1)
        weights[term] = 1 / math.sqrt(atom + 2)
        for axis in range(3):
            centres[term, axis] = atoms[atom, axis]
    return kinds, centres, weights


@exact
def code_position(coder: np.ndarray, tables: np.ndarray, sizes: tuple[int, ...], atoms: np.ndarray) -> None:
    """Writes the last of `atoms`, or reads it into place if it is `UNKNOWN`: its delay, column and row."""
    kinds, centres, weights = terms(atoms[:-1])
    for axis in (2, 0, 1):
        size = sizes[axis]
        chances = np.zeros(size)
        for term in range(len(kinds)):
            kernel, centre = tables[kinds[term], axis], centres[term, axis]
            _add(chances[centre:], kernel, weights[term])
            _add(chances[:centre], kernel[size - centre :], weights[term])
        atoms[-1, axis] = place = choice(coder, chances, atoms[-1, axis])
        for term in range(len(kinds)):
            offset = place - centres[term, axis]
            weights[term] *= tables[kinds[term], axis, offset + size if offset < 0 else offset]


@exact_part
def _add(total: np.ndarray, part: np.ndarray, weight: float) -> None:
    for i in range(len(total)):
        total[i] += weight * part[i]
