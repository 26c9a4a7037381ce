"""The Type II codebook of Release 15, and what it shares with the enhanced one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..core.chunks import in_chunks
from ..core.geometry import Panel
from .base import PrecoderCodec, as_bits
from .nr.beams import unit_vectors
from .nr.type2_report import Type2Format
from .nr.type2_search import search, search_flops


class BeamCombination(PrecoderCodec):
    """A codebook whose precoders are weighted sums of a few DFT beams.

    `report_format` converts between the standard's indices, bits and coefficients. `find_pmi` is the UE's search for
    the indices, which takes `chunk_reports` reports at a time.
    """

    def __init__(
        self, panel: Panel, report_format: Any, find_pmi: Callable[[np.ndarray], Any], chunk_reports: int
    ) -> None:
        super().__init__(panel, report_format.subbands, report_format.rank)
        self._format, self._find_pmi, self._chunk_reports = report_format, find_pmi, chunk_reports

    @property
    def num_bits(self) -> int:
        return self._format.num_bits

    @property
    def pmi_bits(self) -> int:
        """The largest PMI: `num_bits` without the fields of Part 1 that count the coefficients."""
        return self._format.pmi_bits

    def pmi(self, bits: np.ndarray) -> Any:
        """The standard's indices in reports [batch, num_bits]: a `Type2Pmi` or an `EType2Pmi`."""
        on_air = np.arange(self.num_bits) < self.sent_bits(bits)[:, None]
        return self._format.read(bits * on_air)

    def sent_bits(self, bits: np.ndarray) -> np.ndarray:
        """Each report's length, which the gNB derives from the count of coefficients in Part 1, [batch]."""
        bits = as_bits(bits)
        self.check_shape("bits", bits, batch=None, bit=self.num_bits)
        return self._format.lengths(bits) if len(bits) else np.zeros(0, int)

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        def encode(report: np.ndarray) -> np.ndarray:
            return self._format.write(self._find_pmi(unit_vectors(report)))

        return in_chunks(encode, self._chunk_reports, report)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        pmi = self.pmi(bits)
        return self._format.selection.combine(pmi.rotation, pmi.beams, self._format.coefficients(pmi))

    def decoder_flops(self, bits: np.ndarray) -> float:
        """Besides combining the beams, about 8 operations make each one's weight from its amplitude and phase."""
        selection = self._format.selection
        weights = 8 * self.rank * 2 * selection.count * self._columns
        return weights + selection.combine_flops(self.rank, self._columns) + self.unit_norm_flops


class Type2(BeamCombination):
    """A few DFT beams with wideband amplitudes, and a phase for each in every subband (TS 38.214 5.2.2.2.3).

    `beams` is L; left out, it is 4, or 2 on four ports. `psk` is the phase alphabet. `subband_amplitude` gives the
    stronger coefficients one bit of amplitude in each subband, and leaves the weaker ones QPSK.
    """

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rank: int = 1,
        beams: int | None = None,
        psk: int = 8,
        subband_amplitude: bool = False,
    ) -> None:
        if beams is None:
            beams = 4 if panel.ports > 4 else 2
        layout = Type2Format(panel, frequencies, rank, beams, psk, subband_amplitude)
        super().__init__(panel, layout, partial(search, layout), chunk_reports=16)
        self.beams, self.psk, self.subband_amplitude = beams, psk, subband_amplitude

    def encoder_flops(self, report: np.ndarray) -> float:
        return self.unit_norm_flops + search_flops(self._format)
