"""The order in which coefficients are sent, and which earlier ones help to predict each."""

import functools
import math
from typing import NamedTuple

import numpy as np

# A report's axes. After the transform, columns and rows are beams and frequencies are taps.
Shape = tuple[int, int, int, int, int]
STREAM, POLARIZATION, COLUMN, ROW, TAP = range(5)

# A link ties a coefficient to one that differs along a single axis: "inner" ones are 1 or 2 nearer to the origin.
_LINKS = (
    (STREAM, "inner"),
    (STREAM, "second inner"),
    (POLARIZATION, "inner"),
    (ROW, "inner"),
    (ROW, "second inner"),
    (COLUMN, "inner"),
    (COLUMN, "second inner"),
    (COLUMN, "origin"),
    (COLUMN, "across"),
    (TAP, "inner"),
    (TAP, "second inner"),
    (TAP, "origin"),
    (TAP, "across"),
    (TAP, "mirror"),
)
# A pool sums the power of the coefficients that agree along its axes. Each is read at the listed moves towards the
# origin. The first five are the slices along each axis.
_POOLS: tuple[tuple[tuple[int, ...], tuple[tuple[int, ...], ...]], ...] = (
    ((STREAM,), ((0,),)),
    ((POLARIZATION,), ((0,),)),
    ((COLUMN,), ((0,), (1,), (-1,))),
    ((ROW,), ((0,),)),
    ((TAP,), ((0,), (1,), (2,), (3,), (-1,))),
    ((), ((),)),
    ((COLUMN, ROW), ((0, 0), (1, 0))),
    ((STREAM, POLARIZATION, COLUMN, ROW), ((0, 0, 0, 0),)),
    ((STREAM, TAP), ((0, 0),)),
    ((COLUMN, TAP), ((0, 0), (1, 0), (0, 1), (1, 1), (-1, 1), (1, -1), (0, 2), (0, 3))),
)
LINKS = len(_LINKS)
READS = sum(len(moves) for _, moves in _POOLS)
PLACE_FEATURES = 19
STATIC_FEATURES = PLACE_FEATURES + LINKS + READS


class Scan(NamedTuple):
    """Index tables, [position, ...]. An index of −1 means "none": it points to an entry that is never written."""

    shape: Shape
    order: np.ndarray  # into the flattened report
    positions: np.ndarray  # the inverse of `order`, with the scan's length where it does not reach
    neighbours: np.ndarray  # [position, link]: earlier positions
    pairs: np.ndarray  # [position, link]: the correlation between the two slices that a link joins
    pair_count: int
    writes: np.ndarray  # [position, pool]
    reads: np.ndarray  # [position, read + link + link]: pools, then each link's own and its neighbour's slice
    pool_count: int
    static: np.ndarray  # [position, feature], whole numbers

    def gather(self, coefficients: np.ndarray) -> np.ndarray:
        """[..., *shape] -> [..., position]."""
        return np.take(coefficients.reshape(*coefficients.shape[:-5], -1), self.order, axis=-1)

    def scatter(self, values: np.ndarray) -> np.ndarray:
        """[..., position] -> [..., *shape], with zeros where the scan does not reach."""
        flat = np.zeros((*values.shape[:-1], math.prod(self.shape)), values.dtype)
        flat[..., self.order] = values
        return flat.reshape(*values.shape[:-1], *self.shape)


def signed(size: int) -> np.ndarray:
    """The bins of a DFT, counted both ways from 0."""
    return (np.arange(size) + size // 2) % size - size // 2


def quarter_log2(x: np.ndarray) -> np.ndarray:
    """About 4·log2(x), read from the bits of a float32, so that it is the same whole number on every machine."""
    return (np.asarray(x, np.float32).view(np.int32) >> 21) - 4 * 127


def coordinates(shape: Shape) -> np.ndarray:
    """[axis, coefficient]."""
    axes = (signed(size) if axis >= COLUMN else np.arange(size) for axis, size in enumerate(shape))
    return np.stack(np.meshgrid(*axes, indexing="ij")).reshape(5, -1)


def place_features(shape: Shape, where: np.ndarray) -> np.ndarray:
    """Whole numbers that describe the coordinates `where` [axis, n] and the report's shape, [n, feature]."""
    # Sizes beyond these look alike, so that the network is never asked about one far from its training.
    sizes = np.broadcast_to(np.minimum(shape, (4, 2, 32, 8, 64))[:, None], where.shape)
    distance = np.abs(where)
    shares = 64 * distance[COLUMN:] // np.array(shape)[COLUMN:, None]
    parts = (2 * quarter_log2(1 + distance), quarter_log2(sizes), 16 * np.sign(where[COLUMN:]), shares)
    return np.concatenate([*parts, 16 * (distance[COLUMN:] == 0)]).T.astype(np.float32)


@functools.lru_cache(maxsize=32)
def make_scan(shape: Shape, length: int) -> Scan:
    """The first `length` coefficients, by falling typical power."""
    where = coordinates(shape)
    stream, polarization, column, row, tap = where
    weakness = (8 + stream) * (2 + polarization) * (1 + abs(column)) * (1 + 3 * abs(row))
    order = np.argsort(weakness * (2 + np.where(tap < 0, -3 * tap, 2 * tap)), kind="stable")[:length]
    where, positions = where[:, order], np.arange(length)
    inwards = np.where(where < 0, 1, -1)
    position_of = np.full(math.prod(shape), length)
    position_of[order] = positions

    writes, reads, counts, pool_count = [], [], [], 0
    for axes, moves in _POOLS:
        keys, own = np.unique(_keys(shape, axes, where), return_inverse=True)
        visits = np.sort(own * length + positions)
        for move in moves:
            moved = where.copy()
            moved[list(axes)] += inwards[list(axes)] * np.array(move, int)[:, None]
            wanted = _keys(shape, axes, moved)
            pool = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            count = np.searchsorted(visits, pool * length + positions) - np.searchsorted(visits, pool * length)
            counts.append(count * (keys[pool] == wanted))
            reads.append(np.where(counts[-1] > 0, pool_count + pool, -1))
        writes.append(pool_count + own)
        pool_count += len(keys)

    neighbours: list[np.ndarray] = []
    pair_keys, own_slices, other_slices = [], [], []
    for link, (axis, kind) in enumerate(_LINKS):
        here, step, moved = where[axis], inwards[axis], where.copy()
        moved[axis] = {"inner": here + step, "second inner": here + 2 * step, "origin": 0, "across": step}.get(
            kind, -here
        )
        found = position_of[_keys(shape, range(5), moved)]
        fresh = (found < positions) & ((moved[axis] >= 0) | (axis >= COLUMN))
        if kind != "mirror":
            fresh &= ~np.any([found == earlier for earlier in neighbours], axis=0)
        neighbours.append(np.where(fresh, found, -1))
        pair_keys.append(link * max(shape) + here % shape[axis])
        own_slices.append(writes[axis])
        other_slices.append(np.where(fresh, writes[axis][np.minimum(found, length - 1)], -1))
    pair_names, pairs = np.unique(pair_keys, return_inverse=True)

    linked = np.array(neighbours).T
    static = [place_features(shape, where), 16 * (linked >= 0), quarter_log2(1 + np.array(counts).T)]
    return Scan(
        shape,
        order,
        position_of,
        linked,
        pairs.reshape(LINKS, length).T.copy(),
        len(pair_names),
        np.array(writes).T.copy(),
        np.array(reads + own_slices + other_slices).T.copy(),
        pool_count + 1,
        np.concatenate(static, axis=1, dtype=np.float32),
    )


def _keys(shape: Shape, axes: range | tuple[int, ...], where: np.ndarray) -> np.ndarray:
    """One number for each combination of the coordinates along `axes`, which wrap round."""
    keys = np.zeros(where.shape[1], np.int64)
    for axis in axes:
        keys = keys * shape[axis] + where[axis] % shape[axis]
    return keys
