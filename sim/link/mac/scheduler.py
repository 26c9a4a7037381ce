"""The greedy proportional-fair scheduler of one cell. It reads the gNB's forecast and nothing else.

It maximises the sum of the users' expected rates, each times a weight: the inverse of what that user has had lately.
"""

import itertools
from typing import NamedTuple

import numpy as np

from csiloop.components.core.compiled import compiled

from ..phy.dmrs import assign_ports
from ..settings import DMRS_PORTS

# Lost blocks and the high modulations' wider gap leave this share of the rate, up to the bits per symbol of MCS 27.
_EFFICIENCY, _PEAK_RATE = 0.84, 7.4
# A user joins unless the others lose more than this share beyond what it gains. The forecast undervalues sharing,
# and only a user that is served brings the ACKs that could correct it.
_BONUS = 0.2


class Forecast(NamedTuple):
    """What the gNB expects of any choice of users and ranks. A point is one PRG at which a subband is judged.

    `gram` [point, user · layer, user · layer] holds the inner products of the unit directions. `gains`
    [user, rank, point] is one layer's SNR with all the power. `leakage` [user, sender] is the share of that gain with
    which another user's layer would arrive, and `exposure` [user, rank, layers in all] the share of that which gets
    past the nulls and the receiver. `scale` [user, rank, layers in all] multiplies the SINR. `gaps` [user, rank] is
    how far the rate stays below Shannon's, as a factor on the SINR. Ranks and layers count from 1 at index 1.
    """

    gram: np.ndarray
    gains: np.ndarray
    leakage: np.ndarray
    scale: np.ndarray
    gaps: np.ndarray
    exposure: np.ndarray


def _legal_ranks() -> np.ndarray:
    """Whether DM-RS ports exist for some users, by how many have rank 1, 2, 3 and 4."""
    legal = np.zeros([DMRS_PORTS + 1] * 4, bool)
    for counts in itertools.product(*(range(DMRS_PORTS // rank + 1) for rank in range(1, 5))):
        legal[counts] = bool(assign_ports(tuple(np.repeat([4, 3, 2, 1], counts[::-1]).tolist())))
    return legal


_LEGAL = _legal_ranks()


@compiled(fastmath=True, error_model="numpy")
def _expect(forecast: Forecast, ranks: np.ndarray, point: int, work: np.ndarray, out: np.ndarray) -> None:
    """Fills `out` [2, user] with the served users' SINR under MMSE precoding, and their leakage over the noise."""
    gram, gains, leakage, scale, _, exposure = forecast
    users, layers, total = len(ranks), gains.shape[1] - 1, ranks.sum()
    # The Cholesky factor of I + HHᴴ goes into the first rows of `work`, and its inverse into the others.
    row = 0
    for user in range(users):
        for layer in range(ranks[user]):
            column = 0
            for other in range(user + 1):
                if ranks[other] == 0:
                    continue
                gain = np.sqrt(gains[user, ranks[user], point] * gains[other, ranks[other], point]) / total
                for second in range(ranks[other] if other < user else layer + 1):
                    entry = gain * gram[point, user * layers + layer, other * layers + second]
                    for k in range(column):
                        entry -= work[row, k] * work[column, k].conjugate()
                    if column < row:
                        work[row, column] = entry * work[column, column].real
                    else:
                        work[row, row] = 1 / np.sqrt(1 + max(entry.real, 0.0))
                    column += 1
            row += 1
    column, solved = 0, work[DMRS_PORTS]
    for user in range(users):
        rank = ranks[user]
        if rank == 0:
            continue
        error = 0.0
        for _ in range(rank):
            for row in range(column, total):
                entry = 1.0 + 0j if row == column else 0j
                for k in range(column, row):
                    entry -= work[row, k] * solved[k]
                solved[row] = entry * work[row, row].real
                error += solved[row].real ** 2 + solved[row].imag ** 2
            column += 1
        leaked = 0.0
        for other in range(users):
            leaked += ranks[other] * leakage[user, other]
        out[0, user] = max(rank / error - 1, 1e-9) * scale[user, rank, total]
        out[1, user] = leaked * exposure[user, rank, total] * gains[user, rank, point] / total


@compiled(fastmath=True, error_model="numpy")
def _rate(sinr: float, leakage: float, gap: float) -> float:
    return min(_EFFICIENCY * np.log2(1 + sinr / (gap * (1 + leakage))), _PEAK_RATE)


@compiled(fastmath=True, error_model="numpy")
def _add_greedily(
    forecast: Forecast, points: np.ndarray, weights: np.ndarray, ranks: np.ndarray, offered: np.ndarray
) -> None:
    """Adds users to `ranks` [user] at the ranks `offered`, for as long as that pays at these `points`."""
    users = len(ranks)
    work, expected = np.empty((DMRS_PORTS + 1, DMRS_PORTS), np.complex128), np.empty((2, users))
    counts, present = np.zeros(5, np.int64), 0.0
    while True:
        best, best_rank, best_gain, best_sum = -1, 0, 0.0, 0.0
        # The first pass, for user -1, takes the sum as it stands.
        for candidate in range(-1 if present == 0 and ranks.sum() else 0, users):
            before = ranks[candidate]
            if candidate >= 0:
                if before or not offered[candidate]:
                    continue
                ranks[candidate] = offered[candidate]
            counts[:] = 0
            for user in range(users):
                counts[ranks[user]] += 1
            if ranks.sum() <= DMRS_PORTS and _LEGAL[counts[1], counts[2], counts[3], counts[4]]:
                weighted = own = 0.0
                for point in points:
                    _expect(forecast, ranks, point, work, expected)
                    for user in range(users):
                        if ranks[user]:
                            per_layer = weights[user] * _rate(
                                expected[0, user], expected[1, user], forecast.gaps[user, ranks[user]]
                            )
                            weighted += ranks[user] * per_layer
                            own += ranks[user] * per_layer if user == candidate else 0.0
                if candidate < 0:
                    present = weighted
                elif weighted - present + _BONUS * own > best_gain:
                    best, best_rank = candidate, ranks[candidate]
                    best_gain, best_sum = weighted - present + _BONUS * own, weighted
            ranks[candidate] = before
        if best < 0:
            return
        ranks[best], present = best_rank, best_sum


@compiled(fastmath=True, error_model="numpy")
def schedule(
    forecast: Forecast, weights: np.ndarray, offered: np.ndarray, ranks: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Fills up `ranks` [subband, user], which holds the retransmissions, with users at the ranks `offered` [user].

    Returns sums over each user's subbands, weighted by their `shares` [subband] of the band, as [4, user]: the rate
    that the scheduler counts on, Shannon's rate of one layer without and with leakage, and log2 of all layers over the
    user's own.
    """
    subbands, users = ranks.shape
    judged, sums = forecast.gains.shape[2] // subbands, np.zeros((4, users))
    work, expected = np.empty((DMRS_PORTS + 1, DMRS_PORTS), np.complex128), np.empty((2, users))
    for subband in range(subbands):
        points, served = np.arange(subband * judged, (subband + 1) * judged), ranks[subband]
        _add_greedily(forecast, points, weights, served, offered)
        for point in points:
            _expect(forecast, served, point, work, expected)
            for user in range(users):
                if served[user]:
                    sinr, leakage, share = expected[0, user], expected[1, user], shares[subband] / judged
                    sums[0, user] += share * served[user] * _rate(sinr, leakage, forecast.gaps[user, served[user]])
                    sums[1, user] += share * np.log2(1 + sinr)
                    sums[2, user] += share * np.log2(1 + sinr / (1 + leakage))
                    sums[3, user] += share * np.log2(served.sum() / served[user])
    return sums
