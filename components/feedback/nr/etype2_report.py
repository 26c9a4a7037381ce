"""What an enhanced Type II report holds (TS 38.214 5.2.2.2.5), and its bits (TS 38.212 6.3.2.1.2)."""

from math import ceil, comb
from typing import NamedTuple

import numpy as np

from ...core.errors import CsiloopError
from ...core.geometry import Panel
from ..bits import width_for
from .beams import BeamSelection, check_choice, check_panel, unit_vectors
from .fields import FieldReader, subset_index, subset_members, write_fields

# Table 5.2.2.2.5-1: L, p_υ at ranks 1 and 2, p_υ at ranks 3 and 4 (0 where they are not allowed), and β.
COMBINATIONS = {
    1: (2, 1 / 4, 1 / 8, 1 / 4),
    2: (2, 1 / 4, 1 / 8, 1 / 2),
    3: (4, 1 / 4, 1 / 8, 1 / 4),
    4: (4, 1 / 4, 1 / 8, 1 / 2),
    5: (4, 1 / 4, 1 / 4, 3 / 4),
    6: (4, 1 / 2, 1 / 4, 1 / 2),
    7: (6, 1 / 4, 0, 1 / 2),
    8: (6, 1 / 4, 0, 3 / 4),
}
MAX_CQI_SUBBANDS = 19


class EType2Pmi(NamedTuple):
    """The indices of a batch of reports. `bitmap`, `amplitudes` and `phases` are [batch, layer, delay f, 2L]."""

    rotation: np.ndarray  # i_{1,1} as q1·O2 + q2, [batch]
    beams: np.ndarray  # N1·n2 + n1, ascending, [batch, L]
    window: np.ndarray  # M_initial mod 2M_υ, or 0 if N3 ≤ 19, [batch]
    delays: np.ndarray  # n_3, ascending from 0, [batch, layer, M_υ]
    strongest: np.ndarray  # i*, [batch, layer]
    reference: np.ndarray  # k^(1) of the other polarisation, [batch, layer]
    bitmap: np.ndarray  # k^(3)
    amplitudes: np.ndarray  # k^(2)
    phases: np.ndarray  # c


class EType2Format:
    """The sizes of one configuration, and the maps from indices to bits and precoders and from bits to indices."""

    def __init__(self, panel: Panel, subbands: int, rank: int, combination: int, per_cqi_subband: int) -> None:
        _check(panel, subbands, rank, combination, per_cqi_subband)
        beams, share, high_rank_share, density = COMBINATIONS[combination]
        self.subbands, self.rank, self.selection = subbands, rank, BeamSelection(panel, beams)
        self.delay_count = ceil((share if rank <= 2 else high_rank_share) * subbands / per_cqi_subband)  # M_υ
        self.layer_limit = ceil(density * 2 * beams * ceil(share * subbands / per_cqi_subband))  # K_0
        self._grid = (rank, self.delay_count, 2 * beams)
        self._cells = rank * self.delay_count * 2 * beams
        self.total_limit = min(min(rank, 2) * self.layer_limit, self._cells)
        if self.total_limit < rank:
            raise CsiloopError(
                f"etype2 combination {combination} holds {self.total_limit} coefficients on {subbands} subbands, "
                f"too few for rank {rank}"
            )
        self.windowed = subbands > MAX_CQI_SUBBANDS
        # The delays that can be chosen, 0 among them.
        self.span = 2 * self.delay_count if self.windowed else subbands
        self._count_bits = width_for(min(rank, 2) * self.layer_limit)
        self._window_bits = width_for(self.span) if self.windowed else 0
        self._delay_bits = width_for(comb(self.span - 1, self.delay_count - 1))
        self.num_bits = self._length(np.array([self.total_limit])).item()
        self.pmi_bits = self.num_bits - self._count_bits

    def lengths(self, bits: np.ndarray) -> np.ndarray:
        """How many bits of each padded report [batch, num_bits] are sent, from its K^NZ alone: [batch]."""
        return self._length(self._read_count(FieldReader(bits)))

    def write(self, pmi: EType2Pmi) -> np.ndarray:
        """K^NZ from Part 1, then groups 0, 1 and 2 of Part 2 (Table 6.3.2.1.2-5A), then zeros: [batch, num_bits]."""
        batch, count = len(pmi.bitmap), pmi.bitmap.sum(axis=(1, 2, 3))
        order = self._priority_order(pmi.delays)
        bitmap, sent, amplitudes, phases = (
            np.take_along_axis(x.reshape(batch, -1), order, axis=1)
            for x in (pmi.bitmap, pmi.bitmap & ~self._is_strongest(pmi.strongest), pmi.amplitudes, pmi.phases)
        )
        entries = np.argsort(~sent, axis=1, kind="stable")[:, : self.total_limit]
        lists = (np.take_along_axis(amplitudes, entries, axis=1), np.take_along_axis(phases, entries, axis=1), bitmap)
        strongest = pmi.strongest
        if self.rank == 1:
            strongest = np.take_along_axis(pmi.bitmap[:, 0, 0].cumsum(axis=1), strongest, axis=1) - 1
        delays = pmi.delays[..., 1:]
        places = np.where(delays > self._last_before_gap(pmi.window), delays - self.subbands + self.span, delays)
        return write_fields(
            [
                (count - 1, self._count_bits),
                *self.selection.fields(pmi.rotation, pmi.beams),
                (strongest, self._strongest_bits(count)),
                (pmi.reference, 4),
                (pmi.window, self._window_bits),
                (subset_index(places - 1, self.span - 1), self._delay_bits),
                *zip(lists * 2, self._group_widths(count), strict=True),
            ],
            self.num_bits,
        )

    def read(self, bits: np.ndarray) -> EType2Pmi:
        """The inverse of `write`. Values that no UE would send are clipped or wrapped, so any bits give a precoder."""
        reader = FieldReader(bits)
        count = self._read_count(reader)
        rotation, beams = self.selection.read(reader)
        strongest = reader.read(self._strongest_bits(count), self.rank)
        reference = np.maximum(reader.read(4, self.rank), 1)
        window = reader.read(self._window_bits) % self.span
        places = 1 + subset_members(reader.read(self._delay_bits, self.rank), self.span - 1, self.delay_count - 1)
        delays = np.where(places > self._last_before_gap(window), places + self.subbands - self.span, places)
        delays = np.pad(delays % self.subbands, ((0, 0), (0, 0), (1, 0)))
        groups = [reader.read(widths, widths.shape[1]) for widths in self._group_widths(count)]
        amplitudes, phases, bitmap = (high + low for high, low in zip(groups[:3], groups[3:], strict=True))

        order = self._priority_order(delays)
        back = np.argsort(order, axis=1)
        bitmap = np.take_along_axis(bitmap, back, axis=1).astype(bool).reshape(-1, *self._grid)
        if self.rank == 1:
            strongest = (bitmap[:, 0, 0].cumsum(axis=1) <= strongest).sum(axis=1, keepdims=True)
        strongest %= self._grid[-1]
        is_strongest = self._is_strongest(strongest)
        sent = bitmap & ~is_strongest
        entries = np.take_along_axis(sent.reshape(order.shape), order, axis=1).cumsum(axis=1) - 1
        entries = np.take_along_axis(entries, back, axis=1)
        sent &= (entries < count[:, None] - self.rank).reshape(sent.shape)
        amplitudes, phases = (
            np.take_along_axis(x, entries % self.total_limit, axis=1).reshape(sent.shape) * sent
            for x in (amplitudes, phases)
        )
        bitmap, amplitudes = sent | is_strongest, amplitudes + 7 * is_strongest
        return EType2Pmi(rotation, beams, window, delays, strongest, reference, bitmap, amplitudes, phases)

    def coefficients(self, pmi: EType2Pmi) -> np.ndarray:
        """The weight of each beam in each subband, with unit norm: [batch, layer, 2L, subband]."""
        polarization = np.arange(self._grid[-1]) // self.selection.count
        is_weaker = polarization != polarization[pmi.strongest][..., None]
        quarter_octaves = (is_weaker * (15 - pmi.reference[..., None]))[:, :, None] + 2 * (7 - pmi.amplitudes)
        taps = _AMPLITUDES[quarter_octaves] * pmi.bitmap * _PHASES[pmi.phases]
        tones = np.exp(2j * np.pi * np.outer(*[np.arange(self.subbands)] * 2) / self.subbands)
        weights = taps.swapaxes(2, 3) @ tones[pmi.delays]
        # Delays can cancel in a subband, where the standard divides by zero. The strongest beam is then used.
        return unit_vectors(weights + 1e-9 * self._is_strongest(pmi.strongest)[:, :, 0, :, None])

    def _read_count(self, reader: FieldReader) -> np.ndarray:
        """K^NZ, the number of coefficients in all layers, [batch]."""
        return np.clip(reader.read(self._count_bits) + 1, self.rank, self.total_limit)

    def _length(self, count: np.ndarray) -> np.ndarray:
        """The bits of reports with `count` [batch] coefficients (Table 6.3.2.1.2-1A)."""
        fixed = self._count_bits + self.selection.num_bits + self._window_bits + self._cells
        per_layer = np.ravel(self._strongest_bits(count)) + 4 + self._delay_bits
        return fixed + self.rank * per_layer + 7 * (count - self.rank)

    def _is_strongest(self, strongest: np.ndarray) -> np.ndarray:
        return np.arange(self._cells // self.rank).reshape(self._grid[1:]) == strongest[..., None, None]

    def _strongest_bits(self, count: np.ndarray) -> np.ndarray | int:
        return np.ceil(np.log2(count[:, None])).astype(int) if self.rank == 1 else width_for(self._grid[-1])

    def _last_before_gap(self, window: np.ndarray) -> np.ndarray:
        """M_initial + 2M_υ − 1: the window runs from 0 to this delay, and goes on at the end of the axis."""
        return (window[:, None, None] - 1) % self.span

    def _priority_order(self, delays: np.ndarray) -> np.ndarray:
        """The flattened [layer, delay, 2L] cells by Pri(l, i, f) of TS 38.214 5.2.3, [batch, cell]."""
        rank, _, beams = self._grid
        distance = np.minimum(2 * delays, 2 * (self.subbands - delays) - 1)
        priority = (distance[..., None] * beams + np.arange(beams)) * rank + np.arange(rank)[:, None, None]
        return np.argsort(priority.reshape(len(delays), -1), axis=1, kind="stable")

    def _group_widths(self, count: np.ndarray) -> list[np.ndarray]:
        """The widths, [batch, entry], of the amplitudes, phases and bitmap in group 1, then of those in group 2."""
        entry, count = np.arange(self.total_limit), count[:, None]
        high = entry < (count + 1) // 2 - self.rank
        low = ~high & (entry < count - self.rank)
        early = np.arange(self._cells) < self._cells - count // 2
        return [3 * high, 4 * high, 1 * early, 3 * low, 4 * low, 1 * ~early]


_AMPLITUDES = 2.0 ** (-np.arange(30) / 4)
_PHASES = np.exp(2j * np.pi * np.arange(16) / 16)


def _check(panel: Panel, subbands: int, rank: int, combination: int, per_cqi_subband: int) -> None:
    check_panel("etype2", panel)
    largest = {4: 2, 32: 8}.get(panel.ports, 6)
    check_choice("etype2", "combination", combination, range(1, largest + 1), f"on {panel.ports} ports")
    ranks, splits = ((1, 2), (1,)) if combination > 6 else ((1, 2, 3, 4), (1, 2))
    check_choice("etype2", "rank", rank, ranks, f"in combination {combination}")
    check_choice("etype2", "precoders_per_subband", per_cqi_subband, splits, f"in combination {combination}")
    if not 1 <= subbands <= 2 * MAX_CQI_SUBBANDS:
        raise CsiloopError(f"etype2 reports 1 to {2 * MAX_CQI_SUBBANDS} subbands, not {subbands}; use wider subbands")
