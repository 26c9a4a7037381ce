"""What the gNB holds of each user's reports, and what it derives from them without any ACK."""

from typing import NamedTuple

import numpy as np

from csiloop.components.core.arrays import adjoint, power

from ..phy.modes import unit_rows
from .band import Band

# The directions of several layers change more slowly than one layer's, by the rank to this power.
DIVERSITY = 0.35
# The weight of the newest report in a user's covariance and in its change.
_NEWEST_WEIGHT = 0.4


class Report(NamedTuple):
    """One report of each user as the gNB gets it. All begin [cell, user].

    `ranks` is RI, or 0 if the report was lost. `gains_db` [..., subband] is one layer's SNR with all the power, as the
    CQIs give it. `modes` [..., slot or 1, prg, mode, port] is what the gNB holds for the report's slots, lost or not.
    """

    ranks: np.ndarray
    gains_db: np.ndarray
    modes: np.ndarray


class HeldCsi(NamedTuple):
    """The newest of each user's reports. All begin [cell, user].

    `ranks` is 0 until a report has arrived. `directions` [..., slot or 1, point, layer, port] are the unit modes of
    the reported layers at the PRGs that the scheduler judges, and `covariance` [..., port, port] is their mean outer
    product. `change` is the share of one layer's direction that is new from one report to the next, and NaN until
    there are two. `missed` counts the reports lost in a row.
    """

    ranks: np.ndarray
    gains_db: np.ndarray
    modes: np.ndarray
    directions: np.ndarray
    covariance: np.ndarray
    change: np.ndarray
    missed: np.ndarray

    @property
    def coupling(self) -> np.ndarray:
        """How far each two users' directions overlap in the long run, [cell, user, user]."""
        flat = self.covariance.reshape(*self.ranks.shape, -1).view(np.float32)
        return np.vecdot(flat[:, :, None], flat[:, None]).astype(float)


def hold(report: Report, before: HeldCsi | None, band: Band, layers: int) -> HeldCsi:
    """What the gNB holds once `report` is due, of up to this many `layers`."""
    arrived, ports = report.ranks > 0, report.modes.shape[-1]
    directions = unit_rows(report.modes[:, :, :, band.judged_prgs.ravel(), :layers])
    if before is None:
        none, covariance = np.zeros_like(report.ranks), np.zeros((*arrived.shape, ports, ports), np.complex64)
        gains_db, change = np.zeros(report.gains_db.shape), np.full(none.shape, np.nan)
        before = HeldCsi(none, gains_db, report.modes, directions, covariance, change, none)
    ranks = np.where(arrived, report.ranks, before.ranks)
    directions *= (np.arange(layers) < ranks[..., None])[:, :, None, None, :, None]
    highest = max(1, ranks.max(), before.ranks.max())
    new, old = directions[:, :, 0, :, :highest], before.directions[:, :, -1, :, :highest]
    common = np.maximum(np.minimum(ranks, before.ranks), 1)
    kept = power(np.vecdot(new[..., None, :], old[..., None, :, :])).sum(axis=(2, 3, 4)) / (new.shape[2] * common)
    change = np.clip((1 - kept) * np.maximum(ranks, before.ranks) ** DIVERSITY, 0, 1)
    change = np.where(np.isnan(before.change), change, before.change + _NEWEST_WEIGHT * (change - before.change))
    rows = new.reshape(*ranks.shape, -1, ports)
    weight = np.where(before.ranks > 0, _NEWEST_WEIGHT * arrived, 1)[..., None, None]
    row_weight = weight / (new.shape[2] * np.maximum(ranks, 1))[..., None, None]
    covariance = adjoint(rows) @ (rows * row_weight.astype(np.float32))
    covariance += before.covariance * (1 - weight).astype(np.float32)
    return HeldCsi(
        ranks,
        np.where(arrived[..., None], report.gains_db, before.gains_db),
        report.modes,
        directions,
        covariance,
        np.where(arrived & (before.ranks > 0), change, before.change),
        np.where(arrived, 0, before.missed + 1),
    )
