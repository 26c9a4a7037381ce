"""The coefficients of every Type II codebook since Release 16: their amplitudes, phases, bitmap and groups."""

from typing import NamedTuple

import numpy as np

from ...core.errors import CsiloopError
from ..bits import width_for
from .beams import BeamSelection, unit_vectors
from .fields import FieldReader, Widths, write_fields

_AMPLITUDES = 2.0 ** (-np.arange(30) / 4)
_PHASES = np.exp(2j * np.pi * np.arange(16) / 16)


class EType2Pmi(NamedTuple):
    """The indices of a batch of reports. `bitmap`, `amplitudes` and `phases` are [batch, layer, delay f, row].

    A row is beam i of 2L. With two Doppler terms q, it is 2L·q + i. In a port selection the beams are ports, and
    `window` is i_{1,6}.
    """

    rotation: np.ndarray  # i_{1,1} as q1·O2 + q2, [batch]
    beams: np.ndarray  # N1·n2 + n1, ascending, [batch, L]
    window: np.ndarray  # M_initial mod 2M_υ, or 0 if N3 ≤ 19, [batch]
    delays: np.ndarray  # n_3, ascending from 0, [batch, layer, M_υ]
    strongest: np.ndarray  # its place in the flattened [delay f, row], [batch, layer]
    reference: np.ndarray  # k^(1) of the other polarisation, [batch, layer]
    bitmap: np.ndarray  # k^(3)
    amplitudes: np.ndarray  # k^(2)
    phases: np.ndarray  # c
    doppler: np.ndarray  # n_4 of the second Doppler term, or 0 if there is none, [batch, layer]


class CoefficientFormat:
    """A report of K^NZ from Part 1, a head that each release defines, and the coefficients in groups 1 and 2.

    `layer_limit` is K_0, and `intervals` is N4.
    """

    # Which of the `searched_delays`, counted from the strongest one, each value of `window` allows, [window, delay].
    # Without any, all are allowed.
    windows = np.zeros((0, 0), bool)

    def __init__(
        self, selection: BeamSelection, subbands: int, rank: int, delay_count: int, layer_limit: int, intervals: int = 1
    ) -> None:
        self.selection, self.subbands, self.rank, self.intervals = selection, subbands, rank, intervals
        self.delay_count, self.layer_limit = delay_count, layer_limit
        # The delays that the UE looks at, as a circle that starts at 0. A −1 is a gap in it.
        self.searched_delays = np.arange(subbands)
        self.doppler_terms = min(intervals, 2)  # Q
        self.rows = 2 * selection.count * self.doppler_terms
        self.polarizations = np.arange(self.rows) // selection.count % 2
        self._grid, self._cells = (rank, delay_count, self.rows), rank * delay_count * self.rows
        self.total_limit = min(min(rank, 2) * layer_limit, self._cells)
        if self.total_limit < rank:
            raise CsiloopError(
                f"this combination holds {self.total_limit} coefficients on {subbands} subbands, "
                f"too few for rank {rank}"
            )
        self._count_bits = width_for(min(rank, 2) * layer_limit)
        self._tones, self._turns = (np.exp(2j * np.pi * np.indices((n, n)).prod(0) / n) for n in (subbands, intervals))
        self.num_bits = int(self._length(np.arange(rank, self.total_limit + 1)).max())
        self.pmi_bits = self.num_bits - self._count_bits

    def lengths(self, bits: np.ndarray) -> np.ndarray:
        """How many bits of each padded report [batch, num_bits] are sent, from its K^NZ alone: [batch]."""
        return self._length(self._read_count(FieldReader(bits[:, : self._count_bits])))

    def write(self, pmi: EType2Pmi) -> np.ndarray:
        """K^NZ, then groups 0, 1 and 2 of Part 2, then zeros: [batch, num_bits]."""
        batch, count = len(pmi.bitmap), pmi.bitmap.sum(axis=(1, 2, 3))
        order = self._priority_order(pmi.delays)
        bitmap, sent = (x.ravel()[order] for x in (pmi.bitmap, pmi.bitmap & ~self._is_strongest(pmi.strongest)))
        entries = order[np.arange(batch)[:, None], np.argsort(~sent, axis=1, kind="stable")[:, : self.total_limit]]
        lists = pmi.amplitudes.ravel()[entries], pmi.phases.ravel()[entries], bitmap
        groups = zip(lists * 2, self._group_widths(count), strict=True)
        return write_fields([(count - 1, self._count_bits), *self._head_fields(pmi, count), *groups], self.num_bits)

    def read(self, bits: np.ndarray) -> EType2Pmi:
        """The inverse of `write`. Values that no UE would send are clipped or wrapped, so any bits give a precoder."""
        reader = FieldReader(bits)
        count = self._read_count(reader)
        head = self._read_head(reader, count)
        groups = [reader.read(widths, widths.shape[1]) for widths in self._group_widths(count)]
        amplitudes, phases, flags = (high + low for high, low in zip(groups[:3], groups[3:], strict=True))

        order = self._priority_order(head["delays"])

        def on_grid(by_priority: np.ndarray) -> np.ndarray:
            grid = np.empty(order.size, by_priority.dtype)
            grid[order] = by_priority
            return grid.reshape(-1, *self._grid)

        bitmap = on_grid((flags > 0) | ~self._sends_bitmap(count)[:, None])
        head["strongest"] = self._locate_strongest(head["strongest"], bitmap)
        head["reference"] = np.maximum(head["reference"], 1)
        is_strongest = self._is_strongest(head["strongest"])
        sent = (bitmap & ~is_strongest).ravel()[order]
        entries = sent.cumsum(axis=1) - 1
        sent &= entries < count[:, None] - self.rank
        entries = (entries + self.total_limit * np.arange(len(bits))[:, None]) * sent
        amplitudes, phases = (on_grid(x.ravel()[entries] * sent) for x in (amplitudes, phases))
        return EType2Pmi(
            **head, bitmap=on_grid(sent) | is_strongest, amplitudes=amplitudes + 7 * is_strongest, phases=phases
        )

    def coefficients(self, pmi: EType2Pmi) -> np.ndarray:
        """The weight of each beam, with unit norm: [batch, layer, 2L, interval · subband]."""
        beams = 2 * self.selection.count
        is_weaker = self.polarizations != self.polarizations[pmi.strongest % self.rows][..., None]
        quarter_octaves = (is_weaker * (15 - pmi.reference[..., None]))[:, :, None] + 2 * (7 - pmi.amplitudes)
        taps = _AMPLITUDES[quarter_octaves] * pmi.bitmap * _PHASES[pmi.phases]
        weights = taps.swapaxes(2, 3) @ self._tones[pmi.delays]
        if self.intervals > 1:
            turns = self._turns[pmi.doppler][:, :, None, :, None]
            weights = weights[:, :, :beams, None] + weights[:, :, beams:, None] * turns
            weights = weights.reshape(len(taps), self.rank, beams, -1)
        # Terms can cancel in a subband, where the standard divides by zero. The strongest beam is then used.
        weights[np.arange(len(taps))[:, None], np.arange(self.rank), pmi.strongest % beams] += 1e-9
        return unit_vectors(weights)

    def _head_fields(self, pmi: EType2Pmi, count: np.ndarray) -> list[tuple[np.ndarray, Widths]]:
        """The fields between K^NZ = `count` [batch] and the first amplitude."""
        raise NotImplementedError

    def _read_head(self, reader: FieldReader, count: np.ndarray) -> dict[str, np.ndarray]:
        """The inverse of `_head_fields`, by the names of `EType2Pmi`. "strongest" is i_{1,8} as it was sent."""
        raise NotImplementedError

    def _head_bits(self, count: np.ndarray) -> np.ndarray | int:
        raise NotImplementedError

    def _priorities(self, delays: np.ndarray) -> np.ndarray:
        """Pri of TS 38.214 5.2.3 without the layer's part; it broadcasts to [batch, layer, delay f, row]."""
        raise NotImplementedError

    def _locate_strongest(self, sent: np.ndarray, bitmap: np.ndarray) -> np.ndarray:
        """i_{1,8} as it was `sent` -> the strongest coefficient's place, [batch, layer]."""
        return sent % (self._cells // self.rank)

    def _sends_bitmap(self, count: np.ndarray) -> np.ndarray:
        return np.ones(len(count), bool)

    def _read_count(self, reader: FieldReader) -> np.ndarray:
        """K^NZ, the number of coefficients in all layers, [batch]."""
        return np.clip(reader.read(self._count_bits) + 1, self.rank, self.total_limit)

    def _length(self, count: np.ndarray) -> np.ndarray:
        """The bits of reports with `count` [batch] coefficients."""
        coefficients = self._cells * self._sends_bitmap(count) + 7 * (count - self.rank)
        return self._count_bits + self._head_bits(count) + coefficients

    def _is_strongest(self, strongest: np.ndarray) -> np.ndarray:
        return np.arange(self._cells // self.rank).reshape(self._grid[1:]) == strongest[..., None, None]

    def _priority_order(self, delays: np.ndarray) -> np.ndarray:
        """Each report's cells in the order in which they are sent, as places in the flattened batch: [batch, cell]."""
        priorities = self._priorities(delays) * self.rank + np.arange(self.rank)[:, None, None]
        order = np.argsort(priorities.reshape(-1, self._cells), axis=1, kind="stable")
        return order + self._cells * np.arange(len(delays))[:, None]

    def _group_widths(self, count: np.ndarray) -> list[np.ndarray]:
        """The widths, [batch, entry], of the amplitudes, phases and bitmap in group 1, then of those in group 2."""
        entry, flag, count = np.arange(self.total_limit), 1 * self._sends_bitmap(count)[:, None], count[:, None]
        high = entry < (count + 1) // 2 - self.rank
        low = ~high & (entry < count - self.rank)
        early = np.arange(self._cells) < self._cells - count // 2
        return [3 * high, 4 * high, flag * early, 3 * low, 4 * low, flag * ~early]
