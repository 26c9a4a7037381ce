"""The SINR that the gNB expects of any choice of users and ranks, from its reports and its outer loop's belief.

The constants are round figures from schedules on UMa channels. They are only a start, which the ACKs correct.
"""

import math
from typing import NamedTuple

import numpy as np

from csiloop.components.core.arrays import adjoint

from ..kernels import kernel, subroutine
from ..settings import DMRS_PORTS, LinkSettings
from .cqi import RANK_LOSS_DB
from .held_csi import DIVERSITY, HeldCsi
from .outer_loop import Belief, Expectation, first_margin, leaking_share, level_db, linear
from .scheduler import Forecast

# The gap to Shannon's limit at which the low MCSs decode.
_CODING_GAP_DB = 1.0
# What a report that is wholly out of date loses of the signal, and adds to the spread of the SINR.
_STALE_LOSS_DB, _STALE_SPREAD_DB = 4.0, 5.4
# A UE with no antenna to spare loses this much more to staleness, for each layer after its first.
_FULL_RANK_LOSS = 0.27
# Its weakest layer fades even under a report that seems fresh, as if this much were out of date.
_FULL_RANK_STALENESS = 0.07
# From this SINR on, the weakest layer decides a block. Far below it, a second antenna cuts the spread by this power
# of 2.
_HIGH_SINR_DB, _ANTENNA_DIVERSITY = 25, 0.7
# The spread of the SINR that the CQI's steps leave, and the one that leakage adds where it outweighs the noise:
# for a report without error, and more for one that is all error.
_CQI_SPREAD_DB, _LEAKAGE_SPREAD_DB = 0.25, (0.9, 2.5)
# Users whose directions never overlap still leak into each other by this much.
_LEAST_COUPLING = 0.03
# By rank: what remains of an interfering layer for which the UE has an antenna to spare.
_UNCANCELLED = np.array([0, 0.2, 0.5, 1, 1])
# By rank: how much more leaks, since the weaker layers are reported less exactly.
_RANK_LEAKAGE = np.array([1, 1, 1.2, 2, 2])
# SLNR on a whole covariance nulls a user's second mode at rank 1 too. Its second layer then costs the others this much
# less than the directions suggest, for each doubling of the layers.
_SECOND_NULL_DB = 0.7
# The share of a report's error that the precoder counts as noise, so that it does not pay for nulls that will miss.
_ROBUSTNESS = 0.05


class Reported(NamedTuple):
    """The fields of `Forecast` that only a report changes."""

    gram: np.ndarray
    gains: np.ndarray
    leakage: np.ndarray


def from_reports(held: HeldCsi, age: int) -> Reported:
    """What the reports say of slot `age` of their period.

    Layers that a user has not reported are taken to be like those that it has, but in another polarisation.
    """
    cells, users, slots, points, layers, ports = held.directions.shape
    copy, like = np.divmod(np.arange(layers), np.maximum(held.ranks, 1)[..., None])
    rows = held.directions[np.arange(cells)[:, None, None], np.arange(users)[:, None], min(age, slots - 1), :, like]
    rows, copy = rows.reshape(cells, -1, points, ports).swapaxes(1, 2), copy.reshape(cells, 1, -1)
    gram = np.ascontiguousarray(rows @ adjoint(rows) * (copy[..., None] == copy[..., None, :]))
    gains_db = (held.gains_db + RANK_LOSS_DB[held.ranks, None])[:, :, None] - RANK_LOSS_DB[: layers + 1, None]
    gains = np.repeat(10 ** (gains_db / 10), points // gains_db.shape[-1], axis=-1)
    return Reported(gram, gains, (held.coupling + _LEAST_COUPLING) * (1 - np.eye(users)))


def staleness(held: HeldCsi, periods_old: float) -> np.ndarray:
    """The share of each report that is out of date when it is `periods_old`, [cell, user]."""
    return np.minimum(np.fmax(held.change, 0) * (periods_old + held.missed), 1)


@kernel
def precoding_gains(gains_db: np.ndarray, stale: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The gains that regularise the precoder, [cell, subband, user], from `HeldCsi.gains_db` and `Belief.mean`."""
    cells, users, subbands = gains_db.shape
    gains = np.empty((cells, subbands, users))
    for cell in range(cells):
        for user in range(users):
            error = _ROBUSTNESS * leaking_share(terms[cell], user, stale[cell, user])
            for subband in range(subbands):
                gains[cell, subband, user] = 1 / (linear(-gains_db[cell, user, subband]) + error)
    return gains


class Forecaster(NamedTuple):
    """What the forecasts take from the kind of UE and of report.

    `sharing`, `exposure` and `nulling_db` are [rank, layers in all]. The next three are [rank]: the shares of a
    report's staleness that leak and that the signal loses, and what the weakest layer loses in any case. `stale_mean`
    is the share that the mean over layers and antennas loses. `margin` is the outer loop's first.
    """

    sharing: np.ndarray
    exposure: np.ndarray
    nulling_db: np.ndarray
    stale_leakage: np.ndarray
    stale_signal: np.ndarray
    always_faded: np.ndarray
    stale_mean: float
    margin: float

    @classmethod
    def of(cls, link: LinkSettings, rx_antennas: int, whole_covariance: bool) -> "Forecaster":
        """For UEs of `rx_antennas`, whose reports hold the `whole_covariance` or only precoders."""
        ranks, totals = np.ogrid[: link.rank + 1, : DMRS_PORTS + 1]
        ranks = np.maximum(ranks, 1)
        sharing, others = np.log2(np.maximum(totals / ranks, 1)), np.maximum(totals - ranks, 1)
        cancelled = np.clip(rx_antennas - ranks, 0, others) / others
        paired, full_rank = np.minimum(ranks, 2), ((ranks == rx_antennas) & (ranks > 1))[:, 0]
        nulls_all_modes = whole_covariance and link.precoder == "slnr" and rx_antennas > 1
        return cls(
            sharing,
            exposure=(1 - (1 - _UNCANCELLED[ranks]) * cancelled) * ranks / rx_antennas * _RANK_LEAKAGE[ranks],
            nulling_db=nulls_all_modes * _SECOND_NULL_DB * (paired - 1.5) * sharing,
            # What one polarisation loses to fading the other often gains, so staleness costs two layers less than one.
            stale_leakage=1 / paired[:, 0],
            stale_signal=paired[:, 0] ** -DIVERSITY * (1 + _FULL_RANK_LOSS * (ranks[:, 0] - 1) * full_rank),
            always_faded=_FULL_RANK_STALENESS * full_rank,
            stale_mean=min(rx_antennas, 2) ** -_ANTENNA_DIVERSITY,
            margin=first_margin(link.target_bler),
        )

    def forecast(self, reported: Reported, stale: np.ndarray, belief: Belief) -> Forecast:
        return Forecast(*reported, *_corrections(self, stale, belief.mean))

    def expectation(self, stale: np.ndarray, belief: Belief, ranks: np.ndarray, means: np.ndarray) -> Expectation:
        """What blocks at `ranks` [cell, user] rest on. `means` [3, cell, user] are of `schedule`'s last three sums."""
        clean_db, leakage, leaking, spread_db = _expected(self, stale, belief.mean, ranks, means)
        return Expectation(clean_db, leakage, leaking, ranks, means[2], spread_db)


@kernel
def _corrections(model: Forecaster, stale: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Forecast`'s `scale`, `gaps` and `exposure`."""
    (cells, users), (ranks, totals) = stale.shape, model.sharing.shape
    scale, exposure = np.zeros((cells, users, ranks, totals)), np.zeros((cells, users, ranks, totals))
    gaps = np.zeros((cells, users, ranks))
    for cell in range(cells):
        for user in range(users):
            for rank in range(1, ranks):
                share = leaking_share(terms[cell], user, stale[cell, user] * model.stale_leakage[rank])
                faded = stale[cell, user] * model.stale_signal[rank]
                gaps[cell, user, rank] = linear(_CODING_GAP_DB + model.margin * _spread_db(faded, 0.0, 0.0))
                for total in range(rank, totals):
                    at = rank, total
                    scale_db = level_db(terms[cell], user, rank, model.sharing[at]) + model.nulling_db[at]
                    scale[cell, user, rank, total] = linear(scale_db - _STALE_LOSS_DB * faded)
                    exposure[cell, user, rank, total] = model.exposure[at] * share
    return scale, gaps, exposure


@kernel
def _expected(
    model: Forecaster, stale: np.ndarray, terms: np.ndarray, ranks: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """`Expectation`'s `clean_db`, `leakage`, `staleness` and `spread_db`, [4, cell, user]."""
    cells, users = stale.shape
    out = np.zeros((4, cells, users))
    for cell in range(cells):
        for user in range(users):
            rank, old = ranks[cell, user], stale[cell, user]
            clean, with_leakage = max(2 ** means[0, cell, user] - 1, 1e-9), max(2 ** means[1, cell, user] - 1, 1e-9)
            leakage, leaking = max(clean / with_leakage - 1, 0.0), old * model.stale_leakage[rank]
            share = leaking_share(terms[cell], user, leaking)
            clean_db = 10 * math.log10(clean) - level_db(terms[cell], user, rank, means[2, cell, user])
            # A block is as good as its mean over layers and antennas at a low SINR, and its worst layer at a high one.
            high = min(max(clean_db / _HIGH_SINR_DB, 0.0), 1.0)
            worst = old * model.stale_signal[rank] + model.always_faded[rank]
            faded = high * worst + (1 - high) * old * model.stale_mean
            out[0, cell, user], out[1, cell, user], out[2, cell, user] = clean_db, leakage / share, leaking
            out[3, cell, user] = _spread_db(faded, leakage / (1 + leakage), share)
    return out


@subroutine
def _spread_db(faded: float, over_all: float, error: float) -> float:
    """`over_all` is the leakage over itself plus the noise, and `error` the report's `leaking_share`."""
    leakage_db = _LEAKAGE_SPREAD_DB[0] + _LEAKAGE_SPREAD_DB[1] * min(error, 1.0)
    return math.sqrt(_CQI_SPREAD_DB**2 + (_STALE_SPREAD_DB * faded) ** 2 + leakage_db**2 * over_all)
