"""The weights of an entropy codec, and the loss that trains them on what the encoder itself chose."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ...core.arrays import Array
from . import context_model, header, quantizer, refiner
from .beam_delay_frames import POLARIZATION_BASES
from .scan_order import PLACE_FEATURES, STATIC_FEATURES

_WIDTH = context_model.HIDDEN
_REFINER_WIDTH = 48


class EntropyNetwork(keras.layers.Layer):
    """Three groups of weights: the `context` network, the `refiner`, and the priors of the `header`."""

    def __init__(self, of_precoders: bool) -> None:
        super().__init__()
        self.context = [
            self._kernel(STATIC_FEATURES, _WIDTH, 0.3),
            self._kernel(context_model.FEATURES, _WIDTH, 0.5),
            self._zeros(_WIDTH),
            self._kernel(_WIDTH, _WIDTH),
            self._zeros(_WIDTH),
            self._zeros(_WIDTH, context_model.OUTPUTS),
            self._zeros(context_model.OUTPUTS),
        ]
        self.refiner = [
            self._kernel(PLACE_FEATURES, _REFINER_WIDTH, 0.3),
            self._kernel(refiner.FEATURES, _REFINER_WIDTH),
            self._zeros(_REFINER_WIDTH),
            self._kernel(_REFINER_WIDTH, _REFINER_WIDTH),
            self._zeros(_REFINER_WIDTH),
            self._zeros(_REFINER_WIDTH, refiner.HINTS),
        ]
        self.header = [
            self._zeros(len(POLARIZATION_BASES)),
            self._zeros(2, 2 * header.HARMONICS),
            self.add_weight(shape=(header.BUDGET_FEATURES, 3), initializer="zeros", trainable=of_precoders),
        ]
        self.built = True

    def _kernel(self, inputs: int, outputs: int, gain: float = 1) -> Any:
        return self.add_weight(shape=(inputs, outputs), initializer=keras.initializers.VarianceScaling(2 * gain**2))

    def _zeros(self, *shape: int) -> Any:
        return self.add_weight(shape=shape, initializer="zeros")

    def context_bits(self, inputs: dict[str, Array], static: np.ndarray) -> Array:
        """The code length of the chosen points, plus the errors of the mean and the radius in bits, [batch]."""
        place, first, first_bias, second, second_bias, last, last_bias = self.context
        x = ops.matmul(inputs["features"], first / context_model.FEATURE_UNIT)
        x = ops.relu(x + (ops.matmul(static / context_model.FEATURE_UNIT, place) + first_bias))
        x = ops.relu(ops.matmul(ops.minimum(x, context_model.CEILING), second) + second_bias)
        gains, starts = map(ops.convert_to_tensor, (context_model.OUTPUT_GAINS, context_model.OUTPUT_STARTS))
        x = ops.matmul(ops.minimum(x, context_model.CEILING), last * gains)
        outputs, gates = ops.split(x + (last_bias * gains + starts), [4], axis=-1)
        odds, spread, stretch, miss = ops.unstack(math.log(2) * outputs, axis=-1)

        ring, sent = ops.maximum(inputs["ring"], 1.0), ops.minimum(inputs["ring"], 1.0)
        spread = ops.exp(ops.clip(spread, -5.0, 15.0))
        share = quantizer.tail_probability(ring - 1, spread) - quantizer.tail_probability(ring, spread)
        nats = ops.softplus(odds) - sent * (odds + ops.log(ops.maximum(share, 0.0) + 1e-12))
        # A small error of the mean is left uncoded and costs its square. A large one is coded and costs its logarithm.
        variance = quantizer.ERROR_PER_BIT / math.log(2) + ops.exp(ops.clip(miss, -10.0, 15.0))
        nats += ops.log(variance) + 5 * ops.log1p(
            _squared_miss(inputs["target"], inputs["predictors"], gates) / (4 * variance)
        )
        off_ring = ops.square(inputs["reach"] - quantizer.radius(ring, stretch / math.log(2)))
        return ops.sum(inputs["live"] * (nats / math.log(2) + sent * off_ring / quantizer.ERROR_PER_BIT), axis=1)

    def refined_error(self, inputs: dict[str, Array], static: np.ndarray) -> Array:
        """The squared error in steps that the refiner leaves, [batch]."""
        gates = refiner.refiner_gates(self.refiner, inputs["refiner_features"], static)
        return ops.sum(_squared_miss(inputs["error"], inputs["hints"], gates), axis=1)


def _squared_miss(target: Array, terms: Array, gates: Array) -> Array:
    """|target − Σ gate·term|², for real and imaginary parts [batch, 2, position(, term)]."""
    return ops.sum(ops.square(target - ops.sum(terms * gates[:, None], axis=-1)), axis=1)
