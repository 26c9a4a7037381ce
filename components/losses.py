"""The scores of `metrics` as Keras losses."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from . import metrics
from .core.arrays import Array
from .core.errors import unknown_name

_ERRORS = ("squared_error_ratio", "nmse_db")
_SIMILARITIES = ("gcs", "sgcs", "rho")


@keras.saving.register_keras_serializable("csiloop")
class MetricLoss(keras.losses.Loss):
    """A score, or its name, as a loss on complex tensors: an error as it is, and one minus a similarity."""

    def __init__(self, score: str | Callable[..., Array] = "squared_error_ratio") -> None:
        name = score if isinstance(score, str) else score.__name__
        if name not in _ERRORS + _SIMILARITIES:
            raise unknown_name("score", name, _ERRORS + _SIMILARITIES)
        super().__init__(name=name)

    def __call__(self, y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> Array:
        # Keras casts a loss's arguments to float32, which would drop the imaginary parts. So the score is taken first,
        # and the base class only weights and averages it.
        score = getattr(metrics, self.name)(ops.convert_to_tensor(y_pred), y_true)
        losses = 1 - score if self.name in _SIMILARITIES else score
        return super().__call__(losses, losses, sample_weight)

    def call(self, _: Array, losses: Array) -> Array:
        return losses

    def get_config(self) -> dict[str, Any]:
        return {"score": self.name}
