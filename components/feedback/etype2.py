"""The enhanced Type II codebook of Release 16."""

import numpy as np

from ..core.geometry import Panel
from .base import PrecoderCodec
from .nr.beams import in_chunks, unit_vectors
from .nr.etype2_report import MAX_CQI_SUBBANDS, EType2Format, EType2Pmi
from .nr.etype2_search import EType2Search


class EType2(PrecoderCodec):
    """A few coefficients on a few DFT beams and delays (TS 38.214 5.2.2.2.5).

    `frequencies` is N3. `combination` is paramCombination-r16; left out, it is 4, or 2 on four ports.
    `precoders_per_subband` is R; left out, it is 1 up to 19 frequencies and 2 beyond, where NR has no other way.
    """

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rank: int = 1,
        combination: int | None = None,
        precoders_per_subband: int | None = None,
    ) -> None:
        if combination is None:
            combination = 4 if panel.ports > 4 else 2
        if precoders_per_subband is None:
            precoders_per_subband = 1 if frequencies <= MAX_CQI_SUBBANDS else 2
        layout = EType2Format(panel, frequencies, rank, combination, precoders_per_subband)
        super().__init__(panel, frequencies, rank)
        self.combination, self.precoders_per_subband = combination, precoders_per_subband
        self._format, self._search = layout, EType2Search(layout)

    @property
    def num_bits(self) -> int:
        return self._format.num_bits

    @property
    def pmi_bits(self) -> int:
        """The largest PMI: `num_bits` without the field of Part 1 that counts the coefficients."""
        return self._format.pmi_bits

    def pmi(self, bits: np.ndarray) -> EType2Pmi:
        """The standard's indices in reports [batch, num_bits]."""
        return self._format.read(bits)

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        return in_chunks(lambda chunk: self._format.write(self._search(unit_vectors(chunk))), report, 128 // self.rank)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        pmi = self.pmi(bits)
        return self._format.selection.combine(pmi.rotation, pmi.beams, self._format.coefficients(pmi))
