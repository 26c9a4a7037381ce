"""Draws one panel of curves or of CDFs. Each function returns the legend's handle of each series that it drew."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from .styles import Style

Handles = dict[str, Any]

# A bar at the point itself, with an arrow that hangs from it.
ARROW = [(-1, 0), (1, 0), (0, 0), (0, -5), (-0.8, -3.6), (0, -5), (0.8, -3.6), (0, -5), (0, 0)]
_BOUND: dict[str, Any] = {"marker": ARROW, "markersize": 18, "markeredgewidth": 0.8, "fillstyle": "none", "ls": ""}
# A CDF of more users is drawn through this many of them, which no print resolves.
_MOST_STEPS = 2000


def number_line(ax: Axes, x: pd.Series, is_whole: bool, logarithmic: bool) -> None:
    """Sets up an x axis of numbers for the values `x`."""
    if logarithmic:
        ax.set_xscale("log")
        # Ticks at 1, 2 and 5 fit on up to seven labels. A wider axis keeps its powers of ten.
        if x.max() < 150 * x.min():
            ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
            ax.xaxis.set_major_formatter(EngFormatter(sep="") if x.max() > 1500 else StrMethodFormatter("{x:g}"))
        ax.xaxis.minorticks_off()
    elif is_whole:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def lines(ax: Axes, frame: pd.DataFrame, styles: dict[str, Style]) -> Handles:
    """Curves with their intervals as a band, which has a gap where an interval is empty."""
    handles = {}
    for series, points in frame.groupby("Series", sort=False):
        look = styles[str(series)].line
        x, low, high = points[["X", "ci_low", "ci_high"]].to_numpy(float).T
        known = np.pad(np.isfinite(low) & np.isfinite(high), 1)
        alone = known[1:-1] & ~known[:-2] & ~known[2:]
        if (known[1:-1] & ~alone).any():
            ax.fill_between(x, low, high, color=look["color"], alpha=0.13, linewidth=0)
        if alone.any():
            ax.vlines(x[alone], low[alone], high[alone], color=look["color"], linewidth=0.7)
        handles[str(series)] = ax.plot(x, points["value"], markevery=1 + len(x) // 20, **look)[0]
    return handles


def cdfs(ax: Axes, frame: pd.DataFrame, styles: dict[str, Style]) -> Handles:
    """The share of users at or below each value. Markers stand at five shares, which differ a little by series."""
    handles = {}
    for offset, row in zip(np.linspace(0, 0.2, len(frame) + 2)[1:], frame.to_dict("records"), strict=False):
        count = len(row["Ordered"])
        ranks = np.unique(np.linspace(0, count - 1, _MOST_STEPS).round().astype(int))
        x, shares = row["Ordered"][[0, *ranks]], np.append(0, ranks + 1) / count
        marked = np.searchsorted(shares, offset + np.arange(5) / 5).tolist()
        look = styles[row["Series"]].line
        handles[row["Series"]] = ax.plot(x, shares, drawstyle="steps-post", markevery=marked, **look)[0]
    return handles


def levels(ax: Axes, frame: pd.DataFrame, styles: dict[str, Style]) -> Handles:
    """A line across the panel for each series without an x, such as a genie on an axis of bits."""
    rows = frame.drop_duplicates("Series").to_dict("records")
    return {row["Series"]: ax.axhline(row["value"], **styles[row["Series"]].level) for row in rows}


def upper_bounds(ax: Axes, frame: pd.DataFrame, styles: dict[str, Style]) -> Handles:
    """An arrow down from the upper end of each interval, with a key that says so."""
    handles: Handles = {}
    series = frame.groupby("Series", sort=False)
    # Series often have the same bound, so their arrows stand a little apart.
    for shift, (label, points) in zip(np.linspace(-4, 4, len(series) + 2)[1:-1], series, strict=True):
        look: dict[str, Any] = _BOUND | {"marker": np.add(ARROW, (shift, 0)), "color": styles[str(label)].line["color"]}
        handles[str(label)] = ax.plot(points["X"].astype(float), points["ci_high"], **look)[0]
    if handles:
        key = Line2D([], [], color="black", **_BOUND)
        ax.add_artist(Legend(ax, [key], ["Zero: 95 % upper bound"], loc="best", borderpad=1.2, frameon=True))
    return handles
