"""Results as a readable table, for the terminal and the report."""

import math

import numpy as np
import pandas as pd

from ..scores.catalog import METRICS, in_decibels


def summarize(table: pd.DataFrame, keys: list[str], signed: bool = False) -> list[list[str]]:
    """A header, then a row for each chain and point of one group, with `value ± half its interval` by metric."""
    keys = [key for key in keys if key in table and table[key].notna().any()]
    metrics = list(table["metric"].unique())
    header = ["Chain", *keys, "Bits", *(METRICS[name].label for name in metrics)]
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
    if math.isnan(value):
        return ""
    sign = "+" if signed else ""
    if not np.isfinite([value, low, high]).all():
        return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"
    half = (high - low) / 2
    if in_decibels(metric):
        decimals = 1
    else:
        decimals = int(np.clip(2 - math.floor(math.log10(max(abs(value), half, 1e-3) * 0.999)), 0, 4))
    return f"{value:{sign}.{decimals}f} ± {half:.{decimals}f}"
