"""Arithmetic coding of a report's symbols into a fixed number of bits, with no end marker.

An interval at least 2^-bits wide contains a number of that many bits. Both ends add up the code lengths, and stop as
soon as the next symbol might not fit.
"""

from typing import NamedTuple

import numpy as np

from . import quantizer
from .context_model import Prediction
from .quantizer import TOTAL, TOTAL_BITS

_GUARD_BITS = 128


class Interval:
    """A batch of arithmetic coders, on Python's unbounded integers so that there is no carry to handle."""

    def __init__(self, bits: np.ndarray) -> None:
        """Reads `bits` [batch, bit]. To write, start from zeros."""
        self._length, padding = bits.shape[1], -bits.shape[1] % 8
        numbers = (int.from_bytes(row.tobytes()) << (_GUARD_BITS - padding) for row in np.packbits(bits, axis=1))
        self._offset = np.array(list(numbers), object)
        self._unit = np.full(len(bits), 1 << (self._length + _GUARD_BITS - TOTAL_BITS), object)

    def peek(self, rows: np.ndarray) -> np.ndarray:
        """Where the streams of `rows` point, from 0 to `TOTAL` − 1."""
        return np.minimum(self._offset[rows] // self._unit[rows], TOTAL - 1).astype(np.int64)

    def narrow(self, rows: np.ndarray, start: np.ndarray, size: np.ndarray) -> None:
        unit = self._unit[rows]
        self._offset[rows] -= unit * start
        self._unit[rows] = (unit * size) >> TOTAL_BITS

    def choice(self, rows: np.ndarray, edges: np.ndarray, tables: np.ndarray, chosen: np.ndarray | None) -> np.ndarray:
        """Writes `chosen`, or reads it, with each row's table among the `quantizer.stacked` edges."""
        if chosen is None:
            chosen = (np.searchsorted(edges.ravel(), self.peek(rows) + TOTAL * tables, "right") - 1) % edges.shape[1]
        start = edges[tables, chosen]
        self.narrow(rows, start - TOTAL * tables, edges[tables, chosen + 1] - start)
        return chosen

    def written(self) -> np.ndarray:
        """The lowest stream inside each interval, uint8 [batch, bit]."""
        size = -(-self._length // 8)
        data = b"".join((-(offset >> _GUARD_BITS)).to_bytes(size) for offset in self._offset)
        return np.unpackbits(np.frombuffer(data, np.uint8).reshape(-1, size), axis=1)[:, -self._length :]


class Points(NamedTuple):
    """The chosen point of each coefficient, and the classes that were predicted for it, [..., position]."""

    ring: np.ndarray
    spoke: np.ndarray
    odds: np.ndarray
    spread: np.ndarray

    @staticmethod
    def of(stacked: np.ndarray) -> "Points":
        """From [..., position, field], as the search keeps them."""
        return Points(*np.moveaxis(stacked, -1, 0).astype(np.int64))


def write_points(interval: Interval, start: int, points: Points) -> None:
    """Writes each report up to its last non-zero ring. Zero is the lowest symbol, so the rest then reads as zeros."""
    ring, spoke, odds, spread = (x.T for x in points)
    last = ((ring > 0) * np.arange(len(ring))[:, None]).max(axis=0)
    for at in range(start, last.max() + 1):
        _code_point(interval, np.flatnonzero(last >= at), Points(ring[at], spoke[at], odds[at], spread[at]), False)


def read_point(interval: Interval, prediction: Prediction) -> tuple[np.ndarray, np.ndarray]:
    """The next ring and spoke of each report."""
    ring, spoke = np.zeros((2, len(prediction.live)), np.int64)
    _code_point(
        interval, np.flatnonzero(prediction.live), Points(ring, spoke, prediction.odds, prediction.spread), True
    )
    return ring, spoke


def _code_point(interval: Interval, rows: np.ndarray, point: Points, reading: bool) -> None:
    """Codes whether the ring is 0, then the ring, then the spoke. Reading fills in the point's ring and spoke."""
    table, (ring, spoke, odds, spread) = quantizer.tables(), point
    zero_size = table.zero_size[odds[rows]]
    sent = interval.peek(rows) >= zero_size if reading else ring[rows] > 0
    interval.narrow(rows, zero_size * sent, np.where(sent, TOTAL - zero_size, zero_size))
    if len(rows := rows[sent]):
        ring[rows] = 1 + interval.choice(rows, table.ring_edges, spread[rows], None if reading else ring[rows] - 1)
        size = quantizer.spoke_size(ring[rows])
        if reading:
            spoke[rows] = np.minimum(interval.peek(rows) // size, quantizer.SPOKES_PER_RING * ring[rows] - 1)
        interval.narrow(rows, spoke[rows] * size, size)
