"""Listing a file's variables, and suggesting the command that imports it."""

import math
import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from csiloop.components import CsiloopError

from ..store import EXPORT_VERSION as VERSION
from ..store import FORMAT, open_channel_file
from .options import PRESETS, ImportOptions
from .variables import Variable, open_variables

# Orders in common use. They only seed a suggestion, which the user must check.
_USUAL_AXES = (
    "user,time,rx,port,n",
    "user,rx,port,n",
    "user,n,rx,port",
    "rx,port,n,user",
    "user,port,n",
    "rx,port,n,time,user",
    "user,rx,port,n,reim",
    "user,port,n,reim",
    "user,reim,port,n",
    "port,n",
    "n,port",
)
_LIMITS = {"rx": (1, 8), "port": (2, 512), "n": (2, math.inf), "reim": (2, 2)}


def default_output(path: Path) -> Path:
    return Path(f"{path.stem}-csiloop.h5" if path.suffix.lower() == ".h5" else f"{path.stem}.h5")


def describe_file(path: Path) -> str:
    """What `csiloop import FILE` prints."""
    with open_variables(path) as variables:
        if {"fingerprint", "users_written"} <= variables.keys():
            file = open_channel_file(path)
            return (
                f"{path} is a channel file already: {len(file):,} users, a {file.panel} panel, {file.carrier.width}"
                f" subcarriers at {file.carrier.spacing_khz:.10g} kHz, {'an' if file.has_uplink else 'no'} uplink.\n"
                f"{file.header.origin}\nUse it with: csiloop run SCENARIO --channels {shlex.quote(str(path))}"
            )
        shapes = {name: str(list(variable.shape)) if variable.shape else "" for name, variable in variables.items()}
        widths = [max(map(len, column), default=0) for column in (shapes, shapes.values())]
        lines = [f"{path} holds:"] + [
            f"  {name:<{widths[0]}}  {shapes[name]:<{widths[1]}}  {variable.kind}{', in cells' * variable.cell}"
            for name, variable in variables.items()
        ]
        options = _preset_options(variables) or _likely_options(variables)
        is_export = bool(exported_options(variables))
    if not options:
        return "\n".join([*lines, "Nothing here looks like a channel: that is a complex array of two axes or more."])
    words = ["csiloop", "import", str(path)]
    for key, value in (({} if is_export else options) | {"out": default_output(path)}).items():
        words += ["--" + key.replace("_", "-"), str(value)]
    advice = "Try this. A shape does not tell its axes, so check their order, and fill in the capitals:"
    return "\n".join([*lines, "", advice if "ROWSxCOLUMNS" in words else "Try this:", "  " + shlex.join(words)])


def exported_options(variables: dict[str, Variable]) -> dict[str, Any]:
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
    options = {key: name for key, name in arrays.items() if name in variables}
    options |= {key: value(key) for key in ImportOptions.model_fields if key in variables}
    # Eigenvectors are exported as the channel that has them, which is their conjugate.
    return options | ({"conjugate": True} if options.get("content") == "precoders" else {})


def channel_candidates(variables: dict[str, Variable]) -> list[str]:
    """The variables that may hold a channel, the largest first."""

    def may_be(variable: Variable) -> bool:
        if variable.kind == "real":
            return len(variable.shape) > 2 and 2 in variable.shape and not variable.cell
        return variable.kind == "complex" and sum(size > 1 for size in variable.shape) >= 2

    names = [name for name, variable in variables.items() if may_be(variable)]
    return sorted(names, key=lambda name: (variables[name].kind != "complex", -math.prod(variables[name].shape)))


def _preset_options(variables: dict[str, Variable]) -> dict[str, Any]:
    for name, preset in PRESETS.items():
        needed = [preset[key] for key in ("downlink", "downlink_delays") if key in preset]
        if needed and all(variable in variables for variable in needed):
            return {"preset": name} | ({} if "panel" in preset else {"spacing_khz": "KHZ", "panel": "ROWSxCOLUMNS"})
    return {}


def _likely_options(variables: dict[str, Variable]) -> dict[str, Any]:
    def is_uplink(name: str) -> bool:
        return bool(re.search(r"(?<![a-z])h?(ul|up)(?![a-z])|uplink", name.lower()))

    channels = channel_candidates(variables)
    delays = [
        name for name, found in variables.items() if found.kind == "real" and re.search("tau|delay", name.lower())
    ]
    delays = [name for name in delays if name not in channels and "spread" not in name.lower()]
    options: dict[str, str] = {}
    for suffix, names in (("", channels), ("_delays", delays)):
        for name in names:
            options.setdefault(("uplink" if is_uplink(name) else "downlink") + suffix, name)
    if "downlink" not in options:
        return {}
    downlink = variables[options["downlink"]]
    last = (
        "path" if "downlink_delays" in options else "delay" if "delay" in options["downlink"].lower() else "subcarrier"
    )
    axes = [f"AXIS{index + 1}" for index in range(len(downlink.shape))]
    for usual in reversed([text.split(",") for text in _USUAL_AXES]):
        limits = (_LIMITS.get(name, (1, math.inf)) for name in usual)
        fits = all(low <= size <= high for (low, high), size in zip(limits, downlink.shape, strict=False))
        if fits and len(usual) == len(axes) and ("reim" in usual) == (downlink.kind == "real"):
            axes = [last if name == "n" else name for name in usual]
    if "ang" in options["downlink"].lower():
        axes = ["angle" if name == "port" else name for name in axes]
    return options | {"axes": ",".join(axes), "spacing_khz": "KHZ", "panel": "ROWSxCOLUMNS"}
