"""How each series looks. A method has one colour and one marker, in every figure of every study."""

import itertools
import zlib
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import to_hex, to_rgb

from ..loop.settings import KINDS
from ..scenario.schema import ChainSettings

# No two methods share a colour. The markers tell them apart in grey, and for colour-blind readers.
LOOKS = {
    "genie": ("#000000", "*"),
    "perfect": ("#4D4D4D", "o"),
    "perfect-ev": ("#B3B3B3", "o"),
    "type1": ("#808080", "v"),
    "type2": ("#999933", "^"),
    "etype2": ("#E69F00", "s"),
    "etype2-doppler": ("#D55E00", "D"),
    "fetype2": ("#8C510A", "P"),
    "port-pvq": ("#117733", "X"),
    "pca-ev": ("#56B4E9", "<"),
    "pca-ad": ("#44AA99", ">"),
    "evcsinet": ("#CC79A7", "X"),
    "csinet": ("#882255", "p"),
    "dualnet": ("#AA4499", "d"),
    "entropy-ev": ("#0072B2", "o"),
    "entropy-ad": ("#332288", "h"),
    "entropy-track": ("#009E73", "H"),
    "linear": ("#4477AA", "o"),
    "lmmse": ("#B2182B", "d"),
    "ul-masking": ("#66BB6A", "^"),
    "srcnn": ("#A0A0A0", "v"),
    "istanet": ("#CCBB44", "<"),
    "srcsinet": ("#66CCEE", ">"),
    "sristanet": ("#EE7733", "D"),
    "ul-wiener": ("#F781BF", "P"),
    "wiener-net": ("#7B3FBF", "X"),
    "sbl": ("#5C3A1E", "p"),
    "doppler": ("#00A0B0", "s"),
    "ar": ("#BF812D", "v"),
}
# For the user's own methods, by a checksum of the name.
_SPARE_COLOURS = ("#E7298A", "#66A61E", "#1F3A5F", "#FF4500", "#00CED1", "#9370DB", "#A6761D")
_MARKERS = "os^Dv<>PXph"
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (7, 1.5)), (0, (3, 1, 1, 1, 1, 1)))
_HATCHES = (None, "//////", "....", "xxxxx", "\\\\\\\\\\\\", "-----")
_FILLS = ("full", "none", "left", "bottom", "right", "top")
_PREDICTOR_VARIANTS = {None: 0, "doppler": 1, "ar": 2}


@dataclass(frozen=True)
class Style:
    """`face` is the colour of the marker. Series of one colour differ in `variant`: dashes, fill and hatching."""

    colour: str
    marker: str
    face: str
    variant: int = 0

    @property
    def line(self) -> dict[str, Any]:
        index, face = self.variant % len(_DASHES), self._paled(self.face)
        marks = {"marker": self.marker, "fillstyle": _FILLS[index], "mfc": face, "mec": face}
        return {"color": self._paled(self.colour), "linestyle": _DASHES[index]} | marks

    @property
    def level(self) -> dict[str, Any]:
        """A line without markers, which is never solid."""
        dashes = _DASHES[1 + self.variant % (len(_DASHES) - 1)]
        return {"color": self._paled(self.colour), "linestyle": dashes, "linewidth": 0.9 + 0.3 * (self.variant // 5)}

    @property
    def bar(self) -> dict[str, Any]:
        hatch = _HATCHES[self.variant % len(_HATCHES)]
        return {"facecolor": self._paled(self.colour), "hatch": hatch, "edgecolor": "white", "linewidth": 0.3}

    def _paled(self, colour: str) -> str:
        """Once the dashes have run out, they come again in a paler colour."""
        strength = 0.25 + 0.75 * 0.55 ** (self.variant // len(_DASHES))
        red, green, blue = 1 - strength * (1 - np.array(to_rgb(colour)))
        return to_hex((red, green, blue))


def styles_of(frame: pd.DataFrame, chains: tuple[ChainSettings, ...]) -> dict[str, Style]:
    """The style of each series, in the legend's order. No two are the same."""
    series = frame.drop_duplicates("Series").to_dict("records")
    if not series[0]["Is_chain"]:
        # Values of a key get colours that no method has.
        colours = map(to_hex, matplotlib.colormaps["viridis"](np.linspace(0.08, 0.85, len(series))))
        return {
            row["Series"]: Style(colour, marker, colour, index % len(_DASHES) * (len(series) > 4))
            for index, (row, colour, marker) in enumerate(zip(series, colours, itertools.cycle(_MARKERS)))
        }
    taken: set[tuple[str, int]] = set()

    def unused(style: Style) -> Style:
        variant = next(number for number in itertools.count(style.variant) if (style.colour, number) not in taken)
        taken.add((style.colour, variant))
        return replace(style, variant=variant)

    # All of the study's chains take their variants first, by name, so that neither the figure nor their order matters.
    by_name = {chain.name: chain for chain in chains}
    first = {name: unused(_style(by_name[name], {})) for name in sorted(by_name, key=lambda name: (len(name), name))}
    styles = {}
    for row in sorted(series, key=lambda row: list(by_name).index(row["chain"])):
        chain = by_name[row["chain"]]
        of_series = frame[frame["Series"] == row["Series"]]
        swept = {key.partition(".")[0]: row[key] for key in _method_keys(of_series)}
        style = _style(chain, swept)
        is_first = style == _style(chain, {}) and chain.name in first
        styles[row["Series"]] = first.pop(chain.name) if is_first else unused(style)
    return styles


def _method_keys(rows: pd.DataFrame) -> list[str]:
    """The swept keys that give these rows one method in place of their chain's."""
    keys = (key for kind in KINDS for key in (kind, f"{kind}.name") if key in rows)
    return [key for key in keys if rows[key].nunique() == 1 and rows[key].notna().all()]


def _style(chain: ChainSettings, swept: dict[str, Any]) -> Style:
    """The codec gives the colour and the upsampler the marker. A method that is alone gives both."""
    names = {kind: method.label for kind, method in chain.methods.items()} | swept
    names = {kind: str(name).rpartition(":")[2].lower() for kind, name in names.items()}
    shown = [names[kind] for kind in ("codec", "upsampler") if names.get(kind, "perfect") != "perfect"]
    variant = _PREDICTOR_VARIANTS.get(names.get("predictor"), len(_PREDICTOR_VARIANTS)) if shown else 0
    shown = ["genie"] if chain.genie else shown or [names.get("predictor", "perfect")]
    (colour, _), (face, marker) = _look(shown[0]), _look(shown[-1])
    return Style(colour, marker, face, 0 if chain.genie else variant)


def _look(method: str) -> tuple[str, str]:
    checksum = zlib.crc32(method.encode())
    return LOOKS.get(method, (_SPARE_COLOURS[checksum % len(_SPARE_COLOURS)], _MARKERS[checksum % len(_MARKERS)]))
