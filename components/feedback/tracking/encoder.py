"""The UE's choices for one report: the new atoms, the step and the points."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.arrays import power, rms
from ..entropy.quantizer import BIT, ERROR_PER_BIT, LAST_RING, tables
from ..quantizers import GAIN_BITS
from . import atoms, points, range_coder
from .alignment import aligned, project
from .atom_search import AtomSearch
from .model import Model, Track
from .points import LAW
from .report import ERROR_LEVELS, Coded, Report

TUNE = dict(kappa=0.5, fill=1.0, first=1.0)
# The state is cleared if the channel's length in steps leaves this range, which one change of the step cannot mend.
_LENGTHS = (2.0**-6, 2.0**18)


class Written(NamedTuple):
    """A report's bits, and the combiner for the next. The rest is for training and for counting operations."""

    bits: np.ndarray
    combiner: np.ndarray
    channel: np.ndarray  # what the report stands for, [stream, element, pilot], in the last report's steps
    targets: np.ndarray  # what the points aimed at
    level: int  # of the step against the last
    tried: int  # the choices of points that the search weighed
    report: Report
    coded: Coded


def write(model: Model, track: Track, channel: np.ndarray, combiner: np.ndarray, paths: int) -> Written:
    """Writes the report that brings `track` nearest to `channel` [rx, port, pilot], and advances `track`.

    `combiner` is as `aligned` takes it, and `paths` is the width of the search for points.
    """
    length = float(rms(channel[None]).item()) * math.sqrt(channel.size) * channel.any()
    restarts = bool(track.step) and not _LENGTHS[0] < length / float(track.step) < _LENGTHS[1]
    report = Report(model, track, restarts=int(restarts))
    # Below, the channel is counted in the last report's steps, or in a first guess of the step.
    unit = (length / 16 or 1.0) if report.is_first else float(track.step)
    channel, combiner = aligned(model, track, report.upper, channel * np.float32(1 / unit), combiner)

    size = report.earlier
    known = project(model, track, report.upper, channel)
    residual = channel - model.grid.channel(track.atoms[:size], atoms.to_gains(report.upper, known))
    news = (track.bases[:size].conj() @ (known - track.means[:size])[..., None]).ravel()
    newcomers, unexplained = _new_atoms(report, news, residual)
    laws, targets = report.new_atoms(len(newcomers)), np.concatenate([newcomers.ravel(), news])

    symbol = _step_symbol(report, targets, laws)
    level = int(report.levels[symbol])
    step, change = 2 ** (level / 8), report.change(level)
    if report.is_first:
        report.first_step(unit * step if length else 0.0)
    else:
        report.next_step(symbol)
    targets /= step
    error = 2 * math.log2(points.plan(targets, laws, change, tables())[1] + unexplained / step**2 + 1e-9)
    # A level near the last one is cheaper, and nearly as good.
    penalties = (np.arange(ERROR_LEVELS) - error) ** 2 - 0.4 * np.log2(report.error_weights)
    report.error_level(_affordable(report.error_weights, int(penalties.argmin()), report.left))
    chosen, _, tried = points.search(targets, laws, change, max(report.left, 0), paths, tables())
    coded = report.finish(chosen)
    return Written(range_coder.written(report.coder), combiner, channel, targets, level, tried, report, coded)


def _new_atoms(report: Report, news: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, float]:
    """Lists the atoms that are worth their bits. It returns their coefficients, and the power that they leave.

    Each atom takes bits from the others, so the step and with it the price of a bit rise until no atom pays.
    """
    model, track, size = report.model, report.track, report.earlier
    search = AtomSearch(model, track.atoms, report.upper, size, residual)
    found = np.zeros((0, model.streams), complex)
    known_bits = _planned_bits(report, news, track.laws[:size].reshape(-1, LAW))
    lowest, highest = _symbol_range(report, np.append(news, np.sqrt(power(residual).sum())))
    left = report.left / BIT - (GAIN_BITS + 4 if report.is_first else 4)
    squared_steps = np.exp2(report.levels / 4)
    share = TUNE["kappa"] if size else TUNE["first"]

    def fitting(coefficients: np.ndarray, bits: float, lowest: int) -> int:
        powers = power(coefficients)
        return _first_fitting(
            lambda symbol: known_bits(symbol) + _newcomer_bits(powers / squared_steps[symbol]).sum() > bits,
            lowest,
            highest,
        )

    symbol = fitting(found, left, lowest)
    while search.size < model.capacity and search.residual.any():
        squared_step = max(squared_steps[symbol], 0 if size else 0.3 * power(search.residual).sum() / model.bits)
        best = search.best(ERROR_PER_BIT * share * squared_step)
        if best is None or best.bits + 3 + _count_bits(report, len(found) + 1) > left + 2:
            break
        more = np.vstack([found, best.coefficients @ track.bases[-1].conj().T])
        then = fitting(more, left - best.bits, symbol)
        powers = power(more[-1]) / math.sqrt(squared_steps[then] * squared_steps[symbol])
        saving = np.maximum(powers - 0.15 - ERROR_PER_BIT * _newcomer_bits(powers), -0.5 * ERROR_PER_BIT).sum()
        if saving < ERROR_PER_BIT * share * best.bits and search.size:
            break
        search.accept(best)
        found, symbol, left = more, then, left - best.bits
    return found, float(power(search.residual).sum())


def _count_bits(report: Report, added: int) -> float:
    return range_coder.choice_cost(report.count_weights, added) / BIT


def _newcomer_bits(powers: np.ndarray) -> np.ndarray:
    """About the bits of new coefficients with these powers in steps."""
    return np.log2(1.4 + 7 * powers * (powers > 0.4))


def _planned_bits(report: Report, targets: np.ndarray, laws: np.ndarray) -> Callable[[int], float]:
    """About the bits that `targets` take, for each symbol of the step."""

    @functools.cache
    def bits(symbol: int) -> float:
        level = int(report.levels[symbol])
        return points.plan(targets * 2 ** (-level / 8), laws, report.change(level), tables())[0].sum()

    return bits


def _step_symbol(report: Report, targets: np.ndarray, laws: np.ndarray) -> int:
    """The finest step at which the points about fit."""
    planned = _planned_bits(report, targets, laws)
    # The search can save a little, so the best step is the nearest and not the next coarser.
    stretch = TUNE["fill"] * (1 + 0.04 * (report.levels[1] - report.levels[0]))

    def overspends(symbol: int) -> bool:
        cost = min(range_coder.choice_cost(report.level_weights, symbol) / BIT, 4)
        return planned(symbol) > stretch * (report.left / BIT - (GAIN_BITS + 2 if report.is_first else cost + 0.5))

    symbol = _first_fitting(overspends, *_symbol_range(report, targets))
    return symbol if report.is_first else _affordable(report.level_weights, symbol, report.left - 2 * BIT)


def _symbol_range(report: Report, targets: np.ndarray) -> tuple[int, int]:
    """The symbols of the finest and the coarsest step that suit the largest of `targets`."""
    if not (largest := np.abs(targets).max(initial=0)):
        return (int(report.level_weights.argmax()),) * 2
    limits = np.searchsorted(report.levels, 8 * np.log2(largest * np.array([2 / LAST_RING, 1])))
    lowest, highest = np.minimum(limits, len(report.levels) - 1).tolist()
    return lowest, highest


def _affordable(weights: np.ndarray, symbol: int, left: int) -> int:
    """`symbol`, or else the nearest towards the likeliest that fits into the code length `left`."""
    likeliest = int(weights.argmax())
    while symbol != likeliest and range_coder.choice_cost(weights, symbol) > left:
        symbol += 1 if symbol < likeliest else -1
    return symbol


def _first_fitting(overspends: Callable[[int], bool], lowest: int, highest: int) -> int:
    """The least symbol from `lowest` to `highest` that does not overspend. It looks near `lowest` first."""
    reach = 1
    while lowest < highest:
        middle = min(lowest + reach - 1, (lowest + highest) // 2)
        if overspends(middle):
            lowest, reach = middle + 1, 16 * reach
        else:
            highest = middle
    return lowest
