"""The enhanced Type II codebook of Release 16, which Release 19 takes to 128 ports."""

import numpy as np

from ..core import flops
from ..core.geometry import Panel
from .nr.coefficients import CoefficientFormat
from .nr.etype2_report import MAX_CQI_SUBBANDS, Combination, EType2Format, check_combination, check_subbands
from .nr.etype2_search import EType2Search
from .type2 import BeamCombination

# Table 5.2.2.2.5-1.
COMBINATIONS = {
    1: Combination(2, 1 / 4, 1 / 8, 1 / 4),
    2: Combination(2, 1 / 4, 1 / 8, 1 / 2),
    3: Combination(4, 1 / 4, 1 / 8, 1 / 4),
    4: Combination(4, 1 / 4, 1 / 8, 1 / 2),
    5: Combination(4, 1 / 4, 1 / 4, 3 / 4),
    6: Combination(4, 1 / 2, 1 / 4, 1 / 2),
    7: Combination(6, 1 / 4, 0, 1 / 2),
    8: Combination(6, 1 / 4, 0, 3 / 4),
}


class DelayCompression(BeamCombination):
    """A codebook whose beam weights are a few coefficients on a few delays, as in every release since 16."""

    def __init__(self, panel: Panel, layout: CoefficientFormat) -> None:
        search = EType2Search(layout)
        # About as many layers as keep the search's arrays in the processor's cache.
        layers = {1: 128, 2: 64, 4: 48, 8: 32}[layout.intervals] * (2 if layout.selection.rotations == 1 else 1)
        super().__init__(panel, layout, search, chunk_reports=layers // layout.rank)
        self._search_flops = search.flops()

    def encoder_flops(self, report: np.ndarray) -> float:
        return self.unit_norm_flops + self._search_flops

    def decoder_flops(self, bits: np.ndarray) -> float:
        layout = self._format
        turning = layout.rows // 2 * self.intervals * (layout.doppler_terms - 1)
        terms = flops.matmul(self.rank, layout.rows * layout.delay_count + turning, self.frequencies)
        return terms + super().decoder_flops(bits)


class EType2(DelayCompression):
    """A few coefficients on a few DFT beams and delays (TS 38.214 5.2.2.2.5 and 5.2.2.2.5a).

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
        layout, split = checked_format(
            "etype2", COMBINATIONS, panel, frequencies, rank, combination, precoders_per_subband
        )
        super().__init__(panel, layout)
        self.combination, self.precoders_per_subband = combination, split


def checked_format(
    name: str,
    table: dict[int, Combination],
    panel: Panel,
    frequencies: int,
    rank: int,
    combination: int,
    split: int | None,
    intervals: int = 1,
) -> tuple[EType2Format, int]:
    """The format of a release's report, and its R. Left out, R is the smallest that NR allows for this N3."""
    if split is None:
        split = 1 if frequencies <= MAX_CQI_SUBBANDS else 2
    check_combination(name, table, panel, combination, rank, split)
    check_subbands(name, frequencies)
    return EType2Format(panel, frequencies, rank, table[combination], split, intervals), split
