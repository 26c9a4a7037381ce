"""Predicts each coefficient from those already sent, to the same last bit on every machine and in every batch.

One wrong probability would corrupt the rest of a stream. So every matrix product, complex product and sum over an axis
here acts on whole numbers small enough to be exact in any order, and everything else is a single +, −, ×, ÷ or √,
which IEEE 754 rounds in one way.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import power
from . import quantizer
from .quantizer import BIT, FINE
from .scan_order import LINKS, READS, Scan, quarter_log2

FEATURES = 3 * LINKS + READS + 4
PREDICTORS = 2 * LINKS + 1
# The network's outputs: the odds of a non-zero point, the spread of its ring, the stretch of the rings, and the
# variance of the mean's error, which only training uses. One gate for each predictor follows.
ODDS, SPREAD, STRETCH, MISS = range(4)
OUTPUTS = 4 + PREDICTORS
# A feature of this size is 1 to the network, whose activations lie between 0 and `CEILING`.
FEATURE_UNIT = 16
CEILING = 8
OUTPUT_GAINS = np.array([2, 2, 0.125, 2] + [0.25] * PREDICTORS, np.float32)
OUTPUT_STARTS = np.array([-2.5, 1, 0.1, -1] + [0] * PREDICTORS, np.float32)

_LEVELS = 64
_LARGEST_INPUT = CEILING * _LEVELS
_LARGEST_VALUE = quantizer.LAST_RING * FINE
_FLOOR = FINE**2 / 4
_ONE_STEP = quarter_log2(np.array(FINE**2))
_WEIGHT_UNIT = 1024
_CHEAPEST_POINT = int(BIT * 2.33)


class ExactNetwork:
    """The context network with its kernels rounded so that no product or partial sum needs more than 24 bits."""

    def __init__(self, weights: Sequence[np.ndarray], scan: Scan) -> None:
        static, first, first_bias, second, second_bias, last, last_bias = weights
        gain = _LEVELS / FEATURE_UNIT
        self._first, self._second = _rounded(first * gain), _rounded(second)
        self._last = _rounded(last) * (OUTPUT_GAINS / _LEVELS)[:, None]
        self._first_bias = (scan.static @ _rounded(static * gain).T + first_bias * _LEVELS)[..., None]
        self._second_bias = (second_bias * _LEVELS)[:, None]
        self._last_bias = (last_bias * OUTPUT_GAINS + OUTPUT_STARTS)[:, None]
        # How many coefficients it has predicted for lanes that still needed it, which depends on the data.
        self.predictions = 0

    @property
    def flops(self) -> float:
        """The real operations of those predictions. The features and the mean take about 70 for each link."""
        products = 2 * (self._first.size + self._second.size + self._last.size)
        return self.predictions * (products + 4 * (len(self._first) + len(self._second)) + 70 * LINKS)

    def __call__(self, position: int, features: np.ndarray) -> np.ndarray:
        """[feature, lane] -> [output, lane]."""
        x = features
        for kernel, bias in ((self._first, self._first_bias[position]), (self._second, self._second_bias)):
            x = kernel @ x
            x += bias
            np.rint(x.clip(0, _LARGEST_INPUT, out=x), out=x)
        return self._last @ x + self._last_bias


def _rounded(kernel: np.ndarray) -> np.ndarray:
    """[input, output] -> [output, input], on the finest power-of-two grid that keeps every sum exact."""
    reach = max(math.fsum(column) for column in np.abs(kernel).T.tolist())
    grid = np.float32(math.ldexp(1, math.frexp(reach * _LARGEST_INPUT)[1] - 23))
    return np.ascontiguousarray(np.rint(kernel.T / grid) * grid)


class Prediction(NamedTuple):
    """The distribution of the next coefficient, [lane]. A lane that is not `live` is out of bits, and reads 0."""

    live: np.ndarray
    mean: np.ndarray
    odds: np.ndarray
    spread: np.ndarray
    stretch: np.ndarray
    turn: np.ndarray
    zero_cost: np.ndarray


class Received(NamedTuple):
    """What the gNB knows of each coefficient, [batch, position], in steps."""

    values: np.ndarray
    means: np.ndarray
    ring: np.ndarray
    odds: np.ndarray


class Context:
    """What has been sent in each lane: a report, or one path of its search. Values are in 1/`FINE` steps.

    After `predict`, `features` [feature, lane] and `predictors()` are what the network saw and what it mixed.
    """

    def __init__(self, network: ExactNetwork, scan: Scan, budget: np.ndarray) -> None:
        """`budget` [lane] is the code length that the header leaves."""
        lanes, length = len(budget), len(scan.order)
        self.network, self.scan = network, scan
        self.remaining = budget.copy()
        self.values = np.zeros((lanes, length + 1), np.complex64)
        self._pairs = np.zeros((lanes, scan.pair_count), np.complex64)
        self._pools = np.full((lanes, scan.pool_count), _FLOOR, np.float32)
        self._hash = np.zeros(lanes, np.int64)
        self._budget = (budget / BIT + 4).astype(np.float32)

    def receive(self, start: int, next_point: Callable[[int, Prediction], tuple[np.ndarray, np.ndarray]]) -> Received:
        """Runs from position `start` to the end, taking each ring and spoke from `next_point`."""
        lanes, length = len(self.remaining), len(self.scan.order)
        means = np.zeros((length, lanes), np.complex64)
        all_rings, odds = np.zeros((2, length, lanes), np.int16)
        for position in range(start, length):
            prediction = self.predict(position, lanes)
            self.network.predictions += int(prediction.live.sum())
            if not prediction.live.any():
                break
            ring, spoke = next_point(position, prediction)
            self.accept(position, prediction, ring, spoke)
            means[position], all_rings[position], odds[position] = (
                prediction.mean,
                ring,
                prediction.odds * prediction.live,
            )
        return Received(self.values[:, :-1] / FINE, means.T / FINE, all_rings.T, odds.T)

    def predict(self, position: int, lanes: int) -> Prediction:
        """The distribution of the coefficient at `position`, for the first `lanes` lanes."""
        scan, table, remaining = self.scan, quantizer.tables(), self.remaining[:lanes]
        near = self.values[:lanes].T[scan.neighbours[position]]
        pairs = self._pairs[:lanes].T[scan.pairs[position]]
        pools = self._pools[:lanes].T[scan.reads[position]]
        own, other = pools[READS : READS + LINKS], pools[READS + LINKS :]
        near_power = power(near)
        # A slice's gain over its neighbour's, by their correlation so far and by their powers alone.
        inverse = 1 / np.maximum(other - near_power + 4 * _FLOOR, 4 * _FLOOR)
        self._near, self._slope, self._ratio = near, pairs * inverse, np.sqrt(own / other)
        slope_power = power(self._slope)

        sizes = np.empty((FEATURES, lanes), np.float32)
        np.add(near_power, _FLOOR, out=sizes[:LINKS])
        np.add(near_power * slope_power, _FLOOR / 4, out=sizes[LINKS : 2 * LINKS])
        coherence = 1 + 3 * slope_power / (inverse * own)
        coherence *= coherence
        np.multiply(coherence * coherence, FINE**2, out=sizes[2 * LINKS : 3 * LINKS])
        sizes[3 * LINKS : -4] = pools[:READS]
        sizes[-4] = power(self.values[:lanes, 0]) + _FLOOR
        sizes[-3] = self._budget[:lanes] * self._budget[:lanes] / 16
        left = remaining * (1 / BIT) + 2
        sizes[-2] = left * left
        sizes[-1] = np.minimum(sizes[-2], 1024) ** 2 / 1024
        self.features = (quarter_log2(sizes) - _ONE_STEP).astype(np.float32)
        outputs = self.network(position, self.features)

        gates = outputs[4:] * _WEIGHT_UNIT
        weights = np.rint((self._slope * gates[:LINKS] + self._ratio * gates[LINKS:-1]).view(np.float32))
        weights = weights.clip(-(2**16), 2**16, out=weights).view(np.complex64)
        mean = np.multiply(weights, near, dtype=np.complex128).sum(axis=0) + np.rint(gates[-1]) * near[-1].conj()

        odds = quantizer.class_of(outputs[ODDS], quantizer.ODDS_RANGE)
        zero_cost = table.zero_cost[odds]
        live = remaining >= np.maximum(zero_cost, _CHEAPEST_POINT)
        remaining *= live
        return Prediction(
            live,
            np.rint(mean * (live / _WEIGHT_UNIT)),
            odds,
            quantizer.class_of(outputs[SPREAD], quantizer.SPREAD_RANGE),
            np.minimum(np.maximum(outputs[STRETCH], -0.4), 0.6),
            (self._hash[:lanes] + 157 * position) & (quantizer.TURNS - 1),
            zero_cost * live,
        )

    def predictors(self) -> np.ndarray:
        """The terms whose weighted sum is the predicted mean, [predictor, lane]."""
        return np.concatenate([self._slope * self._near, self._ratio * self._near, self._near[-1:].conj()])

    def accept(self, position: int, prediction: Prediction, ring: np.ndarray, spoke: np.ndarray) -> None:
        """Records the point that was sent in each lane, and takes its code length from the budget."""
        table, values, cost = quantizer.tables(), prediction.mean.copy(), prediction.zero_cost.copy()
        # A small mean with no point tells little, so it is not stored. That spares most lanes the update.
        changed = np.flatnonzero((ring > 0) | (power(values) > _FLOOR))
        if len(sent := np.flatnonzero(ring)):
            ring, spoke = ring[sent], spoke[sent]
            values[sent] += quantizer.point(ring, spoke, prediction.turn[sent], prediction.stretch[sent])
            cost[sent] = table.other_cost[prediction.odds[sent]] + table.point_cost[prediction.spread[sent], ring]
            self._hash[sent] = (self._hash[sent] + 8191 * ring + 131 * spoke + position) * 48271 % (2**31 - 1)
        remaining = self.remaining[: len(cost)]
        np.maximum(remaining - cost, 0, out=remaining)
        if len(changed):
            self.remember(position, changed, values[changed])

    def remember(self, position: int, lanes: np.ndarray, values: np.ndarray) -> None:
        """Adds complex128 `values` to the history of the listed lanes."""
        scan, rows = self.scan, lanes[:, None]
        values = values.view(float).clip(-_LARGEST_VALUE, _LARGEST_VALUE).view(complex)[:, None]
        self.values[rows, position] = values
        self._pairs[rows, scan.pairs[position]] += values * self.values[rows, scan.neighbours[position]].conj()
        self._pools[rows, scan.writes[position]] += power(values)

    def branch(self, position: int, copies: np.ndarray, originals: np.ndarray) -> None:
        """Overwrites some lanes with the history of others of the same report."""
        for state in (self.values[:, :position], self._pairs, self._pools, self._hash, self.remaining):
            state[copies] = state[originals]
