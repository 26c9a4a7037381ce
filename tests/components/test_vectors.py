"""Vectors in compiled code, against NumPy."""

import numba
import numpy as np
import pytest

from csiloop.components.core import vectors as v

RNG = np.random.default_rng(0)


def test_arithmetic_rounds_each_operation_as_numpy_does_and_stops_where_it_is_told():
    @numba.njit
    def compute(x, places, out, reals):
        a, b = v.load(x, 2, 13), v.gather(x, places, 1)
        v.store(out, 0, (a * v.conj(b) - 2) / v.sqrt(v.power(b)), 14)
        v.store(reals[0], 0, v.log2(v.power(b)))
        v.store(reals[1], 0, v.cumsum(v.rint(9 * b.real)))
        return v.dot(a, b)

    x, places = (RNG.normal(size=(20, 2)) @ [1, 1j]).astype(np.complex64), RNG.integers(20, size=17, dtype=np.int32)
    out, reals = np.full(16, 7, np.complex64), np.zeros((2, 16), np.float32)
    total, a, b = compute(x, places, out, reals), np.pad(x[2:13], (0, 5)), x[places[1:]]
    power = b.real * b.real + b.imag * b.imag
    assert np.array_equal(out.real[:14], ((a.real * b.real + a.imag * b.imag - 2) / np.sqrt(power))[:14])
    assert np.array_equal(out.imag[:14], ((a.imag * b.real - a.real * b.imag) / np.sqrt(power))[:14])
    assert list(out[14:]) == [7, 7]
    assert reals[0] == pytest.approx(np.log2(power), abs=1e-6)
    assert np.array_equal(reals[1], np.rint(9 * b.real).cumsum())
    assert total == pytest.approx(a.astype(complex) @ b, abs=1e-12)


def test_a_product_of_whole_numbers_is_exact():
    @numba.njit
    def compute(row, matrix, out):
        for block, sums in enumerate(v.whole_product(row, matrix, 6, 32)):
            v.store(out, block * v.WIDTH, sums)

    row, matrix = RNG.integers(-512, 513, 6, np.int16), RNG.integers(-5000, 5000, (6, 32), np.int16)
    compute(row, matrix.reshape(3, 2, 32).swapaxes(1, 2).ravel(), out := np.zeros(32, np.float32))
    assert np.array_equal(out, row.astype(int) @ matrix)
