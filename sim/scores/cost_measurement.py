"""The parameters, operations and CPU time of one stage of the feedback loop."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import keras
import numpy as np

from csiloop.components import CsiloopError, Upsampler
from csiloop.components.feedback.autoencoder import Autoencoder, Latents
from csiloop.components.feedback.eigenvectors import unit_norm
from csiloop.components.feedback.quantizers import dequantize_uniform, quantize_uniform

from ..loop.run import LoopRun
from .base import UnknownCostError

_TIMINGS = 3
# A timed batch grows until it takes the first of these, and no further once it takes the second.
_SHORTEST_TIMING_S, _LONGEST_TIMING_S = 0.1, 1.0
# If four times the users take less than this many times as long, over a fifth of the time is the cost of a call itself.
_GROWTH_WITH_OVERHEAD = 2.5
# The methods between the loop and a layer's graph. A class that replaces one may do work that the graph lacks.
_AROUND_THE_GRAPH = ("estimate", "encode_step", "encode", "to_bits", "decode_step", "decode", "from_bits")


@dataclass(frozen=True)
class Stage:
    """One of a chain's stages, named as in `Callers`: the loop called `method` on `inputs`."""

    name: str
    layer: Any
    method: Callable[..., Any]
    inputs: tuple[Any, ...]

    def first_users(self, count: int) -> list[Any]:
        return keras.tree.map_structure(lambda x: x[:count] if np.ndim(x) else x, list(self.inputs))


def flops(stage: Stage, users: int, run: LoopRun) -> float:
    """The real operations of one report. A formula that depends on the data gives its mean over the first `users`."""
    data, state, *rest = stage.first_users(users)
    inputs = [data]
    if getattr(stage.layer, "predicts", False):
        inputs += [state and state.codec, rest[0]] if stage.name == "encoder" else [state]
    declared = _declared(stage.layer, f"{stage.name}_flops", *inputs)
    return _graph(stage, run).flops if declared is None else declared


def parameters(stages: list[Stage], name: str, run: LoopRun) -> float:
    """The trainable weights, frozen or not, of the layer behind these stages. `name` is that of the metric."""
    layer = stages[0].layer
    if (declared := _declared(layer, name)) is not None:
        return declared
    # Unlike `trainable_weights`, these lists keep the weights of a frozen layer.
    weights = {id(weight): weight for part in layer._flatten_layers() for weight in part._trainable_variables}
    if not _is_built_in(type(layer)):
        statistics = [
            weight for weight in layer.weights if weight.name in ("moving_mean", "moving_variance", "trained")
        ]
        for stage in stages:
            _graph(stage, run).require_only([*weights.values(), *statistics])
    return sum(math.prod(weight.shape) for weight in weights.values())


def cpu_ms(stage: Stage) -> float:
    """For one report: the best of three timings, summed over all cores, in a batch that outweighs a call's own cost."""

    def seconds(count: int) -> float:
        inputs, start = stage.first_users(count), time.process_time()
        stage.method(*inputs)
        return time.process_time() - start

    count, users = 1, len(stage.inputs[0])
    seconds(1)
    before = math.inf
    while count < users:
        took = seconds(count)
        if took > min(max(_SHORTEST_TIMING_S, _GROWTH_WITH_OVERHEAD * before), _LONGEST_TIMING_S):
            break
        count, before = min(users, 4 * count), took
    return 1e3 * min(seconds(count) for _ in range(_TIMINGS)) / count


def _declared(layer: Any, name: str, *inputs: Any) -> float | None:
    """The cost that the layer's class declares, if any. A user's class inherits none, since it may do other work."""
    if not (hasattr(layer, name) if _is_built_in(type(layer)) else name in vars(type(layer))):
        return None
    cost = getattr(layer, name)
    cost = cost(*inputs) if callable(cost) else cost
    if not (isinstance(cost, Real) and 0 <= float(cost) < math.inf):
        raise CsiloopError(f"{type(layer).__name__}.{name} should be one number, 0 or more, not {cost!r}")
    return float(cost)


def _is_built_in(definition: Any) -> bool:
    return getattr(definition, "__module__", "").startswith("csiloop.components.")


@dataclass(frozen=True)
class _Tracing:
    """A stage to trace. Stages with equal keys have the same graph."""

    key: Hashable
    stage: Stage = field(compare=False)


def _graph(stage: Stage, run: LoopRun) -> Any:
    layer = identity = stage.layer
    if not (isinstance(layer, Autoencoder) or (isinstance(layer, Upsampler) and layer.takes_tensors)):
        raise UnknownCostError("works outside a Keras graph")
    for name in _AROUND_THE_GRAPH:
        if hasattr(layer, name) and not _is_built_in(getattr(layer, name)):
            raise UnknownCostError(f"has its own {name}, which works outside a Keras graph")
    if keras.backend.backend() != "tensorflow":
        raise UnknownCostError("is counted from its graph, which needs KERAS_BACKEND=tensorflow")
    if isinstance(layer, Autoencoder) and _is_built_in(type(layer)):
        # The budget changes only the quantiser's steps, so a sweep of the bits traces its network once.
        identity = type(layer), repr(layer.get_config() | dict.fromkeys(("bits", "latent_bits", "keras_layer")))
    return run.once_per_block(_trace, _Tracing((stage.name, identity, *map(np.shape, stage.first_users(1))), stage))


def _trace(_: LoopRun, tracing: _Tracing) -> Any:
    from .traced_graph import TracedGraph

    layer, inputs = tracing.stage.layer, tracing.stage.first_users(1)
    if tracing.stage.name == "upsampler":
        return TracedGraph(layer.call, inputs)
    widths = keras.ops.convert_to_numpy(layer.latent_widths())
    if tracing.stage.name == "encoder":
        return TracedGraph(lambda report: quantize_uniform(layer.to_latents(report).values, widths), inputs[:1])

    def decode(uplink: Any, cells: Any, *side: Any) -> Any:
        report = layer.from_latents(Latents(dequantize_uniform(cells, widths), *side), uplink)
        return unit_norm(report) if layer.reports == "precoders" else report

    latents = layer.to_latents(keras.ops.ones(layer.compute_output_shape((1,)), "complex64"))
    return TracedGraph(decode, [inputs[-1], *latents])
