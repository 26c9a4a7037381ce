"""Percentiles over users and their 95 % intervals. Units and classes are as in `statistics`."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import bdtr

from ..channels.base import CLASS_NAMES
from .statistics import FEWEST_UNITS, FEWEST_USERS, MOST_UNITS, Estimate

FEW_BEYOND_NOTE = (
    f"A percentile's interval is left empty where too few users lie beyond it. A median needs {FEWEST_USERS} users in "
    f"{FEWEST_UNITS} groups, and a 5th percentile 72, or more where the users of a group fare alike."
)
_RESAMPLINGS = 2000
_MOST_PIECES = 256


class UserValues:
    """One metric's value for each of the first `most_users` users, as it is printed: in dB for a metric in dB."""

    def __init__(self, group: int, decibels: bool, most_users: int) -> None:
        self.group, self._decibels, self._room = group, decibels, max(group, most_users - most_users % group)
        self._values: list[np.ndarray] = []
        self._classes: list[np.ndarray] = []
        self.is_cut = False

    def add(self, samples: np.ndarray, classes: np.ndarray) -> None:
        """Adds the next users: numerators and denominators [2, user, axis], and classes [user]."""
        self.is_cut |= len(classes) > self._room
        if not self._room:
            return
        numerators, denominators = samples[:, : self._room]
        with np.errstate(divide="ignore", invalid="ignore"):
            values = numerators / denominators
            self._values.append(10 * np.log10(values) if self._decibels else values)
        self._classes.append(classes[: self._room])
        self._room -= len(values)
        # An array for each small block would take more memory than its values.
        if len(self._values) > _MOST_PIECES:
            self._join()

    @property
    def values(self) -> np.ndarray:
        """[user, axis]. NaN for a user without trials, such as the BLER of one who was never served."""
        self._join()
        return self._values[0]

    @property
    def users(self) -> np.ndarray:
        """How many users were kept, [class]."""
        return np.array([len(self.values), *np.bincount(self._classes[0], minlength=len(CLASS_NAMES))])

    def percentile(self, percent: float) -> Estimate:
        """NumPy's percentile, with an interval between two of the ordered values."""
        return self._by_cell(lambda cell: _interval(*self._ordered(*cell), percent / 100))

    def versus(
        self, baselines: Sequence["UserValues"], weights: np.ndarray, percent: float
    ) -> tuple[Estimate, Estimate]:
        """The percentile less the `baselines`' percentiles, blended by `weights` [baseline, class, axis].

        It is given plain and, unless it is in dB, in per cent. The intervals resample the same units in every chain.
        """
        pools = min(MOST_UNITS, max(len(chain.values) for chain in (self, *baselines)) // self.group)

        @functools.cache
        @np.errstate(divide="ignore", invalid="ignore")
        def compared(cell: tuple[int, int]) -> np.ndarray:
            shares = weights[:, cell[0], cell[1]]
            chains = [chain._ordered(*cell) for chain, share in zip(baselines, shares, strict=True) if share > 0]
            chains, shares = [self._ordered(*cell), *chains], shares[shares > 0]
            if not len(shares):
                return np.array([[np.nan, np.nan, np.nan, False]] * 2)
            alone = np.array([_interval(*chain, percent / 100) for chain in chains])
            # Column 0 is the sample itself, and the others are the resamplings.
            draws, too_few = alone[:, :1], alone[:, 3].any()
            if not too_few:
                resampled = [_resampled(*chain, percent / 100, pools, self.group) for chain in chains]
                draws = np.hstack([draws, resampled])
            ours, theirs = draws[0], shares @ draws[1:]
            gain = np.full_like(ours, np.nan) if self._decibels else 100 * (ours - theirs) / np.abs(theirs)
            return np.array([[*_ends(changes), too_few] for changes in (ours - theirs, gain)])

        return self._by_cell(lambda cell: compared(cell)[0]), self._by_cell(lambda cell: compared(cell)[1])

    def _join(self) -> None:
        if len(self._values) > 1:
            self._values, self._classes = [np.concatenate(self._values)], [np.concatenate(self._classes)]

    def _by_cell(self, estimate: Callable[[tuple[int, int]], Sequence[float] | np.ndarray]) -> Estimate:
        shape = (1 + len(CLASS_NAMES), self.values.shape[1])
        value, low, high, too_few = np.transpose([estimate(cell) for cell in np.ndindex(shape)]).reshape(4, *shape)
        return Estimate(value, low, high, too_few.astype(bool))

    def _ordered(self, of_class: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The values of one class in rising order, and the unit of each."""
        values = self.values[:, index]
        users = np.flatnonzero(~np.isnan(values) & ((self._classes[0] == of_class - 1) | (of_class == 0)))
        users = users[np.argsort(values[users], kind="stable")]
        return values[users], users // self.group


def _interval(ordered: np.ndarray, units: np.ndarray, share: float) -> tuple[float, float, float, bool]:
    """The quantile, its interval, and whether there are too few users for one.

    The number of users below the true quantile is binomial, for as many independent users as the units are worth.
    """
    count = len(ordered)
    if not count:
        return np.nan, np.nan, np.nan, True
    value, sizes = float(_at(ordered, share * (count - 1))), np.bincount(units)
    if count < FEWEST_USERS or np.count_nonzero(sizes) < FEWEST_UNITS:
        return value, np.nan, np.nan, True
    if ordered[0] == ordered[-1] or np.isclose(ordered[0], ordered[-1], rtol=1e-6, atol=0):
        return value, np.nan, np.nan, False
    # The few users of a tail say little of how they cluster, so a point nearer the median is asked too.
    effect = max(1, *(_design_effect(units, sizes, level) for level in (share, np.clip(share, 0.15, 0.85))))
    independent = round(count / effect)
    reach = 4 * np.sqrt(independent * share * (1 - share)) + 4
    ranks = np.arange(max(0, int(independent * share - reach)), min(independent, int(independent * share + reach)) + 1)
    ends = ranks[np.searchsorted(bdtr(ranks, independent, share), [0.025, 0.975])] + [0, 1]
    if ends[0] < 1 or ends[1] > independent:
        return value, np.nan, np.nan, True
    low, high = _at(ordered, ends * (count + 1) / (independent + 1) - 1)
    return value, low, high, False


def _design_effect(units: np.ndarray, sizes: np.ndarray, share: float) -> float:
    """The variance of the number of users below a quantile, over what it would be for independent users."""
    below = np.bincount(units[: max(1, round(share * len(units)))], minlength=len(sizes))
    share = below.sum() / len(units)
    return float(((below - share * sizes) ** 2).sum() / (len(units) * share * (1 - share) or 1))


def _at(ordered: np.ndarray, position: np.ndarray | float) -> np.ndarray:
    below = np.floor(position).astype(int)
    return _between(ordered[below], ordered[np.minimum(below + 1, len(ordered) - 1)], position - below)


@np.errstate(invalid="ignore")
def _between(low: np.ndarray, high: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    """Linear interpolation that keeps the -inf dB of a lossless user."""
    return np.where(np.isfinite(low), low + fraction * (high - low), low)


@functools.lru_cache(maxsize=2)
def _draws(pools: int) -> np.ndarray:
    """How often each resampling holds each pool of units, [resampling, pool]."""
    return np.random.default_rng(0).multinomial(pools, np.full(pools, 1 / pools), _RESAMPLINGS).astype(float)


def _resampled(ordered: np.ndarray, units: np.ndarray, share: float, pools: int, group: int) -> np.ndarray:
    """The quantile of each resampling, [resampling]. Only the values that it can reach are looked at one by one."""
    draws, pool, count = _draws(pools), units % pools, len(ordered)
    reach = 5 * np.sqrt(count * share * (1 - share) * group) + 4 * group
    start, stop = max(0, int(share * count - reach)), int(share * count + reach)
    before, total = (draws @ np.bincount(part, minlength=pools) for part in (pool[:start], pool))
    position = share * (total - 1)
    counts = draws.astype(np.int32)[:, pool[start:stop]].cumsum(axis=1, dtype=np.int32)
    rank = (np.floor(position) - before).astype(np.int32)[:, None]
    low, high = (ordered[np.minimum(start + (counts <= rank + step).sum(axis=1), count - 1)] for step in (0, 1))
    return _between(low, high, position % 1)


def _ends(changes: np.ndarray) -> tuple[float, float, float]:
    """The sample's own change, and the middle 95 % of the resamplings' changes that follow it."""
    if len(changes) == 1 or not np.isfinite(changes).all() or not np.ptp(changes):
        return changes[0], np.nan, np.nan
    low, high = np.percentile(changes[1:], [2.5, 97.5])
    return changes[0], min(low, changes[0]), max(high, changes[0])
