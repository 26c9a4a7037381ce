"""Small batched steps that codecs take on a report's vectors."""

import numpy as np

from ..arrays import adjoint

_TINY = np.float32(1e-30)


def norms(vectors: np.ndarray, axis: int = -1) -> np.ndarray:
    """The length of each vector, keeping the axis."""
    return np.expand_dims(np.sqrt(np.vecdot(vectors, vectors, axis=axis).real), axis)


def unit_norm(precoders: np.ndarray) -> np.ndarray:
    """[..., port, subband] with each subband at unit norm. A zero vector becomes the one with equal entries."""
    lengths = norms(precoders, axis=-2)
    if not lengths.all():
        return unit_norm(np.where(lengths == 0, 1, precoders))
    return precoders * (1 / lengths)


def phases(x: np.ndarray) -> np.ndarray:
    """x / |x|, and 1 where x is 0."""
    x = x + _TINY
    return x * (1 / np.abs(x))


def strongest_direction(matrix: np.ndarray) -> np.ndarray:
    """The unit vector v that makes ‖matrix·v‖ largest, [batch, row, column] -> [batch, column]; 0 for a zero matrix.

    It is a column of the 32nd power of the Gram matrix, which takes a fraction of the time of an SVD. That mixes two
    directions only if they are nearly equal in strength, when either serves.
    """
    if matrix.shape[1] < matrix.shape[2]:
        transposed = adjoint(matrix)
        vector = np.matmul(transposed, strongest_direction(transposed)[..., None])[..., 0]
        return vector * (1 / (norms(vector) + _TINY))
    gram = adjoint(matrix) @ matrix
    gram *= 1 / (np.einsum("bii->b", gram).real[:, None, None] + _TINY)
    for _ in range(3):
        gram = gram @ gram
    diagonal = np.einsum("bii->bi", gram).real
    vector = gram[np.arange(len(gram)), :, diagonal.argmax(axis=1)]
    inverse_peak = 1 / (diagonal.max(axis=1, keepdims=True) + _TINY)
    for _ in range(3):
        vector = np.matmul(gram, (vector * inverse_peak)[..., None])[..., 0]
    vector *= inverse_peak
    return vector * (1 / (norms(vector) + _TINY))
