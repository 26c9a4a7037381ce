"""Turns a scenario's cases into jobs, each measured once, and cuts their users into blocks."""

import math
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.factory import NoCheckpointError

from ..channels.source import open_channels
from ..core.documents import flatten
from ..core.memory import require_memory
from ..loop.feedback_loop import FeedbackChain
from ..scenario.schema import Cell, Scenario, Setup
from ..scenario.sweeps import Case, expand, no_uplink
from ..scores.base import Ratio, Score
from ..scores.catalog import score_of
from ..scores.evaluation import DEPLOYMENT, Memo, Trial, stages
from ..training.users import held_out_users, refuse_seen_users

_MOST_BLOCK_USERS = 128
_BLOCK_BYTES = 400e6
# Complex copies of one user's band: kept for each report, and in use at any one time.
_COPIES_PER_REPORT, _WORKING_COPIES = 4, 10
_PATHS = 24
_UPLINK_ONLY = {"timing_offset_ns", "calibration_error_db", "calibration_error_deg", "cluster_mismatch_db"}

# "classes" [user], and "job/metric": a constant, or numerator and denominator [2, user, axis].
Measured = dict[str, np.ndarray]


@dataclass(eq=False)
class Job:
    """One score of one setup, which serves every case that would give the same samples."""

    setup: Setup
    score: Score
    label: str
    bits: float
    metrics: set[str] = field(default_factory=set)


class Block(NamedTuple):
    """Some users of one deployment, with the indices of the jobs that need them."""

    users: range
    jobs: tuple[int, ...]
    is_first: bool


class Plan:
    """Making one builds every layer, so that whatever cannot run is refused before any work starts."""

    def __init__(self, scenario: Scenario) -> None:
        cases, misfits = expand(scenario)
        self.search_paths = [str(scenario.folder), str(Path.cwd())]
        self._layers: dict[Any, Any] = {}
        self._numbers: dict[tuple[Any, ...], int] = {}
        self.jobs: list[Job] = []
        # For each case, the job that measures each of its metrics.
        self.cases: dict[Case, dict[str, int]] = {}
        for case in cases:
            try:
                self.cases[case] = self._add(case)
            except CsiloopError as error:
                misfits.add(repr(case.chain), str(case), _with_training_command(error, scenario, case))
        misfits.require_some(list(self.cases))
        self.notes = misfits.notes()
        deployments: dict[str, list[int]] = {}
        for number in sorted(range(len(self.jobs)), key=lambda number: stages(self.jobs[number].setup)):
            deployments.setdefault(self.jobs[number].setup.key(*DEPLOYMENT), []).append(number)
        self.blocks = [block for jobs in deployments.values() for block in self._cut(jobs, scenario.block_users)]

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes its own layers, and needs no cases."""
        return {"jobs": self.jobs, "_layers": {}}

    def chain(self, setup: Setup) -> FeedbackChain:
        return FeedbackChain(setup, self._layers)

    def measure(self, block: Block, done: Collection[int], on_job: Callable[[], None] = lambda: None) -> Measured:
        """The samples of the block's jobs, except those that are `done`."""
        if set(block.jobs) <= set(done):
            return {"classes": np.zeros(0, np.int8)}
        channels = open_channels(self.jobs[block.jobs[0]].setup)[block.users.start : block.users.stop]
        measured = {"classes": channels.classes.astype(np.int8)}
        # The last block may end in part of a group, which is left out.
        views = {len(channels): (channels, Memo())}
        for number in block.jobs:
            job = self.jobs[number]
            count = len(channels) - len(channels) % job.score.group(job.setup)
            if count and number not in done:
                if count not in views:
                    views[count] = (channels[:count], Memo())
                try:
                    samples = job.score.measure(Trial(job.setup, self.chain(job.setup), *views[count]), job.metrics)
                except CsiloopError as error:
                    raise CsiloopError(f"{job.label}: {error}") from error
                for name in samples.keys() & {*job.metrics, "bits"}:
                    measured[f"{number}/{name}"] = _as_array(samples[name])
            on_job()
        return measured

    def users(self, setup: Setup) -> range:
        """A setup's users. Of a file that any chain was trained on, every chain gets only the held-out ones."""
        if setup.channel.file is None:
            return range(setup.channel.users)
        for checkpoint in dict.fromkeys(checkpoint for job in self.jobs for checkpoint in job.setup.checkpoints):
            held_out = held_out_users(read_checkpoint(checkpoint, with_weights=False), setup.channel.file)
            if held_out is not None:
                users = held_out[: setup.channel.users]
                note = (
                    f"{Path(checkpoint).name} was trained on {setup.channel.file.name}, so every chain is scored on "
                    f"held-out users only: {users.start} to {users.stop - 1}."
                )
                self.notes += [note] * (note not in self.notes)
                return users
        return range(setup.channel.users)

    def _add(self, case: Case) -> dict[str, int]:
        setup, chain = case.setup, self.chain(case.setup)
        metrics, rank = case.scored(chain.reports), setup.link.rank
        if chain.needs_uplink and not chain.grid.uplink:
            raise no_uplink("it", setup)
        for checkpoint in setup.checkpoints:
            refuse_seen_users(read_checkpoint(checkpoint, with_weights=False), setup)
        _ = chain.upsampler, chain.bits(rank)
        if (period := chain.basis_period(rank)) > len(setup.scored_slots):
            raise CsiloopError(f"basis_period = {period} needs as many reports; raise channel.slots")
        unread: Any = None if chain.needs_uplink else {"srs": True, "channel": _UPLINK_ONLY}
        system = setup.model_dump(include={*DEPLOYMENT, "csi_rs", "ssb", "srs", "feedback"}, exclude=unread)
        shared = (repr(system), setup.key("genie", "codec", "upsampler", "report_slots"), rank)
        numbers = {}
        for metric in metrics:
            score = score_of(metric)
            number = self._numbers.setdefault((*shared, score, setup.key(*score.tables)), len(self.jobs))
            if number == len(self.jobs):
                self.jobs.append(Job(setup, score, str(case), chain.bits(rank, score.reuses_basis)))
            self.jobs[number].metrics.add(metric)
            numbers[metric] = number
        return numbers

    def _cut(self, numbers: list[int], block_users: int | None) -> list[Block]:
        jobs = [self.jobs[number] for number in numbers]
        users = self.users(jobs[0].setup)
        group = math.lcm(*(job.score.group(job.setup) for job in jobs))
        user_bytes = max(map(_bytes_per_user, jobs))
        most = block_users or min(
            int(_BLOCK_BYTES // user_bytes), *(job.score.max_users or _MOST_BLOCK_USERS for job in jobs)
        )
        groups = math.ceil(len(users) / group)
        size = group * math.ceil(groups / math.ceil(groups / max(1, most // group)))
        require_memory(f"a block of {size} users", size * user_bytes, "slots, ports, subcarriers or block_users")
        first, later = tuple(numbers), tuple(number for number in numbers if not self.jobs[number].score.once)
        starts = range(0, len(users) if later else 1, size)
        return [Block(users[start : start + size], later if start else first, not start) for start in starts]


def _bytes_per_user(job: Job) -> int:
    setup = job.setup
    bands = _COPIES_PER_REPORT * job.score.snapshots(setup) + _WORKING_COPIES
    # Snapshots of both links are held as paths, twice over in NR mode; a file may hold whole responses instead.
    held = 2 * setup.channel.slots * (setup.carrier.width if setup.channel.file else 2 * _PATHS)
    return 8 * setup.ue.antennas * setup.gnb.panel.ports * (setup.carrier.width * bands + held)


def _as_array(samples: Any) -> np.ndarray:
    if not isinstance(samples, Ratio):
        if np.ndim(samples) == 0:
            return np.asarray(samples, float)
        samples = Ratio(samples, np.ones_like(samples))
    return np.array(samples, float).reshape(2, len(samples.numerator), -1)


def _with_training_command(error: CsiloopError, scenario: Scenario, case: Case) -> CsiloopError:
    """For want of a checkpoint, the same error with the command that trains one for this very case."""
    if not isinstance(error, NoCheckpointError):
        return error
    method = next(method for method in case.setup.methods.values() if method.name == error.name)
    keys = {key: value for key, value in (scenario._changes | case.changes).items() if value is not None}
    keys = {key: value for key, value in keys.items() if key.partition(".")[0] in Cell.model_fields}
    # The users that a study scores are not those that a training needs.
    keys.pop("channel.users", None)
    words = ["csiloop", "train", method.label, "--scenario", str(scenario._source)]
    words += ["--channels", str(keys.pop("channel.file"))] if "channel.file" in keys else []
    for key, value in (keys | flatten(method.options, "options.")).items():
        words += ["--set", f"{key}={str(value).lower() if isinstance(value, bool) else value}"]
    return NoCheckpointError(error.name, error.reason, shlex.join(words))
