"""Turning other people's channels, in files or arrays, into a channel file."""

import functools
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from csiloop.components import CsiloopError

from ..base import Link, LinkBudget
from ..store import ChannelFile
from .axes import Layout, delay_axes, name_axes
from .conversion import Conversion
from .links import RawLink
from .listing import exported_options
from .options import ARRAYS, ImportOptions, as_flags, checked_options, preset_values
from .sources import Source, channel_names, companion_options, delay_names, find_files, open_files, unnumbered
from .variables import Variable, Variables, combine, from_array, join_parts, polar

Named = tuple[str, Variable]


def import_channels(
    downlink: Any,
    uplink: Any = None,
    *,
    out: str | Path,
    preset: str | None = None,
    picture: str | Path | None = None,
    **options: Any,
) -> ChannelFile:
    """Writes arrays or tensors to the channel file `out`, and prints what it understood.

    A link is one array, a list with an array for each user, or the tuple (gains, delays). `options` are those of
    `csiloop import`. With no `axes`, such a tuple is taken as Sionna's `(a, tau)`.
    """
    arrays = {key: options.pop(key, None) for key in ARRAYS}
    for link, given in (("downlink", downlink), ("uplink", uplink)):
        if isinstance(given, tuple) and len(given) == 2:
            given, arrays[f"{link}_delays"] = given
        arrays[link] = given
    if preset is None and "axes" not in options and arrays["downlink_delays"] is not None:
        preset = "sionna"
    defaults = {key: value for key, value in preset_values(preset, options).items() if key not in ARRAYS}
    named = {key: (key, from_array(array)) for key, array in arrays.items() if array is not None}
    return _convert(named, checked_options(defaults | options), Path(out), picture, hints={}, read_order=[])


def import_file(
    path: Source, *, out: str | Path, preset: str | None = None, picture: str | Path | None = None, **options: Any
) -> ChannelFile:
    """`csiloop import`: writes the channels of MAT, HDF5, npz or npy files to `out`, and prints what it understood.

    `path` is one file; or a list, folder or pattern with one file for each user. The options that stand for arrays,
    such as `downlink`, each name a variable, `OTHER_FILE:VARIABLE` or a file. The other `options` are the command's.
    """
    with ExitStack() as opened:
        read_order = []

        @functools.cache
        def open_source(*source: str | Path) -> tuple[str, Variables]:
            files = find_files(source)
            label = ", ".join(map(str, files if len(files) < 4 else [*files[:2], "…", files[-1]]))
            if len(files) > 1:
                read_order.append(f"{len(files):,} files, in natural order: {label}")
            return label, opened.enter_context(open_files(files))

        label, variables = open_source(*([path] if isinstance(path, str | Path) else path))
        values = _defaults(variables, preset, options) | options
        values.setdefault("downlink", "")
        named: dict[str, Named] = {}
        hints: dict[str, str] = {}
        for key in ARRAYS:
            if (name := values.pop(key, None)) is None:
                continue
            name, home = str(name), (label, variables)
            file, _, inner = name.rpartition(":")
            for other, variable in ((name, ""), (file, inner)):
                if other and not _matches(variables, name) and (Path(other).exists() or _is_pattern(other)):
                    name, home = variable, open_source(other)
                    break
            name = _lookup(*home, name)
            named[key] = name, home[1][name]
            if key in ("downlink", "uplink"):
                hints |= companion_options(key, name, home[1])
                hints |= {f"{key}_delays": delays for delays in delay_names(name, home[1])[:1]}
            if "*" in name:
                read_order.append(f"the variables {name}, in natural order")
        return _convert(named, checked_options(values), Path(out), picture, hints, read_order)


def _defaults(variables: Variables, preset: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """The options of a preset, or those that csiloop exported with the file."""
    is_response = str(options.get("downlink")).lower().startswith("h") and "downlink_delays" not in options
    if preset == "sionna" and is_response and "tau" not in variables:
        preset = "sionna-response"
    values = exported_options(variables) | preset_values(preset, options)
    # A preset's own uplink goes only with its own downlink, and need not be there.
    own_downlink = options.get("downlink", values.get("downlink")) == values.get("downlink")
    if own_downlink and values.get("uplink") in variables:
        return values
    of_uplink = ("uplink", "uplink_delays", "uplink_sinr_db", "uplink_headroom_db")
    return {key: value for key, value in values.items() if key not in of_uplink}


def _is_pattern(name: str) -> bool:
    return ("*" in name or "?" in name) and ":" not in name[2:]


def _matches(variables: Variables, name: str) -> list[str]:
    def plain(name: str) -> str:
        return name.lower().replace("/", ".").strip(".")

    return [name] if name in variables else [known for known in variables if plain(known) == plain(name)]


def _lookup(label: str, variables: Variables, name: str) -> str:
    """The variable of that name, in any letter case. With no name, the only one that can be a channel."""
    matches = _matches(variables, name) if name else channel_names(variables) if len(variables) > 1 else [*variables]
    if len(matches) != 1:
        problem = f"{label} has no variable {name!r}" if name else f"name the variable of {label} with --downlink"
        raise CsiloopError(f"{problem}; it holds {', '.join(unnumbered(variables)) or 'none'}")
    return matches[0]


def _convert(
    named: dict[str, Named],
    options: ImportOptions,
    out: Path,
    picture: str | Path | None,
    hints: dict[str, str],
    read_order: list[str],
) -> ChannelFile:
    """`hints` are options that the file's other variables suggest, for the line that stops an import."""
    if out.suffix.lower() not in (".h5", ".hdf5"):
        raise CsiloopError(f"an import writes a channel file, so its name ends in .h5, and {out.name} does not")
    for key, (label, variable) in named.items():
        if not variable.is_numeric:
            raise CsiloopError(f"{label} holds {variable.kind}")
        if 0 in variable.shape:
            raise CsiloopError(f"{label} is empty")
        if key.partition("_")[0] not in named:
            raise CsiloopError(f"{key} needs the {key.partition('_')[0]} itself")
    if "downlink" not in named:
        raise CsiloopError("every import needs a downlink")
    downlink = _link("downlink", named, options, hints, None)
    links = [downlink, _link("uplink", named, options, hints, downlink.delays)] if "uplink" in named else [downlink]
    conversion = Conversion(links, options, hints, _budget(named, downlink.values.shape[0]))
    conversion.findings.read_order = read_order
    file, summary = conversion.write(out, Path(picture) if picture else None)
    print(summary)
    return file


def _budget(named: dict[str, Named], users: int) -> dict[str, np.ndarray]:
    """The fields of the users' `LinkBudget` that were given, each [user]."""
    budget = {}
    for key in named.keys() & LinkBudget._fields:
        label, variable = named[key]
        if variable.kind != "real" or not math.prod(variable.shape) == max(variable.shape, default=1) == users:
            raise CsiloopError(f"{label} should hold one real number in dB for each of the {users:,} users")
        budget[key] = np.ravel(variable.read((slice(None),) * bool(variable.shape))).astype(float)
    for link in ("downlink", "uplink"):
        if budget and link in named and f"{link}_sinr_db" not in budget:
            raise CsiloopError(f"each link needs its users' SINRs if one has them; give --{link}-sinr-db")
    return dict(sorted(budget.items()))


def _link(
    name: Link, named: dict[str, Named], options: ImportOptions, hints: dict[str, str], shared_delays: Layout | None
) -> RawLink:
    """The link under the one choice of axes that fits. A preset may give several, separated by "|"."""
    label, variable = _complex_values(name, named, options, hints)
    choices = ((name == "uplink" and options.uplink_axes) or options.axes).split("|")
    fitting, errors = {}, {}
    for axes in choices:
        try:
            values = name_axes(label, variable, axes, options.panel.ports)
            delays = shared_delays if values.has("path") else None
            if (given := named.get(f"{name}_delays")) and options.delay_axes:
                delays = name_axes(*given, options.delay_axes, options.panel.ports)
            elif given:
                delays = delay_axes(*given, values)
            fitting[axes] = RawLink(name, values, delays, options)
        except CsiloopError as error:
            errors[axes] = error
    if not fitting:
        raise errors[min(errors, key=lambda axes: abs(axes.count(",") + 1 - len(variable.shape)))]
    # Choices that differ only in axes of length 1 read the same values.
    if len({tuple(axis for axis in link.values.axes if axis.size > 1) for link in fitting.values()}) > 1:
        flag = "--uplink-axes" if name == "uplink" else "--axes"
        raise CsiloopError(f"the axes of {label} are ambiguous; give {flag} {f' or {flag} '.join(fitting)}")
    return fitting.popitem()[1]


def _complex_values(link: Link, named: dict[str, Named], options: ImportOptions, hints: dict[str, str]) -> Named:
    """The link's variable, joined with the one that holds its imaginary parts or its phases."""
    label, variable = named[link]
    seconds = [key for key in (f"{link}_imag", f"{link}_phases") if key in named]
    if not seconds:
        if f"{link}_imag" in hints:
            flags = as_flags({f"{link}_imag": hints[f"{link}_imag"]})
            raise CsiloopError(f"{label} holds only real parts; give the imaginary ones with {flags}, and no reim axis")
        if options.gain_unit and not any(key.endswith("_phases") for key in named):
            raise CsiloopError(f"--gain-unit is for gains whose phases are given apart; add --{link}-phases")
        return label, variable
    other, second = named[seconds[0]]
    if len(seconds) > 1 or not variable.kind == second.kind == "real" or variable.shape != second.shape:
        raise CsiloopError(f"{label} and {other} must be real, of one shape, and the {link}'s only two parts")
    if seconds[0].endswith("_imag"):
        return f"{label} + j·{other}", combine(variable, second, join_parts)
    if not (options.gain_unit and options.phase_unit):
        raise CsiloopError(f"--{link}-phases needs --gain-unit amplitude, power or db, and --phase-unit rad or deg")
    join = polar(label, options.gain_unit, options.phase_unit)
    return f"{label} with phases {other}", combine(variable, second, join)
