"""The outer loop: what one cell's ACKs say about the errors of the gNB's forecasts.

A plain outer loop lowers an offset by a fixed step on a NACK, and raises it by a smaller one on an ACK. That takes
hundreds of slots, and says nothing of ranks or pairs that were not tried. Here a Kalman filter sets the steps, and each
ACK corrects the terms of the forecast that the block depended on, for all users of the cell.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..kernels import kernel, subroutine
from ..phy.transport import MCS_COUNT

# The cell's terms, in dB: on the SINR; on it for each layer of a user after its first; on it for each doubling of the
# layers by other users; on the leakage; and the error of a fresh report. Each user then has one on the SINR and one on
# the leakage.
_LEVEL, _PER_LAYER, _PER_SHARING, _LEAKAGE, _REPORT_ERROR, _USERS = range(6)
# For each of those seven: its mean and deviation before any ACK, and the slots over which it may drift by as much.
_PRIORS = np.array(
    [
        (-0.3, 0.7, 8000),
        (-0.1, 0.25, 2000),
        (0.0, 0.4, 2000),
        (0.0, 2.0, 1000),
        (-12.0, 6.0, 2000),
        (0.0, 0.3, 250),
        (0.0, 2.5, 80),
    ]
)
# A single NACK counts as no more surprising than this many deviations, since deep fades are not Gaussian.
_MOST_SURPRISE = 2.5
# The margin's step on a NACK, and how far it may move from its start. Both count deviations.
_MARGIN_STEP, _MARGIN_RANGE = 0.08, 1.5
# The ACKs of neighbouring slots mostly repeat each other, so each counts as this share of one measurement.
_EVIDENCE = 0.4
# The variance that the filter then claims is too high, and the margin covers this share of it.
_DOUBT = 0.3


class Belief(NamedTuple):
    """The terms' `mean` [cell, term] and `covariance` [cell, term, term]."""

    mean: np.ndarray
    covariance: np.ndarray


class Expectation(NamedTuple):
    """What the forecast of each user's block rests on, without the learned terms. All are [cell, user].

    `clean_db` is its SINR without leakage, and `leakage` its leakage over the noise if the report were all error.
    `staleness` is the share of the report that is out of date. `sharing` is log2 of all layers over the user's own.
    `spread_db` is the deviation that no term explains.
    """

    clean_db: np.ndarray
    leakage: np.ndarray
    staleness: np.ndarray
    ranks: np.ndarray
    sharing: np.ndarray
    spread_db: np.ndarray


def _priors(terms: int) -> np.ndarray:
    return np.repeat(_PRIORS, [1] * _USERS + [(terms - _USERS) // 2] * 2, axis=0).T


def first_belief(cells: int, users: int) -> Belief:
    mean, deviation, _ = _priors(_USERS + 2 * users)
    return Belief(np.tile(mean, (cells, 1)), np.tile(np.diag(deviation**2), (cells, 1, 1)))


@functools.cache
def _drift(terms: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What one slot keeps of the mean and of the covariance, and what it adds to the covariance."""
    _, deviation, slots = _priors(terms)
    kept = np.exp(-1 / slots)
    return np.where(np.arange(terms) < _USERS, 1, kept), np.outer(kept, kept), np.diag(deviation**2 * (1 - kept**2))


def one_slot_later(belief: Belief) -> Belief:
    """The belief grown less sure. The users' terms drift back to zero, and the cell's stay where they are."""
    of_mean, of_covariance, added = _drift(belief.mean.shape[1])
    return Belief(belief.mean * of_mean, belief.covariance * of_covariance + added)


@subroutine
def linear(level_db: float) -> float:
    return math.exp(level_db * (math.log(10) / 10))


@subroutine
def level_db(terms: np.ndarray, user: int, rank: int, sharing: float) -> float:
    """The learned correction of a user's SINR, from the mean of its cell's `terms`."""
    return terms[_LEVEL] + terms[_PER_LAYER] * (rank - 1) + terms[_PER_SHARING] * sharing + terms[_USERS + user]


@subroutine
def leaking_share(terms: np.ndarray, user: int, staleness: float) -> float:
    """The share of a user's gain that escapes the nulls: the report's own error and `staleness`."""
    own = terms[(_USERS + len(terms)) // 2 + user]
    return (linear(terms[_REPORT_ERROR]) + staleness) * linear(terms[_LEAKAGE] + own)


def expected_sinr_db(belief: Belief, expectation: Expectation) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation of each block's effective SINR, [cell, user]."""
    mean_db, _, variance = _linearised(belief, expectation)
    return mean_db, np.sqrt(_DOUBT * variance + expectation.spread_db**2)


@kernel
def _linearised(belief: Belief, expectation: Expectation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The SINR in dB [cell, user], its slope along each term [cell, user, term], and its variance from the terms."""
    (cells, users), count = expectation.ranks.shape, belief.mean.shape[1]
    mean_db, variance, slopes = np.zeros((cells, users)), np.zeros((cells, users)), np.zeros((cells, users, count))
    for cell in range(cells):
        terms = belief.mean[cell]
        for user in range(users):
            at, slope, error = (cell, user), slopes[cell, user], linear(terms[_REPORT_ERROR])
            rank, sharing, staleness = expectation.ranks[at], expectation.sharing[at], expectation.staleness[at]
            leakage = expectation.leakage[at] * leaking_share(terms, user, staleness)
            mean_db[at] = expectation.clean_db[at] + level_db(terms, user, rank, sharing) - 10 * math.log10(1 + leakage)
            slope[_LEVEL] = slope[_USERS + user] = 1
            slope[_PER_LAYER], slope[_PER_SHARING] = rank - 1, sharing
            slope[_LEAKAGE] = slope[_USERS + users + user] = -leakage / (1 + leakage)
            slope[_REPORT_ERROR] = slope[_LEAKAGE] * error / (error + staleness)
            total = 0.0
            for i in range(count):
                for j in range(count):
                    total += slope[i] * belief.covariance[cell, i, j] * slope[j]
            variance[at] = total
    return mean_db, slopes, variance


def learn(belief: Belief, expectation: Expectation, needed_db: np.ndarray, answers: np.ndarray) -> Belief:
    """The belief after `answers` [cell, user] to blocks that needed `needed_db`: 1 for ACK, -1 for NACK, 0 for none.

    An answer says on which side of `needed_db` the SINR lay. It enters as the Gaussian measurement that moves the mean
    and the variance of that SINR in the same way.
    """
    (mean_db, slopes, variance), covariance = _linearised(belief, expectation), belief.covariance.copy()
    moves = _kalman_update(covariance, slopes, variance, expectation.spread_db, mean_db - needed_db, answers)
    return Belief(belief.mean + moves, covariance)


@kernel
def _kalman_update(
    covariance: np.ndarray,
    slopes: np.ndarray,
    variance: np.ndarray,
    spread_db: np.ndarray,
    margin_db: np.ndarray,
    answers: np.ndarray,
) -> np.ndarray:
    """Takes in one answer after the other. Changes `covariance`, and returns how far the mean moves, [cell, term]."""
    cells, users, count = slopes.shape
    moves, along = np.zeros((cells, count)), np.zeros(count)
    for cell in range(cells):
        for user in range(users):
            at = cell, user
            if not answers[at]:
                continue
            deviation = np.sqrt(variance[at] + spread_db[at] ** 2)
            distance = min(max(answers[at] * margin_db[at] / deviation, -_MOST_SURPRISE), 8.0)
            hazard = math.exp(-(distance**2) / 2) / (math.sqrt(np.pi / 2) * math.erfc(-distance / math.sqrt(2)))
            shrinkage = hazard * (hazard + distance) / deviation**2
            precision = _EVIDENCE * shrinkage / (1 - shrinkage * variance[at])

            innovation, doubt = answers[at] * deviation / (hazard + distance), 0.0
            for i in range(count):
                along[i] = 0
                for j in range(count):
                    along[i] += covariance[cell, i, j] * slopes[cell, user, j]
                innovation -= slopes[cell, user, i] * moves[cell, i]
                doubt += slopes[cell, user, i] * along[i]
            gain = precision / (1 + precision * doubt)
            for i in range(count):
                moves[cell, i] += gain * innovation * along[i]
                for j in range(i + 1):
                    covariance[cell, i, j] = covariance[cell, j, i] = (
                        covariance[cell, i, j] - gain * along[i] * along[j]
                    )
    return moves


@functools.cache
def first_margin(target_bler: float) -> float:
    """By how many deviations an MCS stays below the expected SINR at first, as for a Gaussian error."""
    return float(-ndtri(target_bler))


def next_margin(margin: np.ndarray, answers: np.ndarray, mcs: np.ndarray, target_bler: float) -> np.ndarray:
    """The `margin` [cell] after `answers` [cell, user]. Its steps balance when `target_bler` of the blocks are lost.

    An ACK at the highest MCS or a NACK at the lowest asks for a step that the gNB cannot take, and does not count.
    """
    return _stepped_margin(margin.copy(), answers, mcs, target_bler, first_margin(target_bler))


@kernel
def _stepped_margin(
    margin: np.ndarray, answers: np.ndarray, mcs: np.ndarray, target_bler: float, nominal: float
) -> np.ndarray:
    for cell in range(len(margin)):
        counted, excess = 0, 0.0
        for user in range(answers.shape[1]):
            answer = answers[cell, user]
            if answer and mcs[cell, user] != (MCS_COUNT - 1 if answer > 0 else 0):
                counted, excess = counted + 1, excess + (answer < 0) - target_bler
        stepped = margin[cell] + _MARGIN_STEP * excess / math.sqrt(max(counted, 1))
        margin[cell] = min(max(stepped, nominal - _MARGIN_RANGE), nominal + _MARGIN_RANGE)
    return margin


def choose_mcs(needed_db: np.ndarray, sinr_db: np.ndarray) -> np.ndarray:
    """The MCS [...] whose `needed_db` [..., mcs] is nearest to `sinr_db` [...]."""
    return np.abs(needed_db - sinr_db[..., None]).argmin(axis=-1)
