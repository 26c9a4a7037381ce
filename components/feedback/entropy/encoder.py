"""The UE's choices: the frame, the step, the free phases of precoders, and the points."""

import math
from typing import NamedTuple

import numpy as np

from ...core import flops
from ...core.arrays import power
from ..eigenvectors import phases
from .context_model import PREDICTION_FLOPS
from .free_phases import sharpen, start_from_strongest, turn_towards
from .header import LEVELS, LEVELS_PER_OCTAVE, HeaderCode
from .quantizer import BIT, ERROR_PER_BIT, tables
from .rate_estimates import bits_and_saving, scanned_powers, step_for_bits
from .shared_model import SharedModel
from .tree_search import Goals, search

Moves = tuple[tuple[int, int, int, int], ...]
Trials = tuple[tuple[int, float], ...]

_SHARPENINGS = (3, 10)  # rounds of `sharpen` for every frame, and then for the best ones
_NO_FREE_PHASES: tuple[np.ndarray, ...] = np.zeros((0, 0, 0, 0), "c8"), np.zeros(0, int), np.zeros((0, 0), "c8")


class SearchOptions(NamedTuple):
    """How widely the UE searches. The gNB need not know."""

    moves: Moves  # the frames to rank by an estimate, as in `Frames.near_strongest`
    trials: Trials  # (a frame's rank, a factor on its step); several are first compared by searches of one path
    paths: int  # of the search in the best trial
    retries: int  # further searches at another step, for reports that ran out of bits or left many unused


class Candidates(NamedTuple):
    """Ways to send each report, [batch, trial, ...].

    `error` is a share of the report's power. `spare` is the bits left over or, if negative, roughly those lacking.
    `predictions` counts those of the context model that it took to find a candidate.
    """

    headers: np.ndarray
    beams: np.ndarray
    step: np.ndarray
    points: np.ndarray
    values: np.ndarray
    error: np.ndarray
    spare: np.ndarray
    predictions: np.ndarray

    def best(self, *others: "Candidates") -> "Candidates":
        """Keeps each report's trial with the least error, among these candidates and the others."""
        joined = self
        if others:
            joined = Candidates(*(np.concatenate(fields, axis=1) for fields in zip(self, *others, strict=True)))
        best = Candidates(*(_pick(field, joined.error.argmin(axis=1)[:, None]) for field in joined))
        return best._replace(predictions=joined.predictions.sum(axis=1, keepdims=True))

    def of(self, reports: np.ndarray) -> "Candidates":
        return Candidates(*(field[reports] for field in self))


def choose(model: SharedModel, reports: np.ndarray, code: HeaderCode, options: SearchOptions) -> Candidates:
    """The best way found to send each of `reports` [batch, *shape], which have unit mean power."""
    headers, beams, step = _ranked_frames(model, reports, code, options)
    ranks = [min(rank, step.shape[1] - 1) for rank, _ in options.trials]
    headers, beams = headers.take(ranks, axis=1), beams.take(ranks, axis=1)
    step = step[:, ranks] * np.array([factor for _, factor in options.trials], np.float32)
    if model.of_precoders:
        # The first tap of the first beam.
        first = np.abs(beams[..., 0, 0, 0, 0, :].sum(axis=-1)) / np.float32(math.sqrt(beams.shape[-1]))
        level = np.rint(LEVELS_PER_OCTAVE * np.log2(np.clip(first / step, LEVELS[0], LEVELS[-1]))).astype(int)
        headers = code.affordable(np.concatenate([headers, level[..., None]], axis=2))
    previews = []
    if len(ranks) > 1:
        previews = [_searched(model, code.left(headers), headers, beams, step, 1).best()]
        headers, beams, step = previews[0].headers, aligned_beams(model, previews[0]), previews[0].step
    best = _searched(model, code.left(headers), headers, beams, step, options.paths).best(*previews)
    return _retried(model, code, best, options)


def choice_flops(model: SharedModel, options: SearchOptions, predictions: float) -> float:
    """The real operations of `choose` for a report that takes so many `predictions`. Retries add little else."""
    frames, ranked, best = model.frames, len(options.moves), max(options.trials)[0] + 1
    # A rate estimate takes about 15 operations for each scanned coefficient, and finding a step takes 8 estimates.
    estimates = 15 * len(model.scan.order) * (2 * ranked + 8 * (1 + best))
    total = predictions * PREDICTION_FLOPS + estimates + ranked * frames.beam_flops
    if not model.of_precoders:
        return total + frames.beam_flops + (len({move[3] for move in options.moves}) + 1) * frames.tap_flops
    # A round of sharpening takes two products with a matrix. It and a path's error take 20 operations for each entry.
    rounds, errors = ranked * _SHARPENINGS[0] + best * _SHARPENINGS[1], len(options.trials) + options.paths
    entries, transforms = math.prod(frames.shape), ranked + best + len(options.trials) + 3
    total += flops.matmul(2 * rounds, entries, frames.shape[4]) + 20 * (rounds + errors) * entries
    total += transforms * frames.tap_flops
    return total


def _retried(model: SharedModel, code: HeaderCode, best: Candidates, options: SearchOptions) -> Candidates:
    """Searches again at a better step. At high rates a wrong step runs out of bits early, or leaves many unused."""
    latest, reports, budgets = best, np.arange(len(best.step)), np.broadcast_to(code.bits, len(best.step))
    for retry in range(options.retries):
        wrong_step = (latest.spare[:, 0] < 0) | (latest.spare[:, 0] > 8 + 0.06 * 2**retry * budgets[reports])
        latest, reports = latest.of(wrong_step), reports[wrong_step]
        if not len(reports):
            break
        powers = _powers(model, model.frames.to_taps(latest.beams))
        spent = bits_and_saving(powers, latest.step)[0]
        # Running out costs far more than falling short, so the move errs towards a coarser step.
        step = step_for_bits(powers, spent + np.where(latest.spare < 0, 1.5, 0.8) * latest.spare - 0.01 * spent)
        headers = best.headers.copy()
        if model.of_precoders:
            finer = np.floor(LEVELS_PER_OCTAVE * np.log2(latest.step / step)).astype(int)
            headers[reports, :, -1] = np.clip(latest.headers[..., -1] + finer, 0, len(LEVELS) - 1)
            headers = code.affordable(headers)
            step = latest.step * np.float32(LEVELS[latest.headers[..., -1]] / LEVELS[headers[reports, :, -1]])
        moved = np.abs(step / latest.step - 1)[:, 0] > 0.01
        latest, reports, step = latest.of(moved), reports[moved], step[moved]
        if not len(reports):
            break
        latest = _searched(model, code.left(headers)[reports], headers[reports], latest.beams, step, options.paths)
        for field, better in zip(best, best.of(reports).best(latest), strict=True):
            field[reports] = better
    return best


def aligned_beams(model: SharedModel, chosen: Candidates) -> np.ndarray:
    """The candidates' beams. For precoders, each subband's free phase is turned to match what the gNB will decode."""
    if not model.of_precoders:
        return chosen.beams
    beams = chosen.beams.copy()
    turn_towards(_by_layer(beams), _by_layer(model.frames.from_taps(model.scan.scatter(chosen.values))))
    return beams


def _ranked_frames(
    model: SharedModel, reports: np.ndarray, code: HeaderCode, options: SearchOptions
) -> tuple[np.ndarray, ...]:
    """Frames, the reports' beams in them and a step for each, [batch, frame, ...], the best by estimate first."""
    frames = model.frames

    # A precoder's frame is centred on its first layer, because that layer's first coefficient signals the step.
    peaks = frames.near_strongest(reports[:, :1] if model.of_precoders else reports, np.array(options.moves))
    headers = code.affordable(peaks)
    bits = (code.left(headers) / BIT).astype(np.float32)

    def best(powers: np.ndarray, step: np.ndarray) -> np.ndarray:
        merit = bits_and_saving(powers, step.repeat(bits.shape[1], axis=1))[1] + ERROR_PER_BIT * bits
        return np.argsort(-merit, axis=1, kind="stable")[:, : max(options.trials)[0] + 1]

    if model.of_precoders:
        beams = frames.to_beams(reports, headers)
        start_from_strongest(_by_layer(beams))
        step = step_for_bits(_powers(model, frames.to_taps(beams[:, :1])), bits[:, :1])
        sharpen(_by_layer(beams), step[:, 0], *frames.tap_matrices, _SHARPENINGS[0])
        order = best(_powers(model, frames.to_taps(beams)), step)
        beams = _pick(beams, order)
        sharpen(_by_layer(beams), step[:, 0], *frames.tap_matrices, _SHARPENINGS[1])
        powers = _powers(model, frames.to_taps(beams))
    else:
        powers = _powers(model, frames.to_beams(reports, headers, as_taps=True))
        order = best(powers, step_for_bits(powers[:, :1].copy(), bits[:, :1]))
        beams, powers = frames.to_beams(reports, _pick(headers, order)), _pick(powers, order)
    return _pick(headers, order), beams, step_for_bits(powers, _pick(bits, order))


def _powers(model: SharedModel, taps: np.ndarray) -> np.ndarray:
    return scanned_powers(taps.reshape(*taps.shape[:2], -1), model.scan.order)


def _searched(
    model: SharedModel, left: np.ndarray, headers: np.ndarray, beams: np.ndarray, step: np.ndarray, paths: int
) -> Candidates:
    """Searches every trial, and keeps the best of its paths. `left` is the code length after each header."""
    frames, scan, trials = model.frames, model.scan, step.shape
    taps, free = frames.to_taps(beams), _NO_FREE_PHASES
    if model.of_precoders:
        first = taps[..., :1, :1, :1, :1]
        turn = phases(first.conj())
        taps, beams = taps * turn, beams * turn
        exact = np.abs(first[..., 0, 0, 0, 0, 0]) / LEVELS[headers[..., -1]].astype(np.float32)
        step = np.clip(exact, step / 1.3, step * 1.3)
        free = beams.reshape(step.size, *_by_layer(beams).shape[2:]), scan.order, frames.tap_matrices[1]
    targets = (scan.gather(taps) * (1 / step[..., None])).reshape(step.size, -1)
    goals = Goals(targets, left.ravel(), model.first_coefficients(headers).ravel(), *free)
    found = search(model.context, model.start, goals, paths, tables())
    points, values, error, spare, predictions = (x.reshape(*trials, *x.shape[1:]) for x in found)
    if not model.of_precoders:
        unscanned = (power(taps).reshape(*trials, -1) * (scan.positions == len(scan.order))).sum(axis=-1)
        error = (error * step * step + unscanned) / math.prod(scan.shape)
    return Candidates(headers, beams, step, points, values, error, spare, predictions)


def _by_layer(beams: np.ndarray) -> np.ndarray:
    """A view of [batch, n, *shape] as [batch, n, layer, beam, subband]."""
    return beams.reshape(*beams.shape[:3], -1, beams.shape[-1])


def _pick(x: np.ndarray, order: np.ndarray) -> np.ndarray:
    return x[np.arange(len(x))[:, None], order]
