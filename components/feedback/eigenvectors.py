"""Small batched steps that codecs take on a report's vectors."""

import numpy as np

from ..core.arrays import adjoint

_TINY = np.float32(1e-30)


def norms(vectors: np.ndarray, axis: int = -1) -> np.ndarray:
    """The length of each vector, keeping the axis."""
    vectors = vectors.swapaxes(axis, -1)
    return np.sqrt(np.vecdot(vectors, vectors).real)[..., None].swapaxes(axis, -1)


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
        return _unit(np.matmul(transposed, strongest_direction(transposed)[..., None])[..., 0])
    gram = adjoint(matrix) @ matrix
    gram *= 1 / (np.einsum("bii->b", gram).real[:, None, None] + _TINY)
    # Squaring a small matrix is cheaper than the products with a vector that it saves.
    squarings = 3 if gram.shape[1] <= 16 else 2 if gram.shape[1] <= 48 else 1
    for _ in range(squarings):
        gram = gram @ gram
    vector = _unit(gram[np.arange(len(gram)), :, np.einsum("bii->bi", gram).real.argmax(axis=1)])
    for _ in range(32 // 2**squarings - 1):
        vector = _unit(np.matmul(gram, vector[..., None])[..., 0])
    return vector


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors * (1 / (norms(vectors) + _TINY))
