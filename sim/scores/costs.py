"""Costs as metrics of a study."""

from dataclasses import dataclass
from typing import Any, Self

from csiloop.components import CsiloopError

from ..loop.run import LoopRun
from .base import LastReportScore, Samples
from .cost_measurement import Job, cpu_ms_per_user, operations_per_user, parameters
from .setup import Setup


@dataclass(frozen=True)
class Cost(LastReportScore):
    """Parameters, operations and CPU time for one user's full report, from the codec's input to the whole band.

    The `paper_size` is the upsampler with its constructor's defaults. Its cost needs no trained weights.
    """

    first_block_only = True

    @classmethod
    def of(cls, setup: Setup) -> Self:
        if setup.channel.users < 2:
            raise CsiloopError("a cost is what one more user adds, so channel.users must be at least 2")
        return super().of(setup)

    @property
    def group(self) -> int:
        return 2

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        costs: dict[str, Samples] = {"bits": self.bits(run)}
        for metric in sorted(metrics):
            part, _, kind = metric.rpartition("_")
            if (found := _part(run, self.snapshots[0], part)) is None:
                continue
            layer, job = found
            per_user = operations_per_user if kind == "flops" else cpu_ms_per_user
            costs[metric] = float(parameters(layer) if kind == "parameters" else per_user(job, len(run.channels)))
        return costs


def _part(run: LoopRun, snapshot: int, part: str) -> tuple[Any, Job] | None:
    """A layer of the chain and the job that it does, or None if the chain has no such part."""
    loop, sounding = run.loop, run.sounding(snapshot)
    if run.genie:
        return None
    if part in ("codec", "encoder", "decoder"):
        codec, source = loop.codec, loop.source(sounding.pilots)
        if part != "decoder":
            return codec, _on_first_users(codec.encode, source)
        return codec, _on_first_users(
            codec.decode, codec.encode(source), sounding.uplink if codec.needs_uplink else None
        )
    upsampler: Any = loop.upsampler
    if upsampler is None:
        return None
    if part == "paper_size" and upsampler.trainable_weights:
        upsampler = run.once(_at_paper_size)
    inputs = (sounding.pilots, sounding.uplink, sounding.noise_var, sounding.uplink_noise_var, sounding.ssb)
    return upsampler, _on_first_users(upsampler.estimate, *inputs)


def _at_paper_size(run: LoopRun) -> Any:
    shipped: Any = run.loop.upsampler
    upsampler = type(shipped)(shipped.panel, shipped.grid)
    upsampler.mark_trained()
    return upsampler


def _on_first_users(function: Any, *arrays: Any) -> Job:
    return lambda users: function(*(None if array is None else array[:users] for array in arrays))
