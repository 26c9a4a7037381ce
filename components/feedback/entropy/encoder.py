"""The UE's choices: the frame, the step, the free phases of precoders, and the points."""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import power
from ..eigenvectors import phases
from .frames import Frames
from .header import LEVELS, LEVELS_PER_OCTAVE, HeaderCode
from .model import Model
from .rings import BIT, ERROR_PER_BIT
from .rough import rough_bits, rough_gain, rough_step
from .search import last_worthwhile, search

Moves = tuple[tuple[int, int, int, int], ...]
Trials = tuple[tuple[int, float], ...]

_SHARPENINGS = (3, 10)  # of every frame, then of those worth a trial


class Effort(NamedTuple):
    """Where the UE looks. The gNB need not know."""

    moves: Moves  # the frames to weigh roughly, as in `Frames.near_strongest`
    trials: Trials  # if several, each is scouted with one path: a frame's rough rank, and a factor on its step
    paths: int  # of the search in the best trial
    retries: int  # at another step, for the reports that the first one did not suit


class Draft(NamedTuple):
    """Ways to send each report, [batch, trial, ...].

    `error` is a share of the report's power. `spare` is the bits left over or, if negative, roughly those lacking.
    """

    headers: np.ndarray
    beams: np.ndarray
    step: np.ndarray
    points: np.ndarray
    values: np.ndarray
    error: np.ndarray
    spare: np.ndarray

    def best(self, *others: "Draft") -> "Draft":
        """The one trial with the least error, among these and the others'."""
        joined = Draft(*(np.concatenate(fields, axis=1) for fields in zip(self, *others, strict=True)))
        return Draft(*(_pick(field, joined.error.argmin(axis=1)[:, None]) for field in joined))

    def of(self, reports: np.ndarray) -> "Draft":
        return Draft(*(field[reports] for field in self))


def choose(model: Model, reports: np.ndarray, code: HeaderCode, effort: Effort) -> Draft:
    """The best way found to send each of `reports` [batch, *shape], which have unit mean power."""
    headers, beams, step = _rough_frames(model, reports, code, effort)
    ranks = [min(rank, step.shape[1] - 1) for rank, _ in effort.trials]
    headers, beams = headers[:, ranks], beams[:, ranks]
    step = step[:, ranks] * np.array([factor for _, factor in effort.trials], np.float32)
    if model.projective:
        first = np.abs(model.frames.to_taps(beams)[..., 0, 0, 0, 0, 0])
        level = np.rint(LEVELS_PER_OCTAVE * np.log2(np.clip(first / step, LEVELS[0], LEVELS[-1]))).astype(int)
        headers = code.affordable(np.concatenate([headers, level[..., None]], axis=2))
    scouts = []
    if len(ranks) > 1:
        scouts = [_searched(model, code.left(headers), headers, beams, step, 1).best()]
        headers, beams, step = scouts[0].headers, aimed(model, scouts[0]), scouts[0].step
    best = _searched(model, code.left(headers), headers, beams, step, effort.paths).best(*scouts)
    return _retried(model, code, best, effort)


def _retried(model: Model, code: HeaderCode, best: Draft, effort: Effort) -> Draft:
    """At high rates the search cannot bend to a wrong step, and ends too early or too late. This moves the step."""
    latest, reports = best, np.arange(len(best.step))
    for retry in range(effort.retries):
        amiss = (latest.spare[:, 0] < 0) | (latest.spare[:, 0] > 8 + 0.06 * 2**retry * code.bits[reports])
        latest, reports = latest.of(amiss), reports[amiss]
        if not len(reports):
            break
        powers = _powers(model, latest.beams)
        spent = rough_bits(powers / (latest.step * latest.step)[..., None]).sum(axis=-1)
        # Running out costs far more than falling short, so the move errs towards a coarser step.
        step = rough_step(powers, spent + np.where(latest.spare < 0, 1.5, 0.8) * latest.spare - 0.01 * spent)
        headers = best.headers.copy()
        if model.projective:
            finer = np.floor(LEVELS_PER_OCTAVE * np.log2(latest.step / step)).astype(int)
            headers[reports, :, -1] = np.clip(latest.headers[..., -1] + finer, 0, len(LEVELS) - 1)
            headers = code.affordable(headers)
            step = latest.step * np.float32(LEVELS[latest.headers[..., -1]] / LEVELS[headers[reports, :, -1]])
        moved = np.abs(step / latest.step - 1)[:, 0] > 0.01
        latest, reports, step = latest.of(moved), reports[moved], step[moved]
        if not len(reports):
            break
        latest = _searched(model, code.left(headers)[reports], headers[reports], latest.beams, step, effort.paths)
        for field, better in zip(best, best.of(reports).best(latest), strict=True):
            field[reports] = better
    return best


def aimed(model: Model, draft: Draft) -> np.ndarray:
    """The draft's beams, with any free phases turned towards what it sends."""
    if not model.projective:
        return draft.beams
    return _turned_towards(draft.beams, model.frames.from_taps(model.scan.scatter(draft.values)))


def _rough_frames(model: Model, reports: np.ndarray, code: HeaderCode, effort: Effort) -> tuple[np.ndarray, ...]:
    """Frames, the reports' beams in them and a step for each, [batch, frame, ...], by falling rough promise."""
    frames = model.frames

    # A precoder's frame follows its first layer, whose first coefficient tells the step.
    peaks = frames.near_strongest(reports[:, :1] if model.projective else reports, np.array(effort.moves))
    headers = code.affordable(peaks)
    beams, bits = frames.to_beams(reports[:, None], headers), (code.left(headers) / BIT).astype(np.float32)
    if model.projective:
        strength = power(beams).sum(axis=-1, keepdims=True)
        beams = _turned_towards(beams, strength == strength.max(axis=(-4, -3, -2), keepdims=True))
    step = rough_step(_powers(model, beams[:, :1]), bits[:, :1])
    if model.projective:
        beams = _sharpened(frames, beams, step, _SHARPENINGS[0])
    promise = rough_gain(_powers(model, beams) / (step * step)[..., None]) + ERROR_PER_BIT * bits
    order = np.argsort(-promise, axis=1, kind="stable")[:, : max(effort.trials)[0] + 1]
    headers, beams, bits = (_pick(x, order) for x in (headers, beams, bits))
    if model.projective:
        beams = _sharpened(frames, beams, step, _SHARPENINGS[1])
    return headers, beams, rough_step(_powers(model, beams), bits)


def _powers(model: Model, beams: np.ndarray) -> np.ndarray:
    """Of the scanned coefficients, with a floor that gives silence a step."""
    return power(model.scan.gather(model.frames.to_taps(beams))) + np.float32(1e-12)


def _sharpened(frames: Frames, beams: np.ndarray, step: np.ndarray, rounds: int) -> np.ndarray:
    """Precoders [batch, frame, *shape] with phases that gather their power into the taps above `step` [batch, 1]."""
    for _ in range(rounds):
        taps = frames.to_taps(beams)
        powers = power(taps)
        kept = powers / (powers + (step * step).reshape(-1, 1, 1, 1, 1, 1, 1))
        beams = _turned_towards(beams, frames.from_taps(taps * kept))
    return beams


def _searched(
    model: Model, left: np.ndarray, headers: np.ndarray, beams: np.ndarray, step: np.ndarray, paths: int
) -> Draft:
    """Searches every trial, and keeps the best of its paths. `left` is the code length after each header."""
    frames, scan, trials = model.frames, model.scan, step.shape
    taps = frames.to_taps(beams)
    if model.projective:
        first = taps[..., :1, :1, :1, :1]
        taps, beams = (x * phases(first.conj()) for x in (taps, beams))
        exact = np.abs(first[..., 0, 0, 0, 0, 0]) / LEVELS[headers[..., -1]].astype(np.float32)
        step = np.clip(exact, step / 1.3, step * 1.3)
    targets = (scan.gather(taps) / step[..., None]).reshape(step.size, -1)
    order = np.argsort(-last_worthwhile(targets), kind="stable")
    lanes = np.repeat(order, paths)
    context = model.context(headers.reshape(step.size, -1)[lanes], left.ravel()[lanes])
    points, values, valid = search(context, model.start, targets[order])
    back = np.argsort(order).reshape(trials)

    if model.projective:
        held = frames.from_taps(scan.scatter(values[back]))
        norms = _inner(held, held).real * math.prod(scan.shape[1:4]) + 1e-9
        errors = 1 - (power(_inner(held, beams[:, :, None])) / norms).reshape(*trials, paths, -1).mean(axis=-1)
    else:
        missed = power(values[back] - targets.reshape(*trials, 1, -1)).sum(axis=-1) * (step * step)[..., None]
        unscanned = power(taps - scan.scatter(scan.gather(taps))).reshape(*trials, 1, -1).sum(axis=-1)
        errors = (missed + unscanned) / math.prod(scan.shape)
    errors = np.where(valid[back], errors, np.inf)
    path = errors.argmin(axis=-1)
    spare = _spare_bits(targets.reshape(*trials, -1), values[back, path], context.remaining[back * paths + path])
    return Draft(headers, beams, step, points[back, path], values[back, path], errors.min(axis=-1), spare)


def _spare_bits(targets: np.ndarray, values: np.ndarray, remaining: np.ndarray) -> np.ndarray:
    """What remains, unless large coefficients went unsent and make much of the error: then minus their cost."""
    errors = power(targets - values)
    unsent = (errors > 6) & (values == 0)
    starved = (errors * unsent).sum(axis=-1) > 0.1 * errors.sum(axis=-1)
    return np.where(starved, -(rough_bits(power(targets)) * unsent).sum(axis=-1), remaining / BIT)


def _turned_towards(beams: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """Precoders [..., *shape] with the phase at each layer and frequency that brings them nearest to `guide`."""
    return beams * phases(_inner(beams, guide))


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """leftᴴ·right over the beams of [..., *shape], keeping their axes."""
    products = left.conj() * right
    return products.reshape(*products.shape[:-4], -1, products.shape[-1]).sum(axis=-2)[..., None, None, None, :]


def _pick(x: np.ndarray, order: np.ndarray) -> np.ndarray:
    return x[np.arange(len(x))[:, None], order]
