"""From a variable's own axes, as the user names them, to [user, time, rx, port, n]. Nothing is guessed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from csiloop.components.core.errors import CsiloopError, unknown_name

from .variables import Variable, join_parts

LAST_AXES = ("subcarrier", "delay", "path")
_ORDER = ("_", "reim", "user", "gnb", "time", "rx", "port", "angle", *LAST_AXES)
_SYNONYMS = {
    **dict.fromkeys(("sample", "batch", "ue"), "user"),
    **dict.fromkeys(("snapshot", "slot"), "time"),
    **dict.fromkeys(("frequency", "subband"), "subcarrier"),
    **{"layer": "rx", "tx": "port", "beam": "angle", "tap": "delay", "re/im": "reim", "1": "_"},
}


class Axis(NamedTuple):
    """A named axis. `source` is the variable's axis that holds it, alone or packed with others."""

    name: str
    size: int
    source: int


@dataclass(frozen=True)
class Layout:
    """A variable with named axes. Axes of one name merge, the first running slowest; `gnb` merges into `user`."""

    label: str
    variable: Variable
    axes: tuple[Axis, ...]

    def __str__(self) -> str:
        return f"{self.label} [{', '.join(f'{axis.name} {axis.size}' for axis in self.axes)}]"

    def has(self, name: str) -> bool:
        return any(axis.name == name for axis in self.axes)

    def size(self, *names: str) -> int:
        return math.prod(axis.size for axis in self.axes if axis.name in names)

    @property
    def shape(self) -> tuple[int, ...]:
        """[user, time, rx, port or angle, n]."""
        return tuple(self.size(*names) for names in (("user", "gnb"), ("time",), ("rx",), ("port", "angle"), LAST_AXES))

    def read(self, users: slice) -> np.ndarray:
        """Some users, in `shape`'s order. A variable with one user gives that one for any."""
        order = sorted(range(len(self.axes)), key=lambda index: _ORDER.index(self.axes[index].name))
        long = [index for index in order if self.axes[index].name in ("user", "gnb") and self.axes[index].size > 1]
        sizes, first, selection = [axis.size for axis in self.axes], 0, []
        if long:
            _, size, source = self.axes[long[0]]
            # Users can be sliced out unless another axis is packed outside theirs.
            if all(axis.size == 1 for axis in self.axes[: long[0]] if axis.source == source):
                inner, stride = self.shape[0] // size, self.variable.shape[source] // size
                rows = range(users.start // inner, -(-users.stop // inner))
                selection = [*[slice(None)] * source, slice(rows.start * stride, rows.stop * stride)]
                sizes[long[0]], first = len(rows), rows.start * inner
        values = self.variable.read(tuple(selection)).reshape(sizes).transpose(order)
        values = values.reshape(self.size("reim"), -1, *self.shape[1:])
        values = values[:, users.start - first : users.stop - first] if long else values
        if self.has("reim"):
            return join_parts(*values)
        return np.ascontiguousarray(values[0], np.result_type(values.dtype, np.float32))


def name_axes(label: str, variable: Variable, text: str, ports: int) -> Layout:
    """Names the axes in the order of `text`, as in "user,rx,port,subcarrier". "reim:angle:delay=32" unpacks one."""
    groups = [[_parse(word) for word in group.split(":")] for group in text.split(",")]
    names_users = any(name == "user" for group in groups for name, _ in group)
    if variable.cells and (not names_users or len(groups) == len(variable.shape) - 1):
        groups.insert(0, [("user", None)])
    shape, described = variable.shape, f"{label} has shape {list(variable.shape)}"
    if variable.matlab:
        shape = (*shape, *[1] * len(groups))[: max(len(groups), len(np.trim_zeros(np.array(shape) - 1, "b")))]
    if len(shape) != len(groups):
        raise CsiloopError(
            f"{described}, so it needs {len(shape)} axes, and {text!r} names {len(groups)}; check --axes"
        )

    axes, usual = [], {"reim": 2, "_": 1}
    for source, (group, length) in enumerate(zip(groups, shape, strict=True)):
        known = usual | ({"port": ports, "angle": ports} if len(group) > 1 else {})
        sizes = [size or known.get(name) for name, size in group]
        rest, remainder = divmod(length, math.prod(size or 1 for size in sizes))
        if remainder or sizes.count(None) > 1 or (None not in sizes and rest != 1):
            wanted = " × ".join(f"{name} {size or '?'}" for (name, _), size in zip(group, sizes, strict=True))
            raise CsiloopError(f"{described}, and its axis of {length} does not unpack into {wanted}; check --axes")
        axes += [Axis(name, size or rest, source) for (name, _), size in zip(group, sizes, strict=True)]
    return _checked(Layout(label, variable, tuple(axes)))


def delay_axes(label: str, variable: Variable, gains: Layout) -> Layout:
    """Names the delays' axes: those of the gains, less the antennas or the snapshots or both."""
    lengths = [(source, size) for source, size in enumerate(variable.shape) if size > 1]
    for without in (("rx", "port", "time"), ("rx", "port"), ("time",), ()):
        kept = [axis for axis in gains.axes if axis.size > 1 and axis.name not in ("reim", *without)]
        if [axis.size for axis in kept] == [size for _, size in lengths]:
            axes = (Axis(axis.name, size, source) for axis, (source, size) in zip(kept, lengths, strict=True))
            return _checked(Layout(label, variable, tuple(axes)))
    raise CsiloopError(f"{label} has shape {list(variable.shape)}, which does not go with {gains}; give --delay-axes")


def _parse(word: str) -> tuple[str, int | None]:
    name, _, size = (part.strip().lower() for part in word.partition("="))
    for spelling in (name, name.removesuffix("s")):
        if (known := _SYNONYMS.get(spelling, spelling)) in _ORDER:
            if size and not (size.isdecimal() and int(size)):
                raise CsiloopError(f"the size in the axis {word!r} is not a positive whole number")
            return known, int(size) if size else None
    raise unknown_name("axis", name, _ORDER)


def _checked(layout: Layout) -> Layout:
    if layout.size("reim") > 2 or layout.size("_") > 1 or (layout.has("reim") and layout.size("reim") != 2):
        raise CsiloopError(f"{layout} can have one reim axis, of length 2, and _ stands for an axis of length 1")
    if layout.has("reim") and layout.variable.kind == "complex":
        raise CsiloopError(f"{layout} is complex already, so it has no reim axis")
    if sum(map(layout.has, LAST_AXES)) > 1 or (layout.has("port") and layout.has("angle")):
        raise CsiloopError(f"{layout} can have only one of port and angle, and one of {', '.join(LAST_AXES)}")
    for axis in layout.axes:
        if axis.source in layout.variable.ragged and axis.name != "path":
            raise CsiloopError(f"the cells of {layout} differ in their {axis.name} axis; only path counts may differ")
    return layout
