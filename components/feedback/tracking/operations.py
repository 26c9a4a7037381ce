"""The real operations of one report at each end, counted as `core/flops.py` does, from the sizes that it had."""

import math

from ...core import flops
from .alignment import COMBINER_ROUNDS, OVERSAMPLING, STRONGEST_ATOMS
from .atom_search import REACH, STRIDE, first_look_atoms
from .encoder import Written
from .features import HISTORY, INNOVATIONS, TERMS
from .model import TIMES, Model
from .position_prior import KINDS
from .report import Report

# For one coefficient: its share of the features, its law and code, one look at it in a plan, and one choice of the
# search. A report takes about this many plans.
_FEATURES, _CODE, _PLAN, _CHOICE, _PLANS = 1500, 40, 30, 40, 16


def reading(report: Report) -> float:
    """At the gNB, up to the channel for one time."""
    return _shared(report) + _transform(report.model, report.earlier + report.added, report.model.streams)


def writing(written: Written) -> float:
    """At the UE, without its predictor."""
    report, model = written.report, written.report.model
    size, streams, pilots = report.earlier, model.streams, model.grid.shape[2]
    first, delays, entries = min(size, STRONGEST_ATOMS), OVERSAMPLING * pilots, streams * model.dimensions
    total = 3 * _transform(model, size, streams) + 40 * entries
    total += streams * (first * (flops.fft(delays) + 12 * delays) + 2 * pilots * size**2)
    total += 7 * streams * flops.matmul(size, pilots, 1)
    _, rank, rx_antennas = written.combiner.shape
    if rank:
        mixing = 2 * flops.matmul(entries, rx_antennas, 1) + pilots * flops.svd(rank, rx_antennas)
        total += COMBINER_ROUNDS * (2 * _transform(model, size, streams) + mixing)

    coarse = [-(-fine // STRIDE) for fine in model.grid.sizes]
    near = [min(len(REACH), fine) for fine in model.grid.sizes]
    terms, later = (KINDS - 1) * (size + report.added), size + report.added / 2
    total += streams * _correlations(model, coarse) + 2 * size**3
    total += (2 * terms + first_look_atoms(model, size) ** 2) * math.prod(coarse)
    looking = streams * _correlations(model, near) + (2 * terms + later**2) * math.prod(near)
    total += (report.added + 1) * (looking + (4 * streams + 3) * math.prod(coarse))
    taking = _transform(model, later, 1) + _correlations(model, coarse)
    total += report.added * (taking + flops.MULTIPLY_ADD * (entries + streams * math.prod(coarse)))
    return total + _shared(report) + _PLANS * _PLAN * len(written.targets) + _CHOICE * written.tried


def _shared(report: Report) -> float:
    """What both ends do: the basis, the code and the forecast."""
    model, size = report.model, report.earlier + report.added
    streams, weights = model.streams, model.weights
    positions = 2 * report.added * KINDS * size * sum(model.grid.sizes)
    networks = sum(size * kernel.size for kernel in weights.forecast)
    networks += sum(report.added * kernel.size for kernel in weights.newcomer)
    turning = flops.matmul(2 * HISTORY + INNOVATIONS + TIMES + 1, streams, streams) + flops.eigh(streams)
    per_stream = _FEATURES + _CODE + flops.matmul(TIMES, TERMS, 1)
    return (
        2 * size**3 / 3
        + (20 + (4 + 2 * HISTORY) * streams) * size**2
        + positions
        + 2 * streams * networks
        + size * (turning + streams * per_stream)
    )


def _transform(model: Model, size: float, streams: int) -> float:
    """From the coefficients of `size` atoms to a channel, or back."""
    return streams * (flops.matmul(1, size, model.dimensions) + 2 * size**2)


def _correlations(model: Model, points: list[int]) -> float:
    """Of one stream with a grid of `points` columns, rows and delays."""
    columns, rows, pilots = model.grid.shape
    by_axis = columns * rows * pilots + points[0] * columns * rows + points[0] * points[1] * rows
    return flops.matmul(1, by_axis, points[2])
