"""The quantiser: rings of points around a predicted mean, and their probabilities as whole numbers.

Lengths are in quantiser steps. Ring 0 is the mean itself; ring k has radius k and 5k spokes.
"""

import functools
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.compiled import exact_part

# Reconstructions are whole multiples of 1/FINE steps, probabilities of 1/TOTAL, and code lengths of 1/BIT bits.
FINE = 16
TOTAL_BITS = 24
TOTAL = 1 << TOTAL_BITS
BIT = 4096

LAST_RING = 2048
SPOKES_PER_RING = 5
# Each path of the search turns its rings by its own share of a spoke, so that the paths together cover the plane.
TURNS = 256
_DIRECTIONS = 1 << 15

# The Lagrange multiplier of the search and of training: the squared error, in steps, that one bit is worth.
ERROR_PER_BIT = 0.12

# The network gives two base-2 logarithms, which are rounded to quarters within these limits.
ODDS_RANGE = (-13, 9)
SPREAD_RANGE = (-4, 20)
STRETCH_RANGE = (-0.4, 0.6)
# No point but 0 costs less.
CHEAPEST_POINT = int(BIT * 2.33)


class Tables(NamedTuple):
    """Probabilities out of `TOTAL` and their costs in 1/`BIT` bits, by class of odds or of spread."""

    zero_size: np.ndarray  # [odds]
    zero_cost: np.ndarray  # [odds]
    other_cost: np.ndarray  # [odds]
    ring_edges: np.ndarray  # [spread, ring]: ring k holds edges k − 1 to k
    ring_cost: np.ndarray  # [spread, ring]: of the ring and one spoke, given that the ring is not 0
    directions: np.ndarray  # unit phasors on a grid of 2^-14


def tail_probability(ring: Array, spread: Array) -> Array:
    """The probability of a ring outside `ring`, given that it is not 0: a Rayleigh law of uncertain power."""
    share = 1 / (1 + ring * (ring + 1) / (3 * spread))
    return share * share * share


def cost_of(size: np.ndarray) -> np.ndarray:
    """The code length of `size` out of `TOTAL`, rounded up so that a stream never exceeds the sum of its costs."""
    return np.floor(BIT * np.log2(TOTAL / size) + 1.25).astype(np.int64)


def radius(ring: Array, stretch: Array) -> Array:
    """A ring's radius. `stretch` moves the inner rings outwards, which lowers the error where few points are sent."""
    return ring + stretch / ring


_radius = exact_part(radius)


@exact_part
def ring_radius(ring: int, stretch: float) -> float:
    """`radius` in double precision, whatever the caller's types. Both ends must round it alike."""
    return _radius(np.float64(ring), np.float64(stretch))


@exact_part
def class_of(logarithm: float, limits: tuple[int, int]) -> int:
    shifted = np.float32(4) * np.float32(logarithm) + np.float32(0.5 - 4 * limits[0])
    return int(min(max(shifted, np.float32(0)), np.float32(4 * (limits[1] - limits[0]))))


@exact_part
def limited_stretch(stretch: float) -> np.float32:
    return min(max(np.float32(stretch), np.float32(STRETCH_RANGE[0])), np.float32(STRETCH_RANGE[1]))


@exact_part
def can_pay(table: Tables, odds: int, left: int) -> bool:
    """Whether a coefficient is coded when the code length `left` remains. If not, it and all later ones are 0."""
    return left >= max(table.zero_cost[odds], CHEAPEST_POINT)


@exact_part
def point_cost(table: Tables, odds: int, spread: int, ring: int, left: int) -> int:
    """The code length of a point. Where nothing is `left`, 0 is free."""
    return table.other_cost[odds] + table.ring_cost[spread, ring] if ring else min(table.zero_cost[odds], left)


@exact_part
def turn(key: int, position: int) -> int:
    """How far the rings are turned at a position. The `key` is a hash of all earlier points, and starts at 0."""
    return (key + 157 * position) & (TURNS - 1)


@exact_part
def next_key(key: int, position: int, ring: int, spoke: int) -> int:
    return (key + 8191 * ring + 131 * spoke + position) * 48271 % (2**31 - 1) if ring else key


@exact_part
def direction(table: Tables, ring: int, spoke: int, turn: int) -> complex:
    """From the mean to a point of a ring other than 0."""
    return table.directions[(spoke * TURNS + turn) * (_DIRECTIONS // TURNS) // (SPOKES_PER_RING * ring)]


@functools.cache
def tables() -> Tables:
    def quarter_octaves(limits: tuple[int, int]) -> np.ndarray:
        # Square roots are rounded alike on every machine; `exp2` is not.
        return np.sqrt(np.sqrt(np.ldexp(1.0, np.arange(4 * limits[0], 4 * limits[1] + 1))))

    zero_size = np.rint(TOTAL / (1 + quarter_octaves(ODDS_RANGE))).astype(np.int64)
    rings = np.arange(LAST_RING + 1)
    within = 1 - tail_probability(rings, quarter_octaves(SPREAD_RANGE)[:, None])
    edges = np.rint(within / within[:, -1:] * (TOTAL - LAST_RING)).astype(np.int64) + rings
    ring_cost = np.zeros_like(edges)
    ring_cost[:, 1:] = cost_of(np.diff(edges)) + cost_of(TOTAL // (SPOKES_PER_RING * rings[1:]))
    directions = np.rint(2**14 * np.exp(2j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)) * 2**-14
    return Tables(zero_size, cost_of(zero_size), cost_of(TOTAL - zero_size), edges, ring_cost, directions)
