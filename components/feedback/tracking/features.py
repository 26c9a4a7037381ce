"""What the forecast network reads of each atom's past: sizes, Doppler, and the terms that it may mix.

An atom's streams are first turned to its own eigenvectors, and its past is turned forward by its mean Doppler. So the
network sees neither a polarisation nor a Doppler shift, only how well the past agrees with itself.
"""

import math

import numpy as np

from ...core.compiled import exact, exact_part, squared_size
from .atoms import OVERSAMPLING
from .exact import eigenvectors, log2, solve_in_place, times

# An atom remembers this many decoded coefficients, and then this many innovations, each newest first.
HISTORY, INNOVATIONS = 12, 4
FEATURES, SHARED_FEATURES, TERMS = 88, 8, 15
# An atom's slowly changing powers: of its coefficients, of its innovations, and the logarithm of its last forecast's.
MEAN_POWER, NEWS_POWER, LAST_DOUBT, TRENDS = range(4)

_LAGS, _ORDER, _LEAKS = 4, 3, 3
_FORGETTING = 0.88
_FLOOR = 0.03
# The pools of an atom's neighbours: those at its delay, those at its delay and beam, and all.
_POOLS = 3
# What is pooled: two lags' correlations and their weights, power, news, and the number of atoms.
_POOLED = 9


@exact
def describe(
    past: np.ndarray,
    ages: np.ndarray,
    trends: np.ndarray,
    atoms: np.ndarray,
    sizes: tuple[int, ...],
    upper: np.ndarray,
    shared: np.ndarray,
    bases: np.ndarray,
    common_basis: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features [atom, stream, FEATURES], terms [atom, stream, TERMS + 1], and each atom's turn in one period, [atom].

    `past` is [atom, HISTORY + INNOVATIONS, stream]. It fills `bases` [atom, eigenvector, stream] and `common_basis`.
    """
    count, streams = len(past), past.shape[2]
    _find_bases(past, ages, bases, common_basis)
    lags, weights, filters = _correlate(past, ages)
    pools = _pool(lags, weights, trends, atoms, sizes)
    features = np.zeros((count, streams, FEATURES), np.float32)
    terms, turns = np.zeros((count, streams, TERMS + 1), np.complex128), np.empty(count, np.complex128)
    for k in range(count):
        doppler = times(lags[k, 0], 1 / (weights[k, 0] + 2)) + 1e-6
        for pool, share in enumerate((0.1, 0.2, 0.02)):
            doppler += times(complex(pools[k, pool, 0], pools[k, pool, 1]), share / (pools[k, pool, 2] + 0.3))
        turns[k] = times(doppler, 1 / math.sqrt(squared_size(doppler) + 1e-60))
    leaks = _leaks(past, upper, turns)

    series, of_atom = np.empty(HISTORY + INNOVATIONS + _LEAKS, np.complex128), np.zeros(FEATURES, np.float32)
    for k in range(count):
        turn, known = turns[k], min(ages[k], HISTORY)
        at = _put(
            of_atom, 0, (log2(ages[k]) / 2, 1 / ages[k], upper[k, k], log2(k + 1.0) / 4, trends[k, LAST_DOUBT] / 4)
        )
        at = _put(of_atom, at, (_size(trends[k, MEAN_POWER]), _size(trends[k, NEWS_POWER]), _size(weights[k, 0])))
        at = _put(of_atom, at, (_size(filters[k, _ORDER].real), turn.real))
        for value in shared:
            at = _put(of_atom, at, (value,))
        back = 1 + 0j
        for lag in range(_LAGS):
            back *= turn.conjugate()
            at = _put_correlation(of_atom, at, lags[k, lag] * back, weights[k, lag] + 0.1)
        for pool in pools[k]:
            at = _put_correlation(of_atom, at, complex(pool[0], pool[1]) * turn.conjugate(), pool[2] + 0.003)
            second = times(complex(pool[3], pool[4]) * (turn * turn).conjugate(), 2 / (pool[5] + 0.003))
            at = _put(of_atom, at, (second.real, second.imag, _size(pool[2])))
            at = _put(of_atom, at, (_size(pool[6] / (pool[8] + 0.1)), _size(pool[7] / (pool[8] + 0.1))))

        for s in range(streams):
            series[:] = 0
            for i in range(streams):
                weight = np.complex128(bases[k, s, i].conjugate())
                for t in range(HISTORY + INNOVATIONS):
                    series[t] += past[k, t, i] * weight
                for t in range(_LEAKS):
                    series[HISTORY + INNOVATIONS + t] += leaks[k, t, i] * weight
            for i in range(at):
                features[k, s, i] = of_atom[i]
            _describe_stream(series, known, turn, filters[k], terms[k, s], features[k, s, at:], s / streams)
    return features, terms, turns


@exact_part
def _describe_stream(
    series: np.ndarray, known: int, turn: complex, taps: np.ndarray, terms: np.ndarray, out: np.ndarray, place: float
) -> None:
    """Fills one eigenvector's terms and features from its `series`: the past, and then the leaks.

    The terms are a share of the newest value, six differences, four innovations, what autoregression would add, and
    the three leaks. The newest value itself comes last.
    """
    filtered = 0j
    for t in range(_ORDER):
        filtered += taps[t] * series[t]
    forward, mean_power, older = 1 + 0j, 0.0, 0j
    for t in range(HISTORY):
        series[t] = series[t] * forward if t < known else series[t - 1]
        if t < INNOVATIONS:
            terms[7 + t] = series[HISTORY + t] * forward
        forward *= turn
        mean_power += squared_size(series[t]) / HISTORY
        older += series[t] if t > 5 else 0j
    terms[0] = terms[TERMS] = series[0]
    for t in range(1, 6):
        terms[t] = series[t - 1] - series[t]
    terms[6] = times(series[5] - times(older, 1 / (HISTORY - 6)), 0.3)
    terms[11] = filtered * turn.conjugate() - series[0] if known > 2 else 0j
    for t in range(_LEAKS):
        terms[12 + t] = series[HISTORY + INNOVATIONS + t]

    changes, drift = 0.0, 0j
    for t in range(1, 6):
        changes += squared_size(terms[t]) / 5
        drift += terms[t] * terms[t + 1].conjugate() if t < 5 else 0j
    at = _put(out, 0, (place, 1.0 * (place == 0), _size(mean_power), _size(changes), _size(squared_size(terms[11]))))
    at = _put(out, at, (_size(squared_size(terms[0])), _size(squared_size(terms[1])), _size(squared_size(terms[2]))))
    for t in (7, 8, 9, 10, 12, 13, 14):
        at = _put(out, at, (_size(squared_size(terms[t])),))
    for first, second in ((0, 1), (1, 2), (7, 8), (7, 2), (11, 1), (12, 1), (12, 11)):
        scale = 4 / (squared_size(terms[first]) + squared_size(terms[second]) + 0.2)
        agreement = times(terms[first] * terms[second].conjugate(), scale)
        at = _put(out, at, (agreement.real, agreement.imag))
    drift = times(drift, 0.5 / (changes + 0.05))
    _put(out, at, (drift.real, drift.imag))
    # A strong, steady coefficient would otherwise need a gate more precise than a network gives.
    if known > 1:
        terms[0] = times(terms[0], math.sqrt((1 + 4 * changes) / (1 + 4 * changes + squared_size(terms[0]))))


@exact
def _leaks(past: np.ndarray, upper: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """What overlapping atoms tell of each, [atom, _LEAKS, stream].

    A later atom's path leaks into an earlier one's coefficient, and brings its own Doppler. The three sums are what
    that Doppler adds, the later atoms' innovations, and the earlier ones'.
    """
    leaks = np.zeros((len(past), _LEAKS, past.shape[2]), np.complex128)
    for k in range(len(past)):
        for j in range(k + 1, len(past)):
            if abs(upper[k, j]) > 0.05:
                share = upper[k, j] * upper[j, j] / (upper[j, j] * upper[j, j] + 0.05)
                drift = times(turns[j] * turns[k].conjugate() - 1, share)
                for i in range(past.shape[2]):
                    leaks[k, 0, i] += past[j, 0, i] * drift
                    leaks[k, 1, i] += times(past[j, HISTORY, i], share)
                    leaks[j, 2, i] += times(past[k, HISTORY, i], upper[k, j])
    return leaks


@exact
def _find_bases(past: np.ndarray, ages: np.ndarray, bases: np.ndarray, common_basis: np.ndarray) -> None:
    """Each atom's eigenvectors, of its own covariance drawn towards that of all atoms."""
    count, streams = len(past), past.shape[2]
    own, common = np.zeros((count, streams, streams), np.complex128), np.zeros((streams, streams), np.complex128)
    total = 1e-9
    for k in range(count):
        weight, trace = 1.0, 0.0
        for t in range(min(ages[k], HISTORY)):
            for i in range(streams):
                value = times(past[k, t, i], weight)
                for j in range(streams):
                    own[k, i, j] += value * past[k, t, j].conjugate()
            weight *= _FORGETTING
        for i in range(streams):
            trace += own[k, i, i].real
        scale = min(ages[k], 4) / (trace + 2 * min(ages[k], 8))
        total += scale * trace
        for i in range(streams):
            for j in range(streams):
                own[k, i, j] = times(own[k, i, j], scale)
                common[i, j] += own[k, i, j]
    vectors = np.empty((streams, streams), np.complex128)
    for k in range(count + 1):
        for i in range(streams if k < count else 0):
            for j in range(streams):
                own[k, i, j] += times(common[i, j], 2 / total)
        eigenvectors(own[k] if k < count else common, vectors)
        basis = bases[k] if k < count else common_basis
        for i in range(streams):
            for j in range(streams):
                basis[i, j] = vectors[i, j]


@exact
def _correlate(past: np.ndarray, ages: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each atom's correlations and their weights, [atom, lag], and its filter's taps followed by the error left."""
    count, streams = len(past), past.shape[2]
    lags, weights = np.zeros((count, _LAGS), np.complex128), np.zeros((count, _LAGS))
    filters = np.zeros((count, _ORDER + 1), np.complex128)
    products = np.zeros((HISTORY, _LAGS + 1), np.complex128)
    matrix, right = np.empty((_ORDER, _ORDER), np.complex128), np.empty(_ORDER, np.complex128)
    for k in range(count):
        known = min(ages[k], HISTORY)
        for t in range(known):
            for lag in range(min(_LAGS + 1, known - t)):
                total = 0j
                for i in range(streams):
                    total += past[k, t, i] * past[k, t + lag, i].conjugate()
                products[t, lag] = total
        for lag in range(1, _LAGS + 1):
            weight = 1.0
            for t in range(known - lag):
                lags[k, lag - 1] += times(products[t, lag], weight)
                weights[k, lag - 1] += weight * (products[t, 0].real + products[t + lag, 0].real) / 2
                weight *= _FORGETTING
        if known > 2:
            order = min(_ORDER, (known + 1) // 2)
            energy = _windowed(products, known, order, 0, 0).real
            for i in range(order):
                filters[k, i] = right[i] = _windowed(products, known, order, 0, i + 1)
                for j in range(order):
                    matrix[i, j] = _windowed(products, known, order, j + 1, i + 1)
                matrix[i, i] += 0.1 * streams + 1e-4 * matrix[i, i].real + 1e-4 * energy
            solve_in_place(matrix, filters[k], order)
            for i in range(order):
                energy -= (filters[k, i] * right[i].conjugate()).real
            filters[k, _ORDER] = max(energy, 0.0)
    return lags, weights, filters


@exact_part
def _windowed(products: np.ndarray, known: int, order: int, i: int, j: int) -> complex:
    """The mean of x[t + i]·conj(x[t + j]) over the windows of a filter, run forwards and backwards."""
    first, last, total = min(i, j), max(i, j), 0j
    for t in range(known - order):
        total += products[t + first, last - first] + products[t + order - last, last - first]
    return times(total if i <= j else total.conjugate(), 0.5 / (known - order))


@exact
def _pool(
    lags: np.ndarray, weights: np.ndarray, trends: np.ndarray, atoms: np.ndarray, sizes: tuple[int, ...]
) -> np.ndarray:
    """Sums over each atom's neighbours, [atom, pool, _POOLED]. A strong atom counts little more than a middling one."""
    count = len(lags)
    values, pools, everyone = np.ones((count, _POOLED)), np.zeros((count, _POOLS, _POOLED)), np.zeros(_POOLED)
    for k in range(count):
        for lag in range(2):
            scale = 1 / (weights[k, lag] + 20)
            values[k, 3 * lag], values[k, 3 * lag + 1] = lags[k, lag].real * scale, lags[k, lag].imag * scale
            values[k, 3 * lag + 2] = weights[k, lag] * scale
        values[k, 6], values[k, 7] = trends[k, MEAN_POWER], trends[k, NEWS_POWER]
        for i in range(_POOLED):
            everyone[i] += values[k, i]
    for k in range(count):
        for j in range(k):
            taps = _apart(atoms[k, 2] - atoms[j, 2], sizes[2])
            if taps < 5:
                in_delay = 1 / (1 + 4 * taps * taps + 4 * taps)
                beams = _apart(atoms[k, 0] - atoms[j, 0], sizes[0]) + _apart(atoms[k, 1] - atoms[j, 1], sizes[1])
                in_both = 1 / (1 + 0.5 * (taps + beams))
                in_both *= in_both * in_both
                for i in range(_POOLED):
                    pools[k, 0, i] += in_delay * values[j, i]
                    pools[j, 0, i] += in_delay * values[k, i]
                    pools[k, 1, i] += in_both * values[j, i]
                    pools[j, 1, i] += in_both * values[k, i]
        for i in range(_POOLED):
            pools[k, 2, i] = everyone[i]
    return pools


@exact_part
def _apart(offset: int, size: int) -> float:
    """The square of an offset around one axis of the grid, in beams or taps."""
    distance = min(abs(offset), size - abs(offset)) / OVERSAMPLING
    return distance * distance


@exact_part
def _size(value: float) -> float:
    return log2(value + _FLOOR) / 4


@exact_part
def _put(out: np.ndarray, at: int, values: tuple[float, ...]) -> int:
    for value in values:
        out[at] = value
        at += 1
    return at


@exact_part
def _put_correlation(out: np.ndarray, at: int, product: complex, weight: float) -> int:
    correlation = times(product, 1 / weight)
    return _put(
        out, at, (2 * correlation.real, 2 * correlation.imag, log2(1.001 - min(squared_size(correlation), 1.0)) / 3)
    )
