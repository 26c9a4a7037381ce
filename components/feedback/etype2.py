"""The enhanced Type II codebook of Release 16."""

import numpy as np

from ..core import flops
from ..core.geometry import Panel
from .nr.etype2_report import MAX_CQI_SUBBANDS, EType2Format
from .nr.etype2_search import EType2Search
from .type2 import BeamCombination


class EType2(BeamCombination):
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
        search = EType2Search(layout)
        super().__init__(panel, layout, search, chunk_reports=128 // rank)
        self._search_flops = search.flops()
        self.combination, self.precoders_per_subband = combination, precoders_per_subband

    def encoder_flops(self, report: np.ndarray) -> float:
        return self.unit_norm_flops + self._search_flops

    def decoder_flops(self, bits: np.ndarray) -> float:
        beams = self.rank * 2 * self._format.selection.count
        return flops.matmul(beams, self._format.delay_count, self.frequencies) + super().decoder_flops(bits)
