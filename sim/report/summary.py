"""Results as a readable table, for the terminal and the report."""

import math

import numpy as np
import pandas as pd

from ..scores.catalog import in_decibels, metric_named


def summarize(table: pd.DataFrame, keys: list[str], signed: bool = False) -> list[list[str]]:
    """A header, then a row for each chain and point of one class of users, with each metric's value and interval."""
    keys = [key for key in keys if key in table and table[key].notna().any()]
    metrics = list(table["metric"].unique())
    header = ["Chain", *keys, "Bits", *(metric_named(name).label for name in metrics)]
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for result in table.to_dict("records"):
        row = rows.setdefault((result["chain"], *(_plain(result[key]) for key in keys)), {})
        row.setdefault("bits", "" if math.isnan(result["bits"]) else f"{result['bits']:,.0f}")
        row[result["metric"]] = _estimate(
            result["metric"], result["value"], result["ci_low"], result["ci_high"], signed
        )
    return [header, *([*labels, *(row.get(name, "") for name in ("bits", *metrics))] for labels, row in rows.items())]


def _plain(value: object) -> str:
    return ("" if math.isnan(value) else f"{value:g}") if isinstance(value, float) else str(value)


def _estimate(metric: str, value: float, low: float, high: float, signed: bool) -> str:
    """`value ± half` if both ends are equally far away at the printed precision, and else `value (low to high)`."""
    if math.isnan(value):
        return ""
    sign = "+" if signed else ""
    if not np.isfinite([value, low, high]).all():
        return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"
    half = (high - low) / 2
    # Values get three digits, or tenths of a decibel. A narrow interval gets more, so that it does not print as zero.
    decimals = 1 if in_decibels(metric) else 2 - math.floor(math.log10(max(abs(value), half, 1e-3) * 0.999))
    decimals = int(np.clip(max(decimals, -math.floor(math.log10(half or 1))), 0, 6))
    below, above = f"{value - low:.{decimals}f}", f"{high - value:.{decimals}f}"
    middle, start, end = (f"{number:{sign}z.{decimals}f}" for number in (value, low, high))
    return f"{middle} ± {above}" if below == above else f"{middle} ({start} to {end})"
