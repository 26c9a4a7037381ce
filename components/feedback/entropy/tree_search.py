"""The UE's search for the points that give the least error within the bits: an M-algorithm over the context model."""

from typing import NamedTuple

import numpy as np

from ...core import vectors as v
from ...core.compiled import exact, exact_part, squared_size
from .context_model import Context, ContextModel, accept, begin, branch, enlist, new_context, predict
from .free_phases import sgcs_loss
from .point_choice import OPTIONS, Law, Shortlist, offer, shortlist
from .quantizer import BIT, FINE, Tables, turn
from .rate_estimates import estimate
from .stream import POINT

# A coefficient nearer to its mean than this squared distance, in steps, is not sent. Late in the scan it is twice this.
_WORTH_A_POINT = 0.4
# Reports are searched side by side until they fill about this many lanes, so that the processor can overlap their work.
_LANES = 16


class Goals(NamedTuple):
    """What each search is for, [report, ...]. The last three serve `sgcs_loss`, and are empty for a channel."""

    targets: np.ndarray  # [report, position], in steps
    left: np.ndarray  # the code length after the header
    first: np.ndarray  # the first coefficient, if the header holds it
    beams: np.ndarray
    order: np.ndarray
    from_taps: np.ndarray


class Found(NamedTuple):
    """The best path of each search, [report, ...]."""

    points: np.ndarray
    values: np.ndarray
    error: np.ndarray  # 1 − SGCS, or for a channel the squared error in steps
    spare: np.ndarray  # the bits left over or, if negative, roughly those lacking
    predictions: np.ndarray  # how many the search took


class _Paths(NamedTuple):
    """The paths of the reports that are searched side by side, [report, path, ...]."""

    errors: np.ndarray  # infinite for a path that is not in use
    points: np.ndarray
    parting: np.ndarray  # [report, path, path]: the first position at which two paths may differ
    chosen: np.ndarray  # the place on the shortlist that each path takes next, or −1


def search(model: ContextModel, start: int, goals: Goals, paths: int, table: Tables) -> Found:
    """Follows the best few `paths` for each of the `goals`, from position `start` on."""
    count, group = len(goals.targets), max(_LANES // paths, 1)
    found = Found(*(np.zeros(goals.targets.shape, kind) for kind in (POINT, np.complex64)), *np.zeros((3, count)))
    points = np.zeros((group, paths, goals.targets.shape[1]), POINT)
    tree = _Paths(
        np.empty((group, paths)), points, np.empty((group, paths, paths), np.int64), np.empty(paths, np.int64)
    )
    _search(model, start, goals, tree, found, table)
    return found


@exact
def _search(model: ContextModel, start: int, goals: Goals, tree: _Paths, found: Found, table: Tables) -> None:
    (group, paths), (count, length) = tree.errors.shape, goals.targets.shape
    context, best, stops = new_context(model, group * paths), shortlist(paths), np.empty(group, np.int64)
    bits, planned = np.empty((group, length), np.float32), np.empty((group, length), np.float32)
    decoded = np.empty((goals.beams.shape[1] * goals.beams.shape[2], v.WIDTH), np.complex64)
    for first in range(0, count, group):
        members, stop = min(group, count - first), 0
        for member in range(members):
            report = first + member
            begin(model, context, member * paths, goals.left[report], goals.first[report])
            stops[member] = _plan(goals.targets[report], start, goals.left[report], bits[member], planned[member])
            stop = max(stop, stops[member])
            for path in range(paths):
                tree.errors[member, path] = np.inf if path else 0
                for other in range(paths):
                    tree.parting[member, path, other] = 0
        for position in range(start, stop):
            waiting = 0
            for member in range(members):
                before = waiting
                for path in range(paths if position < stops[member] else 0):
                    if tree.errors[member, path] < np.inf:
                        waiting = enlist(context, member * paths + path, waiting)
                found.predictions[first + member] += waiting - before
            predict(model, context, position, waiting, table)
            for member in range(members):
                if position < stops[member]:
                    target, plan = goals.targets[first + member, position], planned[member, position]
                    _extend(model, context, tree, best, member, position, target, plan, table)
        for member in range(members):
            _finish(context, tree, member, stops[member], goals, first + member, bits[member], decoded, found)


@exact_part
def _plan(targets: np.ndarray, start: int, left: int, bits: np.ndarray, planned: np.ndarray) -> int:
    """Fills in about the `bits` of each target, and those `planned` after it. It returns where the search stops."""
    stop = 1
    for position in range(len(targets)):
        planned[position] = squared_size(targets[position])
        stop = position + 1 if planned[position] > 2 * _WORTH_A_POINT else stop
    estimate(planned, 1.0, bits)
    later = 0.0
    for position in range(stop - 1, -1, -1):
        planned[position] = later
        later += bits[position] * (position >= start)
    scale = min(left / BIT / (planned[0] + 1e-3), 2.0)
    for position in range(stop):
        planned[position] *= scale
    return stop


@exact_part
def _extend(
    model: ContextModel, context: Context, tree: _Paths, best: Shortlist, member: int, position: int, target: complex,
    planned: float, table: Tables,
) -> None:  # fmt: skip
    """Takes one report's paths past `position`."""
    errors, chosen, lane = tree.errors[member], tree.chosen, member * len(tree.chosen)
    states, is_worth_a_point = context.lanes[lane:], False
    for path in range(len(errors)):
        if errors[path] < np.inf:
            missed = squared_size(target - _in_steps(states[path].mean))
            errors[path] += missed
            is_worth_a_point |= missed > _WORTH_A_POINT
    if is_worth_a_point:
        count = 0
        for path in range(len(errors)):
            if errors[path] < np.inf:
                state = states[path]
                law = Law(state.odds, state.spread, np.float64(state.stretch), turn(state.key, position))
                miss, options = target - _in_steps(state.mean), OPTIONS if state.left else 1
                count = offer(best, count, path, errors[path], state.left, miss, law, options, planned, table)
        _assign_lanes(context, tree, best, count, member, position)
    for path in range(len(errors)):
        point = tree.points[member, path, position]
        point.ring, point.spoke, point.odds, point.spread = 0, 0, states[path].odds, states[path].spread
        if is_worth_a_point:
            choice = best.choices[max(chosen[path], 0)]
            point.ring, point.spoke, errors[path] = (
                choice.ring,
                choice.spoke,
                np.inf if chosen[path] < 0 else choice.error,
            )
        if errors[path] < np.inf:
            accept(model, context, lane + path, position, point.ring, point.spoke, table)


@exact_part
def _assign_lanes(context: Context, tree: _Paths, best: Shortlist, count: int, member: int, position: int) -> None:
    """Fills in `tree.chosen`. A path's best child keeps its lane, so that only the others need their history copied."""
    chosen, parting, points, paths = tree.chosen, tree.parting[member], tree.points[member], len(tree.chosen)
    for path in range(paths):
        chosen[path] = -1
    for slot in range(count - 1, -1, -1):
        chosen[best.choices[best.places[slot]].path] = best.places[slot]
    free = 0
    for place in best.places[:count]:
        parent = best.choices[place].path
        if chosen[parent] == place:
            continue
        while chosen[free] >= 0:
            free += 1
        chosen[free], start = place, parting[free, parent]
        branch(context, member * paths + free, member * paths + parent, start, position)
        v.copy(points[free, start:position], points[parent, start:position])
        for other in range(paths):
            parting[free, other] = parting[other, free] = parting[parent, other]
        parting[free, parent] = parting[parent, free] = position


@exact_part
def _finish(
    context: Context, tree: _Paths, member: int, stop: int, goals: Goals, report: int, bits: np.ndarray,
    decoded: np.ndarray, found: Found,
) -> None:  # fmt: skip
    """Fills in a report's entries of `found` from the best of its paths."""
    paths, targets, values = len(tree.chosen), goals.targets[report], found.values[report]
    least, best = np.inf, 0
    for path in range(paths):
        if tree.errors[member, path] < np.inf:
            held, error = context.values[member * paths + path, :stop], 0.0
            if len(goals.beams):
                error = sgcs_loss(held, goals.order, goals.from_taps, goals.beams[report], decoded)
            else:
                for position in range(stop):
                    error += squared_size(targets[position] - _in_steps(held[position]))
            if error < least:
                least, best = error, path
    v.copy(found.points[report, :stop], tree.points[member, best, :stop])
    total, unsent, lacking = 0.0, 0.0, 0.0
    for position in range(len(targets)):
        values[position] = _in_steps(context.values[member * paths + best, position]) if position < stop else 0
        error = squared_size(targets[position] - values[position])
        total += error
        if error > 6 and not values[position]:
            unsent, lacking = unsent + error, lacking + bits[position]
    found.error[report] = least if len(goals.beams) else total
    # If large coefficients that were not sent cause much of the error, the bits ran out.
    found.spare[report] = -lacking if unsent > 0.1 * total else context.lanes[member * paths + best].left / BIT


@exact_part
def _in_steps(value: complex) -> complex:
    return complex(value.real / FINE, value.imag / FINE)
