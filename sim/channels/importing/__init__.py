"""Turning other people's channels, in files or arrays, into a channel file."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from csiloop.components import CsiloopError

from ..store import ChannelFile
from .axes import delay_axes, name_axes
from .conversion import Conversion
from .links import RawLink
from .listing import channel_candidates, exported_options
from .options import ARRAYS, ImportOptions, checked_options, preset_values
from .variables import Variable, from_array, open_variables

Named = tuple[str, Variable]


def import_channels(
    downlink: Any, uplink: Any = None, *, out: str | Path, preset: str | None = None, **options: Any
) -> ChannelFile:
    """Writes arrays or tensors to the channel file `out`, and prints what it understood.

    A link is one array, a list with an array for each user, or the tuple (gains, delays). `options` are those of
    `csiloop import`. With no `axes`, such a tuple is taken as Sionna's `(a, tau)`.
    """
    arrays = {key: options.pop(key, None) for key in ARRAYS[2:]}
    for link, given in (("downlink", downlink), ("uplink", uplink)):
        if isinstance(given, tuple) and len(given) == 2:
            given, arrays[f"{link}_delays"] = given
        arrays[link] = given
    if preset is None and "axes" not in options and arrays["downlink_delays"] is not None:
        preset = "sionna"
    defaults = {key: value for key, value in preset_values(preset).items() if key not in ARRAYS}
    named = {key: (key, from_array(array)) for key, array in arrays.items() if array is not None}
    return _convert(named, checked_options(defaults | options), Path(out))


def import_file(path: str | Path, *, out: str | Path, preset: str | None = None, **options: Any) -> ChannelFile:
    """`csiloop import`: writes a MAT, HDF5, npz or npy file's channels to `out`, and prints what it understood.

    `downlink`, `uplink`, `downlink_delays` and `uplink_delays` each name a variable, `OTHER_FILE:VARIABLE` or an npy
    file. The other `options` are the command's.
    """
    path = Path(path)
    with ExitStack() as opened:
        variables = opened.enter_context(open_variables(path))
        values = exported_options(variables) | preset_values(preset)
        if (
            options.get("downlink", values.get("downlink")) != values.get("downlink")
            or values.get("uplink") not in variables
        ):
            # A preset's own uplink goes only with its own downlink, and need not be there.
            values = {key: value for key, value in values.items() if key not in ("uplink", "uplink_delays")}
        values |= options
        if "downlink" not in values:
            values["downlink"] = _only_channel(path, variables)

        def find(name: str) -> Named:
            file, _, inner = name.rpartition(":")
            for other, variable in ((name, None), (file, inner)):
                if name not in variables and Path(other).is_file():
                    others = opened.enter_context(open_variables(Path(other)))
                    return _lookup(Path(other), others, variable or _only_channel(Path(other), others))
            return _lookup(path, variables, name)

        named = {key: find(values.pop(key)) for key in ARRAYS if key in values}
        return _convert(named, checked_options(values), Path(out))


def _only_channel(path: Path, variables: dict[str, Variable]) -> str:
    names = list(variables) if len(variables) == 1 else channel_candidates(variables)
    if len(names) != 1:
        raise CsiloopError(f"name the variable of {path} with --downlink; it holds {', '.join(variables) or 'none'}")
    return names[0]


def _lookup(path: Path, variables: dict[str, Variable], name: str) -> Named:
    def plain(name: str) -> str:
        return name.lower().replace("/", ".").strip(".")

    matches = [name] if name in variables else [known for known in variables if plain(known) == plain(name)]
    if len(matches) != 1:
        raise CsiloopError(f"{path} has no variable {name!r}; it holds {', '.join(variables) or 'none'}")
    return matches[0], variables[matches[0]]


def _convert(named: dict[str, Named], options: ImportOptions, out: Path) -> ChannelFile:
    if out.suffix.lower() not in (".h5", ".hdf5"):
        raise CsiloopError(f"an import writes a channel file, so its name ends in .h5, and {out.name} does not")
    for label, variable in named.values():
        if not variable.is_numeric:
            raise CsiloopError(f"{label} holds {variable.kind}")
        if 0 in variable.shape:
            raise CsiloopError(f"{label} is empty")
    if "downlink" not in named or ("uplink_delays" in named and "uplink" not in named):
        raise CsiloopError("delays need the gains of their link, and every import needs a downlink")

    def link(name: str, axes: str) -> RawLink:
        values = name_axes(*named[name], axes, options.panel.ports)
        # Both links share their delays, unless the uplink has its own.
        delays = named.get(f"{name}_delays") or (named.get("downlink_delays") if values.has("path") else None)
        if delays is None:
            return RawLink(values, None, options)
        if options.delay_axes:
            return RawLink(values, name_axes(*delays, options.delay_axes, options.panel.ports), options)
        return RawLink(values, delay_axes(*delays, values), options)

    downlink = link("downlink", options.axes)
    uplink = link("uplink", options.uplink_axes or options.axes) if "uplink" in named else None
    file, summary = Conversion(downlink, uplink, options).write(out)
    print(summary)
    return file
