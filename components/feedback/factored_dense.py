"""DualNet's two dense layers in factored form, which needs far fewer weights than full matrices."""

import keras
import numpy as np
from keras import ops

from ..core.arrays import Array, adjoint, like, phasor, power
from ..core.tiles import from_planes, to_planes
from ..core.transforms import from_delays, to_delays


class FactoredDense(keras.layers.Layer):
    """Complex [batch, row, column] <-> [batch, latent], by a matrix on each side and a choice of entries.

    With `full`, an unconstrained matrix is added in each direction, which makes it an ordinary dense layer.
    """

    def __init__(self, rows: int, columns: int, latents: int, full: bool) -> None:
        super().__init__()
        self.shape, self.latents = (rows, columns), latents
        self.factors = [self.add_weight(shape=(size, size, 2), initializer="zeros") for size in self.shape * 2]
        self.order = self.add_weight(shape=(rows * columns,), initializer="zeros", dtype="int32", trainable=False)
        shapes = [(2 * rows * columns, 2 * latents), (2 * latents, 2 * rows * columns)] if full else []
        self.unconstrained = [self.add_weight(shape=shape, initializer="zeros") for shape in shapes]
        self._chirp = phasor((np.pi * (np.arange(latents) ** 2 / latents % 2)).astype(np.float32))
        self._start(np.eye(rows), np.eye(columns), np.arange(rows * columns))
        self.built = True

    def start_from(self, images: np.ndarray) -> None:
        """Starts at the principal components of the rows and of the columns, keeping their strongest products."""
        flat = [np.moveaxis(images, axis, -1).reshape(-1, images.shape[axis]) for axis in (1, 2)]
        left, right = (np.linalg.eigh(adjoint(vectors) @ vectors)[1] for vectors in flat)
        self._start(left.T, right, np.argsort(-power(left.T @ images @ right).mean(axis=0).ravel()))

    def compress(self, image: Array) -> Array:
        entries = ops.reshape(self._between(0, image), (-1, self.order.shape[0]))
        # Spreading every entry over all latents makes them near Gaussian, which suits a fixed quantiser.
        latent = from_delays(ops.take(entries, self.order[: self.latents], axis=1) * like(self._chirp, entries))
        return latent + self._full(0, image) if self.unconstrained else latent

    def expand(self, latent: Array) -> Array:
        kept = to_planes(to_delays(latent) * like(self._chirp.conj(), latent))
        entries = ops.pad(kept, ((0, 0), (0, self.order.shape[0] - self.latents), (0, 0)))
        entries = ops.reshape(ops.take(entries, ops.argsort(self.order), axis=1), (-1, *self.shape, 2))
        image = self._between(2, from_planes(entries))
        return image + ops.reshape(self._full(1, latent), (-1, *self.shape)) if self.unconstrained else image

    def _start(self, left: np.ndarray, right: np.ndarray, order: np.ndarray) -> None:
        for factor, matrix in zip(self.factors, (left, right, adjoint(left), adjoint(right)), strict=True):
            factor.assign(to_planes(matrix / _weight_scale(factor)).astype(np.float32))
        self.order.assign(order)

    def _between(self, first: int, x: Array) -> Array:
        left, right = (from_planes(factor * _weight_scale(factor)) for factor in self.factors[first : first + 2])
        return ops.matmul(ops.matmul(left, x), right)

    def _full(self, direction: int, x: Array) -> Array:
        matrix = self.unconstrained[direction]
        product = ops.matmul(ops.reshape(to_planes(x), (-1, matrix.shape[0])), matrix) * _weight_scale(matrix)
        return from_planes(ops.reshape(product, (-1, matrix.shape[1] // 2, 2)))


def _weight_scale(matrix: Array) -> float:
    """The factor on a stored matrix that lets it share one learning rate with the convolutions."""
    return 0.1 * matrix.shape[0] ** -0.5
