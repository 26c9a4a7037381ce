"""Predicts each coefficient from those already sent, to the same last bit on every machine and in every batch.

One wrong probability would corrupt the rest of a stream. So every matrix product and sum over an axis here acts on
whole numbers and is exact, and everything else is a single +, −, ×, ÷ or √, which IEEE 754 rounds in one way.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core import vectors as v
from ...core.compiled import exact, exact_part, squared_size
from ...core.vectors import WIDTH
from . import quantizer
from .quantizer import BIT, FINE, ODDS_RANGE, SPREAD_RANGE, Tables
from .scan_order import LINKS, READS, Scan

# Besides the links and the pools, the network reads the first coefficient's power, the budget, and what is left of it
# on two scales.
_TOTALS = 4
FEATURES = 3 * LINKS + READS + _TOTALS
PREDICTORS = 2 * LINKS + 1
HIDDEN = 64
# The network's outputs: the odds of a non-zero point, the spread of its ring, the stretch of the rings, and the
# variance of the mean's error, which only training uses. One gate for each predictor follows.
ODDS, SPREAD, STRETCH, MISS = range(4)
OUTPUTS = 4 + PREDICTORS
# A feature of this size is 1 to the network, whose activations lie between 0 and `CEILING`.
FEATURE_UNIT = 16
CEILING = 8
OUTPUT_GAINS = np.array([2, 2, 0.125, 2] + [0.25] * PREDICTORS, np.float32)
OUTPUT_STARTS = np.array([-2.5, 1, 0.1, -1] + [0] * PREDICTORS, np.float32)
# The outputs that coding needs fill two vectors: a gate for each link, and then two others.
_CODING_OUTPUTS = [*range(4, 4 + LINKS), ODDS, SPREAD, *range(4 + LINKS, OUTPUTS), STRETCH]
_LAST_WIDTH = 2 * WIDTH
# The real operations of one prediction. The features and the mean take about 70 for each link.
PREDICTION_FLOPS = 2 * HIDDEN * (FEATURES + HIDDEN + _LAST_WIDTH) + 8 * HIDDEN + 70 * LINKS

_LEVELS = 64
_LARGEST_INPUT = CEILING * _LEVELS
_LARGEST_VALUE = 1.0 * quantizer.LAST_RING * FINE
_FLOOR = FINE**2 / 4
_ONE_STEP = 4 * math.log2(FINE**2)
_WEIGHT_UNIT, _LARGEST_WEIGHT = 1024, 2**16
# Where each vector starts in a row of `ContextModel.places`.
_NEAR, _PAIRS, _OWN, _OTHER, _READS, _LATER_READS = range(0, 6 * WIDTH, WIDTH)
# A lane's code length left, its budget as a feature, the key that turns its rings, and its last prediction.
_LANE = np.dtype(
    [
        *((name, np.int64) for name in ("left", "key", "odds", "spread")),
        ("mean", complex),
        *((name, np.float32) for name in ("stretch", "budget")),
    ]
)


class ContextModel(NamedTuple):
    """The network with whole numbers for weights, and where each position finds what it reads."""

    kernels: np.ndarray  # [layer, weight], as `whole_product` takes them
    scales: np.ndarray  # [layer, output]: what one unit of a sum is worth
    biases: np.ndarray  # [layer + position, output]: the first layer's depends on the position, and comes last
    places: np.ndarray  # [position, place]
    writes: np.ndarray  # [position, pool]
    pair_count: int
    pool_count: int


def context_model(weights: Sequence[np.ndarray], scan: Scan) -> ContextModel:
    static, first, first_bias, second, second_bias, last, last_bias = weights
    gain, length = _LEVELS / FEATURE_UNIT, len(scan.order)
    kernels, scales, biases = _aligned(3, FEATURES * HIDDEN), *(np.zeros((n, HIDDEN), "f4") for n in (3, 3 + length))
    for layer, kernel in enumerate((first * gain, second, last)):
        whole, scales[layer] = _rounded(kernel)
        whole = whole[:, _CODING_OUTPUTS] if kernel is last else whole
        kernels[layer, : whole.size] = whole.reshape(len(whole) // 2, 2, -1).swapaxes(1, 2).ravel()
    scales[2, :_LAST_WIDTH] *= OUTPUT_GAINS[_CODING_OUTPUTS] / _LEVELS
    whole, grid = _rounded(static * gain)
    biases[3:], biases[1] = scan.static @ whole * grid + first_bias * _LEVELS, second_bias * _LEVELS
    biases[2, :_LAST_WIDTH] = (last_bias * OUTPUT_GAINS + OUTPUT_STARTS)[_CODING_OUTPUTS]

    # "None" is the last value, pair or pool, which is never written. The totals lie after the pools.
    pools, own, other = np.split(scan.reads % scan.pool_count, [READS, READS + LINKS], axis=1)
    pools = np.hstack([pools, np.tile(scan.pool_count + np.arange(_TOTALS), (length, 1))])
    no_pool = scan.pool_count - 1
    groups = (
        (scan.neighbours % (length + 1), length),
        (scan.pairs, scan.pair_count),
        *((x, no_pool) for x in (own, other, pools)),
    )
    places = np.hstack([np.pad(x, ((0, 0), (0, -x.shape[1] % WIDTH)), constant_values=none) for x, none in groups])
    return ContextModel(
        kernels, scales, biases, places.astype(np.int32, "C"), scan.writes, scan.pair_count, scan.pool_count
    )


def _rounded(kernel: np.ndarray) -> tuple[np.ndarray, np.float32]:
    """[input, output] in units of the finest power of two that keeps every sum within 24 bits, and that unit."""
    reach = max(math.fsum(column) for column in np.abs(kernel).T.tolist())
    grid = np.float32(math.ldexp(1, math.frexp(reach * _LARGEST_INPUT)[1] - 23))
    return np.rint(kernel / grid), grid


def _aligned(rows: int, columns: int) -> np.ndarray:
    """Zeros of int16 that start on a cache line, where the processor reads them twice as fast."""
    memory = np.zeros(rows * columns + 32, np.int16)
    return memory[-memory.ctypes.data % 64 // 2 :][: rows * columns].reshape(rows, columns)


class Context(NamedTuple):
    """What has been sent in each lane, [lane, ...]. Values are in 1/`FINE` steps.

    After `predict`, `inputs[lane, 0]` are the features that the network saw, and `links` are each link's neighbour,
    slope and ratio.
    """

    lanes: np.ndarray
    values: np.ndarray
    pairs: np.ndarray
    pools: np.ndarray
    inputs: np.ndarray  # [lane, layer, input]
    outputs: np.ndarray
    links: np.ndarray  # [lane, 3, link]
    waiting: np.ndarray  # the lanes that `predict` is to serve


@exact
def new_context(model: ContextModel, lanes: int) -> Context:
    return Context(
        np.empty(lanes, _LANE),
        np.zeros((lanes, len(model.places) + 1), np.complex64),
        np.empty((lanes, model.pair_count + 1), np.complex64),
        np.empty((lanes, model.pool_count + _TOTALS), np.float32),
        np.empty((lanes, 3, FEATURES + WIDTH), np.int16),
        np.empty((lanes, _LAST_WIDTH), np.float32),
        np.empty((lanes, 3, WIDTH), np.complex64),
        np.empty(lanes, np.int64),
    )


@exact_part
def begin(model: ContextModel, context: Context, lane: int, left: int, first: float) -> None:
    """Starts a report with the code length `left` after its header, and the `first` coefficient if that holds one."""
    state = context.lanes[lane]
    state.left, state.key, state.budget = left, 0, left / BIT + 4
    for pair in range(context.pairs.shape[1]):
        context.pairs[lane, pair] = 0
    for pool in range(context.pools.shape[1]):
        context.pools[lane, pool] = _FLOOR
    _remember(model, context, lane, 0, complex(FINE * first))


@exact_part
def enlist(context: Context, lane: int, count: int) -> int:
    """Adds a lane to the `count` that wait for `predict`, unless it is out of bits. It returns how many then wait."""
    state = context.lanes[lane]
    if state.left < quantizer.CHEAPEST_POINT:
        state.left, state.mean, state.odds, state.spread = 0, 0, 0, 0
        return count
    context.waiting[count] = lane
    return count + 1


@exact_part
def predict(model: ContextModel, context: Context, position: int, count: int, table: Tables) -> None:
    """The distribution at `position` in the `count` waiting lanes. One that cannot pay for it is left with no bits.

    Each stage runs over all lanes before the next, so that the processor can overlap them.
    """
    for lane in context.waiting[:count]:
        _describe(context, lane, model.places[position])
    for lane in context.waiting[:count]:
        sums = v.whole_product(context.inputs[lane, 0], model.kernels[0], FEATURES, HIDDEN)
        _activate(sums, model.scales[0, 0], model.biases[3 + position], context.inputs[lane, 1])
    for lane in context.waiting[:count]:
        sums = v.whole_product(context.inputs[lane, 1], model.kernels[1], HIDDEN, HIDDEN)
        _activate(sums, model.scales[1, 0], model.biases[1], context.inputs[lane, 2])
    for lane in context.waiting[:count]:
        sums = v.whole_product(context.inputs[lane, 2], model.kernels[2], HIDDEN, _LAST_WIDTH)
        for at in (0, WIDTH):
            v.store(
                context.outputs[lane], at, sums[at // WIDTH] * v.load(model.scales[2], at) + v.load(model.biases[2], at)
            )
    for lane in context.waiting[:count]:
        state, links, outputs = context.lanes[lane], context.links[lane], context.outputs[lane]
        low, high = v.load(outputs, 0), v.load(outputs, WIDTH)
        weights = v.rint(v.load(links[1], 0) * (low * _WEIGHT_UNIT) + v.load(links[2], 0).real * (high * _WEIGHT_UNIT))
        mean = v.dot(v.minimum(v.maximum(weights, -_LARGEST_WEIGHT), _LARGEST_WEIGHT), v.load(links[0], 0))
        gate, mirror = np.rint(outputs[WIDTH + LINKS] * np.float32(_WEIGHT_UNIT)), links[0, LINKS - 1]
        real, imag = mean.real + gate * mirror.real, mean.imag - gate * mirror.imag
        state.mean = complex(np.rint(real / _WEIGHT_UNIT), np.rint(imag / _WEIGHT_UNIT))
        state.odds = quantizer.class_of(outputs[LINKS], ODDS_RANGE)
        state.spread = quantizer.class_of(outputs[LINKS + 1], SPREAD_RANGE)
        state.stretch = quantizer.limited_stretch(outputs[-1])
        if not quantizer.can_pay(table, state.odds, state.left):
            state.left, state.mean, state.odds = 0, 0, 0


@exact_part
def _describe(context: Context, lane: int, places: np.ndarray) -> None:
    """Fills in a lane's features and links."""
    state, pools, links, features = (
        context.lanes[lane],
        context.pools[lane],
        context.links[lane],
        context.inputs[lane, 0],
    )
    first, left = context.values[lane, 0], np.float32((state.left / BIT + 2) ** 2)
    pools[-4], pools[-3] = squared_size(first) + _FLOOR, state.budget * state.budget / 16
    pools[-2], pools[-1] = left, min(left, np.float32(1024)) * min(left, np.float32(1024)) / 1024

    near, pairs = v.gather(context.values[lane], places, _NEAR), v.gather(context.pairs[lane], places, _PAIRS)
    own, other, near_power = v.gather(pools, places, _OWN), v.gather(pools, places, _OTHER), v.power(near)
    # A slice's gain over its neighbour's, by their correlation so far and by their powers alone.
    inverse = 1 / v.maximum(other - near_power + 4 * _FLOOR, 4 * _FLOOR)
    slope = pairs * inverse
    v.store(links[0], 0, near)
    v.store(links[1], 0, slope)
    v.store(links[2], 0, v.sqrt(own / other) + 0j)
    coherence = 1 + 3 * v.power(slope) / (inverse * own)
    coherence *= coherence
    # Each of these overwrites the spare entries of the one before.
    v.store(features, 0, v.quarter_log2(near_power + _FLOOR) - _ONE_STEP)
    v.store(features, LINKS, v.quarter_log2(near_power * v.power(slope) + _FLOOR / 4) - _ONE_STEP)
    v.store(features, 2 * LINKS, v.quarter_log2(coherence * coherence * FINE**2) - _ONE_STEP)
    v.store(features, 3 * LINKS, v.quarter_log2(v.gather(pools, places, _READS)) - _ONE_STEP)
    v.store(features, 3 * LINKS + WIDTH, v.quarter_log2(v.gather(pools, places, _LATER_READS)) - _ONE_STEP)


@exact_part
def _activate(sums: tuple[v.Vector, ...], scale: float, biases: np.ndarray, outputs: np.ndarray) -> None:
    for block in range(len(sums)):
        x = sums[block] * scale + v.load(biases, block * WIDTH)
        v.store(outputs, block * WIDTH, v.rint(v.minimum(v.maximum(x, 0), _LARGEST_INPUT)))


@exact_part
def predictors(context: Context, lane: int, terms: np.ndarray) -> None:
    """Fills in the `terms` whose weighted sum is the lane's predicted mean."""
    near, slope, ratio = context.links[lane, 0], context.links[lane, 1], context.links[lane, 2]
    for link in range(LINKS):
        terms[link], terms[LINKS + link] = slope[link] * near[link], ratio[link] * near[link]
    terms[-1] = near[LINKS - 1].conjugate()


@exact_part
def accept(
    model: ContextModel, context: Context, lane: int, position: int, ring: int, spoke: int, table: Tables
) -> None:
    """Records the point that was sent in a lane, and takes its code length from the budget."""
    state = context.lanes[lane]
    value = state.mean
    state.left = max(state.left - quantizer.point_cost(table, state.odds, state.spread, ring, state.left), 0)
    if ring:
        direction = quantizer.direction(table, ring, spoke, quantizer.turn(state.key, position))
        radius = FINE * quantizer.ring_radius(ring, state.stretch)
        value += complex(np.rint(direction.real * radius), np.rint(direction.imag * radius))
        state.key = quantizer.next_key(state.key, position, ring, spoke)
    context.values[lane, position] = 0
    # A small mean with no point tells little, so it is not stored. That spares most lanes the update.
    if ring or squared_size(value) > _FLOOR:
        _remember(model, context, lane, position, value)


@exact_part
def _remember(model: ContextModel, context: Context, lane: int, position: int, value: complex) -> None:
    values, pairs, pools = context.values[lane], context.pairs[lane], context.pools[lane]
    values[position] = value = complex(_limited(value.real), _limited(value.imag))
    places = model.places[position]
    # An unsigned index spares Numba's test for a negative one.
    for link in range(LINKS):
        pairs[np.uint32(places[_PAIRS + link])] += value * values[np.uint32(places[_NEAR + link])].conjugate()
    for pool in model.writes[position]:
        pools[np.uint32(pool)] += squared_size(value)


@exact_part
def _limited(part: float) -> float:
    return min(max(part, -_LARGEST_VALUE), _LARGEST_VALUE)


@exact_part
def branch(context: Context, copy: int, original: int, start: int, stop: int) -> None:
    """Overwrites a lane with another of the same report. Their values differ only from `start` to `stop`."""
    context.lanes[copy] = context.lanes[original]
    v.copy(context.values[copy, start:stop], context.values[original, start:stop])
    v.copy(context.pairs[copy], context.pairs[original])
    v.copy(context.pools[copy], context.pools[original])
