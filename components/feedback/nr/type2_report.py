"""What a Release 15 Type II report holds (TS 38.214 5.2.2.2.3), and its bits (TS 38.212 6.3.2.1.2)."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import phasor
from ...core.geometry import Panel
from ..bits import width_for
from .beams import BeamSelection, check_choice, check_panel
from .fields import FieldReader, subband_order, write_fields

# Tables 5.2.2.2.3-2 and -3.
WIDEBAND_AMPLITUDES = np.sqrt(np.array([0, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1], np.float32))
SUBBAND_AMPLITUDES = np.sqrt(np.array([1 / 2, 1], np.float32))


class Type2Pmi(NamedTuple):
    """The indices of a batch of reports. `phases` and `subband_amplitudes` are [batch, layer, 2L, subband]."""

    rotation: np.ndarray  # i_{1,1} as q1·O2 + q2, [batch]
    beams: np.ndarray  # N1·n2 + n1, ascending, [batch, L]
    strongest: np.ndarray  # i_{1,3}, [batch, layer]
    amplitudes: np.ndarray  # k^(1), [batch, layer, 2L]
    phases: np.ndarray  # c
    subband_amplitudes: np.ndarray  # k^(2)


class Type2Format:
    """The sizes of one configuration, and the maps from indices to bits and precoders and from bits to indices."""

    def __init__(self, panel: Panel, subbands: int, rank: int, beams: int, psk: int, subband_amplitude: bool) -> None:
        check_panel("type2", panel)
        check_choice("type2", "rank", rank, (1, 2))
        check_choice("type2", "beams", beams, (2, 3, 4) if panel.ports > 4 else (2,), f"on {panel.ports} ports")
        self.subbands, self.rank, self.subband_amplitude = subbands, rank, subband_amplitude
        self.selection, self._size, self._psk_bits = BeamSelection(panel, beams), 2 * beams, width_for(psk)
        # K^(2) of Table 5.2.2.2.3-4: how many coefficients get the full resolution.
        self._fine_count = (6 if beams == 4 else 4) if subband_amplitude else self._size
        self._count_bits, self._strongest_bits = width_for(self._size - 1), width_for(self._size)
        self.num_bits = int(self._length(np.full(rank, self._size)))
        self.pmi_bits = self.num_bits - rank * self._count_bits

    def lengths(self, bits: np.ndarray) -> np.ndarray:
        """How many bits of each padded report [batch, num_bits] are sent, from each layer's M_l alone: [batch]."""
        return self._length(np.minimum(FieldReader(bits).read(self._count_bits, self.rank) + 1, self._size))

    def _length(self, counts: np.ndarray) -> np.ndarray:
        """The bits of a report whose layers have `counts` [..., layer] non-zero amplitudes (Table 6.3.2.1.2-1)."""
        fine = np.minimum(counts, self._fine_count)
        per_subband = (fine - 1) * (self._psk_bits + self.subband_amplitude) + 2 * (counts - fine)
        per_layer = self._count_bits + self._strongest_bits + 3 * (self._size - 1) + self.subbands * per_subband
        return self.selection.num_bits + per_layer.sum(axis=-1)

    def subband_widths(self, strongest: np.ndarray, amplitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bits of each coefficient's phase and amplitude in a subband, shaped like `amplitudes` [..., 2L]."""
        is_strongest = self._is_strongest(strongest)
        sent = (amplitudes > 0) & ~is_strongest
        # The stable sort gives ties to the lower index, as the standard does.
        fine = np.argsort(np.argsort(-amplitudes - is_strongest, kind="stable")) < self._fine_count
        return sent * np.where(fine, self._psk_bits, 2), 1 * (sent & fine & self.subband_amplitude)

    def write(self, pmi: Type2Pmi) -> np.ndarray:
        """Each M_l from Part 1, then X1, then X2 of the even and the odd subbands, then zeros: [batch, num_bits]."""
        per_subband = np.stack([pmi.phases, pmi.subband_amplitudes], axis=1)[..., subband_order(self.subbands)]
        fields = [((pmi.amplitudes > 0).sum(axis=-1) - 1, self._count_bits)]
        fields += self.selection.fields(pmi.rotation, pmi.beams)
        for strongest, amplitudes in zip(pmi.strongest.T, pmi.amplitudes.swapaxes(0, 1), strict=True):
            fields += [(strongest, self._strongest_bits), (amplitudes, 3 * ~self._is_strongest(strongest))]
        widths = np.stack(self.subband_widths(pmi.strongest, pmi.amplitudes), axis=1)
        return write_fields([*fields, (np.moveaxis(per_subband, -1, 1), widths[:, None])], self.num_bits)

    def read(self, bits: np.ndarray) -> Type2Pmi:
        """The inverse of `write`. M_l only gives the report's length; the amplitudes say which fields follow."""
        reader = FieldReader(bits)
        reader.read(self._count_bits, self.rank)
        rotation, beams = self.selection.read(reader)
        strongest = np.empty((len(bits), self.rank), int)
        amplitudes = np.empty((len(bits), self.rank, self._size), int)
        for layer in range(self.rank):
            strongest[:, layer] = reader.read(self._strongest_bits) % self._size
            is_strongest = self._is_strongest(strongest[:, layer])
            amplitudes[:, layer] = reader.read(3 * ~is_strongest, self._size) + 7 * is_strongest
        widths = np.stack(self.subband_widths(strongest, amplitudes), axis=1)
        per_subband = reader.read(widths[:, None], self.subbands, *widths.shape[1:])
        per_subband = np.moveaxis(per_subband[:, np.argsort(subband_order(self.subbands))], 1, -1)
        subband_amplitudes = np.where(widths[:, 1, ..., None], per_subband[:, 1], 1)
        return Type2Pmi(rotation, beams, strongest, amplitudes, per_subband[:, 0], subband_amplitudes)

    def coefficients(self, pmi: Type2Pmi) -> np.ndarray:
        """The weight of each beam in each subband, [batch, layer, 2L, subband]."""
        points = 1 << self.subband_widths(pmi.strongest, pmi.amplitudes)[0][..., None]
        magnitudes = WIDEBAND_AMPLITUDES[pmi.amplitudes][..., None] * SUBBAND_AMPLITUDES[pmi.subband_amplitudes]
        return magnitudes * phasor((2 * np.pi * pmi.phases / points).astype(np.float32))

    def _is_strongest(self, strongest: np.ndarray) -> np.ndarray:
        return np.arange(self._size) == strongest[..., None]
