"""Listing a file's variables, and suggesting the command that imports it."""

import math
import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from csiloop.components import CsiloopError

from ..base import LinkBudget
from ..store import EXPORT_VERSION as VERSION
from ..store import FORMAT, open_channel_file
from .axes import LAST_AXES, name_axes
from .checks import ACCEPTABLE
from .guessing import SIONNA_ORDERS, candidate_axes
from .options import PRESETS, ImportOptions, as_flags
from .sources import (
    Source,
    channel_names,
    companion_options,
    delay_names,
    find_files,
    is_uplink,
    open_files,
    unnumbered,
)
from .variables import Variables, combine, join_parts, polar

Options = dict[str, Any]

_MOST_SHOWN = 8
_NOTHING = (
    "Nothing here looks like a channel: that is a complex array of two axes or more. If real and imaginary parts share"
    " an axis, name it as in --axes user,reim:port:subcarrier."
)


def default_output(source: Source) -> Path:
    """A name after the file, or after the folder of several."""
    first, *others = find_files(source)
    stem = (first.resolve().parent.name or "channels") if others else first.stem
    return Path(f"{stem}-csiloop.h5" if first.suffix.lower() == ".h5" else f"{stem}.h5")


def describe_file(source: Source) -> str:
    """What `csiloop import FILE` prints."""
    files, given = find_files(source), [source] if isinstance(source, str | Path) else source
    with open_files(files) as variables:
        if {"fingerprint", "users_written"} <= variables.keys() and len(files) == 1:
            file, path = open_channel_file(files[0]), files[0]
            return (
                f"{path} is a channel file already: {len(file):,} users, a {file.panel} panel, {file.carrier.width}"
                f" subcarriers at {file.carrier.spacing_khz:.10g} kHz, {'an' if file.has_uplink else 'no'} uplink.\n"
                f"{file.header.origin}\nUse it with: csiloop run SCENARIO --channels {shlex.quote(str(path))}"
            )
        shapes = {name: str(list(found.shape)) if found.shape else "" for name, found in unnumbered(variables).items()}
        widths = [max(map(len, column), default=0) for column in (shapes, shapes.values())]
        lines = [f"{files[0]} holds:" if len(files) == 1 else f"The {len(files):,} files hold, one in each cell:"] + [
            f"  {name:<{widths[0]}}  {shape:<{widths[1]}}  {variables[name].kind}"
            + ", in cells" * bool(variables[name].cells)
            for name, shape in shapes.items()
        ]
        candidates = [{}] if exported_options(variables) else _named_preset(variables) or _candidates(variables)
    if not candidates:
        return "\n".join([*lines, _NOTHING])
    start, out = shlex.join(["csiloop", "import", *map(str, given)]), {"out": default_output(files)}
    commands = [f"  {start} {as_flags(options | out)}" for options in candidates[:_MOST_SHOWN]]
    advice = "Try this, with the capitals filled in:" if "panel" in candidates[0] else "Try this:"
    if len(candidates) > 1:
        shown = f"the {_MOST_SHOWN} likeliest of {len(candidates)}" if len(candidates) > _MOST_SHOWN else "the"
        what = "variable and its axes" if len({options["downlink"] for options in candidates}) > 1 else "axes"
        advice = f"The {what} are ambiguous. Choose among {shown} candidates, and fill in the capitals:"
    return "\n".join([*lines, "", advice, *commands])


def exported_options(variables: Variables) -> Options:
    """The options that `csiloop generate` wrote into a MAT or npz file of its own."""

    def value(name: str) -> Any:
        item = np.asarray(variables[name].read(())).item()
        return int(item) if isinstance(item, float) and item.is_integer() else item

    marker = variables.get("format")
    if marker is None or marker.kind != "text" or math.prod(marker.shape) != 1 or value("format") != FORMAT:
        return {}
    if value("version") != VERSION:
        raise CsiloopError(f"the file has format version {value('version')}, and this csiloop reads {VERSION}; upgrade")
    arrays = {"downlink": "H_dl", "uplink": "H_ul"}
    if "gains_dl" in variables:
        arrays = {
            "downlink": "gains_dl",
            "uplink": "gains_ul",
            "downlink_delays": "delays_dl",
            "uplink_delays": "delays_ul",
        }
    arrays |= {name: name for name in LinkBudget._fields}
    options: Options = {key: name for key, name in arrays.items() if name in variables}
    options |= {key: value(key) for key in ImportOptions.model_fields if key in variables}
    # The layout of an export is known, so whatever is odd about its channels is meant.
    options["accept"] = ACCEPTABLE
    # Eigenvectors are exported as the channel that has them, which is their conjugate.
    return options | ({"conjugate": True} if options.get("content") == "precoders" else {})


def _named_preset(variables: Variables) -> list[Options]:
    """The preset of a public data set, if the file has its variable in its shape."""
    for preset, columns in (("csinet", 2048), ("dualnet", 2048), ("eigenvectors", 768)):
        found = variables.get(PRESETS[preset]["downlink"])
        if found and found.kind == "real" and found.shape[1:] == (columns,):
            return [{"preset": preset}]
    return []


def _candidates(variables: Variables) -> list[Options]:
    """The options of each plausible reading of the file, the likeliest first."""
    names = channel_names(variables)
    downlinks = [name for name in names if not is_uplink(name)]
    # Variables of one kind and shape cannot be told apart, unless a name says that it is the downlink.
    twins = [name for name in downlinks if _outline(variables, name) == _outline(variables, downlinks[0])]
    candidates = []
    for downlink in [name for name in twins if "dl" in name.lower() or "down" in name.lower()] or twins[:3]:
        uplinks = sorted(
            filter(is_uplink, names), key=lambda name: _outline(variables, name) != _outline(variables, downlink)
        )
        ups = _readings("uplink", uplinks[0], variables) if uplinks else []
        downs, pairs = _readings("downlink", downlink, variables), []
        for down, sizes in downs:
            # The uplink has the same users and ports, and if it has the same shape, the same axes.
            fitting = [up for up, up_sizes in ups if up_sizes == sizes]
            alike = [up for up in fitting if up["axes"] == down["axes"]]
            is_twin = fitting and variables[uplinks[0]].shape == variables[downlink].shape
            pairs += [(down, up) for up in alike or ([fitting[0] | {"axes": down["axes"]}] if is_twin else fitting)]
        candidates += [_command(*pair) for pair in pairs or [(down, {}) for down, _ in downs]]
    return candidates


def _outline(variables: Variables, name: str) -> tuple[str, tuple[int, ...]]:
    return variables[name].kind, variables[name].shape


def _readings(link: str, name: str, variables: Variables) -> list[tuple[Options, tuple[Any, ...]]]:
    """Each plausible reading of one link: its options, and what the other link must have in common with it."""
    options, variable = {link: name} | companion_options(link, name, variables), variables[name]
    if second := options.get(f"{link}_imag"):
        variable = combine(variable, variables[second], join_parts)
    elif second := options.get(f"{link}_phases"):
        variable = combine(variable, variables[second], polar(name, options["gain_unit"], options["phase_unit"]))
    delays = next(iter(delay_names(name, variables)), None)
    readings = []
    for axes in candidate_axes(name, variable, variables[delays] if delays else None):
        layout = name_axes(name, variable, axes, 1)
        paths = {f"{link}_delays": delays} if layout.has("path") else {}
        readings.append(
            (options | paths | {"axes": axes}, (layout.shape[0], layout.shape[3], *map(layout.has, LAST_AXES)))
        )
    return readings


def _command(down: Options, up: Options) -> Options:
    """The options of both links as one command, with capitals for what no file tells."""
    axes, uplink_axes = down["axes"], up.get("axes", down["axes"])
    options = {"downlink": down["downlink"]} | {key: value for key, value in (up | down).items() if key != "axes"}
    if up.get("uplink_delays") == down.get("downlink_delays"):
        options.pop("uplink_delays", None)
    if axes in PRESETS[SIONNA_ORDERS.get(axes, "sionna")]["axes"].split("|") and uplink_axes in SIONNA_ORDERS:
        options = {"preset": SIONNA_ORDERS[axes]} | options
    else:
        options |= {"axes": axes} | ({"uplink_axes": uplink_axes} if uplink_axes != axes else {})
    if options["downlink"].rpartition(".")[2] == "coeff" and "path" in axes:
        options = {"preset": "quadriga-paths"} | options
    if unit := re.search(r"(?<![a-z])[nu]s$", down.get("downlink_delays", "").lower()):
        options["delay_unit"] = unit[0]
    if "delay" in axes:
        options["subcarriers"] = "SUBCARRIERS"
    return options | {"spacing_khz": "KHZ", "panel": "ROWSxCOLUMNS"}
