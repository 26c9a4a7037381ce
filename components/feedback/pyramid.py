"""Pyramid vector quantisation (Fischer, 1986): directions as whole-number vectors of a fixed sum of magnitudes."""

from functools import cache
from itertools import accumulate
from operator import add

import numpy as np

# More pulses would lower an error that is already under −30 dB, and the table of counts grows with them.
MOST_PULSES = 1024


@cache
def _counts(size: int) -> list[int]:
    """How many vectors of `size` entries have 0, 1, … `MOST_PULSES` pulses."""
    if size == 0:
        return [1] + [0] * MOST_PULSES
    shorter = _counts(size - 1)
    return list(accumulate(map(add, shorter, [0, *shorter])))


def pulses_for(size: int, bits: int) -> int:
    """The most pulses whose vectors of `size` entries can be numbered in `bits`."""
    return sum(count <= 1 << bits for count in _counts(size)[1:])


def nearest(x: np.ndarray, pulses: np.ndarray) -> np.ndarray:
    """Whole-number vectors with `pulses` [...] that point nearly as `x` [..., entry] does, and are 0 where it is."""
    magnitudes = np.abs(x)
    points = np.floor(magnitudes * (pulses / magnitudes.sum(axis=-1))[..., None] * (1 - 1e-9))
    # Rounding down leaves pulses over. Each goes where it most raises the cosine.
    magnitudes, points, left = (
        y.reshape(-1, y.shape[-1]) for y in (magnitudes, points, (pulses - points.sum(axis=-1))[..., None])
    )
    for placed in range(int(left.max())):
        rows = np.flatnonzero(left > placed)
        size, point = magnitudes[rows], points[rows]
        inner, energy = (np.einsum("re,re->r", point, y)[:, None] for y in (size, point))
        points[rows, np.where(size > 0, (inner + size) ** 2 / (energy + 2 * point + 1), 0).argmax(axis=1)] += 1
    return np.copysign(points.reshape(x.shape), x).astype(int)


def number_of(point: list[int]) -> int:
    """A vector's place among all of its size and pulses, ordered by each entry in turn: 0, 1, −1, 2, −2, …"""
    number, left = 0, sum(map(abs, point))
    for place, entry in enumerate(point):
        if entry:
            tails, rest = _counts(len(point) - 1 - place), left - abs(entry)
            number += tails[left] + 2 * sum(tails[rest + 1 : left]) + (entry < 0) * tails[rest]
            left = rest
    return number


def point_of(number: int, size: int, pulses: int) -> list[int]:
    """The reverse of `number_of`. Numbers past the last vector wrap around."""
    number, point = number % _counts(size)[pulses], []
    for place in range(size):
        tails, entry = _counts(size - 1 - place), 0
        while number >= (count := tails[pulses - abs(entry)]):
            number, entry = number - count, -entry + (entry <= 0)
        point.append(entry)
        pulses -= abs(entry)
    return point
