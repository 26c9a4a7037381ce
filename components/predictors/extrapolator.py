"""What the built-in predictors share: they forecast whole report periods, and interpolate between them."""

import math
from typing import NamedTuple

import numpy as np

from ..core import flops
from .base import Predictor, PredictorState, normalized
from .interpolation import AFTER, BEFORE, doppler_spectrum, interpolation_weights


class Forecast(NamedTuple):
    """`channels` [batch, period, rx, port, pilot] from period -BEFORE on, and the Doppler `spectrum` [batch, bin]."""

    channels: np.ndarray
    spectrum: np.ndarray


class Series(NamedTuple):
    """One user's real `estimates` [age, rx, port, pilot], newest first, scaled to a mean power of 1.

    `gram` [age, age] is the mean of conj(estimates[i])·estimates[j]. `noise_var` is on the same scale.
    """

    estimates: np.ndarray
    gram: np.ndarray
    noise_var: float


class Extrapolator(Predictor):
    """A predictor whose steps forecast the next few whole periods, so that `at` only has to mix them."""

    def extrapolate(self, series: Series, first: int, periods: int) -> np.ndarray:
        """One user's channel at the whole periods from `first` on, without noise: [period, rx, port, pilot].

        Periods up to 0 are those of the estimates. Any before the oldest repeat it.
        """
        raise NotImplementedError

    def fit(self, state: PredictorState) -> PredictorState:
        return state._replace(model=self._forecast(state, -BEFORE, self._periods))

    def predict(self, state: PredictorState, ahead: float) -> np.ndarray:
        whole, fraction = int(ahead), ahead % 1
        first, periods = (whole - BEFORE, BEFORE + 1 + AFTER) if fraction else (whole, 1)
        channels = state.model.channels[:, first + BEFORE : first + BEFORE + periods]
        if channels.shape[1] < periods:
            channels = self._forecast(state, first, periods).channels
        if not fraction:
            return channels[:, 0]
        weights = interpolation_weights(state.model.spectrum, fraction, state.filled + whole)
        return (weights[:, None] @ channels.reshape(len(channels), periods, -1)).reshape(channels[:, 0].shape)

    def forecast_flops(self, estimate: np.ndarray) -> float:
        """The real operations of one step with a full history, without those of `extrapolate`."""
        entries, taps = estimate[0].size, (BEFORE + 1 + AFTER if self.ahead % 1 else 0)
        scaling = (flops.UNIT_NORM * self.window + 4 * self._periods) * entries
        return self.history_flops(estimate) + scaling + flops.matmul(self.window**2 + taps, entries, 1)

    @property
    def _periods(self) -> int:
        """A report is used at times around `ahead`. The forecast reaches twice as far, unless that is very far."""
        return BEFORE + 1 + min(max(math.ceil(2 * self.ahead) - 1, 1), 12) + AFTER

    def _forecast(self, state: PredictorState, first: int, periods: int) -> Forecast:
        channels = np.empty((len(state.filled), periods, *state.history.shape[2:]), np.complex64)
        spectra = []
        for user, count in enumerate(state.filled):
            estimates, noise_var, scale = normalized(state, user)
            flat = estimates.reshape(count, -1)
            gram = (flat.conj() @ flat.T).astype(np.complex128) / flat.shape[1]
            series = Series(estimates, gram, noise_var)
            # A forecast can fade to nothing, which points nowhere. A trace of the newest estimate then remains.
            channels[user] = (self.extrapolate(series, first, periods) + 1e-6 * estimates[0]) * scale
            spectra.append(doppler_spectrum(gram, series.noise_var))
        return Forecast(channels, np.stack(spectra))
