"""A report on the ports of Release 17's port selection, with a vector quantiser in place of its codebook."""

import numpy as np

from ..core import flops
from ..core.arrays import phasor, power
from ..core.chunks import in_chunks
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from . import pyramid
from .base import PrecoderCodec
from .bits import pack, unpack, width_for
from .eigenvectors import unit_norm
from .fetype2 import port_panel

# The two halves of the ports as they are, or their sum and difference, which are V and H for ±45° elements.
_BASES = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[1, 1], [1, -1]], [[1, -1], [1, 1]]]) / np.sqrt(
    [[[1]], [[1]], [[2]], [[2]]]
)
# How many quarters of each half are sent. The gNB has put the strongest ports first.
_QUARTERS = np.array([(4, 4), (3, 3), (2, 2), (1, 1), (4, 2), (4, 1), (3, 1), (2, 1)])
_HEADER_BITS = width_for(len(_BASES) * len(_QUARTERS))
# A layer's phase is free, so the UE tries several. A quarter turn maps the points onto themselves.
_TURNS = phasor(np.arange(12) * np.pi / 24)
_CHUNK_LAYERS = 32


class PortPVQ(PrecoderCodec):
    """One wideband weight for each of the `ports` that the gNB has precoded with beams and delays, in `bits` in all.

    Each layer names a polarisation basis and the ports that it uses, and then a point of a pyramid vector quantiser.
    """

    selects_ports = True
    delay_count = 1

    def __init__(
        self, panel: Panel, frequencies: int, rank: int = 1, bits: int = 120, ports: int | None = None
    ) -> None:
        super().__init__(port_panel("port-pvq", panel, ports), frequencies, rank)
        self.bits, self.ports = bits, self.panel.ports
        half = self.ports // 2
        # [subset, real or imaginary part · port]
        self._used = np.tile((4 * np.arange(half) < _QUARTERS[..., None] * half).reshape(-1, self.ports), 2)
        self._number_bits = bits // rank - _HEADER_BITS
        if bits < (fewest := rank * (_HEADER_BITS + width_for(4 * self.ports))):
            raise CsiloopError(
                f"port-pvq needs at least {fewest} bits on {self.ports} ports at rank {rank}, not {bits}"
            )
        self._pulses = np.array([pyramid.pulses_for(int(size), self._number_bits) for size in self._used.sum(axis=1)])

    @property
    def num_bits(self) -> int:
        return self.rank * (_HEADER_BITS + self._number_bits)

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        layers = unit_norm(report).reshape(-1, self.ports, self.frequencies)
        return in_chunks(self._encode, _CHUNK_LAYERS, layers).reshape(len(report), -1)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        layers = bits.reshape(-1, _HEADER_BITS + self._number_bits)
        basis, subset = np.divmod(unpack(layers[:, :_HEADER_BITS], _HEADER_BITS)[:, 0], len(_QUARTERS))
        parts = np.zeros((len(layers), 2 * self.ports))
        for part, digits, used, pulses in zip(
            parts, layers[:, _HEADER_BITS:], self._used[subset], self._pulses[subset], strict=True
        ):
            part[used] = pyramid.point_of(
                int.from_bytes(np.packbits(digits, bitorder="little"), "little"), used.sum(), pulses
            )
        halves = (parts[:, : self.ports] + 1j * parts[:, self.ports :]).reshape(len(layers), 2, -1)
        weights = (_BASES[basis].swapaxes(1, 2) @ halves).reshape(len(bits), self.rank, self.ports, 1)
        return np.repeat(weights, self.frequencies, axis=3)

    def _encode(self, layers: np.ndarray) -> np.ndarray:
        """[layer, port, subband] -> uint8 [layer, bit]."""
        # Subbands may differ in phase, so each is turned onto the first before they are averaged.
        weights = np.einsum("lps,ls->lp", layers, np.einsum("lps,lp->ls", layers.conj(), layers[..., 0]))
        by_basis = (_BASES @ weights.reshape(len(layers), 1, 2, -1)).reshape(len(layers), len(_BASES), self.ports)
        subsets = np.tile(np.arange(len(_QUARTERS)), len(_BASES))
        header, _ = self._best(np.repeat(by_basis, len(_QUARTERS), axis=1), subsets)
        basis, subset = np.divmod(header, len(_QUARTERS))
        _, points = self._best(by_basis[np.arange(len(layers)), basis, None] * _TURNS[:, None], subset[:, None])

        numbers = (pyramid.number_of(x[used].tolist()) for x, used in zip(points, self._used[subset], strict=True))
        octets = np.array([list(number.to_bytes(-(-self._number_bits // 8), "little")) for number in numbers], np.uint8)
        digits = np.unpackbits(octets, axis=1, count=self._number_bits, bitorder="little")
        return np.concatenate([pack(header, _HEADER_BITS), digits], axis=1)

    def _best(self, weights: np.ndarray, subsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of `weights` [layer, choice, port] keeps the most on its subset of ports, and its point."""
        parts = np.concatenate([weights.real, weights.imag], axis=-1)
        # Pulses go only where there is a weight, so the ports in use are never quite silent.
        points = pyramid.nearest((parts + 1e-30) * self._used[subsets], self._pulses[subsets])
        quantized = points[..., : self.ports] + 1j * points[..., self.ports :]
        best = (power((quantized.conj() * weights).sum(axis=-1)) / power(quantized).sum(axis=-1)).argmax(axis=1)
        return best, points[np.arange(len(best)), best]

    def encoder_flops(self, report: np.ndarray) -> float:
        """Rounding down leaves about half a pulse for each entry, and placing one takes ten operations for each."""
        averaging = 2 * flops.matmul(1, self.ports, self.frequencies)
        sizes = self._used.sum(axis=1)
        searching = np.mean(sizes * (20 + 10 * np.minimum(sizes / 2, self._pulses)))
        return self.unit_norm_flops + self.rank * (averaging + (len(_BASES) * len(sizes) + len(_TURNS)) * searching)

    def decoder_flops(self, bits: np.ndarray) -> float:
        return self.rank * 2 * flops.real_matmul(2, 2, self.ports // 2) + self.unit_norm_flops
