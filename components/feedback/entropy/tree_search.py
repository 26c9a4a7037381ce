"""The UE's search for the points that give the least error within the bits: an M-algorithm over the context model."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import power
from . import quantizer
from .arithmetic_coder import Points
from .context_model import Context, Prediction
from .quantizer import BIT, ERROR_PER_BIT, FINE, SPOKES_PER_RING, TURNS
from .rate_estimates import estimated_bits

# A coefficient nearer to its mean than this squared distance, in steps, is not sent. Late in the scan it is twice this.
_WORTH_A_POINT = 0.4
# Overspending by this share of the bits still planned, plus these bits, multiplies the price of a bit by e.
_SLACK_SHARE, _SLACK_BITS = 0.4, 2.0


def last_worthwhile(targets: np.ndarray) -> np.ndarray:
    """The last position of each of [report, position] that might be sent."""
    return ((power(targets) > 2 * _WORTH_A_POINT) * np.arange(targets.shape[1])).max(axis=1)


class Survivors(NamedTuple):
    """The paths at the end of a search, [report, path, ...]. Those that are not `valid` were never started."""

    points: np.ndarray  # the fields of `Points` along the last axis
    values: np.ndarray
    valid: np.ndarray


def search(context: Context, start: int, targets: np.ndarray) -> Survivors:
    """Follows the best few paths for each of `targets` [report, position], in steps.

    The context has one lane for each path of each report. Reports are sorted by falling `last_worthwhile`, so the
    unfinished ones are always the first.
    """
    reports, length = targets.shape
    paths = len(context.remaining) // reports
    last = last_worthwhile(targets)
    planned = estimated_bits(power(targets)) * (np.arange(length) >= start) * (np.arange(length) <= last[:, None])
    planned = np.cumsum(planned[:, ::-1], axis=1)[:, ::-1] - planned
    scale = context.remaining[::paths] / BIT / (planned[:, max(start - 1, 0)] + 1e-3)
    planned *= np.minimum(scale, 2)[:, None]

    errors = np.where(np.arange(reports * paths) % paths, np.inf, 0)
    history = np.zeros((reports * paths, length, len(Points._fields)), np.int16)
    for position in range(start, last[0] + 1):
        active = np.count_nonzero(last >= position)
        lanes = active * paths
        prediction = context.predict(position, lanes)
        context.network.predictions += lanes
        miss = targets[:active, position, None] - (prediction.mean / FINE).astype(np.complex64).reshape(active, paths)
        miss_power = power(miss)
        errors[:lanes] += miss_power.ravel()
        ring, spoke = np.zeros((2, lanes), np.int64)
        if len(busy := np.flatnonzero(miss_power.max(axis=1) > _WORTH_A_POINT)):
            rows = busy[:, None] * paths + np.arange(paths)
            point_ring, point_spoke, change, cost = _nearest_points(prediction, rows, miss[busy])
            left = (context.remaining[rows][..., None] - cost) / BIT
            point_errors = np.where(left >= 0, errors[rows][..., None] + change, np.inf)
            outlook = point_errors + _error_to_come(left, planned[busy, position, None, None])
            kept = np.sort(np.argsort(outlook.reshape(len(busy), -1), axis=1, kind="stable")[:, :paths], axis=1)
            kept = (kept + outlook[0].size * np.arange(len(busy))[:, None]).ravel()
            parents, children = _assign_lanes(kept // outlook.shape[2], rows.ravel())
            if (moved := parents != children).any():
                copies, originals = children[moved], parents[moved]
                context.branch(position, copies, originals)
                for field in (history[:, :position], *prediction):
                    field[copies] = field[originals]
            ring[children], spoke[children] = point_ring.ravel()[kept], point_spoke.ravel()[kept]
            errors[children] = point_errors.ravel()[kept]
        for index, field in enumerate(Points(ring, spoke, prediction.odds, prediction.spread)):
            history[:lanes, position, index] = field
        context.accept(position, prediction, ring, spoke)
    values = context.values[:, :-1].reshape(reports, paths, length) * np.float32(1 / FINE)
    return Survivors(history.reshape(reports, paths, length, -1), values, np.isfinite(errors).reshape(reports, paths))


def _nearest_points(prediction: Prediction, rows: np.ndarray, miss: np.ndarray) -> tuple[np.ndarray, ...]:
    """The four points that each path may send next: ring, spoke, change of squared error and cost, [report, path, 4].

    The four are zero, the two nearest spokes of the nearest ring, and the nearest spoke of the next ring.
    """
    table, distance = quantizer.tables(), np.abs(miss)
    nearest = np.minimum(np.maximum(np.rint(distance), 1), quantizer.LAST_RING - 1)
    ring = np.stack([nearest, nearest, np.where((distance < nearest) & (nearest > 1), nearest - 1, nearest + 1)])
    spokes = SPOKES_PER_RING * ring
    exact = np.angle(miss) / np.float32(2 * np.pi) * spokes - prediction.turn[rows].astype(np.float32) / TURNS
    spoke = np.rint(exact)
    spoke[1] += np.where(exact[1] > spoke[1], 1, -1)
    radius = quantizer.radius(ring, prediction.stretch[rows])
    change = radius * (radius - 2 * distance * np.cos(np.float32(2 * np.pi) * (exact - spoke) / spokes))

    whole_ring, whole_spoke = ring.astype(np.int64), (spoke + spokes * (spoke < 0)).astype(np.int64)
    cost = table.other_cost[prediction.odds[rows]] + table.point_cost[prediction.spread[rows], whole_ring]
    zero = np.zeros(rows.shape, np.int8)
    fields = ((zero, whole_ring), (zero, whole_spoke), (zero, change), (prediction.zero_cost[rows], cost))
    return tuple(np.stack([of_zero, *others], axis=-1) for of_zero, others in fields)


def _error_to_come(left: np.ndarray, planned: np.ndarray) -> np.ndarray:
    """Up to a constant, the error of the coefficients ahead when `left` bits remain for a plan of `planned`.

    The price of a bit rises on a path that has overspent, and falls to zero when nothing is left to send. That lets
    one pass fill the budget.
    """
    slack = _SLACK_SHARE * planned + _SLACK_BITS
    return ERROR_PER_BIT * slack * np.exp(np.minimum((planned - left) / slack, 8))


def _assign_lanes(parents: np.ndarray, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lane of each kept path's parent, and its own lane. `parents` are ascending indices into `lanes`.

    A first child stays in its parent's lane, so that only the others need their history copied.
    """
    children, childless = parents.copy(), np.ones(len(lanes), bool)
    childless[parents] = False
    children[1:][parents[1:] == parents[:-1]] = np.flatnonzero(childless)
    return lanes[parents], lanes[children]
