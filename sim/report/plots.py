"""Draws a study's figures from its results."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from ..runner.beam_delay import FLOOR_DB
from ..runner.results import Results
from ..scenario.schema import FigureSettings
from ..scores.catalog import METRICS, in_decibels, metric_named
from .layout import Layout, key_label, lay_out, tick_label, value_label

# Okabe and Ito's colours, which colour-blind readers tell apart, then Tol's.
_COLOURS = "#0072B2 #E69F00 #009E73 #D55E00 #CC79A7 #56B4E9 #333333 #999933 #882255 #999999 #332288 #44AA99".split()  # noqa: SIM905
_MARKERS = "os^Dv<>PXph*d"
_DASHES = ("-", "--", ":", "-.")
_HATCHES = dict(zip(_DASHES, (None, "////", "....", "xxxx"), strict=True))
_MOST_COLUMNS = 4
# A bar at the point itself, with an arrow that hangs from it.
_ARROW = [(-1, 0), (1, 0), (0, 0), (0, -5), (-0.8, -3.6), (0, -5), (0.8, -3.6), (0, -5), (0, 0)]
_BOUND: dict[str, Any] = {
    "marker": _ARROW,
    "markersize": 22,
    "markeredgewidth": 1,
    "fillstyle": "none",
    "linestyle": "",
}

# The colour, marker and dashes of each series.
Styles = dict[str, dict[str, Any]]


def render(results: Results, figure: FigureSettings, formats: tuple[str, ...] = ("png", "pdf")) -> dict[str, bytes]:
    """The figure's file in each format, or nothing if it has no data."""
    with matplotlib.style.context(["default", Path(__file__).with_name("paper.mplstyle")]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        if figure.kind == "beam-delay":
            canvas = _pictures(results.pictures[figure.name]) if figure.name in results.pictures else None
        else:
            canvas = _chart(layout, figure, results) if (layout := lay_out(results, figure)) else None
        if not canvas:
            return {}
        if figure.title:
            canvas.suptitle(_text(textwrap.fill(figure.title, int(12 * canvas.get_figwidth()))))
        files = {}
        for kind in formats:
            file = io.BytesIO()
            canvas.savefig(file, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
            # The first save has laid the panels out.
            canvas.set_layout_engine("none")
            files[kind] = file.getvalue()
        return files


def _text(label: str) -> str:
    """Keeps Matplotlib from reading a name as mathematics."""
    return label.replace("$", r"\$")


def _chart(layout: Layout, figure: FigureSettings, results: Results) -> Figure:
    panels, styles = list(layout.panels()), _styles(layout.frame, results)
    has_legend = len(styles) > 1 and figure.series not in set(layout.frame["x_key"])
    entries = {label: _text(textwrap.fill(label, 34)) for label in styles if has_legend}
    columns = len(layout.values(layout.columns))
    if layout.rows is None:
        columns = math.ceil(columns / math.ceil(columns / _MOST_COLUMNS))
    rows = math.ceil(len(panels) / columns)
    width = {1: 4.6, 2: 3.7}.get(columns, 2.7)
    if figure.kind == "bars":
        bars = layout.frame["x"].nunique() * (len(styles) + 1 if has_legend else 2)
        width = max(width, min(0.13 * bars + 0.7, 10 / columns))
    legend_width = max((0.7 + 0.066 * min(len(entry), 34) for entry in entries.values()), default=0)
    height = max((3.3 if len(panels) <= 2 else 2.7) * rows, 0.19 * len(entries) + 0.3)
    canvas = Figure((width * columns + legend_width, height + 0.3 * bool(figure.title)))
    by_metric = len(figure.metric) > 1 and "metric" in (layout.columns, layout.rows)
    sharing: Any = "all" if not by_metric else "row" if layout.rows == "metric" else "none"
    axes = canvas.subplots(rows, columns, sharey=sharing, squeeze=False).ravel()
    handles: list[dict[str, Any]] = [{} for _ in range(rows)]
    for index, (ax, (place, frame)) in enumerate(zip(axes, panels, strict=False)):
        x = place.pop("x_key", layout.frame["x_key"].iloc[0])
        metrics = [place.pop("metric")] if "metric" in place else figure.metric
        known = layout.frame["x"][layout.frame["x_key"] == x].dropna().infer_objects()
        if figure.kind == "bars":
            draw, frame = _bars, _side_by_side(frame.assign(x=frame["x"].map(_categories(ax, x, known))), styles)
        else:
            draw, frame = _lines, _on_x_axis(ax, frame, x, known, figure)
        # A logarithmic axis has no zero, so a point without errors is drawn as the upper end of its interval.
        zero = (frame["value"] <= 0) & figure.log_y
        bounds = _upper_bounds(ax, frame[zero & (frame["ci_high"] > 0)], styles)
        handles[index // columns] |= bounds | _series(ax, frame[~zero], styles, draw)
        ax.set_title(_text(", ".join(value_label(key, value) for key, value in place.items())))
        if index + columns >= len(panels):
            ax.set_xlabel(_text(key_label(x) if figure.x_label is None else figure.x_label))
        if index % columns == 0 or sharing == "none":
            ax.set_ylabel(_text(figure.y_label or _y_label(metrics, figure, results)))
        if figure.log_y:
            ax.set_yscale("log")
            ax.margins(y=0.1)
        if figure.y_range:
            ax.set_ylim(figure.y_range)
    for ax in axes[len(panels) :]:
        ax.remove()

    def legend(drawn: dict[str, Any]) -> tuple[list[Any], list[str]]:
        return [drawn[label] for label in entries if label in drawn], [
            entries[label] for label in entries if label in drawn
        ]

    every = {label: handle for row in handles for label, handle in row.items()}
    # Rows that show different series each get their own legend.
    if has_legend and layout.rows and all(len(row) < len(every) for row in handles):
        for ax, row in zip(axes[columns - 1 :: columns], handles, strict=True):
            ax.legend(*legend(row), loc="center left", bbox_to_anchor=(1.02, 0.5))
    elif has_legend:
        canvas.legend(*legend(every), loc="outside right center")
    return canvas


def _y_label(metrics: Any, figure: FigureSettings, results: Results) -> str:
    label = metric_named(metrics[0]).label
    if len(metrics) > 1:
        label = "NMSE (dB)" if all(name.startswith("nmse") for name in metrics) else ""
    if figure.relative:
        unit = "dB" if in_decibels(metrics[0]) else "%"
        return f"{label.partition(' (')[0]}\nagainst {results.scenario.baseline} ({unit})"
    return label


def _styles(frame: pd.DataFrame, results: Results) -> Styles:
    """A chain keeps its colour in all figures of a study, and its further series differ in their dashes."""
    series = frame.drop_duplicates("series")
    chains = [chain.name for chain in results.scenario.chain]
    starts_with_chain = all(map(str.startswith, series["series"], series["chain"]))
    repeats = series.groupby("chain").cumcount()
    by_chain = starts_with_chain and len(chains) <= len(_COLOURS) and series["chain"].nunique() > 1
    if by_chain and repeats.max() < len(_DASHES):
        order = sorted(zip(map(chains.index, series["chain"]), repeats, series["series"], strict=True))
    else:
        order = [(index, index // len(_COLOURS), label) for index, label in enumerate(series["series"])]
    return {
        label: {
            "color": _COLOURS[index % len(_COLOURS)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "linestyle": _DASHES[repeat % len(_DASHES)],
        }
        for index, repeat, label in order
    }


def _categories(ax: Axes, key: str, known: pd.Series) -> dict[Any, int]:
    """Gives each value of x a tick, and returns their positions."""
    values = list(known.unique())
    labels = [_text(tick_label(key, value)) for value in values]
    stacked = [label.replace(" (", "\n(") for label in labels]
    letters = max((len(line) for label in stacked for line in label.split("\n")), default=0)
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    if (letters - 2) * len(values) > 12 * inches:
        ax.set_xticks(range(len(values)), labels, rotation=30, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(range(len(values)), stacked)
    return {value: position for position, value in enumerate(values)}


def _on_x_axis(ax: Axes, frame: pd.DataFrame, key: str, known: pd.Series, figure: FigureSettings) -> pd.DataFrame:
    """Sets up the x axis of curves, and returns their points in the order in which they are joined."""
    # An SNR of inf has no place on a number line.
    if known.dtype.kind not in "if" or np.isinf(known).any():
        return frame.assign(x=frame["x"].map(_categories(ax, key, known))).sort_values("x", kind="stable")
    x = frame["x"].astype(float)
    if figure.log_x:
        ax.set_xscale("log")
        # Ticks at 1, 2 and 5 fit on up to seven labels. A wider axis keeps its powers of ten.
        if x.max() < 150 * x.min():
            ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
            ax.xaxis.set_major_formatter(EngFormatter() if x.max() > 5000 else StrMethodFormatter("{x:g}"))
    elif (known % 1 == 0).all():
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return frame.assign(x=x).sort_values("bits" if key in METRICS else "x", kind="stable")


def _side_by_side(frame: pd.DataFrame, styles: Styles) -> pd.DataFrame:
    """Moves the bars at each x next to each other, in the legend's order, and gives them a `width`."""
    order = frame["series"].map(list(styles).index).groupby(frame["x"])
    lanes = order.transform("size")
    width = 0.82 / (lanes.max() if lanes.notna().any() else 1)
    return frame.assign(x=frame["x"] + (order.rank() - (lanes + 1) / 2) * width, width=width, labelled=len(frame) <= 12)


def _series(ax: Axes, frame: pd.DataFrame, styles: Styles, draw: Callable[..., Any]) -> dict[str, Any]:
    """Draws each series, and returns its handle for the legend."""
    handles: dict[str, Any] = {}
    for label, style in styles.items():
        points = frame[frame["series"] == label]
        if points["x"].notna().any():
            handles[label] = draw(ax, points, style)
        elif len(points) and points["x_key"].iloc[0] not in METRICS:
            # A series without x, such as a genie on an axis of bits, is a level. An unknown cost is not drawn.
            handles[label] = ax.axhline(points["value"].iloc[0], color=style["color"], linestyle="--", linewidth=1.1)
    return handles


def _lines(ax: Axes, points: pd.DataFrame, style: dict[str, Any]) -> Any:
    """A curve with its intervals as a band, which has a gap where an interval is empty."""
    x, low, high = points[["x", "ci_low", "ci_high"]].to_numpy(float).T
    known = np.pad(np.isfinite(low) & np.isfinite(high), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    ax.fill_between(x, low, high, color=style["color"], alpha=0.13, linewidth=0)
    ax.vlines(x[alone], low[alone], high[alone], color=style["color"], linewidth=0.8)
    return ax.plot(x, points["value"], **style)[0]


def _bars(ax: Axes, points: pd.DataFrame, style: dict[str, Any]) -> Any:
    arms = np.array([points["value"] - points["ci_low"], points["ci_high"] - points["value"]], float)
    arms = np.nan_to_num(arms, posinf=0, neginf=0).clip(0)
    look = {"color": style["color"], "hatch": _HATCHES[style["linestyle"]], "edgecolor": "white", "linewidth": 0.4}
    bars = ax.bar(points["x"], points["value"], points["width"], yerr=arms, error_kw={"lw": 0.7}, **look)
    if points["labelled"].all():
        ax.bar_label(bars, points["value"].map(_short_number), fontsize=7, padding=2)
    ax.grid(axis="x", visible=False)
    ax.margins(y=0.08)
    return bars


def _upper_bounds(ax: Axes, frame: pd.DataFrame, styles: Styles) -> dict[str, Any]:
    """Draws an arrow down from the upper end of each interval, with a key that says so."""
    handles: dict[str, Any] = {}
    series = frame.dropna(subset="x").groupby("series", sort=False)
    # Series often have the same bound, so their arrows stand a little apart.
    for shift, (label, points) in zip(np.linspace(-4, 4, len(series) + 2)[1:-1], series, strict=True):
        look: dict[str, Any] = _BOUND | {"marker": np.add(_ARROW, (shift, 0)), "color": styles[str(label)]["color"]}
        handles[str(label)] = ax.plot(points["x"].astype(float), points["ci_high"], **look)[0]
    if handles:
        key = Line2D([], [], color="black", **_BOUND)
        ax.add_artist(
            Legend(ax, [key], ["Zero: 95 % upper bound"], loc="best", fontsize=7, borderpad=1.2, frameon=True)
        )
    return handles


def _short_number(value: float) -> str:
    return EngFormatter()(float(f"{value:.3g}")) if abs(value) >= 1000 else f"{value:.3g}".replace("-", "−")


def _pictures(data: pd.DataFrame) -> Figure:
    panels = list(data.groupby(["user", "panel"], sort=False))
    rows = data["user"].nunique()
    one_user = rows == 1
    if one_user:
        rows = math.ceil(len(panels) / _MOST_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    canvas = Figure((2.35 * columns + 1, 1.75 * rows + 0.7))
    axes = canvas.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    delays_us = data.columns[3:].astype(float)
    for index, (ax, ((user, title), panel)) in enumerate(zip(axes, panels, strict=False)):
        half = (delays_us[1] - delays_us[0]) / 2
        extent = (-half, delays_us[-1] + half, -0.5, len(panel) - 0.5)
        look = {"cmap": "magma", "vmin": FLOOR_DB, "vmax": 0, "interpolation": "none"}
        image = ax.imshow(panel.iloc[:, 3:].to_numpy(float), origin="lower", aspect="auto", extent=extent, **look)
        ax.set_title(_text(str(title)))
        ax.grid(False)
        if index % columns == 0:
            ax.set_ylabel("Beam" if one_user else f"{user}\nBeam")
        if index + columns >= len(panels):
            ax.set_xlabel("Delay (µs)")
    for ax in axes[len(panels) :]:
        ax.remove()
    canvas.colorbar(image, ax=axes[: len(panels)], label="Power (dB)", shrink=0.85, aspect=15 * rows, pad=0.015)
    return canvas
