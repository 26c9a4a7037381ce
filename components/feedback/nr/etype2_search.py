"""The UE's search for an enhanced Type II report, which the standard leaves open.

It maximises the SGCS, which does not depend on each subband's phase and gain. But they decide how sparse the
precoder is in delay, so the search alternates between choosing coefficients and re-fitting those phases and gains,
from several rotations and starting phases.

Work arrays are [2L, subband or delay, layer, candidate], so that every step is one long loop over candidates.
"""

import numpy as np

from ...core import flops
from ...core.arrays import phasor, power
from .beams import TINY, first_best
from .etype2_report import EType2Format, EType2Pmi

ROTATIONS = 3
# Starting phase slopes over the band, in delay bins.
SLOPES = (0, 0.25, -0.25)
# The rounds of the search, as (candidates kept for each report, refinements of each): for one layer, and for several.
ROUNDS = ((9, 2), (4, 3), (2, 4))
LAYERED_ROUNDS = ((9, 1), (3, 2), (1, 4))
# Shifts of the amplitude and phase grids, in steps.
OFFSETS = np.linspace(-0.4, 0.4, 5, dtype=np.float32)


class EType2Search:
    def __init__(self, layout: EType2Format) -> None:
        self._layout = layout
        subbands = np.arange(layout.subbands)
        self._to_subbands = phasor(2 * np.pi * np.outer(subbands, subbands) / layout.subbands)
        self._to_delays = self._to_subbands.conj() / np.float32(layout.subbands)
        self._slopes = phasor(2 * np.pi * np.outer(subbands, SLOPES) / layout.subbands)
        # Which delays each M_initial mod 2M_υ allows, [window, delay].
        first = np.arange(layout.span) - layout.span * (np.arange(layout.span) > 0)
        self._windows = (subbands - first[:, None]) % layout.subbands < layout.span

    def __call__(self, targets: np.ndarray) -> EType2Pmi:
        """`targets` are unit eigenvectors, [batch, layer, port, subband]."""
        batch = len(targets)
        rotations, beams, wanted = self._layout.selection.shortlist(targets, ROTATIONS)
        wanted = _align(np.ascontiguousarray(wanted.reshape(-1, *wanted.shape[2:]).transpose(2, 3, 1, 0)))
        wanted = (wanted[..., None] * self._slopes[:, None, None]).reshape(*wanted.shape[:3], -1)
        origin = np.arange(wanted.shape[-1]) // len(SLOPES)
        aim, score = wanted, None
        for kept, refinements in ROUNDS if self._layout.rank == 1 else LAYERED_ROUNDS:
            if score is not None:
                best = _best_of_each(score, batch, kept)
                wanted, aim, origin = wanted[..., best], aim[..., best], origin[best]
            for _ in range(refinements):
                taps = _transform(self._to_delays, aim)
                score, aim = _refit(_transform(self._to_subbands, taps * self._support(power(taps))[0]), wanted)
        pmi = self._quantize(
            _transform(self._to_delays, aim), rotations.ravel()[origin], beams.reshape(rotations.size, -1)[origin]
        )
        # The report puts the strongest delay first, which turns each subband's phase and so leaves the SGCS alone.
        inner = (self._layout.coefficients(pmi).conj() * wanted.transpose(3, 2, 0, 1)).sum(axis=2)
        score = power(inner).sum(axis=(1, 2)).reshape(batch, -1)
        best = np.arange(batch) * score.shape[1] + first_best(score)
        return EType2Pmi(*(field[best] for field in pmi))

    def flops(self) -> float:
        """The real operations of one search."""
        layout, rounds = self._layout, ROUNDS if self._layout.rank == 1 else LAYERED_ROUNDS
        beams, subbands = 2 * layout.selection.count, layout.subbands
        transform = flops.matmul(beams, subbands, subbands)
        # For each coefficient, `_support` and `_refit` take about 30 operations besides the sorting.
        refinement = 2 * transform + flops.sort(beams * subbands) + 30 * beams * subbands
        # Quantising tries 10 ladders and 5 turns on each kept coefficient, in about 15 operations each.
        quantizing = refinement - transform + 15 * 3 * len(OFFSETS) * beams * layout.delay_count
        refinements, finalists = sum(kept * count for kept, count in rounds), rounds[-1][0]
        shortlist = layout.selection.shortlist_flops(layout.rank, subbands, ROTATIONS)
        return shortlist + layout.rank * (refinements * refinement + finalists * quantizing)

    def _support(self, energy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Which coefficients to keep, by their `energy`.

        Returns that mask, each delay's merit [delay, layer, candidate], the flattened [2L, delay] position of each
        layer's strongest coefficient [layer, candidate] and the window [candidate].
        """
        layout = self._layout
        _, subbands, rank, candidates = energy.shape
        strongest = energy.reshape(-1, rank, candidates).argmax(axis=0)
        peak = strongest % subbands
        merit = energy.sum(axis=0)
        window = np.zeros(candidates, int)
        if layout.windowed:
            delay = np.arange(subbands)[:, None, None]
            about_peak = np.take_along_axis(merit, (delay + peak) % subbands, axis=0)
            window = first_best(self._windows @ about_peak.sum(axis=1), axis=0)
            merit = np.where(self._windows[window, (delay - peak) % subbands], merit, -1)
        # Every layer keeps its strongest coefficient, however weak beside other layers'.
        np.put_along_axis(merit, peak[None], np.inf, axis=0)
        cells = (energy * (merit > _largest_dropped(merit, layout.delay_count))).reshape(-1, rank, candidates)
        np.put_along_axis(cells, strongest[None], np.inf, axis=0)
        keep = cells > _largest_dropped(cells, layout.layer_limit)
        if rank > 2:
            keep &= cells > _largest_dropped((cells * keep).reshape(-1, candidates), layout.total_limit)
        return keep.reshape(energy.shape), merit, strongest, window

    def _quantize(self, taps: np.ndarray, rotation: np.ndarray, beams: np.ndarray) -> EType2Pmi:
        layout = self._layout
        keep, merit, position, window = self._support(power(taps))
        strongest, peak = np.divmod(position, layout.subbands)
        delays = np.argsort(-merit, axis=0, kind="stable")[: layout.delay_count]
        delays = np.sort((delays - peak) % layout.subbands, axis=0)
        taps, keep = (np.take_along_axis(x, (delays + peak)[None] % layout.subbands, axis=1) for x in (taps, keep))
        beam = np.arange(len(taps))[:, None, None, None]
        is_strongest = (beam == strongest) & (delays == 0)
        is_weaker = beam // layout.selection.count != strongest // layout.selection.count
        anchor = np.take_along_axis(taps[:, 0], strongest[None], axis=0)
        taps = np.where(is_strongest, 1, taps * keep * (anchor.conj() / (power(anchor) + TINY)))
        reference, amplitudes, bitmap = _quantize_amplitudes(np.abs(taps), is_strongest, is_weaker)
        phases = _quantize_phases(taps, is_strongest)
        grids = (x.transpose(3, 2, 1, 0) for x in (bitmap, amplitudes * bitmap, phases * bitmap))
        return EType2Pmi(rotation, beams, window, delays.T, strongest.T, reference.T, *grids)


def _transform(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (matrix @ x.reshape(*x.shape[:2], -1)).reshape(x.shape)


def _align(wanted: np.ndarray) -> np.ndarray:
    """Turns each subband so that as much as possible falls on delay 0, starting from the strongest beam's phase."""
    strongest = power(wanted).sum(axis=1, keepdims=True).argmax(axis=0, keepdims=True)
    wanted = wanted * phasor(-np.angle(np.take_along_axis(wanted, strongest, axis=0)))
    return wanted * phasor(-np.angle((wanted.sum(axis=1, keepdims=True).conj() * wanted).sum(axis=0)))


def _refit(current: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's SGCS summed over subbands, and its `current` precoders after one gradient step on that sum."""
    norm = power(current).sum(axis=0) + TINY
    gain = (current * wanted.conj()).sum(axis=0) * (1 / norm)
    weight = power(gain)
    similarity = weight * norm
    # The step is shortened in subbands whose precoder is so small that it would overshoot.
    step = 1 / np.maximum(similarity.sum(axis=0) / norm.sum(axis=0) + TINY, weight / 2)
    return similarity.sum(axis=(0, 1)), current * (1 - step * weight) + wanted * (step * gain)


def _best_of_each(score: np.ndarray, batch: int, kept: int) -> np.ndarray:
    """The positions of each report's `kept` best candidates."""
    score = score.reshape(batch, -1)
    return (np.sort(np.argsort(-score)[:, :kept]) + np.arange(batch)[:, None] * score.shape[1]).ravel()


def _largest_dropped(values: np.ndarray, kept: int) -> np.ndarray:
    """The threshold that at most `kept` values along the first axis exceed, even where some tie."""
    if kept >= len(values):
        return np.zeros_like(values[0])
    rows = values.reshape(len(values), -1).T.copy()
    rows.sort()
    return np.ascontiguousarray(rows[:, -kept - 1]).reshape(values.shape[1:])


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
