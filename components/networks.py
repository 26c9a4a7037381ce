"""Trainable codecs and upsamplers from ordinary Keras networks, which see complex numbers as two real planes."""

from typing import Any

import keras
import numpy as np
from keras import ops

from .core.arrays import Array, like, namespace, scaled
from .core.errors import CsiloopError
from .core.learned import Example, Learned
from .core.tiles import from_planes, to_planes
from .feedback.autoencoder import Autoencoder, Latents
from .feedback.eigenvectors import align_subbands, phases
from .feedback.quantizers import split_gain
from .metrics import sgcs, squared_error_ratio
from .upsamplers.base import Observation, Upsampler, normalize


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
        """The exact panel and grid that it was trained on. Override it if the network serves others too."""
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
        return squared_error_ratio(estimate, inputs["target"])


class KerasCodec(Autoencoder):
    """Mixin that makes a `ChannelCodec` or `PrecoderCodec` of two networks, with the quantiser trained in the loop.

    The constructor ends with `self.adopt_pair(encoder, decoder)`. Each UE antenna or layer is coded on its own.
    A channel's scale costs 16 more bits, and it trains on the NMSE; precoders train on 1 − SGCS.
    """

    def adopt_pair(self, encoder: keras.layers.Layer, decoder: keras.layers.Layer, latent_bits: int = 4) -> None:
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
        self.total_latent_bits = self.streams * self.latent_count * latent_bits
        self.adopt(_Pair(encoder, decoder))

    @property
    def parts(self) -> int:
        """One, since all streams share a gain."""
        return 1

    def fits(self) -> dict[str, Any]:
        return {"panel": str(self.panel), "frequencies": self.frequencies, "latent_bits": self.latent_bits}

    def latent_widths(self) -> np.ndarray:
        return np.full(self.streams * self.latent_count, self.latent_bits)

    def to_latents(self, report: Array, training: bool = False) -> Latents:
        xp, (report, gain) = namespace(report), split_gain(report)
        streams = xp.reshape(report, (-1, *report.shape[2:]))
        if self.reports == "precoders":
            # An eigenvector's phase is arbitrary: line the subbands up, then make the first port real.
            streams, gain = align_subbands(streams), None
            streams = streams * xp.conj(phases(xp.sum(streams[:, 0], axis=1)))[:, None, None] * self.panel.ports**0.5
        values = self.network.encoder(ops.convert_to_tensor(to_planes(streams)), training=training)
        return Latents(xp.reshape(like(values, report), (-1, self.streams * self.latent_count)), gain)

    def from_latents(self, latents: Latents, uplink: Array | None, training: bool = False) -> Array:
        planes = self.network.decoder(ops.reshape(latents.values, (-1, self.latent_count)), training=training)
        planes = ops.reshape(planes, (-1, self.streams, self.panel.ports, self.frequencies, 2))
        report = from_planes(like(planes, latents.values))
        return report if latents.gain is None else scaled(report, latents.gain[:, None, None, None])

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"source": example.source, "target": example.target}

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        estimate, target = self.reconstruct(inputs["source"], None, training), inputs["target"]
        return squared_error_ratio(estimate, target) if self.reports == "channel" else 1 - sgcs(estimate, target)


class _Pair(keras.layers.Layer):
    def __init__(self, encoder: keras.layers.Layer, decoder: keras.layers.Layer) -> None:
        super().__init__(name="pair")
        self.encoder, self.decoder = encoder, decoder
        self.built = True


def _per_stream(x: Array) -> Array:
    """Complex [batch, stream, port, n] -> planes [batch·stream, port, n, 2]."""
    return ops.reshape(to_planes(x), (-1, *x.shape[2:], 2))
