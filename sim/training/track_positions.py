"""Fits `entropy-track`'s prior on the positions of new atoms to those that the encoder chose."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from csiloop.components.feedback.tracking.position_prior import KINDS, axis_kernel, kernels, terms

# Each kind's weight, and its kernel for columns, rows and delays. The kinds start as: at an atom's very delay, near
# it, near its beam, near its delay, right beside it, and near the origin.
FIRST_GUESS = np.array(
    [
        [1.0, *(0.6, 0.6, 1, 0.5, 0.02), *(0.4, 0.4, 1, 0.5, 0.05), *(0.05, 0.05, 8, 0.5, 1e-3)],
        [1.0, *(0.6, 0.6, 1, 0.4, 0.02), *(0.3, 0.3, 2, 0.4, 0.02), *(1.2, 1, 1, 0.4, 0.01)],
        [0.7, *(1.2, 1.2, 1, 0.3, 0.3), *(0.3, 0.3, 2, 0.3, 0.05), *(6, 3, 1, 0.3, 0.5)],
        [0.4, *(2, 2, 1, 0.3, 1), *(0.6, 0.6, 1, 0.3, 0.5), *(0.7, 0.7, 1, 0.3, 0.01)],
        [0.5, *(0.3, 0.3, 1, 0.9, 0.01), *(0.3, 0.3, 1, 0.9, 0.01), *(0.3, 0.3, 1, 0.9, 0.01)],
        [1.0, *(3, 3, 1, 1, 2), *(0.5, 0.5, 1, 1, 0.5), *(6, 1, 1, 1, 1)],
    ]
)
# The least floor keeps every position affordable on channels unlike those of the training.
_BOUNDS = np.log([(0.03, 50), (0.03, 50), (0.05, 100), (0.05, 1), (3e-3, 100)])
_ATOMS_PER_REPORT = 4


class Listed(NamedTuple):
    """A report's `atoms` [atom, axis] on a grid of `sizes`. All but the `earlier` ones are new."""

    sizes: tuple[int, ...]
    atoms: np.ndarray
    earlier: int


def refitted(parameters: np.ndarray, lists: list[Listed]) -> tuple[np.ndarray, float]:
    """One round of expectation-maximisation, and the mean bits of a position before it."""
    tables = {sizes: kernels(parameters, sizes) for sizes in {listed.sizes for listed in lists}}
    counts: dict[tuple[int, int], np.ndarray] = {}
    expected, bits = np.zeros(KINDS), []
    for sizes, atoms, earlier in lists:
        for new in range(earlier, len(atoms), 1 + (len(atoms) - earlier - 1) // _ATOMS_PER_REPORT):
            kinds, centres, weights = terms(atoms[:new])
            offsets, offered = (atoms[new] - centres) % sizes, np.bincount(kinds, weights, KINDS) * parameters[:, 0]
            chances = weights * tables[sizes][kinds[:, None], np.arange(3), offsets].prod(axis=1)
            expected += offered / offered.sum()
            bits.append(np.log2(offered.sum() / chances.sum()))
            for axis, size in enumerate(sizes):
                seen = np.bincount(kinds * size + offsets[:, axis], chances / chances.sum(), KINDS * size)
                counts[axis, size] = counts.get((axis, size), 0) + seen.reshape(KINDS, size)

    parameters = parameters.copy()
    parameters[:, 0] *= sum(seen.sum(axis=1) for (axis, _), seen in counts.items() if axis == 0) / expected
    for kind in range(KINDS):
        for axis in range(3):
            columns = slice(1 + 5 * axis, 6 + 5 * axis)
            histograms = [seen[kind] for (along, _), seen in counts.items() if along == axis]
            parameters[kind, columns] = _likeliest(parameters[kind, columns], histograms)
    return parameters, float(np.mean(bits))


def _likeliest(start: np.ndarray, histograms: list[np.ndarray]) -> np.ndarray:
    def nats(logarithms: np.ndarray) -> float:
        return -sum(seen @ np.log(axis_kernel(len(seen), *np.exp(logarithms))) for seen in histograms)

    return np.exp(minimize(nats, np.log(start), bounds=_BOUNDS, options={"maxiter": 10}).x)
