"""Results as a readable table, for the terminal, the report and LaTeX."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ..runner.results import Results
from ..scores.catalog import in_decibels, metric_named, qualified

Rows = list[list[str]]

# A metric's axis of up to this many places, such as the layers, goes across the table. A longer one goes down it.
_MOST_SIDE_BY_SIDE = 4


def split_by_axis(results: Results) -> dict[str, Results]:
    """The metrics that share a table, under the words that end its title.

    A metric with a long axis, such as the reports, has many rows for each chain. They would bury the other metrics.
    """
    metrics: dict[str, list[str]] = {"": []}
    for name, rows in results.table.groupby("metric", sort=False):
        axis = metric_named(str(name)).axis
        long = axis is not None and rows[axis].max() > _MOST_SIDE_BY_SIDE
        metrics.setdefault(f", by {axis}" if long else "", []).append(str(name))

    def only(names: list[str]) -> Results:
        tables = {field: getattr(results, field) for field in ("table", "medians", "differences")}
        return replace(results, **{field: t[t["metric"].isin(names)] for field, t in tables.items() if t is not None})

    return {ending: only(names) for ending, names in metrics.items() if names}


def values_table(results: Results, group: str = "all") -> Rows:
    """The results of one class of users. A few users lead a mean in dB, so its median stands beside it."""
    table = results.table[results.table["group"] == group]
    headings = {name: metric_named(name).label for name in table["metric"].unique()}
    table = table.assign(Heading=table["metric"].map(headings))
    if results.medians is not None:
        medians = results.medians[
            (results.medians["group"] == group) & results.medians["metric"].map(in_decibels).astype(bool)
        ]
        medians = medians.assign(Heading=[qualified("Median", headings[name]) for name in medians["metric"]])
        table = pd.concat([table, medians]) if len(medians) else table
    return summarize(table, results.keys)


def differences_table(results: Results) -> Rows | None:
    """The gains of all users over the baseline: in dB for a metric in dB, and otherwise in per cent."""
    if results.differences is None or results.differences.empty:
        return None
    table = as_gains(results.differences[results.differences["group"] == "all"])
    names = [f"{metric_named(name).label.partition(' (')[0]} ({gain_unit(name)})" for name in table["metric"]]
    return summarize(table.assign(Heading=names), results.keys, signed=True)


def gain_unit(metric: str) -> str:
    return "dB" if in_decibels(metric) else "%"


def as_gains(differences: pd.DataFrame) -> pd.DataFrame:
    """The differences with each value in its `gain_unit`."""
    linear = ~differences["metric"].map(in_decibels).astype(bool)
    percent = {"value": "percent", "ci_low": "percent_low", "ci_high": "percent_high"}
    return differences.assign(
        **{own: differences[own].mask(linear, differences[other]) for own, other in percent.items()}
    )


def summarize(table: pd.DataFrame, keys: list[str], signed: bool = False) -> Rows:
    """A header, then a row for each chain and point, with each value and its interval under its `Heading`."""
    for axis in {metric_named(name).axis for name in table["metric"].unique()} - {None}:
        if table[axis].max() <= _MOST_SIDE_BY_SIDE:
            places = table[axis].map(f", {axis} {{:.0f}}".format, na_action="ignore").fillna("")
            named = [
                re.sub(r"(?= \(|$)", place, name, count=1) for name, place in zip(table["Heading"], places, strict=True)
            ]
            table = table.assign(Heading=named).drop(columns=[axis])
    keys = [key for key in keys if key in table and table[key].notna().any()]
    order = list(table["metric"].unique())
    columns = sorted(
        dict.fromkeys(zip(table["metric"], table["Heading"], strict=True)), key=lambda c: order.index(c[0])
    )
    bits = {"bits": "Bits"} | ({"baseline_bits": "Baseline's bits"} if "baseline_bits" in table else {})
    cells: dict[tuple[str, ...], dict[tuple[str, str], str]] = {}
    lengths: dict[tuple[tuple[str, ...], str], set[float]] = {}
    for result in table.to_dict("records"):
        labels, metric = (result["chain"], *(_plain(result[key]) for key in keys)), result["metric"]
        ends = result["value"], result["ci_low"], result["ci_high"]
        cells.setdefault(labels, {})[metric, result["Heading"]] = _estimate(
            signed or in_decibels(metric), *ends, signed
        )
        for column in bits:
            lengths.setdefault((labels, column), set()).add(result[column])
    header = ["Chain", *keys, *bits.values(), *(heading for _, heading in columns)]
    return [header] + [
        [*labels, *(_bits(lengths[labels, column]) for column in bits), *(row.get(column, "") for column in columns)]
        for labels, row in cells.items()
    ]


def split_columns(header: list[str], widths: list[int], room: int) -> list[list[int]]:
    """The columns of each part of a table that is too wide for `room` letters. Each part starts with the labels."""
    labels = list(range(header.index("Bits") + 1 + ("Baseline's bits" in header)))
    parts = [[*labels]]
    for column in range(len(labels), len(widths)):
        if len(parts[-1]) > len(labels) and sum(widths[index] + 2 for index in (*parts[-1], column)) > room:
            parts.append([*labels])
        parts[-1].append(column)
    return parts


def _bits(lengths: set[float]) -> str:
    """A row's bits. They are a range where its metrics rest on different reports, such as those of another rank."""
    known = sorted(filter(math.isfinite, lengths))
    return "–".join(dict.fromkeys(f"{bits:,.0f}" for bits in known[:1] + known[-1:]))


def _plain(value: object) -> str:
    return ("" if math.isnan(value) else f"{value:g}") if isinstance(value, float) else str(value)


def _estimate(in_tenths: bool, value: float, low: float, high: float, signed: bool) -> str:
    """`value ± half` if both ends are equally far away at the printed precision, and else `value (low to high)`."""
    if math.isnan(value):
        return ""
    sign = "+" if signed else ""
    if not np.isfinite([value, low, high]).all():
        return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.{3 if signed else 4}g}"
    half = (high - low) / 2
    # Values get three digits, or one decimal. A narrow interval gets more, so that it does not print as zero.
    decimals = 1 if in_tenths else 2 - math.floor(math.log10(max(abs(value), half, 1e-3) * 0.999))
    decimals = int(np.clip(max(decimals, -math.floor(math.log10(half or 1))), 0, 6))
    below, above = f"{value - low:.{decimals}f}", f"{high - value:.{decimals}f}"
    middle, start, end = (f"{number:{sign}z.{decimals}f}" for number in (value, low, high))
    return f"{middle} ± {above}" if below == above else f"{middle} ({start} to {end})"
