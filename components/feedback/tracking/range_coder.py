"""Arithmetic coding of one report into a fixed number of bits. One routine both writes and reads each symbol.

Both ends add up the code lengths, so no bit marks the end. A coder is an int64 array: four registers, and then one
entry for each bit. A writer lets those entries grow past 1, and passes on the carries at the end.
"""

import math

import numpy as np

from ..entropy.quantizer import BIT, TOTAL, TOTAL_BITS
from .exact import exact, exact_part, log2

# LEFT is the code length that remains, in 1/BIT bits.
_NEXT, _WIDTH, _OFFSET, LEFT, _REGISTERS = range(5)
_PRECISION = 61
# Stands for a symbol that is to be read.
UNKNOWN = -1


def writer(bits: int) -> np.ndarray:
    return reader(np.zeros(bits, np.uint8))


@exact
def reader(bits: np.ndarray) -> np.ndarray:
    coder = np.zeros(_REGISTERS + len(bits) + 2 * _PRECISION, np.int64)
    for index in range(len(bits)):
        coder[_REGISTERS + index] = bits[index]
    coder[_NEXT], coder[_WIDTH], coder[LEFT] = _REGISTERS + _PRECISION, 1 << _PRECISION, BIT * len(bits)
    for index in range(_REGISTERS, coder[_NEXT]):
        coder[_OFFSET] = 2 * coder[_OFFSET] + coder[index]
    return coder


@exact
def written(coder: np.ndarray) -> np.ndarray:
    """The lowest stream inside a writer's interval, uint8 [bit]."""
    if coder[LEFT] < 0:
        raise ValueError("the symbols do not fit into the report")
    bits = np.zeros(len(coder) - _REGISTERS - 2 * _PRECISION, np.uint8)
    carry, round_up = 0, 0
    for index in range(len(coder) - _REGISTERS - 1, -1, -1):
        carry += coder[_REGISTERS + index] + (round_up if index == len(bits) - 1 else 0)
        if index < len(bits):
            bits[index] = carry & 1
        else:
            round_up |= carry & 1
        carry >>= 1
    return bits


@exact_part
def peek(coder: np.ndarray) -> int:
    """Where a reader's stream points, from 0 to `TOTAL` − 1."""
    return min(coder[_OFFSET] // (coder[_WIDTH] >> TOTAL_BITS), TOTAL - 1)


@exact_part
def narrow(coder: np.ndarray, start: int, size: int, reading: bool) -> None:
    """Takes the symbol that holds `size` out of `TOTAL` from `start` on."""
    unit = coder[_WIDTH] >> TOTAL_BITS
    width, index = unit * size, coder[_NEXT]
    if reading:
        # Only a stream that no UE wrote can point outside the symbol.
        coder[_OFFSET] = min(coder[_OFFSET] - unit * start, width - 1)
    else:
        added, place = unit * start, index
        while added:
            place -= 1
            coder[place] += added & 1
            added >>= 1
    while width <= 1 << (_PRECISION - 1):
        width <<= 1
        if reading:
            coder[_OFFSET] = 2 * coder[_OFFSET] + coder[index]
        index = min(index + 1, len(coder) - 1)
    coder[_WIDTH], coder[_NEXT] = width, index


@exact
def choice(coder: np.ndarray, weights: np.ndarray, chosen: int) -> int:
    """Writes `chosen`, or reads it if it is `UNKNOWN`, as one of symbols whose chances go with `weights`."""
    scale, reading = _scale(weights), chosen == UNKNOWN
    pointer, start, size = peek(coder), 0, 0
    for symbol in range(len(weights)):
        start, size = start + size, 1 + int(weights[symbol] * scale)
        if symbol == chosen or (reading and (pointer < start + size or symbol == len(weights) - 1)):
            chosen = symbol
            break
    narrow(coder, start, size, reading)
    coder[LEFT] -= _cost(size)
    return chosen


@exact
def choice_cost(weights: np.ndarray, chosen: int) -> int:
    """What `choice` takes from the code length."""
    return _cost(1 + int(weights[chosen] * _scale(weights)))


@exact
def bell(size: int, centre: float, width: float) -> np.ndarray:
    """Weights of `size` symbols around `centre`, with heavy tails."""
    weights = np.empty(size)
    for symbol in range(size):
        distance = (symbol - centre) / width
        spread = 1 + distance * distance
        weights[symbol] = 1 / (spread * math.sqrt(spread)) + 1e-3 / size
    return weights


@exact_part
def _scale(weights: np.ndarray) -> float:
    total = 0.0
    for weight in weights:
        total += weight
    return (TOTAL - len(weights) - 1) / total


@exact_part
def _cost(size: int) -> int:
    """Rounded up, so that a stream never exceeds the sum of its costs."""
    return int(BIT * log2(TOTAL / size) + 1.25)
