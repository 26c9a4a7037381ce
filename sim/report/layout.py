"""Arranges the rows of a figure into panels, series and points. Nothing is ever averaged."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..runner.results import Results
from ..scenario.metric_names import scored_metrics
from ..scenario.schema import FigureSettings
from ..scenario.sweeps import is_codec_setting
from ..scores.catalog import metric_named, per_user_name
from .labels import Labels
from .summary import as_gains


@dataclass(frozen=True, eq=False)
class Layout:
    """`frame` has the results' columns, and more. These start with a capital, which no swept key does.

    They are `X`, `X_key` (what X stands for), `Series`, `Entry` (the series in the legend), `Is_chain` (whether chains
    tell the series apart), and `Result`, which is equal for rows that show the same measurement. A CDF has a row for
    each curve, with its users' `Ordered` values.
    """

    frame: pd.DataFrame
    columns: str | None
    rows: str | None
    labels: Labels
    # The rows that are drawn, as they stand in the results.
    source: pd.DataFrame

    def values(self, key: str | None) -> list[Any]:
        return (list(self.frame[key].dropna().unique()) if key else []) or [None]

    def panels(self) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        """Row by row. A chain that does not sweep a panel's key appears in every panel.

        The column `Is_repeat` marks a result that has come before, in this panel or an earlier one.
        """
        seen: set[int] = set()
        for row in self.values(self.rows):
            for column in self.values(self.columns):
                places = ((self.rows, row), (self.columns, column))
                place, frame = {key: value for key, value in places if key and value is not None}, self.frame
                for key, value in place.items():
                    frame = frame[(frame[key] == value) | frame[key].isna()]
                frame = frame.drop_duplicates(["Result", "Series", "X"])
                yield place, frame.assign(Is_repeat=frame["Result"].isin(seen) | frame["Result"].duplicated())
                seen |= set(frame["Result"])


def lay_out(results: Results, figure: FigureSettings) -> Layout | None:
    """None if nothing that the figure shows was measured."""
    is_cdf = figure.kind == "cdf"
    table = results.users if is_cdf else results.differences if figure.relative else results.table
    if table is None:
        return None
    across = ("value",) if is_cdf else figure.x or (_default_x(results, figure),)
    placed = (*across, figure.series, figure.columns, figure.rows)
    for key, values in ({"metric": figure.metric} | figure.where).items():
        if key in table:
            table = table[table[key].isin([*values, *map(str, values)]) | table[key].isna()]
    if "group" in table and "group" not in (*placed, *figure.where):
        table = table[table["group"] == "all"]
    frame = _curves(table, results.keys) if is_cdf else as_gains(table) if figure.relative else table
    frame = frame[np.isfinite(frame["value"].astype(float))]
    if frame.empty:
        return None
    frame = frame.sort_values("metric", key=lambda names: names.map(figure.metric.index), kind="stable")
    metrics = {name for scored in scored_metrics(results.scenario) for name in (scored, per_user_name(scored))}
    frame = pd.concat(
        [frame.assign(X_key=key, X=_values(results, frame, key, key in metrics)) for key in across], ignore_index=True
    )
    swept = [key for key in results.keys if key in frame]
    frame = _without_repeats(frame, swept, placed, metrics, figure.kind == "bars")

    own = {key for chain in results.scenario.chain for key in chain.sweep}
    free = [key for key in ("metric", "group", *swept) if frame[key].nunique() > 1 and key not in placed]
    if set(across) <= {"bits", *metrics}:
        # A codec's settings are the points of its curve.
        free = [key for key in free if key not in own and not key.startswith("codec.") and not is_codec_setting(key)]
    shared = [key for key in free if key not in own]
    columns = "X_key" if len(across) > 1 else figure.columns or (shared.pop(0) if shared else None)
    rows = figure.rows or (shared.pop(0) if shared else None)
    named = [figure.series, *(key for key in free if key not in (columns, rows))]
    if frame["chain"].nunique() > 1 and "chain" not in (*named, *across, columns, rows):
        named.insert(0, "chain")
    labels = Labels(figure.labels, metrics)
    for column, naming in (("Series", Labels({}, metrics)), ("Entry", labels)):
        parts = [
            frame[key].map({value: naming.value(key, value) for value in frame[key].dropna().unique()}) for key in named
        ]
        frame[column] = [", ".join(filter(pd.notna, texts)) for texts in zip(*parts, strict=True)]
    frame["Is_chain"] = named[0] == "chain"
    return Layout(frame, columns, rows, labels, table if is_cdf else pd.concat([table, _rows_of(results, across)]))


def _curves(users: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """A row for each chain and point, shaped like one of the results. Its `value` is the mean of the finite values."""
    rows, keys = [], ["chain", "metric", *keys]
    for labels, values in users.groupby(keys, dropna=False, sort=False)["value"]:
        ordered = np.sort(values.dropna().to_numpy(float))
        if len(finite := ordered[np.isfinite(ordered)]):
            row = {"group": "all", "samples": len(ordered), "value": finite.mean(), "Ordered": ordered}
            rows.append(dict(zip(keys, labels, strict=True)) | row)
    return pd.DataFrame(rows, columns=[*keys, "group", "samples", "value", "ci_low", "ci_high", "bits", "Ordered"])


def _without_repeats(
    frame: pd.DataFrame, swept: list[str], placed: tuple[Any, ...], metrics: set[str], are_bars: bool
) -> pd.DataFrame:
    """Numbers each `Result`, and leaves out the rows that would only show one again in a panel or series of its own."""
    axes = {metric_named(name).axis for name in metrics} & set(frame)
    measured = frame[["chain", "metric", "value", "ci_low", "ci_high", "samples", "bits", "X_key", *axes]]
    measured = measured.assign(X=frame["X"].where(frame["X_key"].isin(metrics)))
    frame = frame.assign(Result=measured.groupby(list(measured), dropna=False, sort=False).ngroup())
    if are_bars:
        # A class that holds all the users.
        frame = frame.drop_duplicates(["Result", *swept])
    for key in [key for key in swept if key not in (*placed, *axes) and frame[key].nunique() > 1]:
        others = ["chain", "metric", "group", "X_key", *(other for other in swept if other != key)]
        at_others = frame.groupby(others, dropna=False, sort=False)["Result"]
        is_constant = (at_others.transform("nunique") == 1) & (at_others.transform("size") == frame[key].nunique())
        ignores_key = is_constant.groupby([frame["chain"], frame["metric"]]).transform("all")
        frame = frame.assign(**{key: frame[key].mask(ignores_key)}).drop_duplicates([*others, key])
    return frame


def _default_x(results: Results, figure: FigureSettings) -> str:
    placed = (figure.series, figure.columns, figure.rows)
    if figure.kind == "bars":
        return "chain" if "group" in placed else "group"
    lists = [key for key, values in results.scenario.sweep.items() if isinstance(values, list) and len(values) > 1]
    candidates = [metric_named(figure.metric[0]).axis, *lists]
    return next((key for key in candidates if key and key in results.table and key not in placed), "bits")


def _rows_of(results: Results, metrics: tuple[str, ...]) -> pd.DataFrame:
    return results.table[results.table["metric"].isin(metrics) & (results.table["group"] == "all")]


def _values(results: Results, frame: pd.DataFrame, key: str, is_metric: bool) -> Any:
    """Each row's x: the value in the column `key`, or that of the metric `key` at the same point."""
    if not is_metric:
        return frame.get(key, np.nan)
    keys = ["chain", *(name for name in results.keys if name in frame)]
    return frame[keys].merge(_rows_of(results, (key,))[[*keys, "value"]], on=keys, how="left")["value"].to_numpy()
