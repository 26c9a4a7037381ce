"""The UE's choices for one report: the new atoms, the step and the points."""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import power, rms
from ...core.compiled import compiled
from ..entropy.arithmetic_coder import written
from ..entropy.quantizer import BIT, ERROR_PER_BIT
from . import atoms, choices
from .alignment import aligned, project
from .atom_search import AtomSearch
from .model import Model, Track
from .points import LAW
from .report import MOST_ERROR_BITS, Coded, Report
from .steps import Steps, first_fitting

# The state is cleared if the channel's length (its root sum of squares) in steps leaves this range.
_LENGTHS = (2.0**-6, 2.0**22)
# A new atom needs a coefficient of this power in steps.
_SENDABLE = 0.5
# An atom serves later reports too, so only this share of its position's bits counts against it.
_POSITION_SHARE = 0.35
# The coder takes at most this much more for a position than the search reckons.
_ROUNDING_BITS = 0.005


class Written(NamedTuple):
    """A report's bits, and the combiner for the next. The rest is for training and for counting operations."""

    bits: np.ndarray
    combiner: np.ndarray
    channel: np.ndarray  # what the report stands for, [stream, element, pilot], in units of `unit`
    unit: float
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
    for restart in (restarts, True):
        report = Report(model, track, restarts=int(restart))
        # From here on, the channel is counted in the last report's steps, or in a first guess of the step.
        unit, size = (length / 16 or 1.0) if report.is_first else float(track.step), report.earlier
        sent, mixes = aligned(model, track, report.upper, channel * np.float32(1 / unit), combiner)
        known = project(model, track, report.upper, sent)
        residual = sent - model.grid.channel(track.atoms[:size], atoms.to_gains(report.upper, known))
        # Atoms that suddenly miss much of the channel belong to another one, and would only be in the way.
        if not size or power(residual).sum() < max(0.4 * power(sent).sum(), 16 * 2.0**track.error_level):
            break
    news = (track.bases[:size].conj() @ (known - track.means[:size])[..., None]).ravel()
    steps = Steps(report, length / unit)
    newcomers, unexplained = _new_atoms(report, steps, news, residual)
    laws, targets = report.new_atoms(len(newcomers)), np.concatenate([newcomers.ravel(), news])

    best = steps.best(targets, laws, unexplained, paths)
    level = int(report.levels[best.symbol])
    if report.is_first:
        report.first_step(unit * 2 ** (level / 8) if length else 0.0)
    else:
        report.next_step(best.symbol)
    report.error_level(best.error_level)
    coded = report.finish(best.points)
    bits = written(report.coder, model.bits)
    return Written(bits, mixes, sent, unit, targets / 2 ** (level / 8), level, best.tried, report, coded)


def _new_atoms(report: Report, steps: Steps, news: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, float]:
    """Lists the atoms that are worth their bits. It returns their coefficients, and the power that they leave.

    Each atom takes bits from the others, so the step and with it the price of a bit rise until no atom pays.
    """
    model, track, size = report.model, report.track, report.earlier
    search = AtomSearch(model, track.atoms, report.upper, size, residual)
    found, known = np.zeros((0, model.streams), complex), steps.planner(news, track.laws[:size].reshape(-1, LAW))
    left = (report.left - steps.cost(int(report.level_weights.argmax()))) / BIT - 1
    share = _POSITION_SHARE if size else 1.0

    def outlook(coefficients: np.ndarray, bits: float, lowest: int) -> tuple[int, float]:
        """The symbol of the step at which the points fit into `bits`, and about the error that they leave."""
        powers = power(coefficients).ravel()

        def planned(symbol: int) -> tuple[float, float]:
            (old_bits, old_error), new = known(symbol), _newcomer_plan(powers, steps.squared[symbol])
            return old_bits + new[0], old_error + new[1]

        lowest = max(lowest, steps.finest_for(coefficients))
        symbol = first_fitting(lambda symbol: planned(symbol)[0] > bits, lowest, len(steps.squared) - 1)
        spent, error = planned(symbol)
        return symbol, error + (symbol > lowest) * ERROR_PER_BIT * steps.squared[symbol] * (spent - bits)

    symbol, error = outlook(found, left - _count_bits(report, 0), steps.finest_for(news))
    while search.size < model.capacity and (unexplained := power(search.residual).sum()):
        # With few atoms listed the step is far finer than it will end up, and positions would seem too cheap.
        squared_step = max(steps.squared[symbol], 0 if size else 8 * unexplained / model.bits)
        best = search.best(ERROR_PER_BIT * share * squared_step)
        if best is None or (bits := left - best.bits - _count_bits(report, len(found) + 1)) < MOST_ERROR_BITS:
            break
        more = np.vstack([found, best.coefficients @ track.bases[-1].conj().T])
        then, later_error = outlook(more, bits, max(symbol - 1, steps.finest_for(news)))
        discount = (1 - share) * ERROR_PER_BIT * math.sqrt(steps.squared[symbol] * steps.squared[then]) * best.bits
        gain = power(best.coefficients).sum()
        is_sendable = power(more[-1]).max() > _SENDABLE * steps.squared[then]
        if search.size and not (is_sendable and later_error - gain - discount < error):
            break
        search.accept(best)
        found, symbol, error, left = more, then, later_error, left - best.bits - _ROUNDING_BITS
    return found, float(power(search.residual).sum())


def _count_bits(report: Report, added: int) -> float:
    return choices.choice_cost(report.count_weights, added) / BIT


@compiled()
def _newcomer_plan(powers: np.ndarray, squared_step: float) -> tuple[float, float]:
    """About the bits and the squared error of new coefficients with these powers."""
    bits, error = 0.0, 0.0
    for value in powers:
        is_sent = value > 0.45 * squared_step
        bits += math.log2(3 + 10 * value / squared_step) if is_sent else 1.0
        error += 0.15 * squared_step if is_sent else value
    return bits, error
