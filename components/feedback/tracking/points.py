"""The coefficients of a report as points of `entropy-ad`'s ring quantiser: their chances, their code and their search.

A law, [coefficient, LAW], gives the base-2 logarithms of the odds of a non-zero point and of its ring's spread. Each is
linear in the change of the step, in the size of the last ring, and in a running mean of those sizes.
"""

import math

import numpy as np

from ...core.compiled import exact, exact_part, squared_size
from ..entropy import quantizer
from ..entropy.arithmetic_coder import LEFT, UNKNOWN, code_point
from ..entropy.point_choice import OPTIONS, Law, offer, shortlist
from ..entropy.quantizer import BIT, ERROR_PER_BIT, LAST_RING, ODDS_RANGE, SPREAD_RANGE, Tables, class_of
from .exact import log2, times

ODDS, SPREAD, STRETCH, LAW = 0, 4, 8, 9
# A coefficient nearer to its mean than this squared distance, in steps, is not sent.
_WORTH_A_POINT = 0.35


@exact_part
def _classes(law: np.ndarray, change: float, last: float, usual: float) -> tuple[int, int]:
    odds = law[ODDS] + law[ODDS + 1] * change + law[ODDS + 2] * last + law[ODDS + 3] * usual
    spread = law[SPREAD] + law[SPREAD + 1] * change + law[SPREAD + 2] * last + law[SPREAD + 3] * usual
    return class_of(odds, ODDS_RANGE), class_of(spread, SPREAD_RANGE)


@exact_part
def _remembered(ring: int, usual: float) -> tuple[float, float]:
    last = log2(1.0 + ring) if ring else 0.0
    return last, usual + (last - usual) / 4


@exact_part
def _radius(law: np.ndarray, ring: int) -> float:
    return quantizer.ring_radius(ring, quantizer.limited_stretch(law[STRETCH]))


@exact
def code_points(
    coder: np.ndarray, laws: np.ndarray, change: float, points: np.ndarray, reading: bool, table: Tables
) -> tuple[np.ndarray, np.ndarray]:
    """Writes `points` [coefficient, ring and spoke], or reads them into place, until the bits run out.

    It returns their values, and the two sizes that each law read, [coefficient before the end, 2].
    """
    values, sizes = np.zeros(len(laws), np.complex128), np.zeros((len(laws), 2))
    key, last, usual = 0, 0.0, 0.0
    for index in range(len(laws)):
        odds, spread = _classes(laws[index], change, last, usual)
        if not quantizer.can_pay(table, odds, coder[LEFT]):
            return values, sizes[:index]
        sizes[index, 0], sizes[index, 1] = last, usual
        ring, spoke = code_point(coder, table, odds, spread, UNKNOWN if reading else points[index, 0], points[index, 1])
        coder[LEFT] -= quantizer.point_cost(table, odds, spread, ring, coder[LEFT])
        if ring:
            direction = quantizer.direction(table, ring, spoke, quantizer.turn(key, index))
            values[index], points[index, 0], points[index, 1] = (
                times(direction, _radius(laws[index], ring)),
                ring,
                spoke,
            )
        key = quantizer.next_key(key, index, ring, spoke)
        last, usual = _remembered(ring, usual)
    return values, sizes


@exact
def plan(targets: np.ndarray, laws: np.ndarray, change: float, table: Tables) -> tuple[np.ndarray, float]:
    """About the bits that each of `targets` takes at the usual price of a bit, and the squared error in all."""
    bits, last, usual, total_error = np.empty(len(targets)), 0.0, 0.0, 0.0
    for index in range(len(targets)):
        odds, spread = _classes(laws[index], change, last, usual)
        error, cost, chosen = squared_size(targets[index]), table.zero_cost[odds], 0
        distance = math.sqrt(error)
        inner = int(min(distance, LAST_RING - 1))
        for ring in range(max(inner, 1), inner + 2 if error > _WORTH_A_POINT else 0):
            radius = _radius(laws[index], ring)
            ring_error = (distance - radius) ** 2 + 0.09 * distance * radius / ring**2
            ring_cost = table.other_cost[odds] + table.ring_cost[spread, ring]
            if ring_error - error < ERROR_PER_BIT / BIT * (cost - ring_cost):
                error, cost, chosen = ring_error, ring_cost, ring
        bits[index] = cost / BIT
        total_error += error
        last, usual = _remembered(chosen, usual)
    return bits, total_error


@exact
def search(
    targets: np.ndarray, laws: np.ndarray, change: float, left: int, paths: int, table: Tables
) -> tuple[np.ndarray, float, int]:
    """The points nearest to `targets` within the code length `left`, their squared error, and the choices tried.

    It follows the best `paths` paths by error plus a price on bits.
    """
    planned = plan(targets, laws, change, table)[0]
    to_come = planned.sum()
    scale, tried, alive = min(left / BIT / (to_come + 1e-3), 2.0), 0, 1
    # For each path: its code length left and key; and its error, and the two sizes that the laws read.
    whole, real = np.zeros((2, paths, 2), np.int64), np.zeros((2, paths, 3))
    whole[0, 0, 0] = left
    trail = np.zeros((len(targets), paths, 3), np.int32)  # the parent, ring and spoke
    best = shortlist(paths)
    for index in range(len(targets)):
        now, later, miss = index & 1, 1 - (index & 1), squared_size(targets[index])
        to_come, count = max(to_come - planned[index], 0.0), 0
        stretch = np.float64(quantizer.limited_stretch(laws[index, STRETCH]))
        for path in range(alive):
            odds, spread = _classes(laws[index], change, real[now, path, 1], real[now, path, 2])
            budget = whole[now, path, 0] * quantizer.can_pay(table, odds, whole[now, path, 0])
            law = Law(odds, spread, stretch, quantizer.turn(whole[now, path, 1], index))
            options, error = OPTIONS if budget and miss > _WORTH_A_POINT else 1, real[now, path, 0] + miss
            count = offer(best, count, path, error, budget, targets[index], law, options, scale * to_come, table)
            tried += options
        for slot in range(count):
            choice = best.choices[best.places[slot]]
            trail[index, slot, 0], trail[index, slot, 1], trail[index, slot, 2] = choice.path, choice.ring, choice.spoke
            whole[later, slot, 0] = choice.left
            whole[later, slot, 1] = quantizer.next_key(whole[now, choice.path, 1], index, choice.ring, choice.spoke)
            real[later, slot, 0] = choice.error
            real[later, slot, 1], real[later, slot, 2] = _remembered(choice.ring, real[now, choice.path, 2])
        alive = count
    errors, points = real[len(targets) & 1, :alive, 0], np.zeros((len(targets), 2), np.int64)
    path = int(errors.argmin())
    for index in range(len(targets) - 1, -1, -1):
        path, points[index, 0], points[index, 1] = trail[index, path, 0], trail[index, path, 1], trail[index, path, 2]
    return points, errors.min(), tried
