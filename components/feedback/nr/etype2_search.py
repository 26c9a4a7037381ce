"""The UE's search for a Type II report of Release 16 or later, which the standard leaves open.

It maximises the SGCS, which does not depend on the phase and gain of each subband and interval. But they decide how
sparse the precoder is in delay and Doppler, so the search alternates between choosing coefficients and re-fitting
those phases and gains. It starts from several rotations, phase slopes and Doppler terms, and drops the worst.

Work arrays are [row, subband or delay, layer, candidate], so that every step is one long loop over candidates.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from ...core import flops
from ...core.arrays import phasor, power
from .beams import TINY, first_best
from .coefficients import CoefficientFormat, EType2Pmi
from .sgcs_step import doppler_terms, sgcs_step
from .strongest_taps import keep_strongest


class Schedule(NamedTuple):
    """The `starts` of a search, and its `rounds` as (candidates kept for each report, refinements of each).

    A start is a place in the shortlist of rotations, and phase slopes over the band and over time, in quarter bins.
    """

    starts: tuple[tuple[int, int, int], ...]
    rounds: tuple[tuple[int, int], ...]


_STILL = tuple(product(range(3), (0, 1, -1), (0,)))
# A third of all combinations, with each value of each kind among them.
_MOVING = (
    *((0, 0, 0), (0, 0, 1), (0, 0, 3), (0, 0, 2), (0, 1, 0), (0, -1, 0)),
    *((1, 0, 0), (1, 1, 1), (1, -1, 3), (2, 0, 0), (2, 1, 3), (2, -1, 1)),
)
_MOVING_FEW = ((0, 0, 0), (0, 0, 1), (0, 0, 3), (0, 1, 0), (1, 0, 0), (1, -1, 0))
# By the number of Doppler terms, for ranks 1 to 4. All layers share a start, so more layers gain less from a choice.
SCHEDULES = {
    1: [Schedule(_STILL, ((9, 2), (4, 3), (2, 4))), *[Schedule(_STILL, ((9, 1), (3, 2), (1, 4)))] * 3],
    2: [
        Schedule(_MOVING, ((12, 2), (4, 3), (2, 4))),
        Schedule(_MOVING, ((12, 1), (3, 2), (1, 4))),
        *[Schedule(_MOVING_FEW, ((6, 1), (2, 1), (1, 4)))] * 2,
    ],
}
# With one delay and one rotation, every start leads to the same report.
_WIDEBAND = Schedule(((0, 0, 0),), ((1, 12),))
# Shifts of the amplitude and phase grids, in steps.
OFFSETS = np.linspace(-0.4, 0.4, 5, dtype=np.float32)


class EType2Search:
    def __init__(self, layout: CoefficientFormat) -> None:
        self._layout = layout
        every_start, rounds = SCHEDULES[layout.doppler_terms][layout.rank - 1]
        if len(layout.searched_delays) == 1 == layout.selection.rotations:
            every_start, rounds = _WIDEBAND
        starts = [start for start in every_start if start[0] < layout.selection.rotations]
        self._rounds = [(min(kept, len(starts)), refinements) for kept, refinements in rounds]
        self._choices, slopes, self._time_slopes = np.array(starts).T
        subbands = np.arange(layout.subbands)
        delays = layout.searched_delays
        self._to_subbands = phasor(2 * np.pi * np.outer(subbands, delays) / layout.subbands) * (delays >= 0)
        self._to_delays = np.ascontiguousarray(self._to_subbands.conj().T) / np.float32(layout.subbands)
        self._slopes = phasor(np.pi / 2 * np.outer(subbands, slopes) / layout.subbands)
        # The phase of each interval at every quarter of a Doppler bin, [quarter bin, interval].
        self._turns = phasor(
            np.pi / 2 * np.outer(range(4 * layout.intervals), range(layout.intervals)) / layout.intervals
        )

    def __call__(self, targets: np.ndarray) -> EType2Pmi:
        """`targets` are unit eigenvectors, [batch, layer, port, interval · subband]."""
        layout, batch = self._layout, len(targets)
        rotations, beams, wanted = layout.selection.shortlist(targets, self._choices.max() + 1)
        wanted = _align(np.ascontiguousarray(wanted.reshape(-1, *wanted.shape[2:]).transpose(2, 3, 1, 0)))
        wanted = wanted.reshape(-1, layout.intervals, layout.subbands, layout.rank, rotations.size)
        origin = (np.arange(batch)[:, None] * rotations.shape[1] + self._choices).ravel()
        bins = self._doppler_bins(wanted, origin)
        wanted = wanted.take(origin, axis=-1)
        wanted *= np.tile(self._slopes, batch)[:, None]
        phasors = np.ascontiguousarray(np.moveaxis(self._turns[bins], -1, 1))
        aim = doppler_terms(_merged(wanted), _merged(phasors)).reshape(layout.rows, *wanted.shape[2:])
        score = None
        for kept, refinements in self._rounds:
            if score is not None:
                best = _best_of_each(score, batch, kept)
                wanted, aim, phasors, bins, origin = (x.take(best, -1) for x in (wanted, aim, phasors, bins, origin))
            for _ in range(refinements):
                taps = _transform(self._to_delays, aim)
                self._keep_strongest(taps)
                score, aim = _step(_transform(self._to_subbands, taps), phasors, wanted)
        doppler = (bins[-1] - bins[0]) // 4 % layout.intervals
        chosen_beams = rotations.ravel()[origin], beams.reshape(rotations.size, -1)[origin]
        pmi = self._quantize(_transform(self._to_delays, aim), *chosen_beams, doppler)
        if len(origin) == batch:
            return pmi
        # The report shifts delays and Doppler terms, which turns each precoder's phase and so leaves the SGCS alone.
        wanted = wanted.reshape(len(wanted), -1, *wanted.shape[3:]).transpose(3, 2, 0, 1)
        score = power((layout.coefficients(pmi).conj() * wanted).sum(axis=2)).sum(axis=(1, 2)).reshape(batch, -1)
        best = np.arange(batch) * score.shape[1] + first_best(score)
        return EType2Pmi(*(field[best] for field in pmi))

    def flops(self) -> float:
        """The real operations of one search."""
        layout, choices = self._layout, self._choices.max() + 1
        rows, subbands, intervals = layout.rows, layout.subbands, layout.intervals
        entries, delays = 2 * layout.selection.count * intervals * subbands, len(layout.searched_delays)
        transform = flops.matmul(rows, subbands, delays)
        # From Doppler terms to intervals, or back.
        turning = flops.matmul(entries, 2, 1) if intervals > 1 else 0
        # For each entry, `keep_strongest` and `sgcs_step` take about 30 operations besides the sorting and the turning.
        refinement = 2 * (transform + turning) + flops.sort(rows * delays) + 30 * entries
        # Quantising tries 10 ladders and 5 turns on each kept coefficient, in about 15 operations each.
        quantizing = refinement - transform + 15 * 3 * len(OFFSETS) * rows * layout.delay_count
        starting = turning * (2 * intervals * choices + len(self._choices))
        refinements, finalists = sum(kept * count for kept, count in self._rounds), self._rounds[-1][0]
        shortlist = layout.selection.shortlist_flops(layout.rank, intervals * subbands, choices)
        return shortlist + layout.rank * (starting + refinements * refinement + finalists * quantizing)

    def _doppler_bins(self, wanted: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """The two strongest Doppler terms on each start's grid, in quarter bins: [term, layer, candidate]."""
        intervals, rank = self._layout.intervals, self._layout.rank
        if intervals == 1:
            return np.zeros((1, rank, len(origin)), int)
        spectrum = power(_transform(self._turns.conj(), wanted)).sum(axis=0).sum(axis=1)
        offset = np.resize(self._time_slopes, len(origin))
        on_grid = spectrum.reshape(intervals, 4, rank, -1)[:, offset, :, origin]
        return 4 * np.argsort(-on_grid, axis=1, kind="stable")[:, :2].transpose(1, 2, 0) + offset

    def _keep_strongest(self, taps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        layout = self._layout
        return keep_strongest(taps, layout.windows, layout.delay_count, layout.layer_limit, layout.total_limit)

    def _quantize(self, taps: np.ndarray, rotation: np.ndarray, beams: np.ndarray, doppler: np.ndarray) -> EType2Pmi:
        layout, searched = self._layout, taps.shape[1]
        merit, position, window = self._keep_strongest(taps)
        strongest, peak = np.divmod(position.reshape(taps.shape[2:]).astype(int), searched)
        delays = np.argsort(-merit.reshape(taps.shape[1:]), axis=0, kind="stable")[: layout.delay_count]
        delays = np.sort((delays - peak) % searched, axis=0)
        taps = np.take_along_axis(taps, (delays + peak)[None] % searched, axis=1)
        row = np.arange(len(taps))[:, None, None, None]
        is_strongest = (row == strongest) & (delays == 0)
        is_weaker = layout.polarizations[row] != layout.polarizations[strongest]
        anchor = np.take_along_axis(taps[:, 0], strongest[None], axis=0)
        taps = np.where(is_strongest, 1, taps * (anchor.conj() / (power(anchor) + TINY)))
        reference, amplitudes, bitmap = _quantize_amplitudes(np.abs(taps), is_strongest, is_weaker)
        phases = _quantize_phases(taps, is_strongest)
        grids = bitmap.T, (amplitudes * bitmap).T, (phases * bitmap).T
        return EType2Pmi(
            rotation, beams, window, layout.searched_delays[delays.T], strongest.T, reference.T, *grids, doppler.T
        )


def _transform(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (matrix @ x.reshape(*x.shape[:2], -1)).reshape(len(x), -1, *x.shape[2:])


def _merged(x: np.ndarray) -> np.ndarray:
    """[..., layer, candidate] with those two axes as one."""
    return x.reshape(*x.shape[:-2], -1)


def _step(terms: np.ndarray, phasors: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`sgcs_step` on every layer, with the layers' scores summed."""
    by_term = _merged(terms).reshape(len(phasors), len(wanted), terms.shape[1], -1)
    score, aim = sgcs_step(by_term, _merged(phasors), _merged(wanted))
    return score.reshape(terms.shape[2:]).sum(axis=0), aim.reshape(terms.shape)


def _align(wanted: np.ndarray) -> np.ndarray:
    """Turns each precoder so that most falls on delay and Doppler 0, starting from the strongest beam's phase."""
    strongest = power(wanted).sum(axis=1, keepdims=True).argmax(axis=0, keepdims=True)
    wanted = wanted * phasor(-np.angle(np.take_along_axis(wanted, strongest, axis=0)))
    return wanted * phasor(-np.angle((wanted.sum(axis=1, keepdims=True).conj() * wanted).sum(axis=0)))


def _best_of_each(score: np.ndarray, batch: int, kept: int) -> np.ndarray:
    """The positions of each report's `kept` best candidates."""
    score = score.reshape(batch, -1)
    return (np.sort(np.argsort(-score)[:, :kept]) + np.arange(batch)[:, None] * score.shape[1]).ravel()


def _quantize_amplitudes(
    magnitudes: np.ndarray, is_strongest: np.ndarray, is_weaker: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """k^(1), k^(2) and the bitmap. Since the overall gain is free, several shifts of both amplitude grids are tried."""
    shift = np.repeat(OFFSETS, 2).reshape(-1, 1, 1, 1, 1)
    half_step = np.tile(np.array([0, 0.5], np.float32), len(OFFSETS)).reshape(shift.shape)
    steps_down = -2 * np.log2(magnitudes + TINY)
    top = np.where(is_weaker, steps_down, np.inf).min(axis=(0, 1)) + shift
    reference = np.clip(np.rint(top - half_step), 0, 7 - 2 * half_step) + half_step
    base = reference * is_weaker
    steps_down = (steps_down + shift - base) * ~is_strongest
    # Two steps below the lowest amplitude is half of it. Below that, a coefficient rounds to zero and is not sent.
    bitmap = steps_down < 9
    indices_down = np.clip(np.rint(steps_down), 0, 7)
    levels = np.exp2(-0.5 * (indices_down + base)) * bitmap
    best = first_best((levels * magnitudes).sum(axis=(1, 2)) ** 2 / (levels * levels).sum(axis=(1, 2)), axis=0)
    reference, indices_down, bitmap = (_pick(x, best) for x in (reference, indices_down, bitmap))
    return (15 - 2 * reference[0, 0]).astype(int), 7 - indices_down.astype(int), bitmap


def _quantize_phases(taps: np.ndarray, is_strongest: np.ndarray) -> np.ndarray:
    """16-PSK indices. Since the overall phase is free, several turns of the constellation are tried."""
    steps, weight = np.angle(taps) * np.float32(8 / np.pi), power(taps)
    rounded = np.rint(steps + OFFSETS.reshape(-1, 1, 1, 1, 1)) * ~is_strongest
    error = rounded - steps
    spread = (weight * error**2).sum(axis=(1, 2)) - (weight * error).sum(axis=(1, 2)) ** 2 / weight.sum(axis=(0, 1))
    return _pick(rounded, first_best(-spread, axis=0)).astype(int) % 16


def _pick(trials: np.ndarray, best: np.ndarray) -> np.ndarray:
    return np.take_along_axis(trials, best[None, None, None], axis=0)[0]
