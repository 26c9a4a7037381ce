"""The UE's choice of the quantiser's step, at which the points fill what is left of a report."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.arrays import power
from ..entropy.quantizer import BIT, LAST_RING, tables
from ..quantizers import GAIN_BITS
from . import choices, points
from .report import ERROR_LEVELS, MOST_ERROR_BITS, Report

# A channel is at most this many steps long, since the state has single precision.
_MOST_STEPS = 2.0**15
# Steps are tried on either side of the planned one until about this many more points have been searched.
_TRIED_POINTS = 40


class Trial(NamedTuple):
    """The points found at one step, their squared error, and how many choices the search weighed."""

    error: float
    symbol: int
    error_level: int
    points: np.ndarray
    tried: int


class Steps:
    """The steps that a report may choose, by symbol, for a channel whose root sum of squares is `length`."""

    def __init__(self, report: Report, length: float) -> None:
        self.report, self.squared = report, np.exp2(report.levels / 4)
        self._least = length / _MOST_STEPS

    def finest_for(self, targets: np.ndarray) -> int:
        """The symbol of the finest step at which the rings reach all `targets`."""
        least = max(self._least, np.abs(targets).max(initial=0) / (0.95 * LAST_RING))
        return min(int(self.squared.searchsorted(least * least)), len(self.squared) - 1)

    def planner(self, targets: np.ndarray, laws: np.ndarray) -> Callable[[int], tuple[float, float]]:
        """About the bits that `targets` take and the squared error that they leave, for each symbol."""

        @functools.cache
        def planned(symbol: int) -> tuple[float, float]:
            change = self.report.change(int(self.report.levels[symbol]))
            bits, error = points.plan(targets / math.sqrt(self.squared[symbol]), laws, change, tables())
            return bits.sum(), error * self.squared[symbol]

        return planned

    def best(self, targets: np.ndarray, laws: np.ndarray, unexplained: float, paths: int) -> Trial:
        """The best of several searches for points. `unexplained` is the power that the atoms leave."""
        trials = [self._trial(symbol, targets, laws, unexplained, paths) for symbol in self._promising(targets, laws)]
        return min(trials, key=lambda trial: trial.error)._replace(tried=sum(trial.tried for trial in trials))

    def _promising(self, targets: np.ndarray, laws: np.ndarray) -> list[int]:
        """The symbols around the finest step at which the points about fit. A plan of few points is a poor guide."""
        report, planned = self.report, self.planner(targets, laws)
        if not (largest := power(targets).max(initial=0)):
            return [int(report.level_weights.argmax())]

        def overspends(symbol: int) -> bool:
            # Uncapped, the cost of a far symbol would make the coarsest steps overspend too.
            cost = self.cost(symbol) if report.is_first else min(self.cost(symbol), 4 * BIT)
            return planned(symbol)[0] > (report.left - cost) / BIT - 0.5

        finest, coarsest = self.finest_for(targets), min(int(self.squared.searchsorted(largest)), len(self.squared) - 1)
        middle, reach = first_fitting(overspends, finest, coarsest), 1 + _TRIED_POINTS // (len(targets) + 2)
        symbols = range(max(middle - reach, finest), min(middle + reach, len(self.squared)))
        if report.is_first:
            return list(symbols)
        left = report.left - MOST_ERROR_BITS * BIT
        return sorted({_affordable(report.level_weights, symbol, left) for symbol in symbols})

    def cost(self, symbol: int) -> int:
        """The code length of a step. A gain takes two symbols, and each is rounded up."""
        report = self.report
        return GAIN_BITS * BIT + 4 if report.is_first else choices.choice_cost(report.level_weights, symbol)

    def _trial(self, symbol: int, targets: np.ndarray, laws: np.ndarray, unexplained: float, paths: int) -> Trial:
        report, squared_step = self.report, self.squared[symbol]
        targets, change = targets / math.sqrt(squared_step), report.change(int(report.levels[symbol]))
        left, weights = report.left - self.cost(symbol), report.error_weights(int(report.levels[symbol]))
        exact_level = math.log2(points.plan(targets, laws, change, tables())[1] + unexplained / squared_step + 1e-9)
        # A level near the last one is cheaper, and nearly as good.
        penalties = (np.arange(ERROR_LEVELS) - exact_level) ** 2 - 0.15 * np.log2(weights)
        error_level = _affordable(weights, int(penalties.argmin()), left)
        left -= choices.choice_cost(weights, error_level)
        chosen, error, tried = points.search(targets, laws, change, left, paths, tables())
        return Trial(error * squared_step, symbol, error_level, chosen, tried)


def _affordable(weights: np.ndarray, symbol: int, left: int) -> int:
    """`symbol`, or else the nearest towards the likeliest that fits into the code length `left`."""
    likeliest = int(weights.argmax())
    while symbol != likeliest and choices.choice_cost(weights, symbol) > left:
        symbol += 1 if symbol < likeliest else -1
    return symbol


def first_fitting(overspends: Callable[[int], bool], lowest: int, highest: int) -> int:
    """The least symbol from `lowest` to `highest` that does not overspend. It looks near `lowest` first."""
    reach = 1
    while lowest < highest:
        middle = min(lowest + reach - 1, (lowest + highest) // 2)
        if overspends(middle):
            lowest, reach = middle + 1, 16 * reach
        else:
            highest = middle
    return lowest
