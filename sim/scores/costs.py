"""Costs as metrics of a study (docs/costs.md)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..loop.run import LoopRun
from .base import LastReportScore, Samples, Unknown, UnknownCostError

# A formula that depends on the data is averaged over this many users.
_USERS_COUNTED = 32
# The stages behind each metric, by the start of its name.
_STAGES = {
    "codec": ("encoder", "decoder"),
    "encoder": ("encoder",),
    "decoder": ("decoder",),
    "upsampler": ("upsampler",),
    "paper_size": ("upsampler",),
}


@dataclass(frozen=True)
class Cost(LastReportScore):
    """Parameters, operations and CPU time for one user's first report, from the codec's input to the whole band.

    The `paper_size` is the upsampler with its constructor's defaults. Its cost needs no trained weights.
    """

    first_block_only = True

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        from .cost_measurement import Stage, cpu_ms, flops, parameters

        costs: dict[str, Samples] = {"bits": self.bits(run)}
        if run.genie:
            return costs
        is_timed = any(metric.endswith("_ms") for metric in metrics)
        calls = _calls(run, self.snapshots[0], len(run.channels) if is_timed else _USERS_COUNTED)
        for metric in sorted(metrics):
            part, _, kind = metric.rpartition("_")
            stages = [Stage(name, *calls[name]) for name in _STAGES[part] if name in calls]
            if not stages:
                # The loop hands the `perfect` codec's floats on as they are. A missing upsampler has no row.
                costs |= {} if "upsampler" in _STAGES[part] else {metric: 0.0}
                continue
            if part == "paper_size":
                upsampler = run.once(_at_paper_size)
                stages = [replace(stages[0], layer=upsampler, method=upsampler.estimate)]
            declaration = metric.replace("paper_size", "upsampler")
            try:
                if kind == "parameters":
                    costs[metric] = parameters(stages, declaration, run)
                else:
                    costs[metric] = flops(stages[0], _USERS_COUNTED, run) if kind == "flops" else cpu_ms(stages[0])
            except UnknownCostError as error:
                costs[metric] = Unknown(f"{type(stages[0].layer).__name__} declares none and {error}")
        return costs


def _calls(run: LoopRun, snapshot: int, users: int) -> dict[str, tuple[Any, Callable[..., Any], tuple[Any, ...]]]:
    """Runs the loop on one report of the first users, and notes each stage's layer, method and inputs."""
    loop, calls = run.loop, {}
    sounding: Any = _FirstUsers(run.sounding(snapshot), users)

    def noting(name: str, layer: Any) -> Callable[..., Any]:
        def call(method: Callable[..., Any], *inputs: Any) -> Any:
            if method is not loop.source:
                calls[name] = layer, method, inputs
            return method(*inputs)

        return call

    uplink = sounding.uplink if loop.needs_uplink else None
    report, _ = loop.encode(sounding, run=noting("encoder", loop.codec))
    decoded, _ = loop.decode(report, uplink, run=noting("decoder", loop.codec))
    loop.upsample(decoded, uplink, sounding.uplink_noise_var, run=noting("upsampler", loop.upsampler))
    return calls


class _FirstUsers:
    """A sounding, cut to its first users."""

    def __init__(self, sounding: Any, count: int) -> None:
        self._sounding, self._count = sounding, count

    def __getattr__(self, name: str) -> np.ndarray | None:
        array = getattr(self._sounding, name)
        return None if array is None else array[: self._count]


def _at_paper_size(run: LoopRun) -> Any:
    shipped: Any = run.loop.upsampler
    if not hasattr(shipped, "mark_trained"):
        return shipped
    upsampler = type(shipped)(shipped.panel, shipped.grid)
    upsampler.mark_trained()
    return upsampler
