"""Notices for delay spreads that the cyclic prefix or the pilots cannot hold."""

import numpy as np

from ..channels.store import open_channel_file
from .csi_rs import is_nr_band
from .settings import System

# A notice is given if this share of all power arrives past a limit, or this share of the users has a spread past it.
_LATE_POWER, _LATE_USERS = 0.1, 0.05


def delay_notices(system: System, delay_spread_s: np.ndarray) -> list[str]:
    """One line for each limit that users with the RMS delay spreads `delay_spread_s` [user] exceed."""
    file, grid = system.channel.file, system.grid
    if file is not None and open_channel_file(file).content != "band":
        return []

    def exceeds(limit_s: float) -> bool:
        # An exponential delay profile has the share exp(−limit/spread) of its power past the limit.
        late_power = np.exp(-limit_s / np.maximum(delay_spread_s, 1e-12))
        return bool(late_power.mean() > _LATE_POWER or np.mean(delay_spread_s > limit_s) > _LATE_USERS)

    notices = []
    subject = f"RMS delay spreads of up to {1e6 * delay_spread_s.max():.1f} µs put strong paths past the"
    if is_nr_band(grid.subcarriers, system.carrier.spacing_khz) and exceeds(grid.prefix_s):
        if file is not None and not open_channel_file(file).holds_paths:
            effect = "a file of responses leaves out the interference that they would cause"
        elif system.is_nr:
            effect = "they interfere, which limits every chain whatever the SNR"
        else:
            effect = "ideal pilots leave out the interference that they would cause"
        notices.append(f"{subject} cyclic prefix of {1e6 * grid.prefix_s:.1f} µs: {effect}.")
    alias_limit_s = 1 / (grid.pilot_step * grid.spacing_hz)
    if exceeds(alias_limit_s):
        notices.append(
            f"{subject} CSI-RS's alias limit of {1e6 * alias_limit_s:.1f} µs: "
            "the pilots alone cannot tell them from earlier paths."
        )
    return notices
