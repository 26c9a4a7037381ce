"""What the built-in predictors share: they forecast whole report periods, and interpolate between them."""

from typing import ClassVar, NamedTuple

import numpy as np

from ..core import flops
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from .base import Predictor, PredictorState, normalized
from .covariance import covariance
from .interpolation import BEFORE, TAPS, doppler_spectrum, interpolation_weights

# A state keeps forecasts for times up to this many periods ahead. A later time is forecast when it is asked for.
_MOST_KEPT = 12


class Forecast(NamedTuple):
    """`channels` [batch, period, rx, port, pilot] from period -BEFORE on, and the Doppler `spectrum` [batch, bin]."""

    channels: np.ndarray
    spectrum: np.ndarray


class Series(NamedTuple):
    """One user's `estimates` [age, rx, port, pilot], newest first, scaled to a mean power of 1.

    Their `covariance` [age, age] and `noise_var` are on the same scale.
    """

    estimates: np.ndarray
    covariance: np.ndarray
    noise_var: float


class Extrapolator(Predictor):
    """A predictor whose steps forecast the next few whole periods, so that `at` only has to mix them.

    Its filters have up to `order` taps, and are fitted to the last `window` estimates.
    """

    default_order: ClassVar[int]

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        ahead: float = 1,
        rx_antennas: int | None = None,
        order: int | None = None,
        window: int = 24,
    ) -> None:
        super().__init__(panel, frequencies, ahead, rx_antennas)
        self.window = int(window)
        self.order = min(self.default_order, window - 1) if order is None else int(order)
        if self.order >= window:
            raise CsiloopError(f"a filter of order {order} needs a window of over {order} estimates, not {window}")
        # A report is used for about half a period on either side of `ahead`.
        self.periods = TAPS + min(int(self.ahead + 0.75), _MOST_KEPT)

    def extrapolate(self, series: Series, first: int, periods: int) -> np.ndarray:
        """One user's channel at the whole periods from `first` on, without noise: [period, rx, port, pilot].

        Periods up to 0 are those of the estimates. Any before the oldest are not read.
        """
        raise NotImplementedError

    def fit(self, state: PredictorState) -> PredictorState:
        return state._replace(model=self._forecast(state, -BEFORE, self.periods))

    def predict(self, state: PredictorState, ahead: float) -> np.ndarray:
        if not isinstance(state.model, Forecast):
            raise CsiloopError(f"{type(self).__name__} was given the state of another predictor")
        whole, fraction = int(ahead), ahead % 1
        first, periods = (whole - BEFORE, TAPS) if fraction else (whole, 1)
        channels = state.model.channels[:, first + BEFORE : first + BEFORE + periods]
        if channels.shape[1] < periods:
            channels = self._forecast(state, first, periods).channels
        if not fraction:
            return channels[:, 0]
        weights = interpolation_weights(state.model.spectrum, state.filled, ahead)
        return (weights[:, None] @ channels.reshape(len(channels), periods, -1)).reshape(channels[:, 0].shape)

    def forecast_flops(self, estimate: np.ndarray) -> float:
        """The real operations of one step with a full history, without those of `extrapolate`."""
        entries, mixed = estimate[0].size, TAPS if self.ahead % 1 else 0
        scaling = (flops.UNIT_NORM * self.window + 4 * self.periods) * entries
        return self.history_flops(estimate) + scaling + flops.matmul(self.window**2 + mixed, entries, 1)

    def _forecast(self, state: PredictorState, first: int, periods: int) -> Forecast:
        channels = np.empty((len(state.filled), periods, *state.history.shape[2:]), np.complex64)
        spectra = []
        for user in range(len(channels)):
            estimates, noise_var, scale = normalized(state, user)
            series = Series(estimates, covariance(estimates.reshape(len(estimates), -1).T), noise_var)
            # A forecast can fade to nothing, which points nowhere. A trace of the newest estimate then remains.
            channels[user] = (self.extrapolate(series, first, periods) + 1e-6 * estimates[0]) * scale
            spectra.append(doppler_spectrum(series.covariance, noise_var))
        return Forecast(channels, np.stack(spectra))
