"""Channels held as frequency responses, as most files of other simulators give them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import power

from .base import Channels, Index, Link


@dataclass(frozen=True, eq=False)
class ResponseChannels(Channels):
    """`downlink` and `uplink` are complex64 [user, time, rx, port, subcarrier].

    The uplink may come from one UE antenna, cover only the lowest subcarriers, and hold only every `uplink_step`-th.
    """

    downlink: np.ndarray
    uplink: np.ndarray | None
    uplink_step: int = 1

    @property
    def rx_antennas(self) -> int:
        return self.downlink.shape[2]

    @property
    def has_uplink(self) -> bool:
        return self.uplink is not None

    def __getitem__(self, users: int | Index) -> Self:
        some = users if isinstance(users, slice) else np.atleast_1d(users)
        return replace(
            self,
            user_ids=self.user_ids[some],
            delay_spread_s=self.delay_spread_s[some],
            downlink=self.downlink[some],
            uplink=None if self.uplink is None else self.uplink[some],
        )

    def response(
        self, link: Link = "downlink", subcarriers: Index = slice(None), times: Index = slice(None)
    ) -> np.ndarray:
        if link not in ("downlink", "uplink"):
            raise CsiloopError(f"the link is 'downlink' or 'uplink', not {link!r}")
        held, step = (self.downlink, 1) if link == "downlink" else (self.uplink, self.uplink_step)
        if held is None:
            raise CsiloopError("these channels have no uplink")
        known = range(0, step * held.shape[-1], step)
        columns, rest = np.divmod(np.array(known)[subcarriers] if isinstance(subcarriers, slice) else subcarriers, step)
        if rest.any() or (columns >= len(known)).any():
            raise CsiloopError(f"the {link} is known only on subcarriers 0 to {known[-1]}, in steps of {step}")
        return np.take(held[:, times if isinstance(times, slice) else np.asarray(times)], columns, axis=-1)


def delay_profile(response: np.ndarray) -> np.ndarray:
    """Each tap's share of the power under a Hann window: [user, rx, port, subcarrier] -> [user, tap]."""
    window = np.hanning(response.shape[-1] + 2)[1:-1].astype(np.float32)
    profile = power(np.fft.ifft(response * window)).sum(axis=(1, 2), dtype=float)
    return profile / np.maximum(profile.sum(axis=1, keepdims=True), 1e-300)


def profile_delay_spread(profile: np.ndarray, spacing_hz: float) -> np.ndarray:
    """The RMS delay spread behind a `delay_profile`: [user, tap] -> [user], in seconds."""
    taps = profile.shape[1]
    # Far from the peak, a floor of noise would outweigh the paths.
    above = profile >= np.minimum(10 * np.quantile(profile, 0.25, axis=1), 0.01 * profile.max(axis=1))[:, None]
    weights = profile * above / np.maximum((profile * above).sum(axis=1, keepdims=True), 1e-300)
    lag = (np.arange(taps) - profile.argmax(axis=1)[:, None] + taps // 3) % taps
    variance = (weights * lag**2).sum(axis=1) - (weights * lag).sum(axis=1) ** 2
    # The window itself spreads a single path by a variance of a third of a tap squared.
    return np.sqrt(np.maximum(variance - 1 / 3, 0)) / (taps * spacing_hz)
