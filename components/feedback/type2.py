"""The Type II codebook of Release 15."""

import numpy as np

from ..core.geometry import Panel
from .base import PrecoderCodec
from .nr.beams import in_chunks, unit_vectors
from .nr.type2_report import Type2Format, Type2Pmi
from .nr.type2_search import search


class Type2(PrecoderCodec):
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
        super().__init__(panel, frequencies, rank)
        self.beams, self.psk, self.subband_amplitude = beams, psk, subband_amplitude
        self._format = layout

    @property
    def num_bits(self) -> int:
        return self._format.num_bits

    @property
    def pmi_bits(self) -> int:
        """The largest PMI: `num_bits` without the fields of Part 1 that count each layer's coefficients."""
        return self._format.pmi_bits

    def pmi(self, bits: np.ndarray) -> Type2Pmi:
        """The standard's indices in reports [batch, num_bits]."""
        return self._format.read(bits)

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        return in_chunks(lambda chunk: self._format.write(search(self._format, unit_vectors(chunk))), report, 16)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        pmi = self.pmi(bits)
        return self._format.selection.combine(pmi.rotation, pmi.beams, self._format.coefficients(pmi))
