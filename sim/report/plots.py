"""Draws a study's figures from its results, at the width of a paper's column or page."""

import io
import math
import warnings
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from ..runner.beam_delay import FLOOR_DB
from ..runner.results import Results
from ..scenario.mathtext import plain, with_math, wrapped
from ..scenario.schema import FigureSettings
from . import curves
from .bars import REPEAT, BitsShown, bars, side_by_side
from .labels import Labels
from .layout import Layout, lay_out
from .styles import Style, styles_of
from .summary import gain_unit

# The columns of IEEE's journals.
WIDTHS_IN = {"single": 3.5, "double": 7.16}
_MOST_COLUMNS = {"single": 2, "double": 4}
# A letter of the labels' font, and a line of the legend.
_LETTER_IN, _LINE_IN = 0.061, 0.145
_Y_AXIS_IN = 0.55


def render(results: Results, figure: FigureSettings, formats: tuple[str, ...] = ("png", "pdf")) -> dict[str, bytes]:
    """The figure's file in each format, or nothing if it has no data."""
    with matplotlib.style.context(["default", Path(__file__).with_name("paper.mplstyle")]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        if not (canvas := draw(results, figure)):
            return {}
        # Left to `savefig`, the layout would cost one more drawing for each file.
        ConstrainedLayoutEngine().execute(canvas)
        files = {}
        for kind in formats:
            file = io.BytesIO()
            canvas.savefig(file, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
            files[kind] = file.getvalue()
        return files


def draw(results: Results, figure: FigureSettings) -> Figure | None:
    if figure.kind == "beam-delay":
        picture = results.pictures.get(figure.name)
        canvas = None if picture is None else _pictures(picture, figure.width or "double")
    else:
        canvas = _Chart(layout, figure, results).draw() if (layout := lay_out(results, figure)) else None
    if canvas and figure.title:
        title = canvas.suptitle(wrapped(with_math(figure.title), int(0.95 * canvas.get_figwidth() / _LETTER_IN)))
        canvas.set_figheight(canvas.get_figheight() + 0.05 + _LINE_IN * len(title.get_text().splitlines()))
    return canvas


class _Chart:
    """A grid of panels, with one legend under them."""

    def __init__(self, layout: Layout, figure: FigureSettings, results: Results) -> None:
        self.layout, self.figure, self.baseline = layout, figure, str(results.scenario.baseline)
        self.panels, frame = list(layout.panels()), layout.frame
        self.styles: dict[str, Style] = styles_of(frame, results.scenario.chain)
        self.has_legend = len(self.styles) > 1 and figure.series not in set(frame["X_key"])
        self.columns = len(layout.values(layout.columns))
        lanes = max(int(rows.groupby("X").size().max()) if rows["X"].notna().any() else 1 for _, rows in self.panels)
        slots = max(1, frame["X"].nunique()) * lanes / 0.82 if figure.kind == "bars" else 1
        width = figure.width or ("single" if self.columns == 1 and slots < 30 else "double")
        if layout.rows is None:
            self.columns = _wrapped_columns(self.columns, _MOST_COLUMNS[width])
        self.width_in = WIDTHS_IN[width]
        self.panel_in = (self.width_in - _Y_AXIS_IN) / self.columns - 0.1
        self.bar_pt = 72 * self.panel_in / 1.1 / slots
        self.bits = BitsShown.of(frame, self.has_legend, self.bar_pt) if figure.kind == "bars" else BitsShown({})

    def draw(self) -> Figure:
        figure, layout, columns = self.figure, self.layout, self.columns
        rows = math.ceil(len(self.panels) / columns)
        height_in = (2.3 if rows == 1 else 1.9) + 0.35 * self.bits.under_bars
        canvas = Figure((self.width_in, rows * height_in))
        by_metric = len(figure.metric) > 1 and "metric" in (layout.columns, layout.rows) and figure.kind != "cdf"
        sharing: Any = "all" if not by_metric else "row" if layout.rows == "metric" else "none"
        axes = canvas.subplots(rows, columns, sharey=sharing, squeeze=False).ravel()
        # A panel that is empty, or would only repeat the bars of another, is left out.
        shown = {
            index: panel
            for index, panel in enumerate(self.panels)
            if not (panel[1]["Is_repeat"] & (figure.kind == "bars")).all()
        }
        handles: curves.Handles = {}
        for index, ax in enumerate(axes):
            if index not in shown:
                ax.remove()
                continue
            place, frame = shown[index]
            x_key = place.pop("X_key", layout.frame["X_key"].iloc[0])
            metrics = [place.pop("metric")] if "metric" in place else list(figure.metric)
            handles = self._panel(ax, frame, x_key) | handles
            titles, room = [layout.labels.value(*item) for item in place.items()], int(self.panel_in / _LETTER_IN) + 1
            ax.set_title(wrapped((", " if len(", ".join(titles)) <= room else "\n").join(titles), room), y=1)
            x_label, y_label = self._axis_labels(x_key, metrics)
            if index + columns not in shown or (figure.kind == "cdf" and layout.rows == "metric"):
                ax.set_xlabel(wrapped(x_label, room + 1))
            if index % columns == 0 or index - 1 not in shown or sharing == "none":
                ax.set_ylabel(wrapped(y_label, int(height_in / _LETTER_IN) - 3))
                ax.tick_params(labelleft=True)
        self._legend(canvas, handles)
        return canvas

    def _panel(self, ax: Axes, frame: pd.DataFrame, key: str) -> curves.Handles:
        figure, styles = self.figure, self.styles
        if figure.log_y:
            ax.set_yscale("log")
        if figure.kind == "cdf":
            ax.set(xscale="log" if figure.log_x else "linear", ylim=figure.y_range or (None if figure.log_y else 0, 1))
            return curves.cdfs(ax, frame, styles)
        frame = self._on_x_axis(ax, frame, key)
        # A logarithmic axis has no zero, so a point without errors is drawn as the upper end of its interval.
        has_x, zero = frame["X"].notna(), (frame["value"] <= 0) & figure.log_y
        handles = curves.upper_bounds(ax, frame[has_x & zero & (frame["ci_high"] > 0)], styles)
        # An unknown cost is not drawn.
        if key not in self.layout.labels.metrics:
            handles |= curves.levels(ax, frame[~has_x & ~zero], styles)
        if figure.kind == "bars":
            handles |= bars(ax, frame[has_x & ~zero], styles, self.bar_pt, self.bits.under_bars)
        else:
            handles |= curves.lines(ax, frame[has_x & ~zero], styles)
            ax.margins(y=0.1 if figure.log_y else 0.05)
        if figure.relative:
            ax.axhline(0, color="black", linewidth=0.6)
        if figure.y_range:
            ax.set_ylim(figure.y_range)
        return handles

    def _on_x_axis(self, ax: Axes, frame: pd.DataFrame, key: str) -> pd.DataFrame:
        """Sets up the x axis, and returns the points at their places on it, in the order in which they are joined."""
        every, labels = self.layout.frame, self.layout.labels
        known = every["X"][every["X_key"] == key].dropna().infer_objects()
        # An SNR of inf has no place on a number line.
        if self.figure.kind == "bars" or known.dtype.kind not in "if" or np.isinf(known).any():
            frame = frame.assign(X=frame["X"].map(_categories(ax, labels, key, known, self.panel_in)).astype(float))
            frame = frame.sort_values("X", kind="stable")
            return side_by_side(frame, list(self.styles)) if self.figure.kind == "bars" else frame
        frame = frame.assign(X=frame["X"].astype(float))
        curves.number_line(ax, frame["X"], bool((known % 1 == 0).all()), self.figure.log_x)
        return frame.sort_values("bits" if key in labels.metrics else "X", kind="stable")

    def _axis_labels(self, x_key: str, metrics: list[str]) -> tuple[str, str]:
        figure, labels = self.figure, self.layout.labels
        label = labels.key(metrics[0])
        if len(metrics) > 1:
            label = "NMSE (dB)" if all(name.startswith("nmse") for name in metrics) else ""
        if figure.relative:
            unit = gain_unit(metrics[0])
            label = f"{label.partition(' (')[0]} against {labels.tick('chain', self.baseline)} ({unit})"
        x_label, y_label = (label, "Share of users") if figure.kind == "cdf" else (labels.key(x_key), label)
        return (
            x_label if figure.x_label is None else with_math(figure.x_label),
            with_math(figure.y_label) if figure.y_label else y_label,
        )

    def _legend(self, canvas: Figure, handles: curves.Handles) -> None:
        """Adds the legend in as many columns as fit, and makes room for it."""
        names = dict(zip(self.layout.frame["Series"], self.layout.frame["Entry"], strict=True))
        entries = {series: names[series] for series in self.styles if series in handles and self.has_legend}
        entries |= {
            series: f"{entries[series]} ({bits})" for series, bits in self.bits.entries.items() if series in entries
        }
        entries |= {REPEAT: REPEAT} if REPEAT in handles else {}
        if not entries:
            if self.bits.for_all:
                canvas.supxlabel(self.bits.for_all, fontsize=matplotlib.rcParams["legend.fontsize"])
            return
        texts = [wrapped(entry, int((self.width_in - 0.5) / _LETTER_IN)) for entry in entries.values()]

        def width_in(columns: int) -> float:
            parts = np.array_split([max(map(len, text.replace("$", "").split("\n"))) for text in texts], columns)
            return sum(0.4 + 0.93 * _LETTER_IN * part.max() for part in parts)

        fitting = max(count for count in range(1, len(texts) + 1) if count == 1 or width_in(count) < self.width_in)
        columns, drawn = _wrapped_columns(len(texts), fitting), [handles[series] for series in entries]
        canvas.legend(drawn, texts, loc="outside lower center", ncols=columns, title=self.bits.for_all or None)
        lines = math.ceil(sum(text.count("\n") + 1 for text in texts) / columns) + bool(self.bits.for_all)
        canvas.set_figheight(canvas.get_figheight() + 0.1 + _LINE_IN * lines)


def _wrapped_columns(count: int, most: int) -> int:
    """The fewest columns that need no more rows than `most` columns would."""
    return math.ceil(count / math.ceil(count / most))


def _categories(ax: Axes, labels: Labels, key: str, known: pd.Series, panel_in: float) -> dict[Any, int]:
    """Gives each value of x a tick, and returns their positions."""
    values = list(known.unique())
    texts, room = (
        [labels.tick(key, value) for value in values],
        int(panel_in / (0.9 * _LETTER_IN) / max(1, len(values))),
    )
    stacked = [wrapped(text.replace(" (", "\n("), max(1, room)) for text in texts]
    if any(len(line) > room + 1 for text in stacked for line in text.split("\n")):
        ax.set_xticks(range(len(values)), texts, rotation=35, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(range(len(values)), stacked)
    return {value: position for position, value in enumerate(values)}


def _pictures(data: pd.DataFrame, width: str) -> Figure:
    """A row of panels for each user. A lone user's panels wrap."""
    panels, users = list(data.groupby(["user", "panel"], sort=False)), data["user"].nunique()
    columns = _wrapped_columns(len(panels), _MOST_COLUMNS[width]) if users == 1 else math.ceil(len(panels) / users)
    rows = math.ceil(len(panels) / columns)
    canvas = Figure((WIDTHS_IN[width], 1.35 * rows + 0.45))
    axes = canvas.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    delays_us = data.columns[3:].astype(float)
    for index, (ax, ((user, title), panel)) in enumerate(zip(axes, panels, strict=False)):
        half = (delays_us[1] - delays_us[0]) / 2
        extent = (-half, delays_us[-1] + half, -0.5, len(panel) - 0.5)
        look = {"cmap": "magma", "vmin": FLOOR_DB, "vmax": 0, "interpolation": "none"}
        image = ax.imshow(panel.iloc[:, 3:].to_numpy(float), origin="lower", aspect="auto", extent=extent, **look)
        ax.set_title(wrapped(plain(str(title)), int((WIDTHS_IN[width] - 1.2) / columns / _LETTER_IN)), y=1)
        ax.grid(False)
        if index % columns == 0:
            ax.set_ylabel("Beam" if users == 1 else f"{user}\nBeam")
        if index + columns >= len(panels):
            ax.set_xlabel("Delay (µs)")
    for ax in axes[len(panels) :]:
        ax.remove()
    canvas.colorbar(image, ax=axes[: len(panels)], label="Power (dB)", shrink=0.85, aspect=15 * rows, pad=0.015)
    return canvas
