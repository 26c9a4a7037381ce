"""The real operations in the usual steps of signal processing, from which every count of operations is made.

An addition, multiplication, division, comparison or elementary function of a real number costs 1. Moving, selecting
or packing values costs nothing. Matrices are complex, and their factorisations cost four times what Golub and Van
Loan's Matrix Computations gives for real ones.
"""

import math

# For each complex entry: a product with another, the same added to a sum, and |x|².
PRODUCT, MULTIPLY_ADD, POWER = 6, 8, 3
# For each entry of a complex vector: its inner product with itself, and the scaling.
UNIT_NORM = MULTIPLY_ADD + 2


def matmul(rows: float, inner: float, columns: float) -> float:
    """A [row, inner] matrix times an [inner, column] one."""
    return MULTIPLY_ADD * rows * inner * columns


def real_matmul(rows: float, inner: float, columns: float) -> float:
    return 2 * rows * inner * columns


def fft(length: int) -> float:
    return 5 * length * math.log2(length)


def sort(length: int) -> float:
    return length * math.log2(length)


def solve(size: int, right_sides: int) -> float:
    return 4 * 2 / 3 * size**3 + matmul(size, size, right_sides)


def inverse(size: int) -> float:
    return 4 * 2 * size**3


def eigh(size: int) -> float:
    return 4 * 9 * size**3


def svd(rows: int, columns: int) -> float:
    short, long = sorted((rows, columns))
    return 4 * (6 * long * short**2 + 20 * short**3)
