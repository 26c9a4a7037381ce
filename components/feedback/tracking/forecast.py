"""From one report to the next: the state takes in what was decoded, and a network forecasts what comes."""

import math
from typing import NamedTuple

import numpy as np

from ...core.compiled import exact, exact_part, squared_size
from . import atoms
from .exact import dense, eighth_octaves, log2, times
from .features import HISTORY, INNOVATIONS, LAST_DOUBT, MEAN_POWER, NEWS_POWER, TERMS, describe
from .model import TIMES, Model, Track
from .points import LAW

# The forecast network's outputs: a law, the logarithm of the forecast's squared error, and a complex gate for each
# time and term.
DOUBT, GATES = LAW, LAW + 1
OUTPUTS = GATES + 2 * TIMES * TERMS
NEWCOMER_FEATURES = 12
# Features saturate at this age, so that a long run looks like the ones in training.
OLDEST = 24
# A report forgets at most this many atoms whose loss, over the whole history, is below this mean power in steps.
_MOST_FORGOTTEN, _DISPENSABLE = 2, 0.4
# These keep the state finite whatever bits arrive, and clear of subnormal numbers, which some processors drop.
_LARGEST_STEPS, _LEAST_POWER = 1e7, 1e-12


class Seen(NamedTuple):
    """What the forecast network was given, as `describe` returns it. Training learns from these."""

    features: np.ndarray
    terms: np.ndarray


def run(kernels: list[np.ndarray], features: np.ndarray) -> np.ndarray:
    """A network on `features` [atom, stream, feature]."""
    x = features.reshape(-1, features.shape[2])
    for kernel in kernels:
        x = dense(x, kernel, kernel is not kernels[-1])
    return x.reshape(*features.shape[:2], x.shape[1])


def newcomer_features(model: Model, track: Track, position_bits: np.ndarray) -> np.ndarray:
    """What tells how strong new atoms are, given the bits that each one's position took: [atom, stream, feature]."""
    shared = (
        log2(model.bits / 100) / 2,
        log2(1.0 * model.streams) / 2,
        log2(1.0 + min(int(track.reports), OLDEST)) / 2,
    )
    return _newcomer_features(position_bits, int(track.size), model.streams, model.polarizations, shared)


@exact
def _newcomer_features(
    position_bits: np.ndarray, earlier: int, streams: int, polarizations: int, shared: tuple[float, ...]
) -> np.ndarray:
    count = len(position_bits)
    features = np.zeros((count, streams, NEWCOMER_FEATURES), np.float32)
    for k in range(count):
        order = (log2(k + 1.0) / 2, log2(1.0 * count) / 2, log2(1.0 + earlier) / 4, position_bits[k] / 8 - 1)
        for s in range(streams):
            stream = (1.0 * (s == 0), s / streams, 1.0 * (s % polarizations), 1.0 * (earlier == 0), polarizations - 1.0)
            for index, value in enumerate(order + stream + shared):
                features[k, s, index] = value
    return features


def advance(model: Model, track: Track, upper: np.ndarray, level: int, added: int, values: np.ndarray | None) -> Seen:
    """Takes in a report's innovations `values` [atom, eigenvector], or None if it was lost, and forecasts the next.

    The report changed the step by `level`, and its `added` atoms are already in `track.atoms` and `upper`.
    """
    earlier, change = int(track.size), level if track.size else 0
    count, sent = earlier + added, 0.0
    if values is None:
        values = np.zeros((count, model.streams), complex)
        track.missed[...] += 1
    else:
        sent = np.count_nonzero(values) / max(values.size, 1)
        track.newcomers[...] = added / 2 if not earlier else (track.newcomers + added) / 2
        track.reports[...], track.missed[...] = track.reports + 1 if earlier else 1, 0
    scale = eighth_octaves(-change)
    _take_in(track.past, track.trends, track.ages, track.bases, track.means, values, earlier, scale)
    track.size[...] = _pruned(model, track, upper, count, added)

    size = int(track.size)
    shared = (
        *(
            log2(1.0 + min(int(track.reports), OLDEST)) / 2,
            1 / max(min(int(track.reports), OLDEST), 1),
            min(track.missed, 4),
        ),
        *(log2(min(model.bits, 4000) / 100) / 2, log2(1.0 * model.streams) / 2, min(max(change, -8), 8) / 4),
        *(log2(sent + 0.02) / 2 + 1, log2(1.0 + size) / 2 - 2),
    )
    features, terms, turns = describe(
        track.past[:size], track.ages, track.trends, track.atoms, model.grid.sizes, upper, np.array(shared, float),
        track.bases, track.bases[-1],
    )  # fmt: skip
    outputs = run(model.weights.forecast, features)
    track.laws[:size], track.turns[:size] = outputs[..., :LAW], turns
    _mix(outputs, terms, turns, track.bases, track.gains, track.means, track.trends)
    return Seen(features, terms)


@exact
def _take_in(
    past: np.ndarray,
    trends: np.ndarray,
    ages: np.ndarray,
    bases: np.ndarray,
    means: np.ndarray,
    values: np.ndarray,
    earlier: int,
    scale: float,
) -> None:
    """Adds the newest coefficients to the past, which `scale` brings to the new step."""
    streams = values.shape[1]
    for k in range(len(values)):
        is_new = k >= earlier
        if is_new:
            past[k], trends[k], means[k], ages[k] = 0, 0, 0, 0
        ages[k] = min(ages[k] + 1, OLDEST)
        basis, total, news = bases[-1 if is_new else k], 0.0, 0.0
        for i in range(streams):
            for t in range(HISTORY + INNOVATIONS - 1, 0, -1):
                past[k, t, i] = _limited(times(past[k, t - 1, i], scale))
            innovation = 0j
            for s in range(streams):
                innovation += values[k, s] * basis[s, i]
            value = _limited(times(means[k, i], scale) + innovation)
            past[k, 0, i], past[k, HISTORY, i] = value, innovation
            total, news = total + squared_size(value) / streams, news + squared_size(innovation) / streams
        for trend, value_now, memory in ((MEAN_POWER, total, 16), (NEWS_POWER, news, 6)):
            before = min(max(trends[k, trend] * scale * scale, _LEAST_POWER), _LARGEST_STEPS * _LARGEST_STEPS)
            trends[k, trend] = before + (value_now - before) / min(max(ages[k] - (trend == NEWS_POWER), 1), memory)
        trends[k, LAST_DOUBT] += 0 if is_new else 2 * log2(scale)


@exact_part
def _limited(value: complex) -> complex:
    size = squared_size(value)
    return 0j if size < _LEAST_POWER else times(value, min(1.0, _LARGEST_STEPS / math.sqrt(size)))


def _pruned(model: Model, track: Track, upper: np.ndarray, count: int, added: int) -> int:
    """Forgets atoms that the others can stand in for, and the weakest of a full list. It returns how many are left."""
    past = track.past.reshape(model.capacity, -1).view(np.float32)

    def forget(atom: int) -> None:
        nonlocal count
        atoms.remove(upper, past, count, atom)
        for field in (track.atoms, track.ages, track.trends):
            field[atom : count - 1] = field[atom + 1 : count]
        count -= 1

    # A coasting forecast fades, which says nothing about its atoms.
    for _ in range(0 if track.missed else _MOST_FORGOTTEN):
        losses = atoms.losses(upper, past[:count, : 2 * model.streams * HISTORY].copy())
        losses[track.ages[:count] < HISTORY] = np.inf
        if losses.min(initial=np.inf) > _DISPENSABLE:
            break
        forget(int(losses.argmin()))
    room = 0 if model.capacity == model.dimensions else min(added + 1, model.capacity // 8)
    weakest = np.argsort(track.trends[:count, MEAN_POWER], kind="stable")[: max(count - model.capacity + room, 0)]
    for atom in sorted(weakest.tolist(), reverse=True):
        forget(atom)
    return count


@exact
def _mix(
    outputs: np.ndarray,
    terms: np.ndarray,
    turns: np.ndarray,
    bases: np.ndarray,
    gains: np.ndarray,
    means: np.ndarray,
    trends: np.ndarray,
) -> None:
    """Weights the terms by the network's gates, and turns the sums back from eigenvectors to streams."""
    streams = terms.shape[1]
    sums, small = np.empty((TIMES, streams), np.complex128), np.empty(TERMS, np.complex128)
    for k in range(len(terms)):
        sums[:] = 0
        for s in range(streams):
            for term in range(TERMS):
                small[term] = times(terms[k, s, term], 1 / math.sqrt(1 + squared_size(terms[k, s, term])))
            for time in range(TIMES):
                # What was decoded is wrong by about a step at most, so only the forecast takes the terms at full size.
                mixed = terms[k, s] if time == TIMES - 1 else small
                total = terms[k, s, TERMS] - (terms[k, s, 1] if time == 0 else 0j)
                gates = outputs[k, s, GATES + 2 * TERMS * time :]
                for term in range(TERMS):
                    total += complex(np.float64(gates[term]), np.float64(gates[TERMS + term])) * mixed[term]
                for i in range(streams):
                    sums[time, i] += total * bases[k, s, i]
        for i in range(streams):
            means[k, i] = _limited(sums[-1, i] * turns[k])
            for time in range(TIMES):
                gains[k, time, i] = _limited(sums[time, i])
        trends[k, LAST_DOUBT] = min(max(outputs[k, 0, DOUBT], -16.0), 24.0)
