"""Calling a NumPy function on tensors, also from a back end's traced graph."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from .arrays import Array, to_numpy


def numpy_call(function: Callable[..., Any], result: Any, *inputs: Array | None, weights: Sequence[Any] = ()) -> Any:
    """`function(*inputs)` as a tensor, through which no gradient flows. An input that is None is passed as it is.

    `result` declares what the function returns: a `keras.KerasTensor` whose first axis is the first input's batch, or
    a tuple or dictionary of them. `weights` are the Keras variables that it reads. TensorFlow's XLA cannot compile
    the call, so a layer that makes it sets `supports_jit` false on that back end.
    """
    declared = tree.flatten(result)
    tensors = [ops.stop_gradient(ops.convert_to_tensor(x)) for x in inputs if x is not None]

    def run(*values: Array) -> list[np.ndarray]:
        given = iter(values)
        returned = function(*(None if x is None else to_numpy(next(given)) for x in inputs))
        return [np.asarray(x, spec.dtype) for x, spec in zip(tree.flatten(returned), declared, strict=True)]

    call = {"tensorflow": _tensorflow_call, "jax": _jax_call}.get(keras.backend.backend())
    outputs = call(run, declared, tensors, weights) if call else run(*tensors)
    return tree.pack_sequence_as(result, [ops.convert_to_tensor(x) for x in outputs])


def _tensorflow_call(run: Callable[..., Any], declared: list[Any], tensors: list[Array], _: Sequence[Any]) -> Any:
    import tensorflow as tf

    if tf.executing_eagerly():
        return run(*tensors)
    outputs = tf.numpy_function(run, tensors, [spec.dtype for spec in declared])
    batch = tensors[0].shape[0]
    return [tf.ensure_shape(x, (batch, *spec.shape[1:])) for x, spec in zip(outputs, declared, strict=True)]


def _jax_call(run: Callable[..., Any], declared: list[Any], tensors: list[Array], weights: Sequence[Any]) -> Any:
    import jax

    # JAX passes a model's weights through the graph, and the variables hold no values while it runs.
    def run_with_weights(values: list[Array], weight_values: list[Array]) -> list[np.ndarray]:
        with keras.StatelessScope(list(zip(weights, weight_values, strict=True))):
            return run(*values)

    arguments = tensors, [ops.stop_gradient(weight.value) for weight in weights]
    if not any(isinstance(x, jax.core.Tracer) for x in tree.flatten(arguments)):
        return run_with_weights(*arguments)
    shapes = [jax.ShapeDtypeStruct((len(tensors[0]), *spec.shape[1:]), spec.dtype) for spec in declared]
    return jax.pure_callback(run_with_weights, shapes, *arguments, vmap_method="sequential")
