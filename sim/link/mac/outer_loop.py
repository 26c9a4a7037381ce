"""The outer loop: what one cell's ACKs say about the errors of the gNB's forecasts.

A plain outer loop lowers an offset by a fixed step on a NACK, and raises it by a smaller one on an ACK. That takes
hundreds of slots, and says nothing of ranks or pairs that were not tried. Here a Kalman filter sets the steps, and each
ACK corrects the terms of the forecast that the block depended on, for all users of the cell.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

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


def one_slot_later(belief: Belief) -> Belief:
    """The belief grown less sure. The users' terms drift back to zero, and the cell's stay where they are."""
    _, deviation, slots = _priors(belief.mean.shape[1])
    kept = np.exp(-1 / slots)
    covariance = belief.covariance * np.outer(kept, kept) + np.diag(deviation**2 * (1 - kept**2))
    return Belief(belief.mean * np.where(np.arange(len(kept)) < _USERS, 1, kept), covariance)


def level_db(belief: Belief, ranks: np.ndarray, sharing: np.ndarray) -> np.ndarray:
    """The learned correction of the SINR. The arguments broadcast to [cell, user, ...]."""
    mean = belief.mean.reshape(*belief.mean.shape, *[1] * (ranks.ndim - 2))
    cell = mean[:, _LEVEL, None] + mean[:, _PER_LAYER, None] * (ranks - 1) + mean[:, _PER_SHARING, None] * sharing
    return cell + mean[:, _USERS : (_USERS + mean.shape[1]) // 2]


def leaking_share(belief: Belief, staleness: np.ndarray) -> np.ndarray:
    """The share of a user's gain that escapes the nulls, [cell, user, ...]: the report's own error and `staleness`."""
    factors = 10 ** (belief.mean.reshape(*belief.mean.shape, *[1] * (staleness.ndim - 2)) / 10)
    error = factors[:, _REPORT_ERROR, None] + staleness
    return error * factors[:, _LEAKAGE, None] * factors[:, -staleness.shape[1] :]


def expected_sinr_db(belief: Belief, expectation: Expectation) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation of each block's effective SINR, [cell, user]."""
    mean_db, _, variance = _linearised(belief, expectation)
    return mean_db, np.sqrt(_DOUBT * variance + expectation.spread_db**2)


def _linearised(belief: Belief, expectation: Expectation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The SINR in dB [cell, user], its slope along each term [cell, user, term], and its variance from the terms."""
    clean_db, leakage, staleness, ranks, sharing, _ = expectation
    leakage, error = leakage * leaking_share(belief, staleness), 10 ** (belief.mean[:, _REPORT_ERROR, None] / 10)
    slope, own = -leakage / (1 + leakage), np.eye(ranks.shape[1])
    of_cell = np.stack([np.ones_like(slope), ranks - 1, sharing, slope, slope * error / (error + staleness)], axis=-1)
    slopes = np.concatenate([of_cell, np.broadcast_to(own, (len(slope), *own.shape)), slope[..., None] * own], axis=-1)
    mean_db = clean_db + level_db(belief, ranks, sharing) - 10 * np.log10(1 + leakage)
    return mean_db, slopes, np.vecdot(slopes @ belief.covariance, slopes)


def learn(belief: Belief, expectation: Expectation, needed_db: np.ndarray, answers: np.ndarray) -> Belief:
    """The belief after `answers` [cell, user] to blocks that needed `needed_db`: 1 for ACK, -1 for NACK, 0 for none.

    An answer says on which side of `needed_db` the SINR lay. It enters as the Gaussian measurement that moves the mean
    and the variance of that SINR in the same way.
    """
    mean_db, slopes, variance = _linearised(belief, expectation)
    deviation = np.sqrt(variance + expectation.spread_db**2)
    distance = np.clip(answers * (mean_db - needed_db) / deviation, -_MOST_SURPRISE, 8)
    hazard = np.exp(-(distance**2) / 2) / (np.sqrt(2 * np.pi) * ndtr(distance))
    shrinkage = answers**2 * hazard * (hazard + distance) / deviation**2
    precision = _EVIDENCE * shrinkage / (1 - shrinkage * variance)
    innovation = answers * deviation / (hazard + distance)

    spread = slopes @ belief.covariance
    mixing = np.eye(answers.shape[1]) + precision[..., None] * (spread @ slopes.swapaxes(1, 2))
    gain = np.linalg.solve(mixing, precision[..., None] * spread)
    covariance = belief.covariance - spread.swapaxes(1, 2) @ gain
    return Belief(belief.mean + (innovation[:, None] @ gain)[:, 0], (covariance + covariance.swapaxes(1, 2)) / 2)


def first_margin(target_bler: float) -> float:
    """By how many deviations an MCS stays below the expected SINR at first, as for a Gaussian error."""
    return float(-ndtri(target_bler))


def next_margin(margin: np.ndarray, answers: np.ndarray, mcs: np.ndarray, target_bler: float) -> np.ndarray:
    """The `margin` [cell] after `answers` [cell, user]. Its steps balance when `target_bler` of the blocks are lost.

    An ACK at the highest MCS or a NACK at the lowest asks for a step that the gNB cannot take, and does not count.
    """
    counted = np.where(answers > 0, mcs < MCS_COUNT - 1, (answers < 0) & (mcs > 0))
    excess = (counted * ((answers < 0) - target_bler)).sum(axis=1) / np.sqrt(np.maximum(counted.sum(axis=1), 1))
    nominal = first_margin(target_bler)
    return np.clip(margin + _MARGIN_STEP * excess, nominal - _MARGIN_RANGE, nominal + _MARGIN_RANGE)


def choose_mcs(needed_db: np.ndarray, sinr_db: np.ndarray) -> np.ndarray:
    """The MCS [...] whose `needed_db` [..., mcs] is nearest to `sinr_db` [...]."""
    return np.abs(needed_db - sinr_db[..., None]).argmin(axis=-1)
