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
        if not order:
            return np.repeat(series.estimates[:1], periods, axis=0)
        stretches = [series.covariance[age : age + order + 1, age : age + order + 1] for age in range(ages - order)]
        lags = both_ways(np.mean(stretches, axis=0))
        # The loading is of the size of the sampling error that the noise leaves in the lags.
        loading = 0.5 * series.noise_var * np.sqrt(order / (entries * len(stretches))) + 1e-6
        precision = np.linalg.inv(lags + loading * np.eye(order + 1))
        taps = _stable(-precision[1:, 0] / precision[0, 0])
        # Each row of these matrices makes one period from the estimates, newest first. `filtered` is Wiener's filter.
        mixes = np.eye(order + 1, dtype=complex)
        filtered = mixes - min(series.noise_var, 1 / np.linalg.eigvalsh(precision)[-1]) * precision.T
        rows = [filtered[min(-time, order)] for time in range(first, 1)]
        for time in range(1, first + periods):
            mixes = np.vstack([taps @ mixes[:order], mixes[:order]])
            if time >= first:
                rows.append(mixes[0])
        return np.tensordot(np.array(rows[:periods], np.complex64), series.estimates[: order + 1], 1)

    def predictor_flops(self, estimate: np.ndarray) -> float:
        """The real operations of one step with a full history."""
        size = min(self.order + 1, self.window)
        fitting = flops.inverse(size) + 2 * flops.eigh(size)
        return self.forecast_flops(estimate) + fitting + flops.matmul(self.periods, size, estimate[0].size)


def _stable(taps: np.ndarray) -> np.ndarray:
    """The filter with its poles drawn in until none lies outside the unit circle."""
    radius = np.abs(np.roots([1, *-taps])).max(initial=1)
    return taps / radius ** np.arange(1, len(taps) + 1)
