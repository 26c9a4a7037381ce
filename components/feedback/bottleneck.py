"""What CsiNet and EVCsiNet share: a dense bottleneck whose latents divide any budget of bits, and its training."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from ..core.arrays import Array, like, namespace, phasor
from ..core.errors import CsiloopError
from ..core.learned import Example
from .autoencoder import Autoencoder, Latents
from .centering import BeamCentering
from .quantizers import gaussian_quantizer, straight_through

MAX_LATENT_BITS = 6
DEFAULT_BITS_PER_LATENT = 4
# The range of a nested network's training budgets, in bits per latent.
NESTED_RATES = (0.25, 4.0)


class BottleneckAutoencoder(Autoencoder):
    """An autoencoder whose network codes each stream around a `Bottleneck`.

    The network has `encoder(features, widths, training)`, `bottleneck` and `decoder(quantized, widths, training)`.
    A `nested` one trains on all budgets at once, and then serves any `bits`. A `centered` one first turns each stream
    so that its strongest beam points to broadside.
    """

    def _set_budget(self, bits: int | None, latents: int, size: int, nested: bool, centered: bool) -> None:
        """Shares `bits` evenly among the streams, each of which has `size` real features."""
        if not 1 <= latents <= size:
            raise CsiloopError(f"latents must be 1 to the report's {size} real numbers, not {latents}")
        self.bits, self.latents, self.nested, self.centered = bits, latents, nested, centered
        self.centering = BeamCentering(self.panel) if centered else None
        self.beam_bits = self.centering.num_bits if self.centering else 0
        side_bits = self.gain_bits + self.beam_bits
        self.total_latent_bits = DEFAULT_BITS_PER_LATENT * latents if bits is None else bits // self.streams - side_bits
        if not 1 <= self.total_latent_bits <= MAX_LATENT_BITS * latents:
            least, most = (self.streams * (side_bits + count) for count in (1, MAX_LATENT_BITS * latents))
            raise CsiloopError(f"this {type(self).__name__} sends {least} to {most} bits, not {bits}")
        self.overhead_reduction = 1 - latents / size

    def fits(self) -> dict[str, Any]:
        budget = "any" if self.nested else self.num_bits // self.streams
        return {"panel": str(self.panel), "centered": self.centered, "latents": self.latents, "stream_bits": budget}

    def normalize(self, streams: Array) -> tuple[Array, Array | None]:
        """Brings streams to a standard scale: [sample, port, frequency] -> [sample, port, n], and any gain [sample]."""
        raise NotImplementedError

    def to_features(self, streams: Array) -> Array:
        """Normalised and centred streams -> the network's real input, [sample, size]."""
        raise NotImplementedError

    def from_features(self, features: Array, gain: Array | None) -> Array:
        """The inverse of `normalize` and `to_features`: [sample, size] -> [sample, port, frequency]."""
        raise NotImplementedError

    def errors(self, estimate: Array, truth: Array) -> Array:
        """The training loss between two sets of features, [sample]."""
        raise NotImplementedError

    def latent_widths(self) -> Array:
        return self.network.bottleneck.widths(ops.full((1, 1), self.total_latent_bits, "float32"))[0]

    def to_latents(self, report: Array, training: bool = False) -> Latents:
        features, gain, beam = self.prepare(namespace(report).reshape(report, (-1, *report.shape[2:])))
        values = self.network.encoder(ops.convert_to_tensor(features), self.latent_widths()[None], training)
        return Latents(like(values, report), gain, beam)

    def from_latents(self, latents: Latents, uplink: Array | None, training: bool = False) -> Array:
        features = self.network.decoder(ops.convert_to_tensor(latents.values), self.latent_widths()[None], training)
        streams = self.from_features(like(features, latents.values), latents.gain)
        if self.centering:
            streams = self.centering.restore(streams, latents.beam)
        return namespace(streams).reshape(streams, (-1, self.streams, self.panel.ports, self.frequencies))

    def prepare(self, streams: Array) -> tuple[Array, Array | None, Array | None]:
        """All steps before the network: [sample, port, frequency] -> features [sample, size], gain and beam."""
        streams, gain = self.normalize(streams)
        streams, beam = self.centering.center(streams) if self.centering else (streams, None)
        return self.to_features(streams), gain, beam

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One stream of each user. The network learns to return what it is given, so `target` is not read."""
        users = len(example.source)
        chosen = np.arange(users), rng.integers(self.streams, size=users)
        streams = self._mirrored(example.source[chosen], rng)
        budgets = np.full((users, 1), self.total_latent_bits)
        if self.nested:
            lowest, highest = np.log(NESTED_RATES)
            budgets = np.ceil(self.latents * np.exp(rng.uniform(lowest, highest, (users, 1))))
        return {"features": self.prepare(streams)[0], "budgets": budgets.astype(np.float32)}

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        widths = self.network.bottleneck.widths(inputs["budgets"])
        quantized = straight_through(self.network.encoder(inputs["features"], widths, training), widths)
        errors = self.errors(self.network.decoder(quantized, widths, training), inputs["features"])
        # Large budgets leave small errors, so weight each sample by the root of its rate to make all budgets count.
        return errors * ops.sqrt(inputs["budgets"][:, 0] / self.latents) if self.nested and training else errors

    def start_from(self, inputs: dict[str, np.ndarray]) -> None:
        self.network.bottleneck.start_from(inputs["features"])

    def finish_training(self, examples: Iterator[Example]) -> None:
        """Rounds the weights to 8 significant bits, which halves the checkpoint."""
        for weight in self.network.trainable_weights:
            weight.assign(ops.cast(ops.cast(weight, "bfloat16"), "float32"))

    def _mirrored(self, streams: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Augments the data: each stream becomes one of its equally likely mirror images, at a random phase."""
        panel = self.panel
        images = streams.reshape(len(streams), panel.polarizations, panel.columns, panel.rows, -1).copy()
        conjugated, swapped, flipped = rng.random((3, len(streams))) < 0.5
        # Conjugating negates every angle and delay, and reversing the elements and frequencies brings them back.
        images[conjugated] = images[conjugated, :, ::-1, ::-1, ::-1].conj()
        images[swapped] = images[swapped, ::-1]
        if self.centered:  # otherwise the network has to learn on which side of the panel users are
            images[flipped] = images[flipped, :, ::-1]
        return images.reshape(streams.shape) * phasor(rng.uniform(0, 2 * np.pi, (len(streams), 1, 1)))


class Bottleneck(keras.layers.Layer):
    """Takes `size` real numbers to `latents` quantised ones of unit variance, and back.

    Every bit of every latent is ranked once by the error that it saves. A budget of n bits takes the n best.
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
        """Sets the weights to the best linear code for `samples` [sample, size]: their principal subspace."""
        mean, latents = samples.mean(axis=0), self.analysis.units
        variances, directions = np.linalg.eigh((samples - mean).T @ (samples - mean) / len(samples))
        variances, directions = variances[::-1][:latents], directions[:, ::-1][:, :latents]
        variances = np.maximum(variances, 1e-5 * variances[0] + 1e-7)
        self.analysis.set_weights([directions, -mean @ directions])
        self.synthesis.set_weights([directions.T, mean])
        self.deviations.assign(np.sqrt(variances))
        self.bit_ranks.assign(_bit_ranks(variances))

    def widths(self, budgets: Array) -> Array:
        """The bits that each latent gets from a budget, as floats: [batch, 1] -> [batch, latent]."""
        return ops.sum(ops.cast(ops.less(self.bit_ranks, budgets[..., None]), "float32"), axis=-1)

    def squeeze(self, features: Array, widths: Array, correction: Array = 0.0) -> Array:
        """[batch, size] -> latents in [−1, 1]. `correction` [batch, latent] comes from a deeper encoder."""
        latents = self.analysis(features) / self.deviations + correction
        return ops.clip(latents / _quantizer_range(widths), -1, 1)

    def standardized(self, quantized: Array, widths: Array) -> Array:
        """The quantised latents at unit variance again, with 0 for those that got no bits."""
        return quantized * _quantizer_range(widths) * ops.minimum(widths, 1)

    def expand(self, latents: Array) -> Array:
        """Standardised latents -> [batch, size]."""
        return self.synthesis(latents * self.deviations)


def _quantizer_range(widths: Array) -> Array:
    """The range, in standard deviations, of the best uniform quantiser for a Gaussian (a fit to Max's table)."""
    return 1.28 + 0.35 * widths


def _bit_ranks(variances: np.ndarray) -> np.ndarray:
    savings = -np.diff([gaussian_quantizer(bits).distortion for bits in range(MAX_LATENT_BITS + 1)])
    order = np.argsort(-np.outer(variances, savings).ravel(), kind="stable")
    return np.argsort(order).reshape(len(variances), -1).astype(np.float32)
