"""Each user's signal-to-interference-and-noise ratios, for channels of unit mean power."""

import numpy as np

from csiloop.components import CsiloopError

from ..channels.base import Channels, LinkBudget
from .settings import System

# The range of `link.snr_db`.
_WIDEST_SINR_DB = 50


def downlink_sinr_db(channels: Channels, system: System, equal_db: float) -> np.ndarray:
    """The PDSCH's SINR before beamforming, [user]. Without a layout it is `equal_db` for everyone."""
    if not system.layout.enabled or equal_db == np.inf:
        return np.full(len(channels), equal_db, float)
    return np.clip(_budget(channels).downlink_sinr_db, -_WIDEST_SINR_DB, _WIDEST_SINR_DB)


def csi_rs_snr_db(channels: Channels, system: System) -> np.ndarray:
    """The SNR of one port's estimate at one pilot, [user].

    The ports of a CDM group share an element's power, and despreading wins that back. So it is the PDSCH's SINR.
    """
    return downlink_sinr_db(channels, system, system.csi_rs.snr_db) + system.csi_rs.boost_db


def srs_snr_db(channels: Channels, system: System) -> np.ndarray:
    """The SNR of the estimate for one port and UE antenna at one SRS tone, [user]."""
    tones = system.srs_comb
    if not (system.layout.enabled and tones) or system.srs.snr_db == np.inf:
        return np.full(len(channels), system.srs.snr_db, float)
    _, sinr_db, headroom_db = _budget(channels)
    if headroom_db is not None:
        # Power control holds the power per resource block. So a narrow SRS helps only a UE that is short of power.
        sinr_db = sinr_db + np.clip(-headroom_db, 0, 10 * np.log10(system.carrier.width / tones.stop))
    return np.clip(sinr_db + 10 * np.log10(tones.step), -_WIDEST_SINR_DB, _WIDEST_SINR_DB)


def _budget(channels: Channels) -> LinkBudget:
    if channels.budget is None:
        raise CsiloopError("layout.enabled needs each user's SINR, and these channels were made without a layout")
    return channels.budget
