"""Norms, phases and dominant directions of batches of vectors, for NumPy arrays and for tensors."""

import numpy as np

from ..core import flops
from ..core.arrays import Array, adjoint, cast, constant, namespace, power, scaled

_TINY = np.float32(1e-30)


def norms(vectors: Array, axis: int = -1) -> Array:
    """The length of each vector, keeping the axis."""
    if (xp := namespace(vectors)) is not np:
        squares = xp.sum(power(vectors), axis=axis, keepdims=True)
        # The root has an infinite slope at 0, so a zero vector goes round it.
        return xp.where(squares > 0, xp.sqrt(xp.where(squares > 0, squares, 1.0)), 0.0)
    vectors = vectors.swapaxes(axis, -1)
    return np.sqrt(np.vecdot(vectors, vectors).real)[..., None].swapaxes(axis, -1)


def unit_norm(precoders: Array) -> Array:
    """[..., port, subband] with each subband at unit norm. A zero vector becomes the one with equal entries."""
    lengths = norms(precoders, axis=-2)
    if namespace(precoders) is not np or not lengths.all():
        precoders = precoders + cast(lengths == 0, "complex64")
        lengths = norms(precoders, axis=-2)
    return scaled(precoders, 1 / lengths)


def phases(x: Array) -> Array:
    """x / |x|, and 1 where x is 0. No gradient flows through it."""
    x = constant(x) + float(_TINY)
    return scaled(x, 1 / namespace(x).abs(x))


def strongest_direction(matrix: Array) -> Array:
    """The unit vector v that makes ‖matrix·v‖ largest, [batch, row, column] -> [batch, column]; 0 for a zero matrix.

    It is a column of the 32nd power of the Gram matrix, which takes a fraction of the time of an SVD. That mixes two
    directions only if they are nearly equal in strength, and then either is as good.
    """
    xp = namespace(matrix)
    if matrix.shape[1] < matrix.shape[2]:
        transposed = adjoint(matrix)
        return _unit((transposed @ strongest_direction(transposed)[..., None])[..., 0])
    gram = adjoint(matrix) @ matrix
    gram = scaled(gram, 1 / (xp.sum(_real_diagonal(gram), axis=1)[:, None, None] + _TINY))
    squarings, products = _power_steps(gram.shape[1])
    for _ in range(squarings):
        gram = gram @ gram
    largest = xp.argmax(_real_diagonal(gram), axis=1)
    vector = _unit(xp.take_along_axis(gram, largest[:, None, None], axis=2)[..., 0])
    for _ in range(products):
        vector = _unit((gram @ vector[..., None])[..., 0])
    return vector


def strongest_direction_flops(rows: int, columns: int) -> float:
    short, long = sorted((rows, columns))
    squarings, products = _power_steps(short)
    gram = flops.matmul(short, long, short) + squarings * flops.matmul(short, short, short)
    return gram + products * flops.matmul(short, short, 1) + (rows < columns) * flops.matmul(long, short, 1)


def align_subbands(precoders: Array) -> Array:
    """Turns the free phase of each subband so that all of them line up: [batch, port, subband], with unit norm."""
    precoders = unit_norm(precoders)
    return precoders * phases(strongest_direction(constant(precoders)))[:, None]


def _power_steps(size: int) -> tuple[int, int]:
    """The squarings, and then the products with a vector, that give a 32nd power. Small matrices square cheaply."""
    squarings = 3 if size <= 16 else 2 if size <= 48 else 1
    return squarings, 32 // 2**squarings - 1


def _real_diagonal(matrices: Array) -> Array:
    xp, size = namespace(matrices), matrices.shape[1]
    return xp.real(xp.reshape(matrices, (-1, size * size))[:, :: size + 1])


def _unit(vectors: Array) -> Array:
    return scaled(vectors, 1 / (norms(vectors) + _TINY))
