"""The SINR that the gNB expects of any choice of users and ranks, from its reports and its outer loop's belief.

The constants are round figures from schedules on UMa channels. They are only a start, which the ACKs correct.
"""

import numpy as np

from csiloop.components.core.arrays import adjoint

from ..settings import DMRS_PORTS, LinkSettings
from .band import Band
from .cqi import RANK_LOSS_DB
from .held_csi import DIVERSITY, HeldCsi
from .outer_loop import Belief, Expectation, first_margin, leaking_share, level_db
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


def gram_matrix(held: HeldCsi, band: Band, age: int, layers: int) -> np.ndarray:
    """`Forecast.gram` for each cell.

    Layers that a user has not reported are taken to be like those that it has, but in another polarisation.
    """
    cells, users = held.ranks.shape
    copy, like = np.divmod(np.arange(layers), np.maximum(held.ranks, 1)[..., None])
    rows = np.take_along_axis(held.directions(band, age, layers), like[:, :, None, :, None], axis=3).swapaxes(1, 2)
    rows, copy = rows.reshape(cells, -1, users * layers, rows.shape[-1]), copy.reshape(cells, 1, -1)
    return rows @ adjoint(rows) * (copy[..., None] == copy[..., None, :])


def staleness(held: HeldCsi, periods_old: float) -> np.ndarray:
    """The share of each report that is out of date when it is `periods_old`, [cell, user]."""
    return np.minimum(np.nan_to_num(held.change) * (periods_old + held.missed), 1)


def precoding_gains(held: HeldCsi, stale: np.ndarray, belief: Belief) -> np.ndarray:
    """The gains that regularise the precoder, [cell, user, subband]."""
    return 1 / (10 ** (-held.gains_db / 10) + _ROBUSTNESS * leaking_share(belief, stale)[..., None])


class Forecaster:
    """The forecasts for UEs of `rx_antennas`, whose reports hold the `whole_covariance` or only precoders."""

    def __init__(self, link: LinkSettings, rx_antennas: int, whole_covariance: bool) -> None:
        ranks, totals = np.ogrid[: link.rank + 1, : DMRS_PORTS + 1]
        self._ranks = ranks = np.maximum(ranks, 1)
        self._sharing, self._margin = np.log2(np.maximum(totals / ranks, 1)), first_margin(link.target_bler)
        others = np.maximum(totals - ranks, 1)
        cancelled = np.clip(rx_antennas - ranks, 0, others) / others
        self._exposure = (1 - (1 - _UNCANCELLED[ranks]) * cancelled) * ranks / rx_antennas * _RANK_LEAKAGE[ranks]
        paired = np.minimum(ranks, 2)
        nulls_all_modes = whole_covariance and link.precoder == "slnr" and rx_antennas > 1
        self._nulling_db = nulls_all_modes * _SECOND_NULL_DB * (paired - 1.5) * self._sharing
        # What one polarisation loses to fading the other often gains, so staleness costs two layers less than one.
        self._stale_leakage = 1 / paired[:, 0]
        self._full_rank = ((ranks == rx_antennas) & (ranks > 1))[:, 0]
        self._stale_signal = paired[:, 0] ** -DIVERSITY * (1 + _FULL_RANK_LOSS * (ranks[:, 0] - 1) * self._full_rank)
        self._stale_mean = min(rx_antennas, 2) ** -_ANTENNA_DIVERSITY

    def forecasts(self, held: HeldCsi, gram: np.ndarray, stale: np.ndarray, belief: Belief) -> list[Forecast]:
        """One for each cell."""
        gains_db = (held.gains_db + RANK_LOSS_DB[held.ranks, None])[:, :, None] - RANK_LOSS_DB[self._ranks]
        gains = np.repeat(10 ** (gains_db / 10), gram.shape[1] // gains_db.shape[-1], axis=-1)
        leakage = (held.coupling + _LEAST_COUPLING) * (1 - np.eye(stale.shape[1]))
        exposure = self._exposure * leaking_share(belief, stale[..., None] * self._stale_leakage)[..., None]
        faded = stale[..., None] * self._stale_signal
        scale_db = level_db(belief, self._ranks[None, None], self._sharing) + self._nulling_db
        scale = 10 ** ((scale_db - _STALE_LOSS_DB * faded[..., None]) / 10)
        gaps = 10 ** ((_CODING_GAP_DB + self._margin * _spread_db(faded, 0, 0)) / 10)
        return [Forecast(*of_cell) for of_cell in zip(gram, gains, leakage, scale, gaps, exposure, strict=True)]

    def expectation(self, stale: np.ndarray, belief: Belief, ranks: np.ndarray, means: np.ndarray) -> Expectation:
        """What blocks at `ranks` [cell, user] rest on. `means` [3, cell, user] are of `schedule`'s last three sums."""
        (clean, with_leakage), sharing = np.maximum(2 ** means[:2] - 1, 1e-9), means[2]
        leakage, leaking = np.maximum(clean / with_leakage - 1, 0), stale * self._stale_leakage[ranks]
        share = leaking_share(belief, leaking)
        clean_db = 10 * np.log10(clean) - level_db(belief, ranks, sharing)
        # At a low SINR a block is as good as its mean over layers and antennas, and at a high one as its worst layer.
        high = np.clip(clean_db / _HIGH_SINR_DB, 0, 1)
        worst = stale * self._stale_signal[ranks] + _FULL_RANK_STALENESS * self._full_rank[ranks]
        faded = high * worst + (1 - high) * stale * self._stale_mean
        spread_db = _spread_db(faded, leakage / (1 + leakage), share)
        return Expectation(clean_db, leakage / share, leaking, ranks, sharing, spread_db)


def _spread_db(faded: np.ndarray, over_all: np.ndarray | float, error: np.ndarray | float) -> np.ndarray:
    """`over_all` is the leakage over itself plus the noise, and `error` the report's `leaking_share`."""
    leakage_db = _LEAKAGE_SPREAD_DB[0] + _LEAKAGE_SPREAD_DB[1] * np.minimum(error, 1)
    return np.sqrt(_CQI_SPREAD_DB**2 + (_STALE_SPREAD_DB * faded) ** 2 + leakage_db**2 * over_all)
