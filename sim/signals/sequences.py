"""The sequences of TS 38.211 5.2 that reference signals are made of."""

import math
from collections.abc import Sequence

import numpy as np

_GOLD_WARM_UP = 1600


def shift_register(state: Sequence[int], taps: Sequence[int], length: int) -> np.ndarray:
    """The bits x(n + len(state)) = XOR of x(n + tap), starting with `state`."""
    order = len(state)
    stride = order - max(taps)
    bits = np.zeros(length + order + stride, np.uint8)
    bits[:order] = state
    for n in range(0, length, stride):
        for tap in taps:
            bits[n + order : n + order + stride] ^= bits[n + tap : n + tap + stride]
    return bits[:length]


def gold_bits(c_init: int, length: int) -> np.ndarray:
    """The pseudo-random sequence c(n) of 5.2.1."""
    first = shift_register([1] + [0] * 30, (0, 3), _GOLD_WARM_UP + length)
    second = shift_register([c_init >> bit & 1 for bit in range(31)], (0, 1, 2, 3), _GOLD_WARM_UP + length)
    return (first ^ second)[_GOLD_WARM_UP:]


def gold_qpsk(c_init: int, length: int) -> np.ndarray:
    """r(m): pairs of Gold bits as unit-power QPSK symbols."""
    return ((1 - 2 * gold_bits(c_init, 2 * length).astype(np.float32)) * np.float32(np.sqrt(0.5))).view(np.complex64)


def zadoff_chu(length: int, group: int = 0) -> np.ndarray:
    """The low-PAPR base sequence of 5.2.2.1, for sequence group u and v = 0."""
    prime = next(n for n in range(length - 1, 1, -1) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    root = math.floor(prime * (group + 1) / 31 + 0.5)
    m = np.arange(length) % prime
    return np.exp(-1j * np.pi * (root * m * (m + 1) % (2 * prime)) / prime).astype(np.complex64)
