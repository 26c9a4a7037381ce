"""Plain autoregression: one filter in time for all of a user's antennas and pilots."""

from typing import NamedTuple

import numpy as np

from ..core import flops
from ..core.arrays import rms
from ..core.geometry import Panel
from .base import Predictor, PredictorState


class Filter(NamedTuple):
    """`weights` [batch, order] give the next estimate from the newest ones."""

    weights: np.ndarray


class Autoregression(Predictor):
    """Fits one filter of `order` taps, forwards and backwards, to the last `window` estimates."""

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        ahead: float = 1,
        rx_antennas: int | None = None,
        order: int = 6,
        window: int = 16,
    ) -> None:
        super().__init__(panel, frequencies, ahead, rx_antennas)
        self.order = self.whole_number("order", order)
        self.window = self.whole_number("window", window, self.order + 1)

    def fit(self, state: PredictorState) -> PredictorState:
        series = state.history.reshape(len(state.history), self.window, -1)
        series = series / rms(series)
        gram = (series.conj() @ series.swapaxes(1, 2)).astype(np.complex128) / series.shape[-1]
        weights = np.zeros((len(series), self.order), np.complex128)
        weights[:, 0] = 1
        for count in np.unique(state.count[state.count > 2]):
            users, order = state.count == count, min(self.order, count - 1)
            lags = np.mean([gram[users, n : n + order + 1, n : n + order + 1] for n in range(count - order)], axis=0)
            lags = (lags + lags[:, ::-1, ::-1].conj()) / 2
            weights[users, :order] = np.linalg.solve(lags[:, 1:, 1:] + 1e-5 * np.eye(order), lags[:, 1:, :1])[..., 0]
        return state._replace(model=Filter(weights))

    def predict(self, state: PredictorState, ahead: float) -> np.ndarray:
        mixes = np.tile(np.eye(self.order, dtype=np.complex128), (len(state.history), 1, 1))
        for _ in range(int(ahead) + 1):
            last = mixes[:, :1]
            mixes = np.concatenate([state.model.weights[:, None] @ mixes, mixes[:, :-1]], axis=1)
        mix = last + ahead % 1 * (mixes[:, :1] - last)
        series = state.history[:, : self.order].reshape(len(mix), self.order, -1)
        return (mix.astype(np.complex64) @ series).reshape(state.history[:, 0].shape)

    def predictor_flops(self, estimate: np.ndarray) -> float:
        """The real operations of one step with a full history."""
        entries = estimate[0].size
        fitting = flops.matmul(self.window, entries, self.window) + flops.solve(self.order, 1)
        return self.history_flops(estimate) + fitting + 2 * flops.matmul(1, self.order, entries)
