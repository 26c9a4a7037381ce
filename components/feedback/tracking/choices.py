"""The fields of a report, each of which is one of several symbols whose chances go with some weights."""

import math

import numpy as np

from ...core.compiled import exact, exact_part
from ..entropy.arithmetic_coder import LEFT, code_symbol
from ..entropy.quantizer import BIT, TOTAL
from .exact import log2


@exact
def choice(coder: np.ndarray, weights: np.ndarray, chosen: int) -> int:
    """Writes `chosen`, or reads it if it is `UNKNOWN`, and takes its cost from the coder's code length."""
    scale, edges = _scale(weights), np.zeros(len(weights) + 1, np.int64)
    for symbol in range(len(weights)):
        edges[symbol + 1] = edges[symbol] + 1 + int(weights[symbol] * scale)
    chosen = code_symbol(coder, edges, chosen)
    coder[LEFT] -= _cost(edges[chosen + 1] - edges[chosen])
    return chosen


@exact
def choice_cost(weights: np.ndarray, chosen: int) -> int:
    """What `choice` takes from the code length."""
    return _cost(1 + int(weights[chosen] * _scale(weights)))


@exact
def bell(size: int, centre: float, width: float) -> np.ndarray:
    """Weights of `size` symbols around `centre`, with heavy tails."""
    weights = np.empty(size)
    for symbol in range(size):
        distance = (symbol - centre) / width
        spread = 1 + distance * distance
        weights[symbol] = 1 / (spread * math.sqrt(spread)) + 1e-3 / size
    return weights


@exact_part
def _scale(weights: np.ndarray) -> float:
    total = 0.0
    for weight in weights:
        total += weight
    return (TOTAL - len(weights) - 1) / total


@exact_part
def _cost(size: int) -> int:
    """Rounded up, so that a stream never exceeds the sum of its costs."""
    return int(BIT * log2(TOTAL / size) + 1.25)
