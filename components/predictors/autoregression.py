"""Plain autoregression: one filter in time for all of a user's antennas and pilots."""

import numpy as np

from ..core import flops
from ..core.geometry import Panel
from .extrapolator import Extrapolator, Series


class Autoregression(Extrapolator):
    """Fits one filter of `order` taps, forwards and backwards, to the last `window` estimates."""

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        ahead: float = 1,
        rx_antennas: int | None = None,
        order: int = 12,
        window: int = 24,
    ) -> None:
        super().__init__(panel, frequencies, ahead, rx_antennas)
        self.order = self.whole_number("order", order)
        self.window = self.whole_number("window", window, 2)

    def extrapolate(self, series: Series, first: int, periods: int) -> np.ndarray:
        ages = len(series.gram)
        order = min(self.order, int(0.7 * ages))
        if not order:
            return np.repeat(series.estimates, periods, axis=0)
        lags = np.mean([series.gram[n : n + order + 1, n : n + order + 1] for n in range(ages - order)], axis=0)
        lags = (lags + lags[::-1, ::-1].conj()) / 2
        # The loading is the sampling error that the noise leaves in the lags.
        samples = series.estimates[0].size * (ages - order)
        loading = series.noise_var * np.sqrt(order / samples) + 1e-6
        precision = np.linalg.inv(lags + loading * np.eye(order + 1))
        taps = _stable(-precision[1:, 0] / precision[0, 0])
        # Each row of `mixes` makes one period from the estimates. They run from the newest period backwards.
        mixes = np.eye(order + 1, dtype=complex)
        filtered = mixes - min(series.noise_var, 1 / np.linalg.eigvalsh(precision)[-1]) * precision.T
        rows = [filtered[min(-time, order)] for time in range(first, 1)]
        for time in range(1, first + periods):
            mixes = np.vstack([taps @ mixes[:order], mixes[:order]])
            rows += [mixes[0]] * (time >= first)
        return np.tensordot(np.array(rows[:periods], np.complex64), series.estimates[: order + 1], 1)

    def predictor_flops(self, estimate: np.ndarray) -> float:
        """The real operations of one step with a full history."""
        fitting = flops.inverse(self.order + 1) + 2 * flops.eigh(self.order)
        return self.forecast_flops(estimate) + fitting + flops.matmul(self._periods, self.order + 1, estimate[0].size)


def _stable(taps: np.ndarray) -> np.ndarray:
    """The filter with its poles drawn in until none lies outside the unit circle."""
    radius = np.abs(np.roots([1, *-taps])).max(initial=1)
    return taps / radius ** np.arange(1, len(taps) + 1)
