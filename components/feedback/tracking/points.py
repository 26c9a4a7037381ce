"""The coefficients of a report as points of `entropy-ad`'s ring quantiser: their chances, their code and their search.

A law, [coefficient, LAW], gives the base-2 logarithms of the odds of a non-zero point and of its ring's spread. Each is
linear in the change of the step, in the size of the last ring, and in a running mean of those sizes.
"""

import math

import numpy as np

from ...core.compiled import compiled
from ..entropy.quantizer import (
    BIT,
    ERROR_PER_BIT,
    LAST_RING,
    ODDS_RANGE,
    SPOKES_PER_RING,
    SPREAD_RANGE,
    TOTAL,
    TURNS,
    Tables,
)
from .exact import exact, exact_part, log2, power, times
from .range_coder import LEFT, narrow, peek

ODDS, SPREAD, STRETCH, LAW = 0, 4, 8, 9
STRETCH_RANGE = (-0.4, 0.6)
_CHEAPEST_POINT = int(BIT * 2.33)
# A coefficient nearer to its mean than this squared distance, in steps, is not sent.
_WORTH_A_POINT = 0.35
# Overspending by this share of the bits still planned, plus these bits, multiplies the price of a bit by e.
_SLACK_SHARE, _SLACK_BITS = 0.4, 2.0


@exact_part
def _classes(law: np.ndarray, change: float, last: float, usual: float) -> tuple[int, int]:
    odds = law[ODDS] + law[ODDS + 1] * change + law[ODDS + 2] * last + law[ODDS + 3] * usual
    spread = law[SPREAD] + law[SPREAD + 1] * change + law[SPREAD + 2] * last + law[SPREAD + 3] * usual
    return _class_of(odds, ODDS_RANGE), _class_of(spread, SPREAD_RANGE)


@exact_part
def _class_of(logarithm: float, limits: tuple[int, int]) -> int:
    return int(4 * (min(max(logarithm, limits[0]), limits[1]) - limits[0]) + 0.5)


@exact_part
def _remembered(ring: int, usual: float) -> tuple[float, float]:
    last = log2(1.0 + ring) if ring else 0.0
    return last, usual + (last - usual) / 4


@exact_part
def _radius(law: np.ndarray, ring: int) -> float:
    return ring + min(max(law[STRETCH], STRETCH_RANGE[0]), STRETCH_RANGE[1]) / ring


@exact_part
def _turn(key: int, index: int) -> int:
    return (key + 157 * index) & (TURNS - 1)


@exact_part
def _next_key(key: int, index: int, ring: int, spoke: int) -> int:
    return (key + 8191 * ring + 131 * spoke + index) * 48271 % (2**31 - 1) if ring else key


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
        if coder[LEFT] < max(table.zero_cost[odds], _CHEAPEST_POINT):
            return values, sizes[:index]
        sizes[index, 0], sizes[index, 1] = last, usual
        ring, spoke, zero_size = points[index, 0], points[index, 1], table.zero_size[odds]
        if peek(coder) >= zero_size if reading else ring > 0:
            narrow(coder, zero_size, TOTAL - zero_size, reading)
            edges = table.ring_edges[spread]
            if reading:
                ring = np.searchsorted(edges, edges[0] + peek(coder), "right")
            narrow(coder, edges[ring - 1] - edges[0], edges[ring] - edges[ring - 1], reading)
            spokes = SPOKES_PER_RING * ring
            if reading:
                spoke = min(peek(coder) // (TOTAL // spokes), spokes - 1)
            narrow(coder, spoke * (TOTAL // spokes), TOTAL // spokes, reading)
            coder[LEFT] -= table.other_cost[odds] + table.point_cost[spread, ring]
            angle = (spoke * TURNS + _turn(key, index)) * (len(table.directions) // TURNS) // spokes
            values[index] = times(table.directions[angle], _radius(laws[index], ring))
            points[index, 0], points[index, 1] = ring, spoke
        else:
            narrow(coder, 0, zero_size, reading)
            coder[LEFT] -= table.zero_cost[odds]
        key = _next_key(key, index, ring, spoke)
        last, usual = _remembered(ring, usual)
    return values, sizes


@exact
def plan(targets: np.ndarray, laws: np.ndarray, change: float, table: Tables) -> tuple[np.ndarray, float]:
    """About the bits that each of `targets` takes at the usual price of a bit, and the squared error in all."""
    bits, last, usual, total_error = np.empty(len(targets)), 0.0, 0.0, 0.0
    for index in range(len(targets)):
        odds, spread = _classes(laws[index], change, last, usual)
        error, cost, chosen = power(targets[index]), table.zero_cost[odds], 0
        distance = math.sqrt(error)
        inner = int(min(distance, LAST_RING - 1))
        for ring in range(max(inner, 1), inner + 2 if error > _WORTH_A_POINT else 0):
            radius = _radius(laws[index], ring)
            ring_error = (distance - radius) ** 2 + 0.09 * distance * radius / ring**2
            ring_cost = table.other_cost[odds] + table.point_cost[spread, ring]
            if ring_error - error < ERROR_PER_BIT / BIT * (cost - ring_cost):
                error, cost, chosen = ring_error, ring_cost, ring
        bits[index] = cost / BIT
        total_error += error
        last, usual = _remembered(chosen, usual)
    return bits, total_error


@compiled(error_model="numpy")
def search(
    targets: np.ndarray, laws: np.ndarray, change: float, left: int, paths: int, table: Tables
) -> tuple[np.ndarray, float, int]:
    """The points nearest to `targets` within the code length `left`, their squared error, and the choices tried.

    It follows the best `paths` paths by error plus a price on bits. The price rises on a path that has overspent, and
    falls to zero when nothing is left to send, so one pass fills the budget.
    """
    planned = plan(targets, laws, change, table)[0]
    to_come = planned.sum()
    scale, tried, alive = min(left / BIT / (to_come + 1e-3), 2.0), 0, 1
    # For each path: its code length left and key; and its error, and the two sizes that the laws read.
    whole, real = np.zeros((2, paths, 2), np.int64), np.zeros((2, paths, 3))
    whole[0, 0, 0] = left
    trail = np.zeros((len(targets), paths, 3), np.int32)  # the parent, ring and spoke
    outlooks, kept = np.empty(paths), np.empty((paths, 5))
    for index in range(len(targets)):
        now, later, law, miss = index & 1, 1 - (index & 1), laws[index], power(targets[index])
        to_come = max(to_come - planned[index], 0.0)
        slack, count = _SLACK_SHARE * scale * to_come + _SLACK_BITS, 0
        distance, angle = math.sqrt(miss), math.atan2(targets[index].imag, targets[index].real) / (2 * math.pi)
        nearest = int(min(max(distance + 0.5, 1), LAST_RING - 1))
        second = nearest - 1 if 1 < nearest > distance else nearest + 1
        for path in range(alive):
            odds, spread = _classes(law, change, real[now, path, 1], real[now, path, 2])
            budget = whole[now, path, 0]
            live = budget >= max(table.zero_cost[odds], _CHEAPEST_POINT)
            # The options are zero, the two nearest spokes of the nearest ring, and the nearest of the next ring.
            for option in range(4 if live and miss > _WORTH_A_POINT else 1):
                ring, spoke, error, rest = 0, 0, miss, budget - table.zero_cost[odds] if live else 0
                if option:
                    ring = second if option == 3 else nearest
                    spokes, radius = SPOKES_PER_RING * ring, _radius(law, ring)
                    place = angle * spokes - _turn(whole[now, path, 1], index) / TURNS
                    spoke = round(place)
                    spoke += (option == 2) * (1 if place > spoke else -1)
                    error += radius * (radius - 2 * distance * math.cos(2 * math.pi * (place - spoke) / spokes))
                    spoke, rest = spoke % spokes, budget - table.other_cost[odds] - table.point_cost[spread, ring]
                error += real[now, path, 0]
                outlook = error + ERROR_PER_BIT * slack * math.exp(min((scale * to_come - rest / BIT) / slack, 8))
                tried += 1
                if rest < 0 or (count == paths and outlook >= outlooks[-1]):
                    continue
                slot, count = min(count, paths - 1), min(count + 1, paths)
                while slot and outlooks[slot - 1] > outlook:
                    outlooks[slot] = outlooks[slot - 1]
                    for field in range(5):
                        kept[slot, field] = kept[slot - 1, field]
                    slot -= 1
                outlooks[slot], kept[slot, 0], kept[slot, 1], kept[slot, 2] = outlook, path, ring, spoke
                kept[slot, 3], kept[slot, 4] = rest, error
        for slot in range(count):
            path, ring, spoke = int(kept[slot, 0]), int(kept[slot, 1]), int(kept[slot, 2])
            trail[index, slot, 0], trail[index, slot, 1], trail[index, slot, 2] = path, ring, spoke
            whole[later, slot, 0] = int(kept[slot, 3])
            whole[later, slot, 1] = _next_key(whole[now, path, 1], index, ring, spoke)
            real[later, slot, 0] = kept[slot, 4]
            real[later, slot, 1], real[later, slot, 2] = _remembered(ring, real[now, path, 2])
        alive = count
    errors, points = real[len(targets) & 1, :alive, 0], np.zeros((len(targets), 2), np.int64)
    path = int(errors.argmin())
    for index in range(len(targets) - 1, -1, -1):
        path, points[index, 0], points[index, 1] = trail[index, path, 0], trail[index, path, 1], trail[index, path, 2]
    return points, errors.min(), tried
