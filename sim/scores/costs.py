"""Costs as metrics of a study (docs/reference/costs.md)."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..loop.feedback_loop import Callers
from ..loop.messages import LoopState
from ..loop.prediction import TimeOfUse
from ..loop.run import LoopRun
from ..signals.sounding import sound
from .accuracy import PerReport
from .base import LastReportScore, Samples, Unknown, UnknownCostError
from .setup import Setup

# A formula that depends on the data is averaged over this many users.
_USERS_COUNTED = 32
# The stages behind each metric, by the start of its name. The layer's own comes first.
_STAGES = {
    "predictor": ("predictor", "comb"),
    "codec": ("encoder", "decoder"),
    "encoder": ("encoder",),
    "decoder": ("decoder",),
    "upsampler": ("upsampler", "srs"),
    "paper_size": ("upsampler",),
}


@dataclass(frozen=True)
class Cost(LastReportScore):
    """Parameters, operations and CPU time for one user's report, from the UE's estimate to the whole band.

    A chain with memory is measured at the last report, after all earlier ones from the snapshot `first` on.
    The `paper_size` is the upsampler with its constructor's defaults. Its cost needs no trained weights.
    """

    first: int
    use: TimeOfUse

    first_block_only = True

    @classmethod
    def of(cls, setup: Setup) -> Self:
        snapshots, first, use = PerReport.timing(setup)
        return cls(snapshots[-1:], first, use)

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        from .cost_measurement import Stage, cpu_ms, flops, parameters

        if run.genie:
            return {"bits": self.bits(run)}
        is_timed = any(metric.endswith("_ms") for metric in metrics)
        snapshots = range(self.first, self.snapshots.stop, self.use.slots) if run.loop.has_memory else self.snapshots
        counted = len(run.channels) if is_timed else _USERS_COUNTED
        calls, repeats, bits, state = _calls(run, self.use, snapshots, counted)
        costs: dict[str, Samples] = {"bits": bits}
        users = len(bits)
        costs["ue_state_bytes"] = _bytes((state.comb, state.predictor, state.ue and state.ue.codec)) / users
        costs["gnb_state_bytes"] = _bytes((state.gnb, state.beamforming, state.srs)) / users
        for metric in sorted(metrics - costs.keys()):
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
                    costs[metric] = parameters([stage for stage in stages if stage.name != "srs"], declaration, run)
                else:
                    costs[metric] = sum(
                        repeats[s.name] * (flops(s, _USERS_COUNTED, run) if kind == "flops" else cpu_ms(s))
                        for s in stages
                    )
            except UnknownCostError as error:
                costs[metric] = Unknown(f"{type(stages[0].layer).__name__} declares none and {error}")
        return costs


def _calls(
    run: LoopRun, use: TimeOfUse, snapshots: range, users: int
) -> tuple[dict[str, tuple[Any, Callable[..., Any], Any]], Counter[str], np.ndarray, Any]:
    """Runs the loop on the first users.

    Returns each stage's layer and last call, how often the last report called it, that report's bits, and the state.
    """
    loop, calls, repeats = run.loop_for(use), {}, Counter[str]()

    def noting(name: str, layer: Any) -> Callable[..., Any]:
        def call(method: Callable[..., Any], *inputs: Any) -> Any:
            calls[name] = layer, method, inputs
            repeats[name] += 1
            return method(*inputs)

        return call

    layers: dict[str, Any] = {
        "predictor": loop.predictor,
        "encoder": loop.codec,
        "decoder": loop.codec,
        "upsampler": loop.upsampler,
    }
    layers |= {"comb": loop.comb_filter, "srs": loop.srs_memory}
    callers, state = Callers(**{name: noting(name, layer) for name, layer in layers.items() if layer}), LoopState()
    first_users = run.channels[:users]
    for snapshot in snapshots:
        sounding = run.sounding(snapshot) if users >= len(run.channels) else sound(first_users, run.system, snapshot)
        repeats.clear()
        knowledge, state = loop.step(sounding, state, run=callers)
    for interval in range(knowledge.intervals):
        knowledge.whole_band(interval)
    return calls, repeats, knowledge.bits, state


def _bytes(state: Any) -> int:
    from keras import tree

    return sum(np.asarray(part).nbytes for part in tree.flatten(state) if part is not None)


def _at_paper_size(run: LoopRun) -> Any:
    shipped: Any = run.loop.upsampler
    if not hasattr(shipped, "mark_trained"):
        return shipped
    upsampler = type(shipped)(shipped.panel, shipped.grid)
    upsampler.mark_trained()
    return upsampler
