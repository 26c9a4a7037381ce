"""Arithmetic coding of a report's symbols into a fixed number of bits. One routine both writes and reads a symbol.

An interval at least 2^-bits wide contains a number of that many bits. Both ends add up the code lengths and stop as
soon as the next symbol might not fit, so no bit marks the end.

A coder is an int64 array. After the entry `LEFT`, it holds two long numbers in digits of `TOTAL_BITS` bits, the lowest
first: the unit, which is 1/`TOTAL` of the interval, and the stream's offset into the interval.
"""

import numpy as np

from ...core.compiled import exact_part
from .quantizer import BIT, SPOKES_PER_RING, TOTAL, TOTAL_BITS, Tables

# The code length that remains, in 1/BIT bits. It is for the caller to keep.
LEFT = 0
# Stands for a symbol that is to be read.
UNKNOWN = -1
# The numbers have this many bits below the stream's last, so that rounding the unit down loses nothing.
_GUARD_BITS = 128
_PLACES = np.arange(TOTAL_BITS)


def reader(bits: np.ndarray) -> np.ndarray:
    """A coder for each stream of [..., bit]."""
    batch, length = bits.shape[:-1], bits.shape[-1] + _GUARD_BITS
    numbers = np.zeros((*batch, 2, length + -length % TOTAL_BITS), np.uint8)
    numbers[..., 0, length - TOTAL_BITS] = 1
    numbers[..., 1, _GUARD_BITS:length] = bits[..., ::-1]
    digits = numbers.reshape(*batch, -1, TOTAL_BITS) @ (1 << _PLACES)
    return np.concatenate([np.full((*batch, 1), BIT * bits.shape[-1]), digits], axis=-1)


def writer(*shape: int) -> np.ndarray:
    """A coder for each stream of the `shape` [..., bit]. It reads the highest stream, whose offset tells the lowest."""
    return reader(np.ones(shape, np.uint8))


def written(coder: np.ndarray, bits: int) -> np.ndarray:
    """The lowest stream inside each writer's interval, uint8 [..., bit]."""
    if (coder[..., LEFT] < 0).any():
        raise ValueError("the symbols do not fit into the report")
    offset = coder[..., 1 + coder.shape[-1] // 2 :, None]
    complement = (~offset >> _PLACES & 1).astype(np.uint8).reshape(*coder.shape[:-1], -1)
    return complement[..., _GUARD_BITS + bits - 1 : _GUARD_BITS - 1 : -1]


@exact_part
def peek(coder: np.ndarray) -> int:
    """Where a reader's stream points, from 0 to `TOTAL` − 1."""
    unit, offset = coder[1 : 1 + len(coder) // 2], coder[1 + len(coder) // 2 :]
    leading_unit, leading_offset = 0.0, 0.0
    for digit in range(len(unit) - 1, -1, -1):
        leading_unit, leading_offset = leading_unit * TOTAL + unit[digit], leading_offset * TOTAL + offset[digit]
        if leading_unit > TOTAL * TOTAL:
            break
    # Only a stream that no UE wrote can point outside the interval, or use up the guard bits.
    quotient = min(leading_offset / max(leading_unit, 1.0), TOTAL - 0.5)
    nearest, borrow = int(quotient + 0.5), 0
    if abs(quotient - nearest) > 1e-3 or nearest == 0:
        return int(quotient)
    for digit in range(len(unit)):
        borrow = (borrow + offset[digit] - nearest * unit[digit]) >> TOTAL_BITS
    return nearest - (borrow < 0)


@exact_part
def narrow(coder: np.ndarray, start: int, size: int) -> None:
    """Takes the symbol that holds `size` out of `TOTAL` from `start` on."""
    unit, offset = coder[1 : 1 + len(coder) // 2], coder[1 + len(coder) // 2 :]
    borrow, carry = 0, unit[0] * size >> TOTAL_BITS
    for digit in range(len(unit) if start else 0):
        borrow += offset[digit] - unit[digit] * start
        offset[digit], borrow = borrow & (TOTAL - 1), borrow >> TOTAL_BITS
    for digit in range(len(unit) - 1):
        carry += unit[digit + 1] * size
        unit[digit], carry = carry & (TOTAL - 1), carry >> TOTAL_BITS
    unit[-1] = carry


@exact_part
def code_symbol(coder: np.ndarray, edges: np.ndarray, symbol: int) -> int:
    """Writes `symbol`, or reads it if it is `UNKNOWN`. Symbol k holds `edges` k to k + 1, out of `TOTAL`."""
    if symbol == UNKNOWN:
        pointer, symbol = peek(coder), 0
        while symbol < len(edges) - 2 and edges[symbol + 1] <= pointer:
            symbol += 1
    narrow(coder, edges[symbol], edges[symbol + 1] - edges[symbol])
    return symbol


@exact_part
def code_point(coder: np.ndarray, table: Tables, odds: int, spread: int, ring: int, spoke: int) -> tuple[int, int]:
    """Writes a point of the quantiser, or reads it if `ring` is `UNKNOWN`: whether it is 0, its ring and its spoke."""
    reading, zero_size = ring == UNKNOWN, table.zero_size[odds]
    if peek(coder) < zero_size if reading else ring == 0:
        narrow(coder, 0, zero_size)
        return 0, 0
    narrow(coder, zero_size, TOTAL - zero_size)
    ring = 1 + code_symbol(coder, table.ring_edges[spread], UNKNOWN if reading else ring - 1)
    spokes = SPOKES_PER_RING * ring
    if reading:
        spoke = min(peek(coder) // (TOTAL // spokes), spokes - 1)
    narrow(coder, spoke * (TOTAL // spokes), TOTAL // spokes)
    return ring, spoke
