"""Each user's signal-to-interference-and-noise ratios."""

import numpy as np

from ..channels.base import Channels
from .settings import System


def downlink_sinr_db(channels: Channels, system: System, equal_db: float) -> np.ndarray:
    """The PDSCH's SINR before beamforming, [user]."""
    return np.full(len(channels), equal_db)
