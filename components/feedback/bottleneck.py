"""The middle of an autoencoder: a dense layer, quantisers for any number of bits, and a dense layer."""

import keras
import numpy as np
from keras import ops

from ..core.arrays import Array
from .quantizers import gaussian_quantizer

MAX_LATENT_BITS = 6


class Bottleneck(keras.layers.Layer):
    """Takes `size` real numbers to `latents` quantised ones of unit variance, and back.

    The latents' bits are ranked once, by the error that each saves, and a budget of n bits buys the first n.
    """

    def __init__(self, size: int, latents: int) -> None:
        super().__init__()
        self.analysis = keras.layers.Dense(latents)
        self.synthesis = keras.layers.Dense(size)
        self.deviations = self.add_weight((latents,), "ones", trainable=False, name="deviations")
        self.bit_ranks = self.add_weight((latents, MAX_LATENT_BITS), "zeros", trainable=False, name="bit_ranks")
        self.bit_ranks.assign(_bit_ranks(np.ones(latents)))
        self.analysis.build((None, size))
        self.synthesis.build((None, latents))
        self.built = True

    def start_from(self, samples: np.ndarray) -> None:
        """Becomes the best linear code for `samples` [sample, size], which is their principal subspace."""
        mean, latents = samples.mean(axis=0), self.analysis.units
        variances, directions = np.linalg.eigh((samples - mean).T @ (samples - mean) / len(samples))
        variances, directions = variances[::-1][:latents], directions[:, ::-1][:, :latents]
        variances = np.maximum(variances, 1e-5 * variances[0] + 1e-7)
        self.analysis.set_weights([directions, -mean @ directions])
        self.synthesis.set_weights([directions.T, mean])
        self.deviations.assign(np.sqrt(variances))
        self.bit_ranks.assign(_bit_ranks(variances))

    def widths(self, budgets: Array) -> Array:
        """The bits of each latent, as floats: [batch, 1] -> [batch, latent]."""
        return ops.sum(ops.cast(ops.less(self.bit_ranks, budgets[..., None]), "float32"), axis=-1)

    def squeeze(self, features: Array, widths: Array, correction: Array = 0.0) -> Array:
        """[batch, size] -> latents in [−1, 1]. `correction` [batch, latent] comes from a deeper encoder."""
        latents = self.analysis(features) / self.deviations + correction
        return ops.clip(latents / _loading(widths), -1, 1)

    def standardized(self, quantized: Array, widths: Array) -> Array:
        """The quantised latents at unit variance again, with 0 for those that got no bits."""
        return quantized * _loading(widths) * ops.minimum(widths, 1)

    def expand(self, latents: Array) -> Array:
        """Standardised latents -> [batch, size]."""
        return self.synthesis(latents * self.deviations)


def _loading(widths: Array) -> Array:
    """The range, in standard deviations, of the best uniform quantiser for a Gaussian (a fit to Max's table)."""
    return 1.28 + 0.35 * widths


def _bit_ranks(variances: np.ndarray) -> np.ndarray:
    savings = -np.diff([gaussian_quantizer(bits).distortion for bits in range(MAX_LATENT_BITS + 1)])
    order = np.argsort(-np.outer(variances, savings).ravel(), kind="stable")
    return np.argsort(order).reshape(len(variances), -1).astype(np.float32)
