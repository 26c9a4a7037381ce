"""The header of a stream: the frame and, for precoders, the size of the first coefficient in steps."""

import math
from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array, like, namespace
from .beam_delay_frames import Frames
from .quantizer import BIT, FINE, TOTAL, cost_of

HARMONICS = 8
BUDGET_FEATURES = 6
# Precoders have no scale, so the first coefficient signals the step: it is real, and one of these levels in steps.
LEVELS_PER_OCTAVE = 2
LEVELS = np.rint(FINE * 2 ** (np.arange(10 * LEVELS_PER_OCTAVE + 1) / LEVELS_PER_OCTAVE)) / FINE
# Every field keeps this share of a flat prior, so that on unfamiliar channels it costs at most five bits extra.
_FLAT_SHARE = 1 / 32


def budget_features(frames: Frames, bits: np.ndarray) -> np.ndarray:
    """The features of the budget and the report's size from which the level is predicted, [batch, feature]."""
    streams, size = frames.shape[0], math.prod(frames.shape)
    octaves = np.log2(bits / streams / 100)
    columns = (1, octaves, octaves**2 / 4, math.log2(streams), math.log2(size / streams / 400) / 2, bits / size)
    return np.stack(np.broadcast_arrays(*columns), axis=1)


def field_priors(weights: Sequence[Array], frames: Frames, features: Array, of_precoders: bool) -> list[Array]:
    """The probabilities of each field, [batch, choice]: polarisation, column, row, delay, and perhaps the level."""
    xp, (polarization, angles, level) = namespace(features), weights

    def fixed(values: np.ndarray) -> Array:
        return like(values.astype(float if xp is np else np.float32), features)

    def around(size: int, series: Array) -> Array:
        phases = 2 * np.pi * np.outer(np.arange(size) / size, np.arange(1, HARMONICS + 1))
        return xp.sum(fixed(np.concatenate([np.cos(phases), np.sin(phases)], axis=1)) * series, axis=1)

    logits = [
        2 * polarization[: frames.sizes[0]],
        around(frames.sizes[1], angles[0]),
        around(frames.sizes[2], angles[1]),
        fixed(np.zeros(frames.sizes[3])),
    ]
    logits = [row + 0 * features[:, :1] for row in logits]
    if of_precoders:
        middle, below, above = xp.split(xp.matmul(features, level), 3, axis=1)
        offset = fixed(np.log2(LEVELS)) - xp.clip(middle + 3 + 0.6 * features[:, 1:2], 0, 10)
        sharpness = xp.exp(xp.clip(xp.where(offset < 0, below, above), -3, 3))
        logits.append(-3 * xp.log1p(sharpness * offset * offset))
    weighted = [xp.exp(row - xp.max(row, axis=1, keepdims=True)) for row in logits]
    return [(1 - _FLAT_SHARE) * w / xp.sum(w, axis=1, keepdims=True) + _FLAT_SHARE / w.shape[1] for w in weighted]


class HeaderCode:
    """The priors as whole numbers: `edges` [batch, field, choice + 1], and each field's `costs` [batch, choice].

    If all reports have the same `bits`, a batch of one serves them all.
    """

    def __init__(self, weights: Sequence[np.ndarray], frames: Frames, bits: np.ndarray, of_precoders: bool) -> None:
        priors = field_priors([w.astype(float) for w in weights], frames, budget_features(frames, bits), of_precoders)
        self.bits, self.costs = bits, []
        self.edges = np.full((len(bits), len(priors), 1 + max(prior.shape[1] for prior in priors)), TOTAL)
        for field, prior in enumerate(priors):
            # Rounding a float64 to 24 bits hides its last digits, which may differ between machines.
            edges = np.rint(TOTAL * np.cumsum(np.pad(prior, ((0, 0), (1, 0))), axis=1)).astype(np.int64)
            self.edges[:, field, : edges.shape[1]] = edges
            self.costs.append(cost_of(np.diff(edges)))

    def left(self, headers: np.ndarray) -> np.ndarray:
        """The code length that remains after `headers` [batch, n, field], [batch, n]. Missing fields are cheapest."""
        given, reports = headers.shape[2], np.arange(len(self.bits))[:, None]
        spent = [cost[reports, headers[..., field]] for field, cost in enumerate(self.costs[:given])]
        spent += [cost.min(axis=1, keepdims=True) for cost in self.costs[given:]]
        return BIT * self.bits[:, None] - sum(spent)

    def affordable(self, headers: np.ndarray) -> np.ndarray:
        """`headers`, with their last fields replaced by the likeliest wherever they would not fit."""
        headers = headers.copy()
        for field in reversed(range(headers.shape[2])):
            if not (is_over := self.left(headers) < 0).any():
                break
            likeliest = self.costs[field].argmin(axis=1)[:, None]
            headers[..., field] = np.where(is_over, likeliest, headers[..., field])
        return headers


def least_bits(frames: Frames, of_precoders: bool) -> int:
    """A budget that holds the likeliest header, whatever the weights."""
    return int(math.log2(math.prod(frames.sizes) * (len(LEVELS) if of_precoders else 1))) + 2
