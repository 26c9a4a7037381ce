"""What CsiNet and EVCsiNet share: one network codes each stream on its own, with its quantisers in the loop."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import ops

from ..core.arrays import Array, phasor, to_numpy
from ..core.errors import CsiloopError
from ..core.learned import Example, Learned
from .base import Codec
from .bits import BitReader, pack
from .bottleneck import MAX_LATENT_BITS
from .centering import BeamCentering
from .quantizers import dequantize_uniform, quantize_uniform, straight_through

DEFAULT_BITS_PER_LATENT = 4
# The range of a nested network's training budgets, in bits per latent.
NESTED_RATES = (0.25, 4.0)
_STREAMS_PER_PASS = 512


class Autoencoder(Learned, Codec):
    """A stream is sent as a header, its strongest beam if `centered`, and the latents.

    The network has a `bottleneck`, and `encoder(features, widths, training)` and `decoder(quantized, widths,
    training)` around it. A `nested` one trains on all budgets at once, and then serves any `bits`.
    """

    header_bits = 0

    def _budget(self, bits: int | None, latents: int, size: int, nested: bool, centered: bool) -> None:
        """Shares `bits` evenly among the streams, each of which has `size` real features."""
        if not 1 <= latents <= size:
            raise CsiloopError(f"latents must be 1 to the report's {size} real numbers, not {latents}")
        self.bits, self.latents, self.nested, self.centered = bits, latents, nested, centered
        self.centering = BeamCentering(self.panel) if centered else None
        self.side_bits = self.header_bits + (self.centering.num_bits if self.centering else 0)
        self.latent_bits = DEFAULT_BITS_PER_LATENT * latents if bits is None else bits // self.streams - self.side_bits
        if not 1 <= self.latent_bits <= MAX_LATENT_BITS * latents:
            least, most = (self.streams * (self.side_bits + count) for count in (1, MAX_LATENT_BITS * latents))
            raise CsiloopError(f"this {type(self).__name__} sends {least} to {most} bits, not {bits}")
        self.overhead_reduction = 1 - latents / size

    @property
    def num_bits(self) -> int:
        return self.streams * (self.side_bits + self.latent_bits)

    def fits(self) -> dict[str, Any]:
        budget = "any" if self.nested else self.side_bits + self.latent_bits
        return {"panel": str(self.panel), "centered": self.centered, "latents": self.latents, "stream_bits": budget}

    def prepare(self, streams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[batch, port, frequency] -> [batch, port, n] at a standard scale, and the header, uint8 [batch, bit]."""
        raise NotImplementedError

    def finish(self, streams: np.ndarray, header: np.ndarray) -> np.ndarray:
        """The inverse of `prepare`."""
        raise NotImplementedError

    def to_features(self, streams: np.ndarray) -> np.ndarray:
        """Prepared streams -> the network's real input, [batch, size]."""
        raise NotImplementedError

    def from_features(self, features: np.ndarray) -> np.ndarray:
        """The inverse of `to_features`."""
        raise NotImplementedError

    def errors(self, estimate: Array, truth: Array) -> Array:
        """How far features are from the true ones, [batch]."""
        raise NotImplementedError

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        streams = report.reshape(-1, *report.shape[2:])
        return _in_passes(self._encode, streams).reshape(len(report), -1)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        streams = _in_passes(self._decode, bits.reshape(len(bits) * self.streams, -1))
        return streams.reshape(len(bits), self.streams, *streams.shape[1:])

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One stream of each user. The network learns to return what it is given, so `target` is not read."""
        users = len(example.source)
        chosen = np.arange(users), rng.integers(self.streams, size=users)
        streams = self._mirrored(example.source[chosen], rng)
        budgets = np.full((users, 1), self.latent_bits)
        if self.nested:
            lowest, highest = np.log(NESTED_RATES)
            budgets = np.ceil(self.latents * np.exp(rng.uniform(lowest, highest, (users, 1))))
        return {"features": self._front(streams)[0], "budgets": budgets.astype(np.float32)}

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        widths = self.network.bottleneck.widths(inputs["budgets"])
        quantized = straight_through(self.network.encoder(inputs["features"], widths, training), widths)
        errors = self.errors(self.network.decoder(quantized, widths, training), inputs["features"])
        # Large budgets leave small errors, which would otherwise count for little.
        return errors * ops.sqrt(inputs["budgets"][:, 0] / self.latents) if self.nested and training else errors

    def start_from(self, inputs: dict[str, np.ndarray]) -> None:
        self.network.bottleneck.start_from(inputs["features"])

    def finish_training(self, examples: Iterator[Example]) -> None:
        """Rounds the weights to 8 significant bits, which halves the checkpoint."""
        for weight in self.network.trainable_weights:
            weight.assign(ops.cast(ops.cast(weight, "bfloat16"), "float32"))

    def _front(self, streams: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        streams, *fields = self.prepare(streams)
        if self.centering:
            streams, beams = self.centering.center(streams)
            fields.append(beams)
        return self.to_features(streams), fields

    def _widths(self) -> tuple[Array, np.ndarray]:
        widths = self.network.bottleneck.widths(ops.full((1, 1), self.latent_bits, "float32"))
        return widths, to_numpy(widths)[0].astype(int)

    def _encode(self, streams: np.ndarray) -> np.ndarray:
        (features, fields), (widths, counts) = self._front(streams), self._widths()
        latents = to_numpy(self.network.encoder(ops.convert_to_tensor(features), widths, False))
        return np.concatenate([*fields, pack(quantize_uniform(latents, counts), counts)], axis=1)

    def _decode(self, bits: np.ndarray) -> np.ndarray:
        reader, (widths, counts) = BitReader(bits), self._widths()
        header, beams = reader.take(self.header_bits), reader.take(self.side_bits - self.header_bits)
        quantized = ops.convert_to_tensor(dequantize_uniform(reader.read(counts), counts))
        streams = self.from_features(np.ascontiguousarray(to_numpy(self.network.decoder(quantized, widths, False))))
        return self.finish(self.centering.restore(streams, beams) if self.centering else streams, header)

    def _mirrored(self, streams: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each stream as one of its equally likely mirror images, at any phase, which multiplies the training users."""
        panel = self.panel
        images = streams.reshape(len(streams), panel.polarizations, panel.columns, panel.rows, -1).copy()
        conjugated, swapped, flipped = rng.random((3, len(streams))) < 0.5
        # Conjugating negates every angle and delay, and reversing the elements and frequencies brings them back.
        images[conjugated] = images[conjugated, :, ::-1, ::-1, ::-1].conj()
        images[swapped] = images[swapped, ::-1]
        if self.centered:  # otherwise the bearing is part of what there is to learn
            images[flipped] = images[flipped, :, ::-1]
        return images.reshape(streams.shape) * phasor(rng.uniform(0, 2 * np.pi, (len(streams), 1, 1)))


def _in_passes(function: Callable[[np.ndarray], np.ndarray], streams: np.ndarray) -> np.ndarray:
    starts = range(0, len(streams), _STREAMS_PER_PASS)
    return np.concatenate([function(streams[start : start + _STREAMS_PER_PASS]) for start in starts])
