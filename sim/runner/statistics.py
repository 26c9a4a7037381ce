"""Means over users and their 95 % intervals, in memory that does not grow with the number of users.

A *unit* is a group of users that are served together, so units are independent. A *class* axis has all users first,
and then each delay-spread class. tests/benchmarks/intervals.py measures how often the intervals cover.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from ..channels.base import CLASS_NAMES

# Below these sizes an interval is left empty. Where rare users lead a mean, a small sample often holds none of them
# and shows no sign of that. They lead an NMSE, and even more so the difference of two chains that are nearly alike.
FEWEST_UNITS, FEWEST_USERS, _FEWEST_IF_LONG_TAILED, _FEWEST_IF_ALIKE = 10, 20, 100, 200
FEW_USERS_NOTE = (
    f"An interval is left empty where too few users would not let it cover 95 %. It needs {FEWEST_USERS} users in "
    f"{FEWEST_UNITS} groups, {_FEWEST_IF_LONG_TAILED} users for an NMSE or a similarity above 0.9, and "
    f"{_FEWEST_IF_ALIKE} for the difference of two chains that are nearly alike, on users served alone."
)
# Beyond this many units, unit i is pooled with unit i + 1024. The pools are independent too.
MOST_UNITS = 1024
_Z = 1.959964


class Estimate(NamedTuple):
    """Each is [class, axis]. The ends are NaN where there are `too_few` users, and where the users do not differ."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    too_few: np.ndarray


class Tally:
    """Running sums of one metric's numerator and denominator, by unit of `group` users and by delay-spread class."""

    def __init__(self, group: int) -> None:
        self.group = group
        self.class_users = np.zeros(len(CLASS_NAMES), int)
        self._sums = np.zeros((0, len(CLASS_NAMES), 2, 1))

    @property
    def users(self) -> np.ndarray:
        """How many users were added, [class]."""
        return np.array([self.class_users.sum(), *self.class_users])

    @property
    def count(self) -> float:
        """The sum of all numerators."""
        return float(self._sums[:, :, 0].sum())

    def add(self, samples: np.ndarray, classes: np.ndarray) -> None:
        """Adds the next users: numerators and denominators [2, user, axis], and classes [user]."""
        units = (self.class_users.sum() + np.arange(len(classes))) // self.group % MOST_UNITS
        rows, width = max(len(self._sums), units.max() + 1), samples.shape[2]
        self._sums = np.pad(self._sums, [(0, rows - len(self._sums)), (0, 0), (0, 0), (0, width - self._sums.shape[3])])
        np.add.at(self._sums, (units, classes), samples.swapaxes(0, 1))
        self.class_users += np.bincount(classes, minlength=len(CLASS_NAMES))

    def mean(self) -> np.ndarray:
        """The sum of the numerators over the sum of the denominators, [class, axis]."""
        numerators, denominators = self._by_class()
        return numerators.sum(axis=0) / np.where(denominators.any(axis=0), denominators.sum(axis=0), np.nan)

    @np.errstate(divide="ignore", invalid="ignore")
    def estimate(self, decibels: bool = False, proportion: bool = False) -> Estimate:
        """The mean, or 10·log10 of it, with its interval. A `proportion` counts events among trials."""
        if proportion:
            return self._proportion()
        mean, errors, units = self.mean(), self._errors(), self._units()
        too_few = self._too_few(decibels)
        if decibels:
            return _interval_db(mean, errors / mean, units, too_few)
        estimate = _interval(mean, errors, units, too_few)
        # A quantity that is never negative keeps its interval so, and a similarity keeps it at or below 1.
        floor, ceiling = 0 if self._sums.min() >= 0 else -np.inf, 1 if self._is_near_one() else np.inf
        return estimate._replace(low=np.maximum(estimate.low, floor), high=np.minimum(estimate.high, ceiling))

    @np.errstate(divide="ignore", invalid="ignore")
    def versus(
        self, *baselines: "Tally", weights: np.ndarray | None = None, decibels: bool = False, proportion: bool = False
    ) -> tuple[Estimate, Estimate]:
        """The difference from a baseline on the same users: plain, and in per cent of it unless it is in decibels.

        Several `baselines` are blended user by user with `weights` [baseline, class, axis]: geometrically for decibels
        and proportions. Where the weights are all zero, the difference is NaN.
        """
        shares = np.ones((1, 1, 1)) if weights is None else weights
        used, is_geometric = shares > 0, decibels or proportion

        def blend(parts: list[np.ndarray]) -> np.ndarray:
            mixed = np.prod(parts**shares, axis=0) if is_geometric else np.sum(parts * shares, axis=0, where=used)
            return np.where(used.any(axis=0), mixed, np.nan)

        rows = max(len(tally._sums) for tally in (self, *baselines))
        ours, *errors = (np.pad(t._errors(), [(0, rows - len(t._sums)), (0, 0), (0, 0)]) for t in (self, *baselines))
        means = [baseline.mean() for baseline in baselines]
        mean, base = self.mean(), blend(means)
        slopes = shares * base / means if decibels else shares
        theirs = np.sum(slopes[:, None] * errors, axis=0, where=used[:, None])
        if proportion:
            correlation = np.nan_to_num((ours * theirs).sum(axis=0) / (_norm(ours) * _norm(theirs)))
            ends = zip(*(baseline._proportion()[:3] for baseline in baselines), strict=True)
            own, (value, low, high) = self._proportion(), (blend(list(parts)) for parts in ends)
            return _between_proportions(own, Estimate(value, low, high, own.too_few), correlation)
        # Users that are served together interfere, which spreads the difference over all of them.
        alike = (_norm(ours - theirs) < _norm(theirs) / 4) & (self.group == 1)
        too_few = self._too_few(decibels) | np.any(used & [base._too_few(decibels) for base in baselines], axis=0)
        too_few |= alike & (self.users[:, None] < _FEWEST_IF_ALIKE)
        units = np.min([tally._units() for tally in (self, *baselines)], axis=0)
        ratio, relative = mean / base, ours / mean - theirs / base
        if decibels:
            # Either chain's tail may be missing from the sample, so both arms get the longer one's length.
            value, low, high, _ = _interval_db(ratio, relative, units, too_few)
            arm = np.maximum(value - low, high - value)
            plain = Estimate(value, value - arm, value + arm, too_few)
            empty = np.full_like(ratio, np.nan)
            return plain, Estimate(empty, empty, empty, too_few)
        sign = np.where(base < 0, -100, 100)
        percent = _interval(sign * (ratio - 1), sign * ratio * relative, units, too_few)
        return _interval(mean - base, ours - theirs, units, too_few), percent

    def pairs_with(self, other: "Tally") -> bool:
        return (self.group, self._sums.shape[3]) == (other.group, other._sums.shape[3])

    def _by_class(self) -> tuple[np.ndarray, np.ndarray]:
        """The numerators and the denominators, each [unit, class, axis]."""
        sums = np.concatenate([self._sums.sum(axis=1, keepdims=True), self._sums], axis=1)
        return sums[:, :, 0], sums[:, :, 1]

    def _units(self) -> np.ndarray:
        return np.count_nonzero(self._by_class()[1], axis=0)

    def _errors(self) -> np.ndarray:
        """How far each unit pulls the mean, [unit, class, axis]. Their squares sum to the variance of the mean."""
        numerators, denominators = self._by_class()
        return (numerators - self.mean() * denominators) / denominators.sum(axis=0)

    def _is_near_one(self) -> bool:
        """Whether this is a similarity above 0.9, whose distance from 1 has the long tail of an NMSE."""
        numerators, denominators = self._by_class()
        return bool(np.all(numerators <= 1.0001 * denominators) and 0.9 < self.mean()[0].min() < 1 - 1e-6)

    def _too_few(self, decibels: bool) -> np.ndarray:
        fewest = _FEWEST_IF_LONG_TAILED if decibels or self._is_near_one() else FEWEST_USERS
        return (self._units() < FEWEST_UNITS) | (self.users[:, None] < fewest)

    def _proportion(self) -> Estimate:
        """Wilson's interval, for the number of independent trials that would give the variance between units."""
        (events, trials), share, units = self._by_class(), self.mean(), self._units()
        # A unit tends to lose all of its trials or none. One of each is added, in case the sample has not shown that.
        size = trials.sum(axis=0) / units
        padded = (events.sum(axis=0) + size) / (size * (units + 2))
        squares = ((events - padded * trials) ** 2).sum(axis=0) / size**2 + padded**2 + (1 - padded) ** 2
        count = np.clip(padded * (1 - padded) * units * (units + 2) / squares, units, size * units)
        centre = (share * count + _Z**2 / 2) / (count + _Z**2)
        half = _Z * np.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
        # With few events Wilson's nearer end is too close, so that end is Clopper and Pearson's.
        rarer = count * np.minimum(share, 1 - share)
        exact = np.nan_to_num(betaincinv(rarer, count - rarer + 1, 0.025))
        low, high = np.where(share < 0.5, exact, centre - half), np.where(share > 0.5, 1 - exact, centre + half)
        return Estimate(share, low, high, np.zeros(share.shape, bool))


def _norm(errors: np.ndarray) -> np.ndarray:
    return np.sqrt((errors**2).sum(axis=0))


def _interval(value: np.ndarray, errors: np.ndarray, units: np.ndarray, too_few: np.ndarray) -> Estimate:
    """Student's interval, stretched on the side of the tail. `errors` are [unit, class, axis]."""
    spread = _norm(errors)
    skewness = np.sqrt(units) * (errors**3).sum(axis=0) / spread**3
    # A sample understates its tail, so the stretch grows with the square of its skewness. Its size is empirical.
    stretch = 5 * np.minimum(skewness**2, 9) / np.sqrt(units)
    below, above = (stdtrit(units - 1, 0.975) + stretch * side for side in (skewness < 0, skewness > 0))
    error = np.where(too_few | (spread <= 1e-7 * np.abs(value)), np.nan, spread * np.sqrt(units / (units - 1)))
    return Estimate(value, value - below * error, value + above * error, too_few)


def _interval_db(ratio: np.ndarray, relative_errors: np.ndarray, units: np.ndarray, too_few: np.ndarray) -> Estimate:
    """10·log10(ratio) and its interval. An arm of relative length x becomes a factor of 1 + x, on either side."""
    value, (_, low, high, _) = 10 * np.log10(ratio), _interval(np.ones_like(ratio), relative_errors, units, too_few)
    return Estimate(value, value - 10 * np.log10(2 - low), value + 10 * np.log10(high), too_few)


def _between_proportions(ours: Estimate, theirs: Estimate, correlation: np.ndarray) -> tuple[Estimate, Estimate]:
    """The difference and the per cent change, by Newcombe's way of adding the two intervals' arms as vectors."""

    def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        # Rows are the value, the low end and the high end. Our low arm meets their high one.
        a, b = np.abs(first[1:] - first[0]), np.abs(second[:0:-1] - second[0])
        below, above = np.sqrt(np.maximum(a**2 + b**2 - 2 * correlation * a * b, 0))
        return first[0] - second[0] + np.array([np.zeros_like(below), -below, above])

    first, second = np.array(ours[:3]), np.array(theirs[:3])
    plain, percent = difference(first, second), 100 * np.expm1(difference(np.log(first), np.log(second)))
    # A ratio of fewer than about four independent events is too unsteady for an interval.
    percent[1:, (ours.low < ours.value / 4) | (theirs.low < theirs.value / 4)] = np.nan
    return Estimate._make([*plain, ours.too_few]), Estimate._make([*percent, ours.too_few])
