"""Unquantised feedback: the bound on what any codec can deliver."""

import numpy as np

from .base import ChannelCodec, Codec, PrecoderCodec
from .bits import pack_floats, unpack_floats
from .eigenvectors import unit_norm


class _Unquantized(Codec):
    @property
    def num_bits(self) -> int:
        return 64 * self.streams * self.panel.ports * self.frequencies

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        return pack_floats(report)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        return unpack_floats(bits).reshape(len(bits), self.streams, self.panel.ports, self.frequencies)


class Perfect(_Unquantized, ChannelCodec):
    """Sends the UE's channel estimate as it is, at 32 bits for each real number."""


class PerfectEV(_Unquantized, PrecoderCodec):
    """Sends the UE's subband precoders as they are, at 32 bits for each real number."""

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        return unit_norm(super().from_bits(bits, uplink).astype(np.complex128))

    def encoder_flops(self, report: np.ndarray) -> float:
        return 0

    def decoder_flops(self, bits: np.ndarray) -> float:
        return 2 * self.unit_norm_flops
