"""Gradient steps on one network that the models of several systems share, on any Keras back end."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from csiloop.components.core.arrays import Array, to_numpy

from .recipe import Recipe

# False alarms: the gradient of a cast to complex rightly drops the imaginary part, and each system needs its own trace.
_FALSE_ALARMS = re.compile("discard the imaginary part|triggered tf.function retracing")
logging.getLogger("tensorflow").addFilter(lambda record: not _FALSE_ALARMS.search(record.getMessage()))


class _GuardedAdam(keras.optimizers.Adam):
    """Adam that drops a gradient with a NaN or an infinity in it, and counts how many it dropped."""

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self.dropped = self.add_variable(shape=(), name="dropped")

    def apply(self, grads: Sequence[Array], trainable_variables: Any = None) -> None:
        grads = [None if grad is None else ops.convert_to_tensor(grad) for grad in grads]
        finite = ops.isfinite(sum(ops.sum(ops.square(grad)) for grad in grads if grad is not None))
        self.assign_add(self.dropped, 1 - ops.cast(finite, "float32"))
        super().apply([None if grad is None else ops.where(finite, grad, 0.0) for grad in grads], trainable_variables)


class _Objective(keras.Model):
    """A model's training loss as a Keras model, whose only weights are the shared network's."""

    def __init__(self, model: Any) -> None:
        super().__init__(name="objective", autocast=False)
        self.network = model.network
        self.sample_losses = model.training_loss
        self.built = True

    def call(self, inputs: dict[str, Array], training: bool = True) -> Array:
        """Through its `training` argument Keras puts every inner layer into training mode."""
        return self.sample_losses(inputs, True)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Array = None, sample_weight: Any = None, training: bool = True
    ) -> Array:
        return ops.mean(y_pred)


class Descent:
    """Adam with a clipped gradient, on the network of `models`."""

    def __init__(self, models: Sequence[Any], recipe: Recipe) -> None:
        self.network = models[0].network
        self._optimizer = _GuardedAdam(
            name="adam", global_clipnorm=recipe.clip_norm, weight_decay=recipe.weight_decay or None
        )
        self._optimizer.build(self.network.trainable_weights)
        self._objectives = [_Objective(model) for model in models]
        backend = keras.backend.backend()
        for model, objective in zip(models, self._objectives, strict=True):
            # JAX is always compiled, and PyTorch's compiler has no complex numbers.
            compiles = model.compiles if backend == "tensorflow" else backend == "jax"
            objective.compile(self._optimizer, jit_compile=compiles)

    @property
    def dropped_steps(self) -> int:
        return int(to_numpy(self._optimizer.dropped))

    def step(self, system: int, inputs: dict[str, np.ndarray], learning_rate: float) -> float:
        """Updates the network on one batch of that `system`, and returns the batch's mean loss."""
        self._optimizer.learning_rate = learning_rate
        # Some releases of Keras would otherwise return the mean over all steps so far.
        self._objectives[system].reset_metrics()
        return float(self._objectives[system].train_on_batch(inputs))

    def state(self) -> list[np.ndarray]:
        """The weights and the optimiser's memory: all that the next step depends on."""
        return [np.array(to_numpy(variable)) for variable in self._variables()]

    def restore(self, state: Sequence[np.ndarray]) -> None:
        for variable, value in zip(self._variables(), state, strict=True):
            variable.assign(value)

    def mend_statistics(self, sound_weights: Sequence[np.ndarray]) -> None:
        """Puts back running statistics that a non-finite batch spoilt; no optimiser guards those."""
        for variable, value in zip(self.network.weights, sound_weights, strict=True):
            if not np.isfinite(to_numpy(variable)).all():
                variable.assign(value)

    def _variables(self) -> list[Any]:
        return [*self.network.variables, *self._optimizer.variables]


def validation_losses(model: Any, inputs: dict[str, np.ndarray]) -> np.ndarray:
    """The model's loss on each sample, [batch]. It runs eagerly: tracing would cost more than these few batches."""
    return to_numpy(model.training_loss({name: ops.convert_to_tensor(x) for name, x in inputs.items()}, False))
