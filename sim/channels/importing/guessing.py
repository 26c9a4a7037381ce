"""Which names a variable's axes may have, judged from its shape and from a sample of its values.

Each name on each axis has a cost, which is 0 where the axis is typical of that name. An order's cost is their sum, plus
a charge if nobody is known to use it. Every order within a margin of the cheapest remains a candidate.
"""

import itertools
import math

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import power

from .axes import LAST_AXES, delay_axes, name_axes
from .options import PRESETS
from .variables import Variable, join_parts

_MARGIN, _UNUSUAL, _NEVER = 3, 2, 99
_WINDOW, _ENTRIES = 64, 2**22
# Orders in common use, where n is a subcarrier, delay or path axis. Real data may add reim last or second.
_USUAL = (
    *("user,time,rx,port,n", "user,rx,port,n", "user,port,n", "rx,port,n", "port,n", "n,port", "rx,port,n,user"),
    *("n,time,rx,port", "n,time,rx,port,user", "user,n,rx,port", "rx,port,n,time", "rx,port,n,time,user"),
    "user,rx,port,n,time",
)
SIONNA_ORDERS = {
    axes: preset for preset in ("sionna", "sionna-response") for axes in PRESETS[preset]["uplink_axes"].split("|")
}


def candidate_axes(label: str, variable: Variable, delays: Variable | None) -> list[str]:
    """The plausible values of `--axes`, the likeliest first. Those with a path axis fit the `delays`."""
    shape, values, costs = variable.shape, _sample(variable), {}
    for reim in [axis for axis, size in enumerate(shape) if size == 2] if variable.kind == "real" else [-1]:
        joined = values if reim < 0 else np.expand_dims(join_parts(*np.moveaxis(values, reim, 0)), reim)
        each = [
            _costs(joined, axis, size, label.lower()) if axis != reim else {"reim": 0}
            for axis, size in enumerate(shape)
        ]
        if variable.cells:
            each[0] = {"user": 0}
        for names in itertools.product(*each):
            roles = ["port" if name == "angle" else "n" if name in LAST_AXES else name for name in names]
            if roles.count("port") == roles.count("n") == 1 and roles.count("rx") < 2 and roles.count("time") < 2:
                text, charge = _spelling(names, roles, shape)
                cost = charge + sum(cost[name] for cost, name in zip(each, names, strict=True))
                cost += _path_cost(text, variable, delays) if "path" in names else 0
                cost += _MARGIN * bool(delays and "delay" in names)
                costs[text] = cost
    ranked = sorted((text for text, cost in costs.items() if cost < _NEVER), key=costs.__getitem__)
    # If even the best order fits badly, the data tells less.
    return [text for text in ranked if costs[text] < costs[ranked[0]] + _MARGIN + min(1.5, costs[ranked[0]] / 2)]


def _spelling(names: tuple[str, ...], roles: list[str], shape: tuple[int, ...]) -> tuple[str, float]:
    """The axes as text, and the charge for their order. Axes of length 1 are named as in a usual order, if one fits."""
    for text in SIONNA_ORDERS:
        usual = text.replace("gnb", "user").split(",")
        if len(usual) == len(names) and all(name in ("_", each) for name, each in zip(names, usual, strict=True)):
            return text, 0
    for text in _USUAL:
        usual = text.split(",")
        for order in ([*usual, "reim"], [usual[0], "reim", *usual[1:]]) if "reim" in names else [usual]:
            if len(order) == len(roles) and all(
                role == each or (role == "_" and each in ("user", "time", "rx"))
                for role, each in zip(roles, order, strict=True)
            ):
                return ",".join(each if name == "_" else name for name, each in zip(names, order, strict=True)), 0
    return ",".join(names), _UNUSUAL + 1.5 * max(0, roles.count("user") - 1) + (len(names) > 5)


def _costs(values: np.ndarray, axis: int, size: int, label: str) -> dict[str, float]:
    """The cost of each name that this axis can have."""
    if size == 1:
        return {"_": 0}
    values = np.moveaxis(values, axis, 0)
    phases = (values / np.maximum(np.abs(values), 1e-300)).astype(np.complex64)
    products = phases[1:] * phases[:-1].conj()
    # Subcarriers and snapshots change little from one to the next.
    smooth = products.sum() / max(1, np.count_nonzero(products))
    # Taps, paths and beams differ in strength, as users do through their path loss.
    powers = power(values).reshape(len(values), -1)
    powers = powers[:, powers.any(axis=0)]
    uneven = _ramp(np.mean(np.median(powers, axis=0) / powers.mean(axis=0)), 0.5, 0.25) if powers.size else 0
    # Only from one user to the next do the directions and the delays change.
    strangers = _ramp(_kinship(phases), 0.8, 0.55)
    is_smooth, is_round = _ramp(abs(smooth) * (smooth.real > 0), 0.3, 0.7), size % 12 == 0 or size.bit_count() == 1
    is_panel = size <= 1024 and (size.bit_count() == 1 or (size % 3 == 0 and (size // 3).bit_count() == 1))
    panel = (
        (0 if is_panel and size >= 8 else 1 if size == 4 else 2.5)
        + 1.5 * (size > 256)
        + 2 * _ramp(abs(smooth), 0.8, 0.95)
    )
    costs = {
        "user": 2 * (1 - strangers) * (1 - uneven) + 4 * _ramp(smooth.real, 0.4, 0.8),
        "time": 2 * _ramp(smooth.real, 0.4, 0.1) + 3 * strangers + 1.5 * (size > 32) + uneven,
        "rx": 3 * strangers + 1.5 * (size not in (2, 4)) + _ramp(smooth.real, 0.6, 0.9) + uneven
        if size <= 8
        else _NEVER,
        "port": panel + 3 * strangers + 2 * uneven + 3 * ("ang" in label or "beam" in label),
        "angle": panel + 2 * strangers + 4 - 3 * uneven - 3 * ("ang" in label or "beam" in label),
        "subcarrier": 3 * (1 - is_smooth)
        + 2 * uneven
        + 2 * (size < 48)
        + 2 * (size < 12)
        + 0.5 * (not is_round)
        + 3 * ("delay" in label),
        "delay": 5
        - 3 * uneven
        + 2 * is_smooth
        + 2 * (size < 12)
        - 2 * any(word in label for word in ("delay", "tap", "time", "cir")),
        "path": 0,
    }
    return {name: cost for name, cost in costs.items() if cost < _NEVER}


def _path_cost(text: str, gains: Variable, delays: Variable | None) -> float:
    """Paths need delays of their shape, which are usually sorted."""
    try:
        layout = delays and delay_axes("", delays, name_axes("", gains, text, 1))
    except CsiloopError:
        return _NEVER
    if not layout or not layout.has("path"):
        return _NEVER
    steps = np.diff(layout.read(slice(0, min(16, layout.shape[0]))))
    return 0 if np.sum(steps < 0) < 0.25 * np.sum(steps > 0) else 2


def _kinship(values: np.ndarray) -> float:
    """How alike neighbours along the first axis are in their spectra along the other axes, from 0 to 1."""
    likeness = [1.0]
    for axis in (axis for axis in range(1, values.ndim) if values.shape[axis] >= 8):
        # Half of the ports hold one polarisation, whose directions are the same for all UE antennas.
        half = np.moveaxis(values, axis, -1)[..., : max(8, values.shape[axis] // 2)]
        spectra = power(np.fft.fft(half)).reshape(len(values), -1, half.shape[-1]).sum(axis=1)
        spectra = spectra[spectra.any(axis=1)]
        spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
        likeness += [float((spectra[1:] * spectra[:-1]).sum(axis=1).mean())] if len(spectra) > 1 else []
    return min(likeness)


def _sample(variable: Variable) -> np.ndarray:
    """A bounded block of the values, from the strongest stretch of each long axis."""
    shape = variable.shape
    longest = 0 if variable.cells else int(np.argmax(shape))
    count = min(shape[longest], max(8, _ENTRIES * shape[longest] // math.prod(shape)))
    start = (shape[longest] - count) // 3
    values = variable.read((*[slice(None)] * longest, slice(start, start + count)))
    values = np.nan_to_num(values.astype(np.result_type(values.dtype, float)), posinf=0, neginf=0)
    values = values / (np.abs(values).max() or 1)
    for axis in np.argsort(values.shape)[::-1]:
        if values.shape[axis] > _WINDOW:
            powers = power(values).sum(axis=tuple(other for other in range(values.ndim) if other != axis))
            first = np.convolve(powers, np.ones(_WINDOW), "valid").argmax()
            values = values.take(range(first, first + _WINDOW), axis)
    return values


def _ramp(value: float, zero: float, one: float) -> float:
    """0 at `zero` and 1 at `one`, with a straight line between."""
    return float(np.clip((value - zero) / (one - zero), 0, 1))
