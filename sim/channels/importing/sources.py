"""Finding variables: in one file or in one file for each user, by their names, and as companions of each other."""

import glob
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from csiloop.components import CsiloopError

from .variables import PART_NAMES, Selection, Variable, Variables, open_variables, stack

Source = str | Path | Sequence[str | Path]

_SUFFIXES = (".mat", ".h5", ".hdf5", ".npz", ".npy")


def natural_key(name: str | Path) -> list[Any]:
    """Sorts ue2 before ue10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def is_uplink(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])h?(ul|up)(?![a-z])|uplink", name.lower()))


def find_files(source: Source) -> list[Path]:
    """The files that paths, folders or patterns stand for, in natural order."""
    files: list[Path] = []
    for path in map(Path, [source] if isinstance(source, str | Path) else source):
        if path.is_dir():
            found = [file for file in path.glob("[!.]*") if file.suffix.lower() in _SUFFIXES]
        else:
            found = [path] if path.exists() else [Path(name) for name in glob.glob(str(path))]
        if not found:
            raise CsiloopError(f"there is no {'MAT, HDF5, npz or npy file in' if path.is_dir() else 'file'} {path}")
        files += found
    if len({is_uplink(f"{file.parent.name}/{file.stem}") for file in files}) > 1:
        raise CsiloopError("these files seem to hold both links; name the downlink's, and give --uplink 'PATTERN'")
    return sorted(files, key=natural_key)


@contextmanager
def open_files(files: list[Path]) -> Iterator[Variables]:
    """The variables of one file, or else those that all files hold, with one cell for each file."""
    if len(files) == 1:
        with open_variables(files[0]) as variables:
            yield _with_series(variables)
        return
    each = [_on_demand(file) for file in files]
    # A lone variable may be named after its user or its file.
    each = [dict(zip(each[0], one.values(), strict=True)) if len(one) == len(each[0]) == 1 else one for one in each]
    common = list(each[0])
    for file, variables in zip(files, each, strict=True):
        if not (common := [name for name in common if name in variables]):
            raise CsiloopError(f"{file} shares no variable with the files before it; name only the users' files")
    yield {name: stack([variables[name] for variables in each]) for name in common}


def _on_demand(file: Path) -> Variables:
    """A file's variables, which open it again to be read, so that thousands of files need not be open at once."""

    def reopening(name: str, variable: Variable) -> Variable:
        def read(selection: Selection) -> np.ndarray:
            with open_variables(file) as variables:
                return variables[name].read(selection)

        return replace(variable, read=read, cells=())

    with open_variables(file) as variables:
        return {name: reopening(name, variable) for name, variable in variables.items()}


def _with_series(variables: Variables) -> Variables:
    """Adds `ue*/H` for three or more numbered variables such as `ue1/H`, with their cells in natural order."""
    series: dict[str, list[Variable]] = {}
    for name in sorted(variables, key=natural_key):
        series.setdefault(series_name(name), []).append(variables[name])
    return variables | {name: stack(members) for name, members in series.items() if len(members) > 2}


def series_name(name: str) -> str:
    return re.sub(r"\d+", "*", name)


def channel_names(variables: Variables) -> list[str]:
    """The variables that may hold a channel: those with both parts first, then by falling size."""

    variables = unnumbered(variables)
    parts = {part for name in variables for part in second_part(name, variables).values()}

    def may_be(name: str, variable: Variable) -> bool:
        if variable.kind == "real" and not second_part(name, variables):
            return len(variable.shape) > 2 and 2 in variable.shape and not (name in parts or _names_delays(name))
        return variable.is_numeric and sum(size > 1 for size in variable.shape) >= 2

    def rank(name: str) -> tuple[bool, int]:
        return variables[name].kind == "real" and not second_part(name, variables), -math.prod(variables[name].shape)

    return sorted((name for name, variable in variables.items() if may_be(name, variable)), key=rank)


def unnumbered(variables: Variables) -> Variables:
    """The variables, less the members of a series."""
    return {
        name: found
        for name, found in variables.items()
        if name == series_name(name) or series_name(name) not in variables
    }


def second_part(name: str, variables: Variables) -> dict[str, str]:
    """{"imag" or "phases": its name} if another variable seems to complete this real one."""
    variable, lower = variables[name], name.lower()
    if variable.kind != "real" or _names_delays(name):
        return {}
    twins = {
        lower[: match.start()] + imag + lower[match.end() :]
        for real, imag in PART_NAMES
        for match in re.finditer(real, lower)
    }
    for other, found in variables.items():
        if other != name and (found.kind, found.shape) == ("real", variable.shape):
            if other.lower() in twins:
                return {"imag": other}
            is_gain = re.search("gain|amp|mag|abs|pow|db", lower.rpartition(".")[2])
            if is_gain and re.search("ph|arg|ang", other.lower()) and is_uplink(other) == is_uplink(name):
                return {"phases": other}
    return {}


def delay_names(name: str, variables: Variables) -> list[str]:
    """The variables that may hold the delays of these gains: by their names, or else by their tiny values."""

    def may_be(other: str, variable: Variable) -> bool:
        rest = iter(variables[name].shape)
        sizes = [size for size in variable.shape if size > 1]
        if other == name or variable.kind != "real" or not sizes or not all(size in rest for size in sizes):
            return False
        if re.search("spread|rms|gain|amp|mag|pow|loss|noise|time|^t$", other.lower()) and not _names_delays(other):
            return False
        if _names_delays(other):
            return True
        first = np.nan_to_num(variable.read((slice(0, 4),)))
        return (first.min() == 0 or (first.min() > 0 and len(sizes) > 1)) and 1e-9 < first.max() < 1e-4

    names = [other for other, variable in unnumbered(variables).items() if may_be(other, variable)]
    names = [other for other in names if _names_delays(other)] or names
    return [other for other in names if is_uplink(other) == is_uplink(name)] or names * is_uplink(name)


def _names_delays(name: str) -> bool:
    return bool(re.search("tau|delay|toa|tof|arrival", name.lower())) and not re.search("spread|rms|ang", name.lower())


def companion_options(link: str, name: str, variables: Variables) -> dict[str, str]:
    """The options that would add a real variable's imaginary parts or phases to `link`."""
    part = second_part(name, variables)
    options = {f"{link}_{key}": other for key, other in part.items()}
    if "phases" in part:
        gains, phases = (variables[each].read((slice(0, 16),)) for each in (name, part["phases"]))
        in_db = "db" in name.lower() or (gains < 0).any() or np.nanmedian(gains) > 20
        options["gain_unit"] = "db" if in_db else "power" if "pow" in name.lower() else "amplitude"
        options["phase_unit"] = "deg" if np.nanmax(np.abs(phases)) > 7 else "rad"
    return options
