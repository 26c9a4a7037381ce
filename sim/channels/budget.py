"""From the gains between a user and the sectors of a layout to its SINRs."""

from typing import NamedTuple

import numpy as np

from .base import LinkBudget
from .settings import CarrierSettings, LayoutSettings

_THERMAL_NOISE_DBM_PER_HZ = -174
# TS 38.213 7.3.1 gives P0 for one resource block at 15 kHz.
_P0_BANDWIDTH_HZ = 180e3
# Path loss holds between antennas of one polarisation. A UE is turned at random, so a pair shares half of that power.
_POLARIZATION_SHARE = 0.5


class Coupling(NamedTuple):
    """Power gains between a user and one port, each [user]: of the serving sector, and summed over all others."""

    downlink: np.ndarray
    downlink_others: np.ndarray
    uplink: np.ndarray
    uplink_others: np.ndarray


def link_budget(users: Coupling, interferers: Coupling, layout: LayoutSettings, carrier: CarrierSettings) -> LinkBudget:
    """The SINRs of `users`. Each other cell has one user on the uplink at a time, drawn from the `interferers`."""
    band_hz = carrier.width * carrier.spacing_hz

    def sinr_db(signal_mw: np.ndarray, interference_mw: np.ndarray, noise_figure_db: float) -> np.ndarray:
        noise_mw = band_hz * 10 ** ((_THERMAL_NOISE_DBM_PER_HZ + noise_figure_db) / 10)
        return 10 * np.log10(signal_mw / (layout.load * interference_mw + noise_mw / _POLARIZATION_SHARE))

    def headroom_db(some: Coupling) -> np.ndarray:
        """Open-loop power control, from the loss that the UE measures on the downlink."""
        loss_db = -10 * np.log10(some.downlink)
        asked_dbm = layout.uplink_p0_dbm + 10 * np.log10(band_hz / _P0_BANDWIDTH_HZ) + layout.uplink_alpha * loss_db
        return layout.ue_power_dbm - asked_dbm

    def ue_mw(some: Coupling) -> np.ndarray:
        return 10 ** ((layout.ue_power_dbm - np.maximum(headroom_db(some), 0)) / 10)

    gnb_mw = 10 ** (layout.gnb_power_dbm / 10)
    # All cells are alike, so a cell hears as much of the others' users as they all hear of one of its own.
    uplink_interference_mw = np.mean(ue_mw(interferers) * interferers.uplink_others)
    return LinkBudget(
        sinr_db(gnb_mw * users.downlink, gnb_mw * users.downlink_others, layout.ue_noise_figure_db),
        sinr_db(ue_mw(users) * users.uplink, uplink_interference_mw, layout.gnb_noise_figure_db),
        headroom_db(users),
    )
