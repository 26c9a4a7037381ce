"""Prediction in the beam-delay domain, where each cell holds few paths and so has a narrow Doppler spectrum."""

import numpy as np

from ..core import flops
from ..core.arrays import power
from ..core.geometry import Panel
from . import lattice
from .extrapolator import Extrapolator, Series


class Doppler(Extrapolator):
    """Fits a filter of `order` taps to the last `window` estimates in each cell of an oversampled beam-delay grid."""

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
        columns, rows = _beams(panel.columns, 2, 0.2), _beams(panel.rows, 1, 0.2)
        self._to_beams = np.kron(columns, rows).astype(np.complex64)
        self._from_beams = np.linalg.pinv(self._to_beams)
        self._taper = _taper(frequencies, 0.3).astype(np.float32)
        self._delays = 2 * frequencies if frequencies > 1 else 1

    def extrapolate(self, series: Series, first: int, periods: int) -> np.ndarray:
        ages, rx = series.estimates.shape[:2]
        by_stream = series.estimates.reshape(ages, rx * self.panel.polarizations, -1, self.frequencies)
        cells = self._to_beams @ np.fft.ifft(by_stream * (self._taper * self._delays), self._delays)
        cells = cells.reshape(*cells.shape[:2], -1)
        strength = power(cells).mean((0, 1))
        ranked = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength > series.noise_var)]
        later = np.zeros((periods, *cells.shape[1:]), np.complex64)
        order = min(self.order, int(0.7 * ages))
        lattice.extrapolate(cells, ranked, series.noise_var, order, first, later)
        delays = self._from_beams @ later.reshape(*later.shape[:2], -1, self._delays)
        channels = np.fft.fft(delays)[..., : self.frequencies] / (self._taper * self._delays)
        return channels.reshape(periods, *series.estimates.shape[1:])

    def predictor_flops(self, estimate: np.ndarray) -> float:
        """The real operations of one step with a full history, if every cell rises above the noise."""
        streams, (beams, elements) = estimate.shape[1] * self.panel.polarizations, self._to_beams.shape
        transform = elements * flops.fft(self._delays) + flops.matmul(beams, elements, self._delays)
        fitting = 32 * self.order * (self.window - self.order / 2) * beams * self._delays
        return self.forecast_flops(estimate) + streams * ((self.window + self._periods) * transform + fitting)


def _taper(size: int, exponent: float) -> np.ndarray:
    """A mild window of unit energy, which keeps a strong path's sidelobes out of other cells."""
    taper = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** exponent
    return taper / np.linalg.norm(taper)


def _beams(size: int, oversampling: int, exponent: float) -> np.ndarray:
    return np.fft.fft(np.diag(_taper(size, exponent)), oversampling * size if size > 1 else 1, axis=0)
