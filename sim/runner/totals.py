"""Adds up the blocks of a study, in order, and turns the sums into tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..scenario.expansion import ChainPoint
from ..scenario.figures import GROUPS
from ..scenario.sweeps import COLUMNS
from ..scores.base import LastReportScore
from ..scores.catalog import METRICS, in_decibels
from .blocks import Block
from .plan import Measured, Plan
from .statistics import FEW_USERS_NOTE, Estimate, Tally

_PERCENT: tuple[str, ...] = ("percent", "percent_low", "percent_high")
_INTERVAL: tuple[str, ...] = ("value", "ci_low", "ci_high")


class Totals:
    """The running sums of every job's metrics."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # The jobs that have seen enough users.
        self.done: set[int] = set()
        self._tallies: dict[tuple[int, str], Tally] = {}
        self._constants: dict[tuple[int, str], tuple[float, int]] = {}
        self._reasons: dict[tuple[int, str], str] = {}
        self._has_too_few_users = False

    def add(self, block: Block, measured: Measured) -> None:
        classes = measured["classes"]
        for number in set(block.jobs) - self.done:
            job = self.plan.jobs[number]
            users = self._users_needed(number, measured)
            for name in (*job.metrics, "bits"):
                if (samples := measured.get(f"{number}/{name}")) is None:
                    continue
                if samples.dtype.kind == "U":
                    self._reasons[number, name], samples = str(samples), np.asarray(np.nan)
                if samples.ndim == 0:
                    self._constants.setdefault((number, name), (float(samples), len(classes)))
                else:
                    samples = samples[:, :users]
                    tally = self._tallies.setdefault((number, name), Tally(job.score.group))
                    tally.add(samples, classes[: samples.shape[1]])

    def notes(self) -> list[str]:
        """Why values or intervals are empty in the tables that have been made."""
        names: dict[tuple[str, str], dict[str, None]] = {}
        for point, jobs in self.plan.points.items():
            for name, number in jobs.items():
                if reason := self._reasons.get((number, name)):
                    names.setdefault((point.chain, reason), {})[name] = None
        notes = [f"{chain!r} has no {' or '.join(empty)}, because {why}." for (chain, why), empty in names.items()]
        return notes + [FEW_USERS_NOTE] * self._has_too_few_users

    def table(self, keys: list[str]) -> pd.DataFrame:
        """The results, with a column for each of the swept `keys`."""
        rows: list[dict[str, Any]] = []
        for point, jobs in self.plan.points.items():
            for name, number in jobs.items():
                if tally := self._tallies.get((number, name)):
                    estimate = tally.estimate(in_decibels(name), METRICS[name].proportion)
                    rows += self._rows(point, name, tally, {_INTERVAL: estimate})
                elif constant := self._constants.get((number, name)):
                    value = 10 * np.log10(constant[0]) if in_decibels(name) else constant[0]
                    rows.append(self._row(point, name, 0) | {"value": value, "samples": constant[1]})
        return _frame(rows, [*COLUMNS, *keys])

    def differences(self, baseline: str, keys: list[str]) -> pd.DataFrame:
        """Each other chain less the baseline at the same point."""
        bases = {repr(point.labels): point for point in self.plan.points if point.chain.lower() == baseline.lower()}
        rows: list[dict[str, Any]] = []
        for point, jobs in self.plan.points.items():
            if (base := bases.get(repr(point.labels), point)) is point:
                continue
            for name, number in jobs.items():
                ours = self._tallies.get((number, name))
                theirs = self._tallies.get((self.plan.points[base].get(name, -1), name))
                if ours and theirs and ours.pairs_with(theirs):
                    plain, percent = ours.versus(theirs, in_decibels(name), METRICS[name].proportion)
                    estimates = {_INTERVAL: plain, _PERCENT: percent}
                    rows += [row | {"baseline": base.chain} for row in self._rows(point, name, ours, estimates)]
        return _frame(rows, [*COLUMNS, "baseline", *_PERCENT, *keys])

    def _users_needed(self, number: int, measured: Measured) -> int | None:
        """Where a job stops within this block, if it does. It is cut at a group, so block sizes do not matter."""
        job = self.plan.jobs[number]
        stop, group = job.score.stop, job.score.group
        if stop is None or (samples := measured.get(f"{number}/{stop.metric}")) is None:
            return None
        before = self._tallies.get((number, stop.metric), Tally(group))
        ends = np.arange(group, samples.shape[1] + 1, group)
        counts = before.count + samples[0].sum(axis=1).cumsum()[ends - 1]
        enough = ends[(counts >= stop.events) & (before.users[0] + ends >= stop.min_users)]
        if not len(enough):
            return None
        self.done.add(number)
        return int(enough[0])

    def _row(self, point: ChainPoint, name: str, group: int) -> dict[str, Any]:
        numbers = [self.plan.points[point][name], *self.plan.points[point].values()]
        # A score that sees only one report takes the chain's mean bits from one that sees all, so that rows agree.
        number = min(numbers, key=lambda number: isinstance(self.plan.jobs[number].score, LastReportScore))
        bits = self._tallies[number, "bits"].mean()[group, 0]
        row = {"chain": point.chain, "group": GROUPS[group], "metric": name, "bits": bits}
        return row | point.labels | point.own_labels

    def _rows(
        self, point: ChainPoint, name: str, tally: Tally, estimates: dict[tuple[str, ...], Estimate]
    ) -> Iterator[dict[str, Any]]:
        axis = METRICS[name].axis
        self._has_too_few_users |= bool(estimates[_INTERVAL].too_few[0].any())
        for group, index in np.ndindex(estimates[_INTERVAL].value.shape):
            if tally.users[group]:
                row = self._row(point, name, group) | {"samples": tally.users[group]}
                row |= {axis: index + 1} if axis else {}
                for columns, estimate in estimates.items():
                    row |= {column: part[group, index] for column, part in zip(columns, estimate[:3], strict=True)}
                yield row


def _frame(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    axes = filter(None, (METRICS[row["metric"]].axis for row in rows))
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*columns, *axes])), dtype=object)
