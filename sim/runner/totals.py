"""Adds up the blocks of a study, in order, and turns the sums into tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..scenario.figures import GROUPS
from ..scenario.sweeps import COLUMNS, Case
from ..scores.catalog import METRICS, in_decibels
from .plan import Block, Measured, Plan
from .statistics import Estimate, Tally

_PERCENT: tuple[str, ...] = ("percent", "percent_low", "percent_high")
_INTERVAL: tuple[str, ...] = ("value", "ci_low", "ci_high")


class Ledger:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # The jobs that have seen enough users.
        self.done: set[int] = set()
        self._tallies: dict[tuple[int, str], Tally] = {}
        self._constants: dict[tuple[int, str], tuple[float, int]] = {}

    def add(self, block: Block, measured: Measured) -> None:
        classes = measured["classes"]
        for number in set(block.jobs) - self.done:
            job = self.plan.jobs[number]
            users = self._users_needed(number, measured)
            for name in (*job.metrics, "bits"):
                if (samples := measured.get(f"{number}/{name}")) is None:
                    continue
                if samples.ndim == 0:
                    self._constants.setdefault((number, name), (float(samples), len(classes)))
                else:
                    samples = samples[:, :users]
                    tally = self._tallies.setdefault((number, name), Tally(job.score.group(job.setup)))
                    tally.add(samples, classes[: samples.shape[1]])

    def table(self, keys: list[str]) -> pd.DataFrame:
        """The results, with a column for each of the swept `keys`."""
        rows: list[dict[str, Any]] = []
        for case, jobs in self.plan.cases.items():
            for name, number in jobs.items():
                if tally := self._tallies.get((number, name)):
                    estimate = tally.estimate(in_decibels(name), METRICS[name].proportion)
                    rows += self._rows(case, name, tally, {_INTERVAL: estimate})
                elif constant := self._constants.get((number, name)):
                    value = 10 * np.log10(constant[0]) if in_decibels(name) else constant[0]
                    rows.append(self._row(case, name, 0) | {"value": value, "samples": constant[1]})
        return _frame(rows, [*COLUMNS, *keys])

    def differences(self, baseline: str, keys: list[str]) -> pd.DataFrame:
        """Each other chain less the baseline at the same point."""
        bases = {repr(case.point): case for case in self.plan.cases if case.chain.lower() == baseline.lower()}
        rows: list[dict[str, Any]] = []
        for case, jobs in self.plan.cases.items():
            if (base := bases.get(repr(case.point), case)) is case:
                continue
            for name, number in jobs.items():
                ours = self._tallies.get((number, name))
                theirs = self._tallies.get((self.plan.cases[base].get(name, -1), name))
                if ours and theirs and ours.pairs_with(theirs):
                    plain, percent = ours.versus(theirs, in_decibels(name))
                    estimates = {_INTERVAL: plain, _PERCENT: percent}
                    rows += [row | {"baseline": base.chain} for row in self._rows(case, name, ours, estimates)]
        return _frame(rows, [*COLUMNS, "baseline", *_PERCENT, *keys])

    def _users_needed(self, number: int, measured: Measured) -> int | None:
        """Where a job stops within this block, if it does. It is cut at a group, so block sizes do not matter."""
        job = self.plan.jobs[number]
        stop, group = job.score.stop(job.setup), job.score.group(job.setup)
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

    def _row(self, case: Case, name: str, group: int) -> dict[str, Any]:
        number = self.plan.cases[case][name]
        bits = self.plan.jobs[number].bits
        if sent := self._tallies.get((number, "bits")):
            bits = sent.mean()[group, 0]
        return {"chain": case.chain, "group": GROUPS[group], "metric": name, "bits": bits} | case.point | case.own_point

    def _rows(
        self, case: Case, name: str, tally: Tally, estimates: dict[tuple[str, ...], Estimate]
    ) -> Iterator[dict[str, Any]]:
        axis = METRICS[name].axis
        for group, index in np.ndindex(estimates[_INTERVAL].value.shape):
            if tally.users[group]:
                row = (
                    self._row(case, name, group) | {"samples": tally.users[group]} | ({axis: index + 1} if axis else {})
                )
                for columns, estimate in estimates.items():
                    row |= {column: part[group, index] for column, part in zip(columns, estimate, strict=True)}
                yield row


def _frame(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    axes = filter(None, (METRICS[row["metric"]].axis for row in rows))
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*columns, *axes])), dtype=object)
