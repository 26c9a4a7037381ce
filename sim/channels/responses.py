"""Channels held as frequency responses, as most files of other simulators give them."""

from dataclasses import dataclass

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

    def response(
        self, link: Link = "downlink", subcarriers: Index = slice(None), times: Index = slice(None)
    ) -> np.ndarray:
        values, step = self._link(link), self.uplink_step if link == "uplink" else 1
        known = range(0, step * values.shape[-1], step)
        columns, rest = np.divmod(np.array(known)[subcarriers] if isinstance(subcarriers, slice) else subcarriers, step)
        if rest.any() or (columns >= len(known)).any():
            raise CsiloopError(f"the {link} is known only on subcarriers 0 to {known[-1]}, in steps of {step}")
        return np.take(values[:, times if isinstance(times, slice) else np.asarray(times)], columns, axis=-1)


def delay_profile(response: np.ndarray) -> np.ndarray:
    """Each tap's share of the power under a Hann window: [user, rx, port, subcarrier] -> [user, tap]."""
    window = np.hanning(response.shape[-1] + 2)[1:-1].astype(np.float32)
    profile = power(np.fft.ifft(response * window)).sum(axis=(1, 2), dtype=float)
    return profile / np.maximum(profile.sum(axis=1, keepdims=True), 1e-300)


def profile_delay_spread(profile: np.ndarray, spacing_hz: float) -> np.ndarray:
    """The RMS delay spread behind a `delay_profile`: [user, tap] -> [user], in seconds."""
    taps = profile.shape[1]
    # Taps at the noise floor are left out: they are so many and so late that they would dominate the spread.
    above = profile >= np.minimum(10 * np.quantile(profile, 0.25, axis=1), 0.01 * profile.max(axis=1))[:, None]
    weights = profile * above / np.maximum((profile * above).sum(axis=1, keepdims=True), 1e-300)
    lag = (np.arange(taps) - profile.argmax(axis=1)[:, None] + taps // 3) % taps
    variance = (weights * lag**2).sum(axis=1) - (weights * lag).sum(axis=1) ** 2
    # The window itself spreads a single path by a variance of a third of a tap squared.
    return np.sqrt(np.maximum(variance - 1 / 3, 0)) / (taps * spacing_hz)
