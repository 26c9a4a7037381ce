"""Turns a study's totals into its tables, and notes why any cell is empty."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..scenario.expansion import ChainPoint
from ..scenario.figures import GROUPS
from ..scenario.metric_names import COLUMNS
from ..scores.catalog import in_decibels, metric_named, per_user_name
from .csv_tables import UserSeries
from .equal_bits import SHORTFALL, best_point, comparable, curve_place, is_quantised, on_curve
from .percentiles import FEW_BEYOND_NOTE
from .statistics import FEW_USERS_NOTE, Estimate
from .totals import MOST_USER_ROWS, Totals

_PERCENT = ("percent", "percent_low", "percent_high")
_INTERVAL = ("value", "ci_low", "ci_high")
Row = dict[str, Any]


class Tables:
    """Each table has a column for each of the swept `keys`."""

    def __init__(self, totals: Totals, keys: list[str]) -> None:
        self._totals, self._keys, self._points = totals, keys, totals.plan.points
        self._notes: dict[str, None] = {}
        # The chains that send fewer or more bits than the baseline's curve reaches.
        self._off_curve: dict[str, None] = {}
        # Points that share a job share its estimates.
        self._estimate = functools.cache(self._estimated)
        self._bits = functools.cache(totals.bits)

    def results(self) -> pd.DataFrame:
        rows: list[Row] = []
        for point, jobs in self._points.items():
            for name in jobs:
                key = self._totals.key(point, name)
                if key in self._totals.tallies:
                    rows += self._rows(point, name, self._estimate(key, metric_named(name).percentile))
                elif constant := self._totals.constants.get(key):
                    value = 10 * np.log10(constant[0]) if in_decibels(name) else constant[0]
                    rows.append(self._row(point, name, 0) | {"value": value, "samples": constant[1]})
        return _frame(rows, [*COLUMNS, *self._keys])

    def medians(self) -> pd.DataFrame:
        """The median of each metric that the results give the mean of."""
        rows: list[Row] = []
        for point, jobs in self._points.items():
            for name in jobs:
                if name == per_user_name(name) and (key := self._totals.key(point, name)) in self._totals.user_values:
                    rows += self._rows(point, name, self._estimate(key, 50), is_median=True)
        return _frame(rows, [*COLUMNS, *self._keys])

    def users(self) -> list[UserSeries]:
        series, first_user = [], functools.cache(self._totals.plan.first_user)
        for point, jobs in self._points.items():
            for number, name in dict.fromkeys(self._totals.key(point, name) for name in jobs):
                if kept := self._totals.user_values.get((number, name)):
                    labels, axis = point.labels | point.own_labels, metric_named(name).axis
                    for index, values in enumerate(kept.values.T):
                        place = labels | ({axis: index + 1} if axis else {})
                        series.append(UserSeries(point.chain, first_user(number), name, values, place))
        return series

    def differences(self, baseline: str) -> pd.DataFrame:
        """Each other chain less the baseline: at the same point, or at equal bits if the baseline has a curve."""
        curves: dict[str, list[ChainPoint]] = {}
        for point in self._points:
            if point.chain.lower() == baseline.lower():
                curves.setdefault(curve_place(point), []).append(point)
        rows: list[Row] = []
        for point, jobs in self._points.items():
            if point.chain.lower() != baseline.lower():
                curve = comparable(point, curves.get(curve_place(point), []))
                rows += [row for name in jobs for row in self._difference(point, name, curve)]
        if self._off_curve:
            self._notes[
                f"Some differences of {', '.join(map(repr, self._off_curve))} are empty, because there they send more "
                f"bits than any point of the baseline, or over {100 * SHORTFALL:g} % fewer. Widen the baseline's sweep."
            ] = None
        frame = _frame(rows, [*COLUMNS, "baseline", *_PERCENT, *self._keys])
        return frame.assign(baseline_bits=[row["baseline_bits"] for row in rows])

    def notes(self) -> list[str]:
        """Why values or intervals are empty in the tables that have been made."""
        names: dict[tuple[str, str], dict[str, None]] = {}
        for point, jobs in self._points.items():
            for name in jobs:
                if reason := self._totals.reasons.get(self._totals.key(point, name)):
                    names.setdefault((point.chain, reason), {})[name] = None
        notes = [f"{chain!r} has no {' or '.join(empty)}, because {why}." for (chain, why), empty in names.items()]
        if cut := [len(kept.values) for kept in self._totals.user_values.values() if kept.is_cut]:
            notes.append(
                f"users.csv is limited to {MOST_USER_ROWS:,} rows, so it, the percentiles and the CDFs have only the "
                f"first users, as few as {min(cut):,}. The means have all."
            )
        return notes + list(self._notes)

    def _estimated(self, key: tuple[int, str], percentile: int | None) -> Estimate:
        if percentile:
            return self._totals.user_values[key].percentile(percentile)
        return self._totals.tallies[key].estimate(in_decibels(key[1]), metric_named(key[1]).proportion)

    def _difference(self, point: ChainPoint, name: str, curve: list[ChainPoint]) -> Iterator[Row]:
        totals, metric, key = self._totals, metric_named(name), self._totals.key(point, name)
        if not (ours := totals.tallies.get(key)):
            return
        curve = [base for base in curve if (t := totals.tallies.get(totals.key(base, name))) and ours.pairs_with(t)]
        lengths = {self._bits(base, name)[0] for base in curve}
        at_equal_bits = len(lengths) > 1 and all(map(is_quantised, (point, *curve)))
        if not at_equal_bits:
            curve = [base for base in curve if repr(base.labels) == repr(point.labels)]
        if not curve:
            return
        weights, bits = self._weights(point, name, curve, at_equal_bits)
        if not weights[:, 0].any():
            self._off_curve[point.chain] = None
        keys = [totals.key(base, name) for base in curve]
        if metric.percentile:
            theirs = [totals.user_values[key] for key in keys]
            plain, percent = totals.user_values[key].versus(theirs, weights, metric.percentile)
        else:
            kind = {"decibels": in_decibels(name), "proportion": metric.proportion}
            plain, percent = ours.versus(*(totals.tallies[key] for key in keys), weights=weights, **kind)
        more = dict(zip(_PERCENT, percent[:3], strict=True)) | {"baseline_bits": bits}
        yield from (row | {"baseline": curve[0].chain} for row in self._rows(point, name, plain, more))

    def _weights(
        self, point: ChainPoint, name: str, curve: list[ChainPoint], at_equal_bits: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """How the baseline's points are blended, [point, class, axis], and the bits of that blend, [class, axis]."""
        metric, sent = metric_named(name), self._bits(point, name)
        values = np.array([self._estimate(self._totals.key(base, name), metric.percentile).value for base in curve])
        bits = np.array([self._bits(base, name) for base in curve])
        weights, blended = np.zeros(values.shape), np.full(values.shape[1:], np.nan)
        for group, index in np.ndindex(blended.shape):
            merits = metric.better * values[:, group, index] if metric.better else None
            if at_equal_bits:
                shares = on_curve(sent[group], bits[:, group], merits, in_decibels(name) or metric.proportion)
            else:
                shares = best_point(bits[:, group], np.zeros(len(curve)) if merits is None else merits)
            weights[:, group, index] = shares
            if shares.any():
                blended[group, index] = bits[shares.argmax(), group] if shares.max() == 1 else sent[group]
        return weights, blended

    def _row(self, point: ChainPoint, name: str, group: int) -> Row:
        row = {"chain": point.chain, "group": GROUPS[group], "metric": name, "bits": self._bits(point, name)[group]}
        return row | point.labels | point.own_labels

    def _rows(
        self,
        point: ChainPoint,
        name: str,
        estimate: Estimate,
        more: dict[str, np.ndarray] | None = None,
        is_median: bool = False,
    ) -> Iterator[Row]:
        """A row for each class with users and each place on the metric's axis. `more` has further columns."""
        metric, key = metric_named(name), self._totals.key(point, name)
        is_percentile = is_median or metric.percentile
        users = (self._totals.user_values if is_percentile else self._totals.tallies)[key].users
        # A median lacks its interval only where the mean does, which has a note of its own.
        if estimate.too_few[0].any() and not is_median:
            self._notes[FEW_BEYOND_NOTE if is_percentile else FEW_USERS_NOTE] = None
        columns = dict(zip(_INTERVAL, estimate[:3], strict=True)) | (more or {})
        for group, index in np.ndindex(estimate.value.shape):
            if users[group]:
                row = self._row(point, name, group) | {"samples": users[group]}
                row |= {metric.axis: index + 1} if metric.axis else {}
                yield row | {column: part[group, index] for column, part in columns.items()}


def _frame(rows: list[Row], columns: list[str]) -> pd.DataFrame:
    axes = filter(None, (metric_named(name).axis for name in dict.fromkeys(row["metric"] for row in rows)))
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*columns, *axes])), dtype=object)
