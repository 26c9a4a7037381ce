"""Adds up the blocks of a study, in order, and keeps the values of its first users."""

import numpy as np

from ..scenario.expansion import ChainPoint
from ..scores.base import LastReportScore
from ..scores.catalog import in_decibels, per_user_name
from .blocks import Block
from .percentiles import UserValues
from .plan import Measured, Plan
from .statistics import Tally

# The rows of users.csv, which are held in memory at nine bytes each.
MOST_USER_ROWS = 10_000_000


class Totals:
    """What has been measured, by the number of its job and the name of its metric."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # The jobs that have seen enough users.
        self.done: set[int] = set()
        self.tallies: dict[tuple[int, str], Tally] = {}
        self.user_values: dict[tuple[int, str], UserValues] = {}
        # Each constant with the number of users behind it, and for one that is unknown the reason.
        self.constants: dict[tuple[int, str], tuple[float, int]] = {}
        self.reasons: dict[tuple[int, str], str] = {}
        series = sum(len(set(map(per_user_name, jobs))) for jobs in plan.points.values())
        self._rows_each = MOST_USER_ROWS // max(1, series)

    def add(self, block: Block, measured: Measured) -> None:
        for number in set(block.jobs) - self.done:
            job = self.plan.jobs[number]
            users = self._users_needed(number, measured)
            for name in (*job.metrics, "bits"):
                if (samples := measured.get(f"{number}/{name}")) is None:
                    continue
                if samples.dtype.kind == "U":
                    self.reasons[number, name], samples = str(samples), np.asarray(np.nan)
                if samples.ndim == 0:
                    self.constants.setdefault((number, name), (float(samples), len(measured["classes"])))
                    continue
                samples = samples[:, :users]
                classes, group = measured["classes"][: samples.shape[1]], job.score.group
                self.tallies.setdefault((number, name), Tally(group)).add(samples, classes)
                if name != "bits":
                    empty = UserValues(group, in_decibels(name), self._rows_each // samples.shape[2])
                    self.user_values.setdefault((number, name), empty).add(samples, classes)

    def key(self, point: ChainPoint, name: str) -> tuple[int, str]:
        """Where the samples behind a point's metric are kept, if it has that metric."""
        return self.plan.points[point].get(name, -1), per_user_name(name)

    def bits(self, point: ChainPoint, name: str) -> np.ndarray:
        """The mean length of the reports behind a point's metric, [class]."""
        numbers = [self.plan.points[point][name], *self.plan.points[point].values()]
        # A score that sees only one report takes the chain's mean bits from one that sees all, so that rows agree.
        number = min(numbers, key=lambda number: isinstance(self.plan.jobs[number].score, LastReportScore))
        return self.tallies[number, "bits"].mean()[:, 0]

    def _users_needed(self, number: int, measured: Measured) -> int | None:
        """Where a job stops within this block, if it does. It is cut at a group, so block sizes do not matter."""
        job = self.plan.jobs[number]
        stop, group = job.score.stop, job.score.group
        if stop is None or (samples := measured.get(f"{number}/{stop.metric}")) is None:
            return None
        before = self.tallies.get((number, stop.metric), Tally(group))
        ends = np.arange(group, samples.shape[1] + 1, group)
        counts = before.count + samples[0].sum(axis=1).cumsum()[ends - 1]
        enough = ends[(counts >= stop.events) & (before.users[0] + ends >= stop.min_users)]
        if not len(enough):
            return None
        self.done.add(number)
        return int(enough[0])
