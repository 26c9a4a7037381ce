"""What an enhanced Type II report holds (TS 38.214 5.2.2.2.5 and 5.2.2.2.10), and its bits (TS 38.212 6.3.2.1.2)."""

from math import ceil, comb
from typing import NamedTuple

import numpy as np

from ...core.errors import CsiloopError
from ...core.geometry import Panel
from ..bits import width_for
from .beams import LARGE_LAYOUTS, LAYOUTS, BeamSelection, check_choice, check_panel
from .coefficients import CoefficientFormat, EType2Pmi
from .fields import FieldReader, Widths, subset_index, subset_members

MAX_CQI_SUBBANDS = 19


class Combination(NamedTuple):
    """A row of a release's table of parameter combinations."""

    beams: int  # L
    delay_share: float  # p_υ at ranks 1 and 2
    high_rank_delay_share: float  # p_υ at ranks 3 and 4, or 0 where they are not allowed
    coefficient_share: float  # β


def check_combination(
    codebook: str, table: dict[int, Combination], panel: Panel, number: int, rank: int, per_cqi_subband: int
) -> None:
    """Refuses what the standard bars. Four ports have only two beams, and six beams need 32 ports or more."""
    check_panel(codebook, panel, LAYOUTS + LARGE_LAYOUTS)
    most_beams = 2 if panel.ports == 4 else 4 if panel.ports < 32 else 6
    allowed = [key for key, row in table.items() if row.beams <= most_beams]
    check_choice(codebook, "combination", number, allowed, f"on {panel.ports} ports")
    ranks, splits = ((1, 2), (1,)) if table[number].beams == 6 else ((1, 2, 3, 4), (1, 2))
    check_choice(codebook, "rank", rank, ranks, f"in combination {number}")
    check_choice(codebook, "precoders_per_subband", per_cqi_subband, splits, f"in combination {number}")


def check_subbands(codebook: str, subbands: int) -> None:
    if not 1 <= subbands <= 2 * MAX_CQI_SUBBANDS:
        raise CsiloopError(
            f"{codebook} reports 1 to {2 * MAX_CQI_SUBBANDS} subbands, not {subbands}; use wider subbands"
        )


class EType2Format(CoefficientFormat):
    """The report of Release 16 for one interval, and that of Release 18 for more (Tables 6.3.2.1.2-5A and -5F)."""

    def __init__(
        self, panel: Panel, subbands: int, rank: int, combination: Combination, per_cqi_subband: int, intervals: int
    ) -> None:
        beams, share, high_rank_share, density = combination
        delay_count = ceil((share if rank <= 2 else high_rank_share) * subbands / per_cqi_subband)  # M_υ
        layer_limit = ceil(density * 2 * beams * ceil(share * subbands / per_cqi_subband) * min(intervals, 2))
        # The delays that can be chosen, 0 among them.
        self._span = subbands
        if subbands > MAX_CQI_SUBBANDS:
            self._span = 2 * delay_count
            first = np.arange(self._span) - self._span * (np.arange(self._span) > 0)
            self.windows = (np.arange(subbands) - first[:, None]) % subbands < self._span
        self._window_bits = width_for(self._span) if len(self.windows) else 0
        self._delay_bits = width_for(comb(self._span - 1, delay_count - 1))
        self._doppler_bits = width_for(max(intervals - 1, 1))
        super().__init__(BeamSelection(panel, beams), subbands, rank, delay_count, layer_limit, intervals)

    def _head_fields(self, pmi: EType2Pmi, count: np.ndarray) -> list[tuple[np.ndarray, Widths]]:
        strongest = pmi.strongest
        if self.rank == 1:
            strongest = np.take_along_axis(pmi.bitmap[:, 0, 0].cumsum(axis=1), strongest, axis=1) - 1
        delays = pmi.delays[..., 1:]
        places = np.where(delays > self._last_before_gap(pmi.window), delays - self.subbands + self._span, delays)
        return [
            *self.selection.fields(pmi.rotation, pmi.beams),
            (strongest, self._strongest_bits(count)),
            (pmi.reference, 4),
            (pmi.window, self._window_bits),
            (subset_index(places - 1, self._span - 1), self._delay_bits),
            (pmi.doppler - 1, self._doppler_bits),
        ]

    def _read_head(self, reader: FieldReader, count: np.ndarray) -> dict[str, np.ndarray]:
        rotation, beams = self.selection.read(reader)
        strongest = reader.read(self._strongest_bits(count), self.rank)
        reference = reader.read(4, self.rank)
        window = reader.read(self._window_bits) % self._span
        places = 1 + subset_members(reader.read(self._delay_bits, self.rank), self._span - 1, self.delay_count - 1)
        delays = np.where(places > self._last_before_gap(window), places + self.subbands - self._span, places)
        return {
            "rotation": rotation,
            "beams": beams,
            "strongest": strongest,
            "reference": reference,
            "window": window,
            "delays": np.pad(delays % self.subbands, ((0, 0), (0, 0), (1, 0))),
            "doppler": np.minimum(reader.read(self._doppler_bits, self.rank) + 1, self.intervals - 1),
        }

    def _head_bits(self, count: np.ndarray) -> np.ndarray:
        per_layer = np.ravel(self._strongest_bits(count)) + 4 + self._delay_bits + self._doppler_bits
        return self.selection.num_bits + self._window_bits + self.rank * per_layer

    def _priorities(self, delays: np.ndarray) -> np.ndarray:
        beams = 2 * self.selection.count
        term, beam = np.divmod(np.arange(self.rows), beams)
        if self.intervals > 1:
            return (term * self.delay_count + np.arange(self.delay_count)[:, None]) * beams + beam
        return np.minimum(2 * delays, 2 * (self.subbands - delays) - 1)[..., None] * beams + beam

    def _locate_strongest(self, sent: np.ndarray, bitmap: np.ndarray) -> np.ndarray:
        if self.rank == 1:
            sent = (bitmap[:, 0, 0].cumsum(axis=1) <= sent).sum(axis=1, keepdims=True)
        return sent % self.rows

    def _strongest_bits(self, count: np.ndarray) -> np.ndarray | int:
        return np.ceil(np.log2(count[:, None])).astype(int) if self.rank == 1 else width_for(self.rows)

    def _last_before_gap(self, window: np.ndarray) -> np.ndarray:
        """M_initial + 2M_υ − 1: the window runs from 0 to this delay, and goes on at the end of the axis."""
        return (window[:, None, None] - 1) % self._span
