"""A report's stream: the fields of its header, and then a point of the quantiser for each position of the scan."""

from typing import NamedTuple

import numpy as np

from ...core.compiled import exact
from .arithmetic_coder import UNKNOWN, code_point, code_symbol
from .context_model import FEATURES, PREDICTORS, ContextModel, accept, begin, enlist, new_context, predict, predictors
from .quantizer import FINE, Tables

# A chosen point, and the classes that were predicted for it.
POINT = np.dtype([(name, np.int16) for name in ("ring", "spoke", "odds", "spread")])
# Reports that are read side by side, so that the processor can overlap their work.
_LANES = 8


class Received(NamedTuple):
    """What the gNB knows of each coefficient, [batch, position, ...], in steps.

    A position is `live` if there were bits left for it. Only training asks for the `features` that the context model
    saw and the `predictors` that it mixed; otherwise they hold no positions.
    """

    values: np.ndarray
    means: np.ndarray
    ring: np.ndarray
    odds: np.ndarray
    live: np.ndarray
    features: np.ndarray
    predictors: np.ndarray

    @staticmethod
    def zeros(batch: int, length: int, training: bool = False) -> "Received":
        kinds, recorded = (np.complex64, np.complex64, np.int16, np.int16, bool), (batch, training * length)
        records = np.zeros((*recorded, FEATURES), np.float32), np.zeros((*recorded, PREDICTORS), np.complex64)
        return Received._make([*(np.zeros((batch, length), kind) for kind in kinds), *records])


@exact
def code_headers(coders: np.ndarray, edges: np.ndarray, headers: np.ndarray) -> None:
    """Writes `headers` [batch, field], or reads those that are `UNKNOWN`. `edges` are those of a `HeaderCode`."""
    for report in range(len(coders)):
        for field in range(headers.shape[1]):
            headers[report, field] = code_symbol(
                coders[report], edges[report % len(edges), field], headers[report, field]
            )


@exact
def write_points(coders: np.ndarray, start: int, points: np.ndarray, table: Tables) -> None:
    """Writes each report up to its last non-zero ring. Zero is the lowest symbol, so the rest then reads as zeros."""
    for report in range(len(coders)):
        stop = points.shape[1]
        while stop > start and not points[report, stop - 1].ring:
            stop -= 1
        for point in points[report, start:stop]:
            code_point(coders[report], table, point.odds, point.spread, point.ring, point.spoke)


@exact
def read_points(
    coders: np.ndarray,
    model: ContextModel,
    start: int,
    left: np.ndarray,
    first: np.ndarray,
    received: Received,
    table: Tables,
) -> int:
    """Fills in `received`, which starts as zeros, and returns how many predictions that took.

    `left` [batch] is the code length after each header, and `first` the coefficient that the header holds, or 0.
    """
    context, predictions = new_context(model, _LANES), 0
    for group in range(0, len(coders), _LANES):
        lanes = min(_LANES, len(coders) - group)
        for lane in range(lanes):
            begin(model, context, lane, left[group + lane], first[group + lane])
            received.values[group + lane, 0] = first[group + lane]
        for position in range(start, len(model.places)):
            count = 0
            for lane in range(lanes):
                count = enlist(context, lane, count)
            predict(model, context, position, count, table)
            predictions += count
            for lane in context.waiting[:count]:
                report, state = group + lane, context.lanes[lane]
                if not state.left:
                    continue
                if received.features.size:
                    predictors(context, lane, received.predictors[report, position])
                    for feature in range(FEATURES):
                        received.features[report, position, feature] = context.inputs[lane, 0, feature]
                ring, spoke = code_point(coders[report], table, state.odds, state.spread, UNKNOWN, 0)
                accept(model, context, lane, position, ring, spoke, table)
                received.values[report, position] = context.values[lane, position] * (1 / FINE)
                received.means[report, position], received.live[report, position] = state.mean * (1 / FINE), True
                received.ring[report, position], received.odds[report, position] = ring, state.odds
    return predictions
