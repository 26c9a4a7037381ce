"""Plain autoregression: one filter in time for all of a user's antennas and pilots."""

import numpy as np

from ..core import flops
from .covariance import both_ways
from .extrapolator import Extrapolator, Series

# A short history of few entries is fitted with fewer taps, so that each has at least this many samples.
_SAMPLES_PER_TAP = 8


class Autoregression(Extrapolator):
    """Fits one filter of `order` taps, forwards and backwards, to the last `window` estimates."""

    default_order = 23

    def extrapolate(self, series: Series, first: int, periods: int) -> np.ndarray:
        ages, entries = len(series.estimates), series.estimates[0].size
        order = min(self.order, ages * entries // (entries + _SAMPLES_PER_TAP))
        # Two aligned estimates show that the channel has changed, but not which way.
        if not order or ages < 3:
            return np.repeat(series.estimates[:1], periods, axis=0)
        stretches = [series.covariance[age : age + order + 1, age : age + order + 1] for age in range(ages - order)]
        powers, vectors = np.linalg.eigh(both_ways(np.mean(stretches, axis=0)))
        # Sampling alone spreads equal eigenvalues by this share. Ledoit and Wolf's shrinkage takes that back.
        chance = np.sqrt((order + 1) / (entries * len(stretches)))
        powers += (powers.mean() - powers) * min(1, (chance * powers[0]) ** 2 / (powers.var() + 1e-30))
        spread = 1.5 * chance * series.noise_var
        signal = np.where(powers > series.noise_var + spread, powers - series.noise_var, 0)
        # The filter is that of the channel without noise, and runs on estimates that Wiener's filter has cleaned.
        error_filter = vectors / (signal + 0.5 * spread + 1e-5) @ vectors[0].conj()
        taps = _stable(-error_filter[1:] / error_filter[0])
        # Each row of `mixes` makes one period from the estimates, newest first.
        mixes = vectors.conj() * (signal / np.maximum(powers, 1e-30)) @ vectors.T
        rows = [mixes[min(-time, order)] for time in range(first, 1)]
        for time in range(1, first + periods):
            mixes = np.vstack([taps @ mixes[:order], mixes[:order]])
            if time >= first:
                rows.append(mixes[0])
        return np.tensordot(np.array(rows[:periods], np.complex64), series.estimates[: order + 1], 1)

    def predictor_flops(self, estimate: np.ndarray) -> float:
        """The real operations of one step with a full history."""
        size = min(self.order + 1, self.window)
        fitting = 2 * flops.eigh(size) + flops.matmul(size, size, size + self.periods)
        return self.forecast_flops(estimate) + fitting + flops.matmul(self.periods, size, estimate[0].size)


def _stable(taps: np.ndarray) -> np.ndarray:
    """The filter with its poles drawn in until none lies outside the unit circle."""
    radius = np.abs(np.roots([1, *-taps])).max(initial=1)
    return taps / radius ** np.arange(1, len(taps) + 1)
