"""Which names a variable's axes may have, judged from its shape and from a sample of its values.

Each name on each axis has a cost, which is 0 where the axis is typical of that name. An order's cost is their sum, plus
a charge if nobody is known to use it. Every order within a margin of the cheapest remains a candidate.
"""

import itertools
import math
import re

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import power

from .axes import LAST_AXES, delay_axes, name_axes
from .options import PRESETS
from .variables import Variable, join_parts

_MARGIN, _UNUSUAL, _NEVER = 3, 2, 99
_WINDOW, _ENTRIES = 64, 2**20
# Orders in common use, where n is a subcarrier, delay or path axis. Real data may add reim last or second.
_USUAL = (
    *("user,time,rx,port,n", "user,rx,port,n", "user,port,n", "rx,port,n", "port,n", "n,port", "rx,port,n,user"),
    *("n,time,rx,port", "n,time,rx,port,user", "user,n,rx,port", "rx,port,n,time", "rx,port,n,time,user"),
    "user,rx,port,n,time",
)
# The cost of a name for each trait that an axis has. `_traits` describes them.
_PANEL = {"odd panel": 2.5, "huge": 1.5, "very smooth": 2}
_COSTS: dict[str, dict[str, float]] = {
    "user": {"alike": 2, "steady": 4, "pair": 1.75},
    "time": {"restless": 2, "strangers": 3, "long": 1.5, "pair": 2, "uneven": 1},
    "rx": {"strangers": 3, "odd UE": 1.5, "no UE": _NEVER, "very steady": 1, "uneven": 1},
    "port": _PANEL | {"strangers": 3, "uneven": 2, "named beams": 3},
    "angle": _PANEL | {"any": 4, "strangers": 2, "uneven": -3, "named beams": -3},
    "subcarrier": {"any": 3, "smooth": -3, "uneven": 2, "short": 2, "tiny": 2, "odd band": 0.5, "named taps": 2},
    "delay": {"any": 5, "uneven": -3, "smooth": 2, "tiny": 2, "named taps": -2},
    "path": {"very smooth": 3},
}
SIONNA_ORDERS = {
    axes: preset for preset in ("sionna", "sionna-response") for axes in PRESETS[preset]["uplink_axes"].split("|")
}


def candidate_axes(label: str, variable: Variable, delays: Variable | None) -> list[str]:
    """The plausible values of `--axes`, the likeliest first. Those with a path axis fit the `delays`."""
    shape, values, costs, charges = variable.shape, _sample(variable), {}, {}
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
                costs[text], charges[text] = cost, charge
    ranked = sorted((text for text, cost in costs.items() if cost < _NEVER), key=costs.__getitem__)
    if not ranked:
        return []
    # If even the best order is unusual or fits badly, the data tells less.
    margin = _MARGIN + (2 if charges[ranked[0]] else np.clip(costs[ranked[0]] - 2, 0, 2))
    candidates = [text for text in ranked if costs[text] < costs[ranked[0]] + margin]
    # A few users in one direction look just like the antennas of a lone user.
    best = dict(zip(ranked[0].split(","), shape, strict=True))
    if best.get("user", 1) == 1 and best.get("rx", 1) > 2:
        candidates.append(ranked[0].replace("rx", "user"))
    return list(dict.fromkeys(candidates))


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
    return ",".join(names), _UNUSUAL + 1.5 * abs(roles.count("user") - 1) + (len(names) > 5)


def _costs(values: np.ndarray, axis: int, size: int, label: str) -> dict[str, float]:
    """The cost of each name that this axis can have."""
    if size == 1:
        return {"_": 0}
    traits = _traits(np.moveaxis(values, axis, 0), size, label)
    costs = {name: sum(cost * traits[trait] for trait, cost in each.items()) for name, each in _COSTS.items()}
    return {name: cost for name, cost in costs.items() if cost < _NEVER}


def _traits(values: np.ndarray, size: int, label: str) -> dict[str, float]:
    """How far the first axis of a sample has each trait, from 0 to 1. `size` is its length in the variable."""
    phases = np.sign(values).astype(np.complex64)
    products = phases[1:] * phases[:-1].conj()
    step = products.sum() / max(1, np.count_nonzero(products))
    powers = power(values).reshape(len(values), -1)
    powers = powers[:, powers.any(axis=0)]
    uneven = _ramp(np.mean(np.median(powers, axis=0) / powers.mean(axis=0)), 0.5, 0.25) if powers.size else 0
    strangers = _ramp(_kinship(phases), 0.8, 0.55)
    # One pair of neighbours says little about their kinship.
    trust = 1 / 3 if size == 2 else 1
    is_panel = size >= 8 and (size // 3 if size % 3 == 0 else size).bit_count() == 1
    return {
        "any": 1,
        # Subcarriers turn by a small common angle from one to the next, and snapshots hardly at all.
        "smooth": _ramp(abs(step) * (step.real > 0), 0.3, 0.7),
        "very smooth": _ramp(abs(step), 0.8, 0.95),
        "steady": _ramp(step.real, 0.4, 0.8),
        "very steady": _ramp(step.real, 0.6, 0.9),
        "restless": _ramp(step.real, 0.4, 0.1),
        # Taps, paths and beams differ in strength, as users do through their path loss.
        "uneven": uneven,
        # Only from one user to the next do the directions and the delays change.
        "strangers": strangers * trust,
        "alike": (1 - strangers) * (1 - uneven) * trust,
        **{"pair": size == 2, "tiny": size < 12, "short": size < 48, "long": size > 16, "huge": size > 256},
        **{"odd UE": size not in (2, 4), "no UE": size > 8, "odd panel": 0.4 if size == 4 else not is_panel},
        "odd band": size % 12 > 0 and size.bit_count() > 1,
        "named beams": bool(re.search("ang|beam", label)),
        "named taps": bool(re.search("delay|tap|time|cir", label)),
    }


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
