"""Means and 95 % intervals that resample users, in memory that does not grow with their number."""

import functools
import warnings
from typing import NamedTuple

import numpy as np

from ..channels.base import CLASS_NAMES
from ..core.seeding import stream

RESAMPLES = 1000
# Beyond this many groups of users, every 1,024th is pooled. Pools of independent groups resample just as well.
_MOST_UNITS = 1024
_Z = 1.959964


class Estimate(NamedTuple):
    """Each is [group, axis], the groups being all users and then each class."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Tally:
    """Running sums of one metric's numerator and denominator, by resampling unit and delay-spread class."""

    def __init__(self, group: int) -> None:
        self.group = group
        self.class_users = np.zeros(len(CLASS_NAMES), int)
        self._sums = np.zeros((0, len(CLASS_NAMES), 2, 1))

    @property
    def users(self) -> np.ndarray:
        """[group]."""
        return np.array([self.class_users.sum(), *self.class_users])

    @property
    def count(self) -> float:
        """The sum of all numerators."""
        return float(self._sums[:, :, 0].sum())

    def add(self, samples: np.ndarray, classes: np.ndarray) -> None:
        """The next users: numerators and denominators [2, user, axis], and classes [user]."""
        units = (self.class_users.sum() + np.arange(len(classes))) // self.group % _MOST_UNITS
        rows, width = max(len(self._sums), units.max() + 1), samples.shape[2]
        self._sums = np.pad(self._sums, [(0, rows - len(self._sums)), (0, 0), (0, 0), (0, width - self._sums.shape[3])])
        np.add.at(self._sums, (units, classes), samples.swapaxes(0, 1))
        self.class_users += np.bincount(classes, minlength=len(CLASS_NAMES))

    def mean(self) -> np.ndarray:
        """[group, axis]."""
        numerator, denominator = self._by_group().sum(axis=0).swapaxes(0, 1)
        return numerator / np.where(denominator, denominator, np.nan)

    def estimate(self, decibels: bool = False, proportion: bool = False) -> Estimate:
        value, low, high = _summarize(self._resampled(len(self._sums), decibels))
        if proportion:
            # Resampling cannot invent events, so with few or none Wilson's interval is the wider one.
            trials = self._by_group()[:, :, 1].sum(axis=0)
            with np.errstate(divide="ignore", invalid="ignore"):
                centre = (value * trials + _Z**2 / 2) / (trials + _Z**2)
                half = _Z * np.sqrt(trials * value * (1 - value) + _Z**2 / 4) / (trials + _Z**2)
            low, high = np.fmin(low, (centre - half).clip(0, value)), np.fmax(high, (centre + half).clip(value, 1))
        return Estimate(value, low, high)

    def versus(self, baseline: "Tally", decibels: bool = False) -> tuple[Estimate, Estimate]:
        """The difference from `baseline`, plain and in per cent of it, with the same users drawn for both."""
        units = max(len(self._sums), len(baseline._sums))
        ours, theirs = (tally._resampled(units, decibels) for tally in (self, baseline))
        with np.errstate(divide="ignore", invalid="ignore"):
            return _summarize(ours - theirs), _summarize(100 * (ours / theirs - 1) * (np.nan if decibels else 1))

    def pairs_with(self, other: "Tally") -> bool:
        return (self.group, self._sums.shape[3]) == (other.group, other._sums.shape[3])

    def _by_group(self) -> np.ndarray:
        return np.concatenate([self._sums.sum(axis=1, keepdims=True), self._sums], axis=1)

    def _resampled(self, units: int, decibels: bool) -> np.ndarray:
        """The metric of the users as they are, then of each resample: [1 + resample, group, axis]."""
        sums = self._by_group()
        numerator, denominator = np.moveaxis(np.tensordot(_weights(units)[:, : len(sums)], sums, 1), 2, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = numerator / denominator
            ratio = 10 * np.log10(ratio) if decibels else ratio
        # One unit tells nothing of the spread.
        ratio[1:, np.count_nonzero(sums[:, :, 1], axis=0) < 2] = np.nan
        return ratio


def _summarize(resampled: np.ndarray) -> Estimate:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, high = np.nanquantile(resampled[1:], [0.025, 0.975], axis=0, method="nearest")
    return Estimate(resampled[0], low, high)


@functools.lru_cache(maxsize=4)
def _weights(units: int) -> np.ndarray:
    """How often each unit is drawn, [1 + resample, unit]; the first row takes each once."""
    drawn = stream(0, "bootstrap", units).multinomial(units, np.full(units, 1 / units), RESAMPLES)
    return np.vstack([np.ones(units), drawn])
