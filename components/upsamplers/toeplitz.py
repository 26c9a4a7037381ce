"""Inverting positive definite Toeplitz matrices in double precision, in n² steps."""

import numpy as np

from ..core.compiled import compiled


@compiled(fastmath=True, nogil=True)
def prediction_filters(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Levinson's recursion: the matrices' first `columns` [matrix, lag] -> filters [matrix, tap] and their errors."""
    count, size = columns.shape
    filters, errors = np.zeros((count, size), np.complex128), columns[:, 0].real.copy()
    for matrix in range(count):
        column, taps = columns[matrix], filters[matrix]
        taps[0] = 1
        for order in range(1, np.int64(size)):
            reflection, last = 0j, np.uint64(order)  # Unsigned indices spare Numba its test for negative ones.
            for tap in range(last):
                reflection += taps[tap] * column[last - tap]
            reflection *= -1 / errors[matrix]
            for tap in range(np.uint64(order // 2 + 1)):
                low, high = taps[tap], taps[last - tap]
                taps[tap], taps[last - tap] = low + reflection * high.conjugate(), high + reflection * low.conjugate()
            errors[matrix] *= max(1 - reflection.real**2 - reflection.imag**2, 1e-14)
    return filters, errors


@compiled(nogil=True)
def toeplitz_inverse(column: np.ndarray) -> np.ndarray:
    """The inverse of the matrix with this first column, by Trench's steps."""
    size, (filters, errors) = len(column), prediction_filters(column.reshape(1, -1))
    taps = np.append(filters[0], 0)
    inverse, scale = np.empty((size, size), np.complex128), 1 / errors[0]
    for row in range(size):
        forward, backward = scale * taps[row], scale * taps[size - row].conjugate()
        for other in range(size):
            entry = forward * taps[other].conjugate() - backward * taps[size - other]
            inverse[row, other] = entry + inverse[row - 1, other - 1] if row and other else entry
    return inverse
