"""How many layers a user gets at most. The gNB also lets no UE report more, by TS 38.214's RI restriction.

A UE picks its rank as if it were served alone. With other users beside it fewer layers may pay, and a report that
spreads its bits over layers that are not served is the coarser for it.
"""

from typing import NamedTuple

import numpy as np

from ..phy.shannon import shannon_rate
from ..settings import DMRS_PORTS
from .scheduler import Forecast, schedule

# Forecasts err, and a higher limit must not cost. So each further layer has to promise this share more in the cell.
_HURDLES = np.cumsum([0, 0.015, 0.16, 0.03])
# Each change of the limit unsettles the outer loop, so another must promise this share more than the one in force.
_STICKINESS = 0.04
# While the outer loop has had few ACKs, each further layer has to promise this much more again.
_UNLEARNED_HURDLE = 0.06
# With more than two users the forecast also rests on the reports' error, which is unknown until then.
_UNLEARNED_SHARING_HURDLE = 0.2
# Once the cell's users can fill all DM-RS ports, a further layer only shuts one of them out, and the forecast
# underrates that loss. So it has to promise this much more again.
_CROWDING_HURDLE = 0.25
# What each limit promises is a mean over about this many reports.
_REPORTS_AVERAGED = 4


class RankLimit(NamedTuple):
    """The `rank` [cell] in force, and the logarithm of what each limit `promised` [cell, limit] against limit 1.

    That is a mean over a number of `reports`.
    """

    rank: np.ndarray
    promised: np.ndarray
    reports: int = 0


def first_limit(cells: int, highest: int) -> RankLimit:
    return RankLimit(np.ones(cells, int), np.zeros((cells, highest)))


def next_limit(
    limit: RankLimit, forecast: Forecast, reported: np.ndarray, shares: np.ndarray, learning: bool
) -> RankLimit:
    """The limit under which the scheduler expects most. The `reported` ranks are [cell, user]."""
    limits, sums = np.arange(1, limit.promised.shape[1] + 1), np.empty(limit.promised.shape)
    alone = limits * shannon_rate(forecast.gains[:, :, 1:].mean(axis=3) / (limits * forecast.gaps[:, :, 1:]))
    # The scheduler's own weights swing from slot to slot. These are what they come to in the long run.
    weights = 1 / np.maximum(alone[..., 0], 1e-9)
    # A UE that reports below the limit would do so under a higher one too.
    wanted = np.where(reported < limit.rank[:, None], reported, np.maximum(reported, alone.argmax(axis=2) + 1))
    for most in limits:
        empty = np.zeros((len(reported), len(shares), reported.shape[1]), int)
        sums[:, most - 1] = np.vecdot(weights, schedule(forecast, weights, np.minimum(wanted, most), empty, shares)[0])
    promised = np.log((sums + 1e-12) / (sums[:, :1] + 1e-12))
    promised = limit.promised + (promised - limit.promised) / min(limit.reports + 1, _REPORTS_AVERAGED)
    unlearned = _UNLEARNED_SHARING_HURDLE if reported.shape[1] > 2 else _UNLEARNED_HURDLE
    hurdles = _HURDLES[limits - 1] + learning * unlearned * limits
    hurdles = hurdles + _CROWDING_HURDLE * ((limits - 1) * reported.shape[1] >= DMRS_PORTS)
    merit = promised - hurdles + _STICKINESS * (limits == limit.rank[:, None])
    return RankLimit(merit.argmax(axis=1) + 1, promised, 0 if learning else limit.reports + 1)
