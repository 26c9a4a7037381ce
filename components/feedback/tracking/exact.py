"""Arithmetic that gives the same last bit on every machine, which BLAS and the maths library do not."""

import math

import numpy as np

from ...core.compiled import exact, exact_part, squared_size

_JACOBI_SWEEPS = 3


@exact_part
def times(x: complex, factor: float) -> complex:
    return complex(x.real * factor, x.imag * factor)


@exact
def log2(x: float) -> float:
    """Within 1e-7, for a positive `x`."""
    word = np.float64(x).view(np.int64)
    # This splits off the power of two that leaves between √½ and √2.
    exponent = (word - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(word - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    return exponent + 2.8853900817779268 * ratio * (1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))


@exact
def sin_pi(x: float) -> float:
    """sin(πx), by its Taylor series."""
    whole = math.floor(x + 0.5)
    angle, total = math.pi * (x - whole), 1.0
    for order in range(21, 1, -2):
        total = 1 - total * angle * angle / (order * (order - 1))
    return -angle * total if whole % 2 else angle * total


def eighth_octaves(count: int) -> float:
    """2^(count/8)."""
    return math.ldexp(math.sqrt(math.sqrt(math.sqrt(2 ** (count % 8)))), count // 8)


@exact
def dense(inputs: np.ndarray, kernel: np.ndarray, rectified: bool) -> np.ndarray:
    """A network's layer: float32 [row, input] -> [row, output]. The last row of `kernel` is the bias."""
    rows, size, width = len(inputs), len(kernel) - 1, kernel.shape[1]
    outputs = np.empty((rows, width), np.float32)
    for row in range(rows):
        x, total = inputs[row], outputs[row]
        for j in range(width):
            total[j] = kernel[size, j]
        for i in range(0, size, 4):
            a, b, c, d = x[i], x[i + 1], x[i + 2], x[i + 3]
            first, second, third, fourth = kernel[i], kernel[i + 1], kernel[i + 2], kernel[i + 3]
            for j in range(width):
                total[j] += (a * first[j] + b * second[j]) + (c * third[j] + d * fourth[j])
        if rectified:
            for j in range(width):
                total[j] = max(total[j], np.float32(0))
    return outputs


@exact
def eigenvectors(matrix: np.ndarray, vectors: np.ndarray) -> None:
    """Jacobi's method on a Hermitian `matrix`, which it overwrites. `vectors` gets one in each row, strongest first."""
    size = len(matrix)
    for p in range(size):
        for q in range(size):
            vectors[p, q] = p == q
    for _ in range(_JACOBI_SWEEPS):
        for p in range(size):
            for q in range(p + 1, size):
                coupling = squared_size(matrix[p, q])
                if coupling <= 1e-3 * matrix[p, p].real * matrix[q, q].real + 1e-30:
                    continue
                half_gap = (matrix[p, p].real - matrix[q, q].real) / 2
                root = math.sqrt(half_gap * half_gap + coupling)
                slope = 1 / (half_gap + root if half_gap >= 0 else half_gap - root)
                cosine = 1 / math.sqrt(1 + coupling * slope * slope)
                sine = times(matrix[p, q], slope * cosine)
                _rotate(matrix[p], matrix[q], cosine, sine)
                _rotate(matrix[:, p], matrix[:, q], cosine, sine.conjugate())
                _rotate(vectors[p], vectors[q], cosine, sine.conjugate())
    for p in range(size):
        for q in range(p + 1, size):
            if matrix[q, q].real > matrix[p, p].real:
                matrix[p, p], matrix[q, q] = matrix[q, q], matrix[p, p]
                _rotate(vectors[p], vectors[q], 0.0, 1 + 0j)


@exact_part
def _rotate(first: np.ndarray, second: np.ndarray, cosine: float, sine: complex) -> None:
    for i in range(len(first)):
        a, b = first[i], second[i]
        first[i], second[i] = times(a, cosine) + sine * b, times(b, cosine) - sine.conjugate() * a


@exact_part
def solve_in_place(matrix: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Gauss-Jordan elimination on the first `size` rows of a positive definite system. `vector` gets the solution."""
    for p in range(size):
        inverse = 1 / matrix[p, p].real
        vector[p] = times(vector[p], inverse)
        for j in range(p, size):
            matrix[p, j] = times(matrix[p, j], inverse)
        for q in range(size):
            if q != p:
                share = matrix[q, p]
                vector[q] -= share * vector[p]
                for j in range(p, size):
                    matrix[q, j] -= share * matrix[p, j]
