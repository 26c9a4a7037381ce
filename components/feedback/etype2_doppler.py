"""The enhanced Type II codebook for predicted PMI of Release 18, which Release 19 takes to 128 ports."""

from ..core.geometry import Panel
from .etype2 import DelayCompression, checked_format
from .nr.etype2_report import Combination

# Table 5.2.2.2.10-1. The numbering is not that of Release 16.
COMBINATIONS = {
    1: Combination(2, 1 / 8, 1 / 16, 1 / 4),
    2: Combination(2, 1 / 4, 1 / 8, 1 / 2),
    3: Combination(4, 1 / 4, 1 / 8, 1 / 4),
    4: Combination(4, 1 / 4, 1 / 4, 1 / 4),
    5: Combination(4, 1 / 4, 1 / 4, 1 / 2),
    6: Combination(4, 1 / 4, 1 / 4, 3 / 4),
    7: Combination(4, 1 / 2, 1 / 4, 1 / 2),
    8: Combination(6, 1 / 4, 0, 1 / 2),
    9: Combination(6, 1 / 4, 0, 3 / 4),
}


class EType2Doppler(DelayCompression):
    """Precoders for several times to come, on a few beams, delays and two Doppler terms (TS 38.214 5.2.2.2.10).

    A report is [batch, layer, port, interval · subband]: every subband of the first interval, then of the second.
    The caller predicts those eigenvectors. `intervals` is N4. `combination` is paramCombination-Doppler-r18; left out,
    it is 5, or 2 on four ports. `frequencies` and `precoders_per_subband` are as in `EType2`.
    """

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rank: int = 1,
        combination: int | None = None,
        intervals: int = 2,
        precoders_per_subband: int | None = None,
    ) -> None:
        if combination is None:
            combination = 5 if panel.ports > 4 else 2
        layout, split = checked_format(
            "etype2-doppler", COMBINATIONS, panel, frequencies, rank, combination, precoders_per_subband, intervals
        )
        super().__init__(panel, layout)
        self.combination, self.intervals, self.precoders_per_subband = combination, intervals, split
