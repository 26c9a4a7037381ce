"""Turns a scenario into jobs, each measured once, and measures them block by block."""

import functools
import itertools
import shlex
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.factory import NoCheckpointError

from ..channels.base import Channels
from ..channels.settings import Deployment
from ..channels.source import open_channels, sample_delay_spreads
from ..core.documents import flatten
from ..core.settings import part_of
from ..loop.building import build_loop
from ..loop.cache import BlockCache
from ..loop.feedback_loop import FeedbackLoop
from ..loop.layers import LayerCache, layer_class
from ..loop.run import LoopRun
from ..loop.settings import no_uplink, without_uplink
from ..loop.subbands import subband_notices
from ..scenario.expansion import ChainPoint, expand
from ..scenario.loading import Scenario
from ..scenario.metric_names import own_metrics
from ..scores.accuracy import unpredicted_notices
from ..scores.base import Ratio, Unknown
from ..scores.catalog import metric_named, per_user_name
from ..scores.own_metric import OwnMetric
from ..scores.setup import Cell, Setup
from ..signals.delay_notices import delay_notices
from ..signals.settings import System
from ..training.users import held_out_users, refuse_seen_users
from .blocks import MOST_BLOCKS, Block, Job, cut_blocks, require_room

# Under "classes" each user's delay-spread class. Under "job/metric" a constant, numerators and denominators
# [2, user, axis], or as text the reason why it is unknown.
Measured = dict[str, np.ndarray]


class Plan:
    """Making one builds every layer, so that whatever cannot run is refused before any work starts."""

    # The deployment and users that were measured last, and their channels and cache for each number of users.
    _open: tuple[Hashable, dict[int, tuple[Channels, BlockCache]]] = (None, {})
    # What the user's own methods compute, once `identity.probe_of` has been asked.
    probe: list[float] | None = None

    def __init__(self, scenario: Scenario) -> None:
        points, misfits = expand(scenario)
        self.search_paths = [str(scenario.folder), str(Path.cwd())]
        self.own_metrics = own_metrics(scenario)
        self._layers = LayerCache()
        self._job_numbers: dict[Hashable, int] = {}
        self.jobs: list[Job] = []
        self.notes: list[str] = []
        # For each chain at each point, the number of the job that measures each of its metrics.
        self.points: dict[ChainPoint, dict[str, int]] = {}
        for point in points:
            try:
                self.points[point] = self._add_jobs(point)
            except CsiloopError as error:
                misfits.add(repr(point.chain), str(point), _with_training_command(error, scenario, point))
        misfits.require_some(list(self.points))
        self.note(*misfits.notes())
        self.blocks: list[Block] = []
        for numbers in self._by_deployment():
            jobs, users = {number: self.jobs[number] for number in numbers}, self.users(self.jobs[numbers[0]].setup)
            self.blocks += cut_blocks(jobs, users, scenario.block_users, MOST_BLOCKS - len(self.blocks))

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs only the jobs, and builds its own layers."""
        return {"jobs": self.jobs, "notes": [], "_layers": LayerCache()}

    def loop(self, setup: Setup) -> FeedbackLoop:
        return build_loop(setup, setup.codec, setup.upsampler, setup.link.rank, self._layers, setup.predictor)

    def run(self, setup: Setup, channels: Channels, cache: BlockCache | None = None) -> LoopRun:
        return LoopRun(setup, channels, setup.link.rank, self._layers, cache)

    def by_chain(self, block: Block) -> list[Block]:
        """The block in parts, each with the jobs of one chain. Neighbours share the most work."""
        runs = itertools.groupby(block.jobs, lambda number: self.jobs[number].owners.chain)
        return [Block(block.users, tuple(numbers)) for _, numbers in runs]

    def measure(self, part: Block, done: Collection[int]) -> Measured:
        """The samples of the jobs in one of a block's parts, except those that are `done`.

        They take the reports in turns, so that each report is made once and then forgotten.
        """
        if not (numbers := [number for number in part.jobs if number not in done]):
            return {}
        setup = self.jobs[numbers[0]].setup
        if self._open[0] != (key := (part_of(setup, Deployment), part.users)):
            self.close_block()
            channels = open_channels(setup)[part.users.start : part.users.stop]
            self._open = key, {len(channels): (channels, BlockCache())}
        measured = {"classes": self._open[1][len(part.users)][0].classes.astype(np.int8)}
        for steps in itertools.zip_longest(*(self._steps(number, len(part.users)) for number in numbers), fillvalue={}):
            measured |= {name: samples for step in steps for name, samples in step.items()}
        return measured

    def close_block(self) -> None:
        """Frees what `measure` keeps for the next part of the same block."""
        self._open = (None, {})

    def users(self, setup: Setup) -> range:
        """A setup's users. Of a file that any chain was trained on, every chain gets only the held-out ones."""
        if setup.channel.file is None:
            return range(setup.channel.users)
        for checkpoint in dict.fromkeys(checkpoint for job in self.jobs for checkpoint in job.setup.checkpoints):
            held_out = held_out_users(read_checkpoint(checkpoint, with_weights=False), setup.channel.file)
            if held_out is not None:
                users = held_out[: setup.channel.users]
                self.note(
                    f"{Path(checkpoint).name} was trained on {setup.channel.file.name}, so every chain is scored on "
                    f"held-out users only: {users.start} to {users.stop - 1}."
                )
                return users
        return range(setup.channel.users)

    def first_user(self, number: int) -> int:
        """The number of the first user that a job scores."""
        return self.users(self.jobs[number].setup).start

    def note_long_delays(self) -> None:
        """Adds the notices of delay spreads past the prefix or the alias limit. One seed stands for all."""
        sample = functools.cache(sample_delay_spreads)
        seed = self.jobs[0].setup.seed
        for system in dict.fromkeys(without_uplink(job.setup) for job in self.jobs):
            self.note(*delay_notices(system, sample(part_of(system, Deployment).model_copy(update={"seed": seed}))))

    def note(self, *notes: str) -> None:
        self.notes += [note for note in dict.fromkeys(notes) if note not in self.notes]

    def _steps(self, number: int, users: int) -> Iterator[Measured]:
        job, by_count = self.jobs[number], self._open[1]
        # The last block may end in part of a group, which is left out, so jobs can differ in their number of users.
        if not (count := users - users % job.score.group):
            return
        if count not in by_count:
            by_count[count] = (by_count[users][0][:count], BlockCache())
        try:
            for samples in job.score.measure_in_steps(self.run(job.setup, *by_count[count]), job.metrics):
                yield {f"{number}/{name}": _as_array(samples[name]) for name in samples.keys() & {*job.metrics, "bits"}}
        except CsiloopError as error:
            raise CsiloopError(f"{job.label}: {error}") from error

    def _add_jobs(self, point: ChainPoint) -> dict[str, int]:
        setup = point.setup
        scores = {metric: metric_named(metric).score.of(setup) for metric in point.measurable}
        for metric, score in scores.items():
            require_room(setup, score, score.group)
            if isinstance(score, OwnMetric):
                name = per_user_name(metric)
                scores[metric] = replace(score, name=name, source=self.own_metrics[name])
        classes = {kind: layer_class(kind, method) for kind, method in setup.methods.items()}
        metrics = point.scored(classes["codec"].reports if "codec" in classes else "channel")
        if any(getattr(cls, "needs_uplink", False) for cls in classes.values()) and not setup.grid.uplink:
            raise no_uplink("it", setup)
        for checkpoint in setup.checkpoints:
            refuse_seen_users(read_checkpoint(checkpoint, with_weights=False), setup)
        loop = self.loop(setup)
        if (cycle := loop.codec.cycle_reports) > len(setup.scored_snapshots):
            raise CsiloopError(f"its codec repeats after {cycle} reports, and needs as many; raise channel.slots")
        if setup.is_nr:
            self.note(*setup.nr_csi_rs.notices)
        if setup.codec and setup.is_nr:
            self.note(*subband_notices(setup.codec.label, loop.codec, setup.grid, setup.feedback.span(setup.grid)))
        self.note(*unpredicted_notices(loop, scores.values()))
        for score in scores.values():
            if isinstance(score, OwnMetric):
                score.inputs(loop.reports_precoders)
        system = part_of(setup, System) if loop.needs_uplink else without_uplink(setup)
        numbers = {}
        for metric in metrics:
            score = scores[metric]
            numbers[metric] = number = self._job_numbers.setdefault((system, loop, setup.genie, score), len(self.jobs))
            if number == len(self.jobs):
                self.jobs.append(Job(setup, score, str(point)))
            self.jobs[number].metrics.add(per_user_name(metric))
        return numbers

    def _by_deployment(self) -> Iterable[list[int]]:
        """The numbers of each deployment's jobs. Jobs that can share results follow each other."""
        first_seen: dict[Hashable, int] = {}
        places = [
            [first_seen.setdefault(owner, len(first_seen)) for owner in enumerate(job.owners)] for job in self.jobs
        ]
        deployments: dict[Hashable, list[int]] = {}
        for number in sorted(range(len(self.jobs)), key=places.__getitem__):
            deployments.setdefault(part_of(self.jobs[number].setup, Deployment), []).append(number)
        return deployments.values()


def joined(parts: Iterable[Measured]) -> Measured:
    """A block's samples from those of its parts."""
    return {"classes": np.zeros(0, np.int8)} | {name: samples for part in parts for name, samples in part.items()}


def _as_array(samples: Any) -> np.ndarray:
    if isinstance(samples, Unknown):
        return np.asarray(samples.reason)
    if not isinstance(samples, Ratio):
        if np.ndim(samples) == 0:
            return np.asarray(samples, float)
        samples = Ratio(samples, np.ones_like(samples))
    return np.array(samples, float).reshape(2, len(samples.numerator), -1)


def _with_training_command(error: CsiloopError, scenario: Scenario, point: ChainPoint) -> CsiloopError:
    """If the error is a missing checkpoint, the same error with the command that trains one for this point."""
    if not isinstance(error, NoCheckpointError):
        return error
    method = next(method for method in point.setup.methods.values() if method.name == error.name)
    keys = {key: value for key, value in (scenario._changes | point.changes).items() if value is not None}
    keys = {key: value for key, value in keys.items() if key.partition(".")[0] in Cell.model_fields}
    # A training draws users of its own.
    keys.pop("channel.users", None)
    words = ["csiloop", "train", method.label, "--scenario", str(scenario._source)]
    words += ["--channels", str(keys.pop("channel.file"))] if "channel.file" in keys else []
    for key, value in (keys | flatten(method.options, "options.")).items():
        words += ["--set", f"{key}={str(value).lower() if isinstance(value, bool) else value}"]
    return NoCheckpointError(error.name, error.reason, shlex.join(words))
