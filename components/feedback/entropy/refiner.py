"""The gNB's last step: with the whole report in hand, a network corrects each coefficient and fills in the zeros.

Nothing here affects how the bits are read, so it is ordinary floating point. A "hint" is a guess at a coefficient from
its neighbours, and the network decides how much of each hint to add.
"""

import math
from collections.abc import Sequence

import numpy as np

from ...core import flops
from ...core.arrays import Array, adjoint, namespace, power
from ...core.chunks import chunk_slices
from .context_model import Received
from .scan_order import COLUMN, PLACE_FEATURES, ROW, TAP, Scan, signed

HINTS = 14
FEATURES = 2 * HINTS + 2
_COEFFICIENTS_PER_CHUNK = 4096


def refiner_inputs(received: Received, scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """Features [batch, position, feature], and complex hints [batch, position, hint] of at most one step."""
    grid = scan.scatter(received.values)
    alike = [scan.gather(_from_other_slices(grid, axis + 1)) for axis in range(5)]
    guesses = [received.values, received.values - received.means, *alike]
    for axis in (COLUMN, ROW, TAP):
        size = scan.shape[axis]
        outwards = np.where(signed(size) < 0, -1, 1)
        for move in (outwards, -outwards):
            guesses.append(scan.gather(np.take(grid, (np.arange(size) + move) % size, axis=axis + 1)) * (size > 1))
    # A beam whose phase or size barely changes over the band has taps that mirror each other.
    mirrored = np.roll(grid[..., ::-1], 1, axis=-1).conj() * (grid[..., :1] ** 2 / (power(grid[..., :1]) + 1))
    hints = np.stack([*guesses, scan.gather(mirrored)], axis=-1)

    powers = power(hints)
    hints *= 1 / np.sqrt(1 + powers)
    consensus = hints[..., :1] + hints[..., 2:7].sum(axis=-1, keepdims=True)
    agreement = (hints * consensus.conj()).real / np.sqrt(0.1 + power(consensus))
    sent = np.stack([received.ring > 0, received.odds / 32 - 1], axis=-1)
    return np.concatenate([np.log(1 + 16 * powers) / 3, 2 * agreement, sent], axis=-1, dtype=np.float32), hints


def refiner_gates(weights: Sequence[Array], features: Array, static: Array) -> Array:
    """The share of each hint to add, [batch, position, hint]. `static` is the scan's."""
    xp, (place, first, first_bias, second, second_bias, last) = namespace(features), weights
    x = xp.maximum(xp.matmul(features, first) + (xp.matmul(static[:, :PLACE_FEATURES] / 16, place) + first_bias), 0)
    return xp.matmul(xp.maximum(xp.matmul(x, second) + second_bias, 0), last) / 4


def refine(weights: Sequence[np.ndarray], received: Received, scan: Scan) -> np.ndarray:
    """The best guess at each coefficient, [batch, position], in steps."""
    refined = received.values.copy()
    for some in chunk_slices(len(refined), 1 + _COEFFICIENTS_PER_CHUNK // len(scan.order)):
        features, hints = refiner_inputs(Received(*(field[some] for field in received)), scan)
        refined[some] += (refiner_gates(weights, features, scan.static) * hints).sum(axis=-1)
    return refined


def refine_flops(weights: Sequence[np.ndarray], scan: Scan) -> float:
    """The real operations of `refine` for one report. Making, weighing and adding a hint takes about 35."""
    _, first, _, second, _, last = weights
    network = sum(flops.real_matmul(1, *kernel.shape) + 2 * kernel.shape[1] for kernel in (first, second, last))
    size = math.prod(scan.shape)
    slices = sum(2 * flops.matmul(size, min(length, size // length), 1) + 16 * size for length in scan.shape)
    return len(scan.order) * (network + 35 * HINTS) + slices


def _from_other_slices(grid: np.ndarray, axis: int) -> np.ndarray:
    """Predicts each coefficient from the others along `axis`, using the correlation of their slices elsewhere."""
    moved = np.moveaxis(grid, axis, 1)
    slices = moved.reshape(*moved.shape[:2], -1)
    powers = power(slices)
    inverse = 1 / (powers.sum(axis=2, keepdims=True) + 1)
    weighted, shares = slices * inverse, powers * inverse
    tall = slices.shape[1] > slices.shape[2]
    total = slices @ (adjoint(slices) @ weighted) if tall else (slices @ adjoint(slices)) @ weighted
    own = shares.sum(axis=1, keepdims=True) + shares.sum(axis=2, keepdims=True) - shares
    return np.moveaxis((total - slices * own).reshape(moved.shape), 1, axis)
