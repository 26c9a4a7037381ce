"""Trainable codecs and upsamplers from ordinary Keras networks, which see complex numbers as two real planes."""

from typing import Any

import keras
import numpy as np
from keras import ops

from .core.arrays import Array, power, to_numpy
from .core.errors import CsiloopError
from .core.learned import Example, Learned
from .core.tiles import from_planes, to_planes
from .feedback.bits import pack, unpack
from .feedback.eigenvectors import phases, strongest_direction, unit_norm
from .feedback.quantizers import (
    GAIN_BITS,
    decode_gain,
    dequantize_uniform,
    quantize_uniform,
    split_gain,
    straight_through,
)
from .upsamplers.base import Observation, Upsampler, normalize

_TINY = 1e-12


class KerasUpsampler(Learned, Upsampler):
    """An upsampler that trains on its NMSE. A subclass's constructor ends with `self.adopt(network)`.

    The network takes pilots [sample, port, pilot, 2] to the band [sample, port, subcarrier, 2], where each UE antenna
    is a sample. With `needs_uplink` it takes a list of the pilots and the uplink [sample, port, srs tone, 2].
    """

    takes_tensors = True

    def reconstruct(self, observation: Observation, training: bool) -> Array:
        """Tensors -> complex [batch, rx, port, subcarrier]. Override it to use the network in any other way."""
        pilots, uplink = observation.pilots, observation.uplink
        inputs = _per_stream(pilots)
        if uplink is not None:
            inputs = [inputs, ops.repeat(_per_stream(uplink), pilots.shape[1] // uplink.shape[1], axis=0)]
        band = self.network(inputs, training=training)
        self.check_shape(
            "its network's output", band, sample=None, port=self.panel.ports, subcarrier=self.grid.subcarriers, plane=2
        )
        return ops.reshape(from_planes(band), (-1, *pilots.shape[1:3], self.grid.subcarriers))

    def fits(self) -> dict[str, Any]:
        """The very panel and grid of the training. Override it if the network serves others too."""
        grid = self.grid
        return {
            "panel": str(self.panel),
            "band": f"{grid.subcarriers} subcarriers at {grid.spacing_hz / 1e3:g} kHz",
            "pilots": f"{grid.pilots} from {grid.downlink[0]}, {'staggered' if any(grid.port_offsets) else 'aligned'}",
            "uplink_tones": len(grid.uplink) if self.needs_uplink else 0,
        }

    def upsample(self, observation: Observation) -> Array:
        tensors = Observation(*(None if x is None else ops.convert_to_tensor(x) for x in observation))
        return self.reconstruct(tensors, training=False)

    def upsample_in_training(self, observation: Observation) -> Array:
        return self.reconstruct(observation, training=True)

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        observation, scale = normalize(example.source, example.uplink, example.noise_var, example.uplink_noise_var)
        known = {name: x for name, x in observation._asdict().items() if x is not None}
        return known | {"target": example.target * (1 / scale)}

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        estimate = self.reconstruct(Observation(*map(inputs.get, Observation._fields)), training)
        return _error_ratio(estimate, inputs["target"])


class KerasCodec(Learned):
    """Mixin that makes a `ChannelCodec` or `PrecoderCodec` of two networks, with the quantiser trained in the loop.

    The constructor ends with `self.adopt_pair(encoder, decoder)`. Each UE antenna or layer is coded on its own.
    A channel's scale costs 16 more bits, and it trains on the NMSE; precoders train on 1 − SGCS.
    """

    def adopt_pair(self: Any, encoder: keras.layers.Layer, decoder: keras.layers.Layer, latent_bits: int = 4) -> None:
        """`encoder` takes [sample, port, frequency, 2], of unit mean power, to [sample, latent] within [−1, 1].

        `decoder` takes those back, after each has been rounded to `latent_bits`. Its output may be flat.
        """
        if not 1 <= latent_bits <= 16:
            raise CsiloopError(f"latent_bits is between 1 and 16, not {latent_bits}")
        planes = keras.Input((self.panel.ports, self.frequencies, 2))
        latents = encoder(planes)
        self.check_shape("its encoder's output", latents, sample=None, latent=None)
        if (size := np.prod(decoder(latents).shape[1:])) != np.prod(planes.shape[1:]):
            raise CsiloopError(f"the decoder returns {size} numbers, and a report has {list(planes.shape[1:])}")
        self.latent_count, self.latent_bits = latents.shape[1], latent_bits
        self.adopt(_Pair(encoder, decoder))

    @property
    def num_bits(self: Any) -> int:
        return self._gain_bits + self.streams * self.latent_count * self.latent_bits

    def fits(self: Any) -> dict[str, Any]:
        return {"panel": str(self.panel), "frequencies": self.frequencies, "latent_bits": self.latent_bits}

    def to_bits(self: Any, report: np.ndarray) -> np.ndarray:
        report, gain_field = self._standardized(report)
        cells = quantize_uniform(to_numpy(self.network.encoder(_per_stream(report))), self.latent_bits)
        return np.concatenate([gain_field, pack(cells.reshape(len(report), -1), self.latent_bits)], axis=1)

    def from_bits(self: Any, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        cells = unpack(bits[:, self._gain_bits :], self.latent_bits).reshape(-1, self.latent_count)
        report = to_numpy(self._decoded(dequantize_uniform(cells, self.latent_bits), training=False))
        if self.reports == "precoders":
            return unit_norm(report)
        return report * decode_gain(bits[:, :GAIN_BITS])[:, None, None, None]

    def training_inputs(self: Any, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        source, gain_field = self._standardized(example.source)
        if self.reports == "precoders":
            return {"source": source, "target": example.target}
        return {"source": source, "target": example.target * (1 / decode_gain(gain_field))[:, None, None, None]}

    def training_loss(self: Any, inputs: dict[str, Array], training: bool) -> Array:
        latents = self.network.encoder(_per_stream(inputs["source"]), training=training)
        estimate, target = self._decoded(straight_through(latents, self.latent_bits), training), inputs["target"]
        if self.reports == "channel":
            return _error_ratio(estimate, target)
        overlap = power(ops.sum(ops.conj(estimate) * target, axis=2))
        return 1 - ops.mean(overlap / (ops.sum(power(estimate), axis=2) + _TINY), axis=(1, 2))

    @property
    def _gain_bits(self: Any) -> int:
        return GAIN_BITS if self.reports == "channel" else 0

    def _standardized(self: Any, report: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The report at unit mean power, and the bits that undo that."""
        if self.reports == "channel":
            return split_gain(report)
        # An eigenvector's phase is arbitrary: line the subbands up, then make the first port real.
        streams = unit_norm(split_gain(report)[0]).reshape(-1, *report.shape[2:])
        streams = streams * phases(strongest_direction(streams))[:, None]
        streams *= phases(streams[:, 0].sum(axis=1)).conj()[:, None, None] * self.panel.ports**0.5
        return streams.reshape(report.shape), np.zeros((len(report), 0), np.uint8)

    def _decoded(self: Any, latents: Array, training: bool) -> Array:
        planes = self.network.decoder(latents, training=training)
        return from_planes(ops.reshape(planes, (-1, self.streams, self.panel.ports, self.frequencies, 2)))


class _Pair(keras.layers.Layer):
    def __init__(self, encoder: keras.layers.Layer, decoder: keras.layers.Layer) -> None:
        super().__init__(name="pair")
        self.encoder, self.decoder = encoder, decoder
        self.built = True


def _per_stream(x: Array) -> Array:
    """Complex [batch, stream, port, n] -> planes [batch·stream, port, n, 2]."""
    return ops.reshape(to_planes(x), (-1, *x.shape[2:], 2))


def _error_ratio(estimate: Array, target: Array) -> Array:
    return ops.sum(power(estimate - target), axis=(1, 2, 3)) / (ops.sum(power(target), axis=(1, 2, 3)) + _TINY)
