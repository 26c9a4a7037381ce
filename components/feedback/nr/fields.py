"""Report fields whose widths differ from one report to the next, and the standard's numbering of subsets."""

from collections.abc import Sequence
from functools import cache
from math import comb

import numpy as np

Widths = int | np.ndarray


def write_fields(fields: Sequence[tuple[np.ndarray, Widths]], num_bits: int) -> np.ndarray:
    """(values [batch, ...], their widths) -> uint8 [batch, num_bits], most significant bit first, then zeros."""
    batch = len(fields[0][0])
    values = np.hstack([value.reshape(batch, -1) for value, _ in fields] + [np.zeros((batch, 1), int)])
    widths = np.hstack([np.broadcast_to(width, value.shape).reshape(batch, -1) for value, width in fields])
    widths = np.hstack([widths, num_bits - widths.sum(axis=1, keepdims=True)])
    values, ends = (np.repeat(x, widths.ravel()).reshape(batch, num_bits) for x in (values, widths.cumsum(axis=1)))
    return (values >> (ends - 1 - np.arange(num_bits)) & 1).astype(np.uint8)


class FieldReader:
    """Reads fields in turn from [batch, bit]. A field of no bits reads as 0."""

    def __init__(self, bits: np.ndarray) -> None:
        octets = np.pad(np.packbits(bits, axis=1), ((0, 0), (0, 8)))
        windows = np.lib.stride_tricks.sliding_window_view(octets, 8, axis=1)
        # The 64 bits that start at each byte, so that any field is one shift and one mask away.
        self._words = np.ascontiguousarray(windows).view(">i8")[..., 0].astype(np.int64)
        self._position = np.zeros((len(bits), 1), np.int64)

    def read(self, widths: Widths, *shape: int) -> np.ndarray:
        """The next fields, [batch, *shape], to which `widths` broadcasts."""
        batch = len(self._words)
        widths = np.broadcast_to(widths, (batch, *shape)).reshape(batch, -1).astype(np.int64)
        starts = self._position + widths.cumsum(axis=1) - widths
        self._position += widths.sum(axis=1, keepdims=True)
        words = np.take_along_axis(self._words, starts // 8, axis=1)
        return (words >> (64 - starts % 8 - widths) & (1 << widths) - 1).reshape(batch, *shape)


def subband_order(subbands: int) -> np.ndarray:
    """The order in which subbands are sent: the even ones, then the odd ones."""
    return np.r_[0:subbands:2, 1:subbands:2]


def subset_index(members: np.ndarray, population: int) -> np.ndarray:
    """The number of a subset of range(population), as in i_{1,2}: ascending [..., member] -> [...]."""
    return _binomials(population)[population - 1 - members, np.arange(members.shape[-1], 0, -1)].sum(axis=-1)


def subset_members(index: np.ndarray, population: int, size: int) -> np.ndarray:
    """The inverse of `subset_index`. A number past the last subset reads as the last."""
    index = np.minimum(index, comb(population, size) - 1)
    members = np.empty((*index.shape, size), np.int64)
    for member in range(size):
        column = _binomials(population)[:, size - member]
        largest = np.searchsorted(column, index, side="right") - 1
        index = index - column[largest]
        members[..., member] = population - 1 - largest
    return members


@cache
def _binomials(size: int) -> np.ndarray:
    return np.array([[comb(x, y) for y in range(size + 1)] for x in range(size + 1)], np.int64)
