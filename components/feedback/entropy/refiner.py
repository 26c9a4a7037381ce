"""The gNB's last step: with the whole report in hand, a network corrects each coefficient and fills in the zeros.

Nothing here affects how the bits are read, so it is ordinary floating point. A "hint" is a guess at a coefficient from
its neighbours, and the network decides how much of each hint to add.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core import flops
from ...core import vectors as v
from ...core.arrays import Array, namespace
from ...core.chunks import chunk_slices
from ...core.compiled import exact, squared_size
from .scan_order import COLUMN, PLACE_FEATURES, ROW, TAP, Scan, signed
from .stream import Received

# The hints are the value, its distance from its mean, a guess from the other slices along each of the five axes, the
# six neighbours in column, row and tap, and the tap's mirror image.
_SLICES, _NEIGHBOURS, _MIRROR, HINTS = 2, 7, 13, 14
FEATURES = 2 * HINTS + 2
_IN_CONSENSUS = np.isin(range(v.WIDTH), [0, *range(_SLICES, _NEIGHBOURS)]).astype(np.float32)
_COEFFICIENTS_PER_CHUNK = 2048


class Places(NamedTuple):
    """Where the hints come from. A "line" is the positions that differ only along one axis."""

    near: np.ndarray  # [position, 8]: the six neighbours, the opposite tap and tap 0, or the scan's length for none
    by_line: np.ndarray  # [axis, position]: all positions, line after line
    line_ends: np.ndarray  # [axis, position]: the index at which that entry's line ends
    slices: np.ndarray  # [axis, position]: which of the slices that the scan reaches holds each position


def refiner_places(scan: Scan) -> Places:
    grid, near = scan.positions.reshape(scan.shape), []
    for axis in (COLUMN, ROW, TAP):
        size = scan.shape[axis]
        outwards = np.where(signed(size) < 0, -1, 1)
        for move in (outwards, -outwards):
            near.append(
                np.take(grid, (np.arange(size) + move) % size, axis) if size > 1 else 0 * grid + len(scan.order)
            )
    near += [np.roll(grid[..., ::-1], 1, axis=-1), np.broadcast_to(grid[..., :1], scan.shape)]
    by_axis = []
    for axis, along in enumerate(np.unravel_index(scan.order, scan.shape)):
        line = scan.order - along * math.prod(scan.shape[axis + 1 :])
        by_line = np.argsort(line, kind="stable")
        ends = np.searchsorted(line[by_line], line[by_line], "right")
        by_axis.append((by_line, ends, np.unique(along, return_inverse=True)[1]))
    return Places(np.stack([scan.gather(x) for x in near], axis=1), *map(np.array, zip(*by_axis, strict=True)))


def refiner_inputs(received: Received, places: Places) -> tuple[np.ndarray, np.ndarray]:
    """Features [batch, position, feature], and complex hints [batch, position, hint] of at most one step."""
    shape = received.values.shape
    features, hints = np.empty((*shape, FEATURES), np.float32), np.empty((*shape, HINTS), np.complex64)
    _describe(received.values, received.means, places, features, hints)
    features[..., -2], features[..., -1] = received.ring > 0, received.odds / np.float32(32) - 1
    return features, hints


def refiner_gates(weights: Sequence[Array], features: Array, static: Array) -> Array:
    """The share of each hint to add, [batch, position, hint]. `static` is the scan's."""
    xp, (place, first, first_bias, second, second_bias, last) = namespace(features), weights
    x = xp.matmul(features, first)
    x += xp.matmul(static[:, :PLACE_FEATURES], place / 16) + first_bias
    x = xp.matmul(_rectified(x), second)
    x += second_bias
    return xp.matmul(_rectified(x), last / 4)


def _rectified(x: Array) -> Array:
    """max(x, 0). An array is overwritten, which takes a third of the time."""
    return x.clip(0, np.inf, out=x) if isinstance(x, np.ndarray) else namespace(x).maximum(x, 0)


def refine(weights: Sequence[np.ndarray], received: Received, scan: Scan, places: Places) -> np.ndarray:
    """The best guess at each coefficient, [batch, position], in steps."""
    refined = received.values.copy()
    for some in chunk_slices(len(refined), 1 + _COEFFICIENTS_PER_CHUNK // len(scan.order)):
        features, hints = refiner_inputs(Received(*(field[some] for field in received)), places)
        _add_hints(refined[some], refiner_gates(weights, features, scan.static), hints)
    return refined


def refine_flops(weights: Sequence[np.ndarray], received: Received, places: Places) -> float:
    """The real operations of `refine`, as a mean over these reports. Making, weighing and adding a hint takes 35."""
    _, first, _, second, _, last = weights
    network = sum(flops.real_matmul(1, *kernel.shape) + 2 * kernel.shape[1] for kernel in (first, second, last))
    total = received.values.size * (network + 35 * HINTS)
    for by_line, ends in zip(places.by_line, places.line_ends, strict=True):
        starts = np.unique(ends, return_index=True)[1]
        sent = np.add.reduceat(received.values[:, by_line] != 0, starts, axis=1, dtype=int)
        total += flops.MULTIPLY_ADD * (sent * (sent + ends[starts] - starts)).sum()
    return total / len(received.values)


@exact
def _describe(values: np.ndarray, means: np.ndarray, places: Places, features: np.ndarray, hints: np.ndarray) -> None:
    """Fills in the hints, and the features of their sizes and their agreement."""
    length = values.shape[1]
    known, guesses = np.zeros(length + 1, np.complex64), np.zeros((length, v.WIDTH), np.complex64)
    for report in range(len(values)):
        v.copy(known, values[report])
        for position in range(length):
            guess, near = guesses[position], places.near[position]
            guess[0], guess[1] = known[position], known[position] - means[report, position]
            for index in range(_MIRROR - _NEIGHBOURS):
                guess[_NEIGHBOURS + index] = known[near[index]]
            # A beam whose phase or size barely changes over the band has taps that mirror each other.
            origin = known[near[-1]]
            guess[_MIRROR] = known[near[-2]].conjugate() * origin * origin * (1 / (squared_size(origin) + 1))
        for axis in range(len(places.slices)):
            _from_other_slices(
                known, places.by_line[axis], places.line_ends[axis], places.slices[axis], guesses[:, _SLICES + axis]
            )
        for position in range(length):
            powers = v.power(v.load(guesses[position], 0))
            shrunk = v.load(guesses[position], 0) / v.sqrt(1 + powers)
            consensus = v.dot(shrunk, v.load(_IN_CONSENSUS, 0))
            agreement = (shrunk * consensus.conjugate()).real * (2 / math.sqrt(0.1 + squared_size(consensus)))
            v.store(hints[report, position], 0, shrunk, HINTS)
            v.store(features[report, position], 0, v.log2(1 + 16 * powers) * (math.log(2) / 3))
            v.store(features[report, position], HINTS, agreement)


@exact
def _from_other_slices(
    values: np.ndarray, by_line: np.ndarray, ends: np.ndarray, slices: np.ndarray, guesses: np.ndarray
) -> None:
    """Predicts each coefficient from the others on its line, using the correlation of their slices elsewhere."""
    count = 1
    for index in slices:
        count = max(count, index + 1)
    if count == 1:
        return
    gram, inverse = np.zeros((count, count), np.complex64), np.empty(count, np.float32)
    # The positions that are not 0, line after line, and how many of them precede each entry of `by_line`.
    sent, before = np.empty(len(by_line), np.int64), np.zeros(len(by_line) + 1, np.int64)
    for index, position in enumerate(by_line):
        sent[before[index]], before[index + 1] = position, before[index] + (squared_size(values[position]) > 0)
    start = 0
    while start < len(by_line):
        line, start = sent[before[start] : before[ends[start]]], ends[start]
        for one in line:
            for other in line:
                gram[slices[one], slices[other]] += values[one] * values[other].conjugate()
    for index in range(count):
        inverse[index], gram[index, index] = 1 / (gram[index, index].real + 1), 0
    start = 0
    while start < len(by_line):
        line, members, start = sent[before[start] : before[ends[start]]], by_line[start : ends[start]], ends[start]
        for one in members:
            total = np.complex64(0)
            for other in line:
                if other != one:
                    # The line's own share is taken out of the correlation.
                    elsewhere = gram[slices[one], slices[other]] - values[one] * values[other].conjugate()
                    total += elsewhere * (values[other] * inverse[slices[other]])
            guesses[one] = total


@exact
def _add_hints(values: np.ndarray, gates: np.ndarray, hints: np.ndarray) -> None:
    for at in np.ndindex(values.shape):
        values[at] += v.dot(v.load(hints[at], 0, HINTS), v.load(gates[at], 0, HINTS))
