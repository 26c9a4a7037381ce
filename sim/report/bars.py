"""Draws one panel of bars, and says how many bits each stands for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from matplotlib.transforms import offset_copy

from ..scores.catalog import metric_named
from ..scores.compression import Compression
from ..scores.costs import Cost
from .curves import Handles
from .styles import Style

REPEAT = "The same result as an earlier bar"
_SMALL_PT = 6
_MOST_LABELLED = 12
# From here on bits are given in thousands. Such reports are unquantised, and need no figure under each bar.
_MANY_BITS = 20_000


@dataclass(frozen=True)
class BitsShown:
    """Where a figure states its bars' bits: in each series' legend `entries`, once for all, or `under_bars`."""

    entries: dict[str, str]
    for_all: str = ""
    under_bars: bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame, has_legend: bool, bar_pt: float) -> Self:
        # Costs and variances do not come from what was sent.
        is_sent = frame["metric"].map(lambda name: metric_named(name).score not in (Cost, Compression)).astype(bool)
        frame = frame[is_sent & frame["bits"].notna()]
        if frame.empty:
            return cls({})
        spans = frame.groupby("Series")["bits"].agg(["min", "max"])
        entries = {str(series): _bits_text(least, most) for series, least, most in spans.itertuples()}
        varies = (spans["max"] > 1.1 * spans["min"]) & (spans["min"] < _MANY_BITS)
        if len(set(entries.values())) == 1 and not varies.any():
            return cls({}, f"Feedback: {entries.popitem()[1]} per report")
        if not has_legend or (varies.any() and bar_pt > _SMALL_PT):
            return cls({}, under_bars=True)
        return cls(entries)


def side_by_side(frame: pd.DataFrame, order: list[str]) -> pd.DataFrame:
    """Moves the bars at each x next to each other, in the legend's `order`, and gives them a `Width`."""
    at_x = frame["Series"].map(order.index).groupby(frame["X"])
    lanes = at_x.transform("size")
    width = 0.82 / (lanes.max() if lanes.notna().any() else 1)
    return frame.assign(X=frame["X"] + (at_x.rank(method="first") - (lanes + 1) / 2) * width, Width=width)


def bars(ax: Axes, frame: pd.DataFrame, styles: dict[str, Style], bar_pt: float, with_bits: bool) -> Handles:
    """A result that has had its bar gets only a line at its height. `bar_pt` is about how wide a bar comes out."""
    handles: Handles = {}
    new, repeats = frame[~frame["Is_repeat"]], frame[frame["Is_repeat"]]
    for series, points in new.groupby("Series", sort=False):
        handles[str(series)] = ax.bar(points["X"], points["value"], points["Width"], **styles[str(series)].bar)
    if len(repeats):
        half, colours = repeats["Width"] / 2, [styles[series].line["color"] for series in repeats["Series"]]
        ax.hlines(repeats["value"], repeats["X"] - half, repeats["X"] + half, colours, linewidth=1.5)
        handles[REPEAT] = ax.plot([], [], color="black", marker="_", markersize=8, markeredgewidth=1.5, ls="")[0]
    x, value, low, high = (new[column].to_numpy(float) for column in ("X", "value", "ci_low", "ci_high"))
    known = np.isfinite(low) & np.isfinite(high)
    ax.vlines(x[known], low[known], high[known], color="black", linewidth=0.6)
    is_labelled, is_narrow = len(frame) <= _MOST_LABELLED and bar_pt > _SMALL_PT, bar_pt < 3.2 * _SMALL_PT
    if is_labelled:
        tips = np.where(value < 0, np.fmin(value, low), np.fmax(value, high))
        for place, height, tip in zip(x, value, tips, strict=True):
            _write(ax, _short_number(height), place, tip, ax.transData, height < 0, is_narrow)
    if with_bits:
        is_tall = bar_pt < 4.8 * _SMALL_PT
        for place, bits in frame[["X", "bits"]].dropna().to_numpy(float):
            _write(ax, _bits_text(bits, bits), place, 0, ax.get_xaxis_transform(), True, is_tall)
        ax.tick_params(axis="x", length=0, pad=(5.4 if is_tall else 2) * _SMALL_PT)
    ax.grid(axis="x", visible=False)
    ax.margins(y=0.3 if is_labelled and is_narrow else 0.1 if is_labelled else 0.05)
    return handles


def _write(ax: Axes, text: str, x: float, y: float, transform: object, below: bool, upright: bool) -> None:
    shifted = offset_copy(transform, ax.figure, y=-2 if below else 2, units="points")  # type: ignore[arg-type]
    look = {"ha": "center", "va": "top" if below else "bottom", "rotation": 90 * upright, "fontsize": _SMALL_PT}
    # The margins have room for it, and measuring each text for the layout is slow.
    ax.text(x, y, text, look, transform=shifted, in_layout=False)


def _bits_text(least: float, most: float) -> str:
    scale, unit = (1000, "kbit") if least >= _MANY_BITS else (1, "bits")
    return "–".join(dict.fromkeys(f"{bits / scale:.0f}" for bits in (least, most))) + f" {unit}"


def _short_number(value: float) -> str:
    return EngFormatter()(float(f"{value:.3g}")) if abs(value) >= 1000 else f"{value:.3g}".replace("-", "−")
