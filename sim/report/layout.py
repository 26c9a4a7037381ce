"""Arranges the rows of a figure into panels, series and points. Nothing is ever averaged."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..runner.results import Results
from ..scenario.schema import FigureSettings
from ..scores.catalog import METRICS, in_decibels, metric_named

_CLASS_LABELS = {"all": "All users", "low": "Low (< 0.5 µs)", "medium": "Medium", "high": "High (> 1 µs)"}
_CLASS_TITLES = {"low": "Low delay spread", "medium": "Medium delay spread", "high": "High delay spread"}
_KEY_LABELS = {
    "bits": "Feedback bits per report",
    "group": "Delay spread",
    "chain": "",
    "metric": "",
    "link.snr_db": "SNR (dB)",
    "link.users": "Co-scheduled users",
    "link.prg": "PRG (RB)",
    "csi_rs.snr_db": "CSI-RS SNR (dB)",
    "csi_rs.step": "Pilot spacing D",
    "csi_rs.density": "CSI-RS density",
    "csi_rs.virtual_pilots": "Virtual pilots P",
    "upsampler.threshold": "Threshold R",
    "srs.snr_db": "SRS SNR (dB)",
    "srs.age_ms": "SRS age (ms)",
    "ssb.gap_ms": "SSB gap (ms)",
    "channel.speed_kmh": "Speed (km/h)",
    "channel.delay_spread_ns": "Delay spread (ns)",
    "channel.timing_offset_ns": "Timing offset (± ns)",
}


def key_label(key: str) -> str:
    if key in METRICS:
        return metric_named(key).label
    return _KEY_LABELS.get(key, key.rpartition(".")[2].replace("_", " ").capitalize())


def tick_label(key: str, value: Any) -> str:
    if key == "metric":
        return metric_named(value).label
    if key == "group":
        return _CLASS_LABELS[value]
    return f"{value:g}" if isinstance(value, float) else str(value)


def value_label(key: str, value: Any) -> str:
    """A value that has to stand without its axis, as a panel's title or in a legend."""
    if key == "group" and value in _CLASS_TITLES:
        return _CLASS_TITLES[value]
    if isinstance(value, str) and not value.isdigit():
        return tick_label(key, value)
    return f"{key_label(key)} = {tick_label(key, value)}"


@dataclass(frozen=True, eq=False)
class Layout:
    """`frame` has the columns `x`, `x_key` (what x stands for) and `series` (each row's legend entry)."""

    frame: pd.DataFrame
    columns: str | None
    rows: str | None
    # The rows that are drawn, as they stand in the results.
    source: pd.DataFrame

    def values(self, key: str | None) -> list[Any]:
        return (list(self.frame[key].dropna().unique()) if key else []) or [None]

    def panels(self) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        """Row by row. A chain that does not sweep a panel's key appears in every panel."""
        for row in self.values(self.rows):
            for column in self.values(self.columns):
                place = {key: value for key, value in ((self.rows, row), (self.columns, column)) if key}
                frame = self.frame
                for key, value in place.items():
                    frame = frame[(frame[key] == value) | frame[key].isna()]
                yield place, frame


def lay_out(results: Results, figure: FigureSettings) -> Layout | None:
    """None if nothing that the figure shows was measured."""
    table = results.differences if figure.relative else results.table
    if table is None:
        return None
    across = figure.x or (_default_x(results, figure),)
    placed = (*across, figure.series, figure.columns, figure.rows)
    for key, values in ({"metric": figure.metric} | figure.where).items():
        table = table[table[key].isin([*values, *map(str, values)]) | table[key].isna()]
    if "group" not in (*placed, *figure.where):
        table = table[table["group"] == "all"]
    frame = table.sort_values("metric", key=lambda names: names.map(figure.metric.index), kind="stable")
    if figure.relative:
        linear = ~frame["metric"].map(in_decibels).astype(bool)
        for column, percent in (("value", "percent"), ("ci_low", "percent_low"), ("ci_high", "percent_high")):
            frame = frame.assign(**{column: frame[column].mask(linear, frame[percent])})
    frame = frame[np.isfinite(frame["value"].astype(float))]
    if frame.empty:
        return None
    frame = pd.concat([frame.assign(x_key=key, x=_values(results, frame, key)) for key in across], ignore_index=True)

    own = {key for chain in results.scenario.chain for key in chain.sweep}
    keys = ["metric", "group", *(key for key in results.keys if key in frame)]
    free = [key for key in keys if frame[key].nunique() > 1 and key not in placed]
    if set(across) <= {"bits", *METRICS}:
        # A codec's settings are the points of its curve.
        free = [key for key in free if key not in own and not key.startswith("codec.")]
    shared = [key for key in free if key not in own]
    columns = "x_key" if len(across) > 1 else figure.columns or (shared.pop(0) if shared else None)
    rows = figure.rows or (shared.pop(0) if shared else None)
    named = [figure.series, *(key for key in free if key not in (columns, rows))]
    if frame["chain"].nunique() > 1 and "chain" not in (*named, *across, columns, rows):
        named.insert(0, "chain")
    parts = [[value_label(key, value) if pd.notna(value) else "" for value in frame[key]] for key in named]
    if named[0] == "chain":
        parts[0] = list(frame["chain"])
    series = [", ".join(filter(None, labels)) for labels in zip(*parts, strict=True)]
    return Layout(frame.assign(series=series), columns, rows, pd.concat([table, _rows_of(results, across)]))


def _default_x(results: Results, figure: FigureSettings) -> str:
    placed = (figure.series, figure.columns, figure.rows)
    if figure.kind == "bars":
        return "chain" if "group" in placed else "group"
    lists = [key for key, values in results.scenario.sweep.items() if isinstance(values, list) and len(values) > 1]
    candidates = [metric_named(figure.metric[0]).axis, *lists]
    return next((key for key in candidates if key and key in results.table and key not in placed), "bits")


def _rows_of(results: Results, metrics: tuple[str, ...]) -> pd.DataFrame:
    return results.table[results.table["metric"].isin(metrics) & (results.table["group"] == "all")]


def _values(results: Results, frame: pd.DataFrame, key: str) -> Any:
    """Each row's x: the value in the column `key`, or that of the metric `key` at the same point."""
    if key not in METRICS:
        return frame.get(key, np.nan)
    keys = ["chain", *(name for name in results.keys if name in frame)]
    return frame[keys].merge(_rows_of(results, (key,))[[*keys, "value"]], on=keys, how="left")["value"].to_numpy()
