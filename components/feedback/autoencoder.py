"""An autoencoder with a quantiser between its halves: the base of CsiNet, EVCsiNet, DualNet and `KerasCodec`."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, to_numpy
from ..core.chunks import in_chunks
from ..core.learned import Learned
from .base import Codec
from .bits import BitReader, pack
from .eigenvectors import unit_norm
from .quantizers import GAIN_BITS, decode_gain, dequantize_uniform, encode_gain, quantize_uniform, straight_through


class Latents(NamedTuple):
    """What is sent for each part of a batch of reports, before it is rounded to bits."""

    values: Array  # [part, latent]; the quantiser covers −1 to 1
    gain: Array = None  # [part], or None for precoders
    beam: Array = None  # [part], or None unless the codec centres the report on its strongest beam


class Autoencoder(Learned, Codec):
    """Sends each part of a report as its gain, its beam and its quantised latents. A part is usually one stream.

    A subclass defines the two halves, `to_latents` and `from_latents`. Given tensors they use only `keras.ops`, so each
    can be traced and differentiated. Given arrays they work in NumPy around the network, which is faster.
    """

    # The bits of all latents of one part, and those of its beam.
    total_latent_bits: int
    beam_bits = 0
    streams_per_chunk = 512

    def to_latents(self, report: Array, training: bool = False) -> Latents:
        """The UE's half: reports [batch, stream, port, frequency] -> the latents of their parts."""
        raise NotImplementedError

    def from_latents(self, latents: Latents, uplink: Array | None, training: bool = False) -> Array:
        """The gNB's half: quantised latents -> reports [batch, stream, port, frequency]."""
        raise NotImplementedError

    def latent_widths(self) -> Array:
        """The bits of each latent of a part, [latent]."""
        raise NotImplementedError

    @property
    def parts(self) -> int:
        """How many parts a report has."""
        return self.streams

    @property
    def gain_bits(self) -> int:
        return GAIN_BITS if self.reports == "channel" else 0

    @property
    def num_bits(self) -> int:
        return self.parts * (self.gain_bits + self.beam_bits + self.total_latent_bits)

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        widths = to_numpy(self.latent_widths()).astype(int)

        def encode(report: np.ndarray) -> np.ndarray:
            values, gain, beam = self.to_latents(report)
            fields = [] if gain is None else [encode_gain(gain)]
            fields += [] if beam is None else [pack(beam, self.beam_bits)]
            return np.hstack([*fields, pack(quantize_uniform(values, widths), widths)]).reshape(len(report), -1)

        return in_chunks(encode, self.streams_per_chunk // self.streams, report)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        widths = to_numpy(self.latent_widths()).astype(int)

        def decode(bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
            reader = BitReader(bits.reshape(len(bits) * self.parts, -1))
            gain = decode_gain(reader.take(GAIN_BITS)) if self.gain_bits else None
            beam = reader.read(self.beam_bits)
            return self.from_latents(Latents(dequantize_uniform(reader.read(widths), widths), gain, beam), uplink)

        return in_chunks(decode, self.streams_per_chunk // self.streams, bits, uplink)

    def training_call(self, report: Array, uplink: Array | None) -> Array:
        self.mark_trained()
        return self.reconstruct(report, uplink, training=True)

    def reconstruct(self, report: Array, uplink: Array | None, training: bool) -> Array:
        """Both halves on tensors. The latents are quantised, and gradients pass as if they were not."""
        latents = self.to_latents(report, training)
        latents = latents._replace(values=straight_through(latents.values, self.latent_widths()))
        report = self.from_latents(latents, uplink, training)
        return unit_norm(report) if self.reports == "precoders" else report

    def mean_sent_power(self, bits: np.ndarray) -> np.ndarray:
        """The mean of the squared gains in each report of a channel codec, [batch]."""
        gains = decode_gain(bits.reshape(len(bits) * self.parts, -1)[:, :GAIN_BITS])
        return np.square(gains).reshape(len(bits), self.parts).mean(axis=1)
