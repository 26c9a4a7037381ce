"""The greedy proportional-fair scheduler of each cell. It reads the gNB's forecast and nothing else.

It maximises the sum of the users' expected rates, each times a weight: the inverse of what that user has had lately.
"""

import itertools
from typing import NamedTuple

import numpy as np

from ..kernels import inverse_diagonal, invert_row, kernel, subroutine
from ..phy.dmrs import assign_ports
from ..settings import DMRS_PORTS

# Lost blocks and the high modulations' wider gap leave this share of the rate, up to the bits per symbol of MCS 27.
_EFFICIENCY, _PEAK_RATE = 0.84, 7.4
# A user joins unless the others lose more than this share beyond what it gains. The forecast undervalues sharing,
# and only a user that is served brings the ACKs that could correct it.
_BONUS = 0.2


class Forecast(NamedTuple):
    """What the gNB expects of any choice of users and ranks. All begin [cell].

    A point is one PRG at which a subband is judged. `gram` [point, user · layer, user · layer] holds the inner products
    of the unit directions. `gains` [user, rank, point] is one layer's SNR with all the power. `leakage` [user, sender]
    is the share of that gain with which another user's layer would arrive, and `exposure` [user, rank, layers in all]
    the share of that which gets past the nulls and the receiver. `scale` [user, rank, layers in all] multiplies the
    SINR. `gaps` [user, rank] is how far the rate stays below Shannon's, as a factor on the SINR. Ranks and layers count
    from 1 at index 1.
    """

    gram: np.ndarray
    gains: np.ndarray
    leakage: np.ndarray
    scale: np.ndarray
    gaps: np.ndarray
    exposure: np.ndarray


class _Work(NamedTuple):
    """The users of one subband, by the order in which they `joined`. The last may be one that is being tried.

    `factors` [judged point, layer, layer] are `invert_row`'s T for I + HHᴴ. At the latest point, the others hold each
    user's amplitude, its SINR under MMSE precoding, and its leakage over the noise.
    """

    joined: np.ndarray
    factors: np.ndarray
    amplitudes: np.ndarray
    sinrs: np.ndarray
    leakage: np.ndarray


def _legal_ranks() -> np.ndarray:
    """Whether DM-RS ports exist for some users, by the sum of `_RANK_CODES` over their ranks."""
    legal = np.zeros(_RANK_CODES[-1] * 3, bool)
    for counts in itertools.product(*(range(DMRS_PORTS // rank + 1) for rank in range(1, 5))):
        legal[_RANK_CODES[1:] @ counts] = bool(assign_ports(tuple(np.repeat([4, 3, 2, 1], counts[::-1]).tolist())))
    return legal


# Each rank has a decimal digit, which counts its users.
_RANK_CODES = np.array([0, 1, 10, 100, 1000])
_LEGAL = _legal_ranks()


@kernel
def schedule(
    forecast: Forecast, weights: np.ndarray, offered: np.ndarray, ranks: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Fills up `ranks` [cell, subband, user], which holds the retransmissions, with users at the ranks `offered`.

    `weights` and `offered` are [cell, user]. Returns sums over each user's subbands, weighted by their `shares`
    [subband] of the band, as [4, cell, user]: the rate that the scheduler counts on, Shannon's rate of one layer
    without and with leakage, and log2 of all layers over the user's own.
    """
    cells, subbands, users = ranks.shape
    judged, sums = forecast.gains.shape[3] // subbands, np.zeros((4, cells, users))
    factors = np.empty((judged, DMRS_PORTS, DMRS_PORTS), np.complex128)
    work = _Work(np.empty(users, np.int64), factors, np.empty(users), np.empty(users), np.empty(users))
    for cell in range(cells):
        for subband in range(subbands):
            served, first = ranks[cell, subband], subband * judged
            count = _add_greedily(forecast, cell, first, weights[cell], offered[cell], served, work)
            for index in range(judged):
                layers = _expect(forecast, cell, first, index, served, count, 0, work)
                for place in range(count):
                    user, share = work.joined[place], shares[subband] / judged
                    sinr, leakage, rank = work.sinrs[place], work.leakage[place], served[user]
                    sums[0, cell, user] += share * rank * _rate(sinr, leakage, forecast.gaps[cell, user, rank])
                    sums[1, cell, user] += share * np.log2(1 + sinr)
                    sums[2, cell, user] += share * np.log2(1 + sinr / (1 + leakage))
                    sums[3, cell, user] += share * np.log2(layers / rank)
    return sums


@subroutine
def _add_greedily(
    forecast: Forecast, cell: int, first: int, weights: np.ndarray, offered: np.ndarray, ranks: np.ndarray, work: _Work
) -> int:
    """Adds users to `ranks` [user] for as long as that pays at the points from `first` on. Counts those served."""
    count = layers = code = 0
    for user in range(len(ranks)):
        if ranks[user]:
            work.joined[count] = user
            count, layers, code = count + 1, layers + ranks[user], code + _RANK_CODES[ranks[user]]
    present = 0.0
    while True:
        best, best_gain, best_sum, factored_for = -1, 0.0, 0.0, 0
        # The first pass, for user -1, takes the sum as it stands.
        for candidate in range(-1 if count and present == 0 else 0, len(ranks)):
            rank = offered[candidate] if candidate >= 0 else 0
            if candidate >= 0:
                if ranks[candidate] or not rank or layers + rank > DMRS_PORTS or not _LEGAL[code + _RANK_CODES[rank]]:
                    continue
                work.joined[count], ranks[candidate] = candidate, rank
            # Candidates of one rank leave the others the same power, so the others' rows of the factor stay.
            tried, known = count + (rank > 0), count if factored_for == layers + rank else 0
            weighted, own, factored_for = 0.0, 0.0, layers + rank
            for index in range(len(work.factors)):
                _expect(forecast, cell, first, index, ranks, tried, known, work)
                for place in range(tried):
                    user = work.joined[place]
                    rate = _rate(work.sinrs[place], work.leakage[place], forecast.gaps[cell, user, ranks[user]])
                    weighted += weights[user] * ranks[user] * rate
                own += weights[candidate] * rank * rate
            if candidate < 0:
                present = weighted
                continue
            ranks[candidate] = 0
            if weighted - present + _BONUS * own > best_gain:
                best, best_gain, best_sum = candidate, weighted - present + _BONUS * own, weighted
        if best < 0:
            return count
        work.joined[count], ranks[best], present = best, offered[best], best_sum
        count, layers, code = count + 1, layers + ranks[best], code + _RANK_CODES[ranks[best]]


@subroutine
def _expect(
    forecast: Forecast, cell: int, first: int, index: int, ranks: np.ndarray, count: int, known: int, work: _Work
) -> int:
    """Fills in `work` for the first `count` users that joined, at point `first` + `index`. Counts their layers.

    The factor has the rows of the first `known` users already.
    """
    (gram, gains, leakage, scale, _, exposure), joined, amplitudes = forecast, work.joined, work.amplitudes
    most, point, factor, layers, row = gains.shape[2] - 1, first + index, work.factors[index], 0, 0
    for place in range(count):
        layers += ranks[joined[place]]
    for place in range(count):
        user = joined[place]
        amplitudes[place] = np.sqrt(gains[cell, user, ranks[user], point] / layers)
        for layer in range(ranks[user] if place >= known else 0):
            column = 0
            for before in range(place + 1):
                other, gain = joined[before], amplitudes[place] * amplitudes[before]
                for second in range(ranks[other] if before < place else layer + 1):
                    factor[row + layer, column] = gain * gram[cell, point, user * most + layer, other * most + second]
                    column += 1
            invert_row(factor, row + layer, 1.0)
        row += ranks[user]
    row = 0
    for place in range(count):
        user, error, leaked = joined[place], 0.0, 0.0
        rank = ranks[user]
        for layer in range(rank):
            error += inverse_diagonal(factor, layers, row + layer)
        for other in range(count):
            leaked += ranks[joined[other]] * leakage[cell, user, joined[other]]
        work.sinrs[place] = max(rank / error - 1, 1e-9) * scale[cell, user, rank, layers]
        work.leakage[place] = leaked * exposure[cell, user, rank, layers] * amplitudes[place] ** 2
        row += rank
    return layers


@subroutine
def _rate(sinr: float, leakage: float, gap: float) -> float:
    return min(_EFFICIENCY * np.log2(1 + sinr / (gap * (1 + leakage))), _PEAK_RATE)
