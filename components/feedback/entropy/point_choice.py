"""One step of a tree search: the points that each path may send next, and the best of them over all paths."""

import math
from typing import NamedTuple

import numpy as np

from ...core.compiled import exact, exact_part, squared_size
from .quantizer import BIT, ERROR_PER_BIT, LAST_RING, SPOKES_PER_RING, TURNS, Tables, point_cost, ring_radius

# A path's options are zero, the two nearest spokes of the nearest ring, and the nearest spoke of the next ring.
OPTIONS = 4
_CHOICE = np.dtype([*((name, np.int64) for name in ("path", "ring", "spoke", "left")), ("error", float)])
# Overspending by this share of the bits still planned, plus these bits, multiplies the price of a bit by e.
_SLACK_SHARE, _SLACK_BITS = 0.4, 2.0


class Law(NamedTuple):
    """The distribution of a coefficient around its mean. Its rings are turned by `turn` out of `TURNS` of a spoke."""

    odds: int
    spread: int
    stretch: float
    turn: int


class Shortlist(NamedTuple):
    """The best choices so far: their `outlooks` in rising order, and their `places` among all `choices`."""

    outlooks: np.ndarray
    places: np.ndarray
    choices: np.ndarray


@exact
def shortlist(paths: int) -> Shortlist:
    return Shortlist(np.empty(paths), np.empty(paths, np.int64), np.empty(OPTIONS * paths, _CHOICE))


@exact_part
def offer(
    best: Shortlist, count: int, path: int, error: float, left: int, miss: complex, law: Law, options: int,
    planned: float, table: Tables,
) -> int:  # fmt: skip
    """Adds a path's first `options` to the `count` choices on the shortlist, and returns how many it then holds.

    `miss` is the coefficient less its mean, in steps, and the path's `error` includes its square. `left` is the path's
    code length, and `planned` the bits that the later coefficients should take. A choice's outlook adds the error
    that those will leave: the price of a bit rises on a path that has overspent, and falls to zero when nothing is
    left to send. That lets one pass fill the budget.
    """
    slack, room = _SLACK_SHARE * planned + _SLACK_BITS, len(best.outlooks)
    distance = math.sqrt(squared_size(miss))
    angle = math.atan2(miss.imag, miss.real) / (2 * math.pi) if options > 1 else 0.0
    nearest = int(min(max(distance + 0.5, 1), LAST_RING - 1))
    for option in range(options):
        choice = best.choices[OPTIONS * path + option]
        ring, spoke, choice.error = 0, 0, error
        if option:
            ring = nearest if option < 3 else nearest - 1 if 1 < nearest > distance else nearest + 1
            spokes, radius = SPOKES_PER_RING * ring, ring_radius(ring, law.stretch)
            place = angle * spokes - law.turn / TURNS
            spoke = round(place)
            spoke += (option == 2) * (1 if place > spoke else -1)
            choice.error += radius * (radius - 2 * distance * _cosine(2 * math.pi * (place - spoke) / spokes))
            spoke += spokes * (spoke < 0)
        rest = left - point_cost(table, law.odds, law.spread, ring, left)
        if rest < 0 or (count == room and choice.error >= best.outlooks[-1]):
            continue
        outlook = choice.error + ERROR_PER_BIT * slack * math.exp(min((planned - rest / BIT) / slack, 8))
        if count == room and outlook >= best.outlooks[-1]:
            continue
        choice.path, choice.ring, choice.spoke, choice.left = path, ring, spoke, rest
        slot, count = min(count, room - 1), min(count + 1, room)
        while slot and best.outlooks[slot - 1] > outlook:
            best.outlooks[slot], best.places[slot] = best.outlooks[slot - 1], best.places[slot - 1]
            slot -= 1
        best.outlooks[slot], best.places[slot] = outlook, OPTIONS * path + option
    return count


@exact_part
def _cosine(x: float) -> float:
    """Within 1e-7, up to a fifth of a turn."""
    x *= x
    return 1 - x * (1 / 2 - x * (1 / 24 - x * (1 / 720 - x * (1 / 40320 - x * (1 / 3628800)))))
