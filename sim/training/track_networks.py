"""The two networks of `entropy-track` in Keras, and the loss that fits them to what the encoder itself chose."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from csiloop.components.core.arrays import Array, to_numpy
from csiloop.components.feedback.entropy.quantizer import ERROR_PER_BIT, radius, tail_probability
from csiloop.components.feedback.tracking.features import FEATURES, TERMS
from csiloop.components.feedback.tracking.forecast import DOUBT, GATES, NEWCOMER_FEATURES, OUTPUTS
from csiloop.components.feedback.tracking.model import TIMES
from csiloop.components.feedback.tracking.points import LAW, ODDS, SPREAD, STRETCH

Rows = dict[str, np.ndarray]

# How much the errors at the last two reports' times count, beside the forecast's.
_PAST_WEIGHTS = (0.15, 0.7)


class LawNetwork(keras.Model):
    """Gives the law of a coefficient, and for a known atom (`forecasts`) also the gates of its terms."""

    def __init__(self, forecasts: bool) -> None:
        super().__init__()
        self.forecasts = forecasts
        sizes = (FEATURES, 128, 80, OUTPUTS) if forecasts else (NEWCOMER_FEATURES, 32, 32, LAW)
        spreads = (2, 2, 1e-9)
        self.kernels = [
            self.add_weight(shape=(inputs + 1, outputs), initializer=keras.initializers.VarianceScaling(spread / 2))
            for inputs, outputs, spread in zip(sizes, sizes[1:], spreads, strict=False)
        ]
        # The last layer learns in units in which every output is about equally sensitive.
        self.gains, self.starts = np.full(sizes[-1], 0.15, np.float32), np.zeros(sizes[-1], np.float32)
        self.gains[[ODDS, SPREAD, *[DOUBT] * forecasts]] = 1.5
        self.starts[[ODDS, ODDS + 1, SPREAD, SPREAD + 1, STRETCH]] = -1, -forecasts, 2, -forecasts, 0.1
        self.built = True

    def exported(self) -> list[np.ndarray]:
        kernels = [np.array(to_numpy(kernel)) for kernel in self.kernels]
        kernels[-1] *= self.gains
        kernels[-1][-1] += self.starts
        return kernels

    def call(self, rows: dict[str, Array]) -> Array:
        """Each row's weighted loss, in bits."""
        x = rows["features"]
        for index, kernel in enumerate(self.kernels):
            x = ops.matmul(ops.relu(x) if index else x, kernel[:-1]) + kernel[-1]
        x = x * self.gains + self.starts
        bits = rows["live"] * _code_bits(x, rows)
        return rows["weight"] * (bits + _error_bits(x, rows) if self.forecasts else bits)

    def compute_loss(self, x: Any = None, y: Any = None, y_pred: Array = None, *_: Any, **__: Any) -> Array:
        return ops.mean(y_pred)


def _code_bits(law: Array, rows: dict[str, Array]) -> Array:
    """The code length of the chosen ring, plus the error of its radius in bits."""
    odds, spread = (math.log(2) * ops.sum(law[:, at : at + 4] * rows["context"], axis=1) for at in (ODDS, SPREAD))
    ring, sent = ops.maximum(rows["ring"], 1.0), ops.minimum(rows["ring"], 1.0)
    spread = ops.exp(ops.clip(spread, -5.0, 15.0))
    share = tail_probability(ring - 1, spread) - tail_probability(ring, spread)
    nats = ops.softplus(odds) - sent * (odds + ops.log(ops.maximum(share, 0.0) + 1e-9))
    return nats / math.log(2) + sent * ops.square(rows["reach"] - radius(ring, law[:, STRETCH])) / ERROR_PER_BIT


def _error_bits(outputs: Array, rows: dict[str, Array]) -> Array:
    """What the errors of the mixed terms are worth. A small error costs its square, and a large one its logarithm."""
    real, imag = rows["terms"][:, 0], rows["terms"][:, 1]
    shrink, water = ops.rsqrt(1 + real * real + imag * imag), ERROR_PER_BIT / math.log(2)
    nats = 0.0
    for time in range(TIMES):
        start, scale = GATES + 2 * TERMS * time, 1.0 if time == TIMES - 1 else shrink
        along, across = (outputs[:, at : at + TERMS] * scale for at in (start, start + TERMS))
        miss = ops.square(rows["misses"][:, 0, time] - ops.sum(along * real - across * imag, axis=1))
        miss += ops.square(rows["misses"][:, 1, time] - ops.sum(along * imag + across * real, axis=1))
        if time < TIMES - 1:
            nats += _PAST_WEIGHTS[time] * 8 * ops.log1p(miss / (8 * water))
    variance = water + ops.exp(math.log(2) * ops.clip(outputs[:, DOUBT], -16.0, 24.0))
    return (nats + ops.log(variance / water) + 5 * ops.log1p(miss / (4 * variance))) / math.log(2)
