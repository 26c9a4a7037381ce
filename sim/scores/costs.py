"""Costs as metrics of a study."""

from typing import TYPE_CHECKING, Any

import numpy as np

from csiloop.components import CsiloopError

from .base import Samples, Score
from .cost_measurement import Job, cpu_ms_per_user, operations_per_user, parameters

if TYPE_CHECKING:
    from ..scenario.schema import Setup
    from .evaluation import Trial


class Cost(Score):
    """Parameters, operations and CPU time for one user's full report, from the codec's input to the whole band.

    The `paper_size` is the upsampler with its constructor's defaults. Its cost needs no trained weights.
    """

    once = True
    max_users = 128

    def check(self, setup: "Setup") -> None:
        if setup.channel.users < 2:
            raise CsiloopError("a cost is what one more user adds, so channel.users must be at least 2")

    def group(self, setup: "Setup") -> int:
        return 2

    def snapshots(self, setup: "Setup") -> int:
        return 1

    def measure(self, trial: "Trial", metrics: set[str]) -> dict[str, Samples]:
        costs: dict[str, Samples] = {}
        for metric in sorted(metrics):
            part, _, kind = metric.rpartition("_")
            if (found := _part(trial, part)) is None:
                continue
            layer, job = found
            per_user = operations_per_user if kind == "flops" else cpu_ms_per_user
            costs[metric] = float(parameters(layer) if kind == "parameters" else per_user(job, len(trial.channels)))
        return costs


def _part(trial: "Trial", part: str) -> tuple[Any, Job] | None:
    """A layer of the chain and the job that it does, or None if the chain has no such part."""
    chain, slot, rank = trial.chain, trial.setup.scored_slots[-1], trial.setup.link.rank
    sounding = trial.sounding(slot)
    if chain.genie:
        return None
    if part in ("codec", "encoder", "decoder"):
        codec, source = chain.codec(rank), chain.source(sounding, rank)
        if part != "decoder":
            return codec, _on_first_users(codec.encode, source)
        return codec, _on_first_users(
            codec.decode, codec.encode(source), sounding.uplink if codec.needs_uplink else None
        )
    upsampler: Any = chain.upsampler
    if upsampler is None:
        return None
    if part == "paper_size" and upsampler.trainable_weights:
        upsampler = trial.for_chain("paper size", lambda: type(upsampler)(upsampler.panel, upsampler.grid))
        upsampler.mark_trained()
    inputs = (sounding.pilots, sounding.uplink, sounding.noise_var, sounding.uplink_noise_var, sounding.ssb)
    return upsampler, _on_first_users(upsampler.estimate, *inputs)


def _on_first_users(function: Any, *arrays: np.ndarray | None) -> Job:
    return lambda users: function(*(None if array is None else array[:users] for array in arrays))
