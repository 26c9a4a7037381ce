"""Prediction in the beam-delay domain, where each cell holds few paths and so has a narrow Doppler spectrum."""

import numpy as np

from . import lattice
from .beam_delay_grid import BeamDelayGrid, cell_count, grid_flops
from .extrapolator import Extrapolator, Series

# A cell is predicted if its power exceeds the noise's by this many standard errors. The others give zero.
_SIGNIFICANCE = 3
# A short history is fitted with at most this many taps for each estimate.
_TAPS_PER_ESTIMATE = 0.7


class Doppler(Extrapolator):
    """Fits a filter of `order` taps to the last `window` estimates in each cell of the user's beam-delay grid."""

    default_order = 12

    def extrapolate(self, series: Series, first: int, periods: int) -> np.ndarray:
        ages, rx = series.estimates.shape[:2]
        by_stream = series.estimates.reshape(ages, rx * self.panel.polarizations, -1, self.frequencies)
        grid = BeamDelayGrid(by_stream, self.panel)
        cells = grid.to_cells(by_stream)
        order = min(self.order, int(_TAPS_PER_ESTIMATE * ages))
        later = np.zeros((periods, *cells.shape[1:]), np.complex64)
        lattice.extrapolate(cells, _above_noise(cells, series.noise_var), series.noise_var, order, first, later)
        return grid.from_cells(later).reshape(periods, *series.estimates.shape[1:])

    def predictor_flops(self, estimate: np.ndarray) -> float:
        """The real operations of one step with a full history, if every cell rises above the noise."""
        streams, order = estimate.shape[1] * self.panel.polarizations, min(self.order, self.window - 1)
        filters = streams * cell_count(self.panel, self.frequencies)
        return (
            self.forecast_flops(estimate)
            + grid_flops(self.panel, self.frequencies, streams, self.window, self.periods)
            + filters * lattice.lattice_flops(self.window, order, self.periods)
        )


def _above_noise(cells: np.ndarray, noise_var: float) -> np.ndarray:
    """The indices of the cells [age, stream, cell] that hold more than noise, strongest first."""
    parts = cells.reshape(-1, cells.shape[-1]).view(np.float32)
    squares = np.einsum("ij,ij->j", parts, parts)
    strength = (squares[::2] + squares[1::2]) / len(parts)
    significant = np.count_nonzero(strength > (1 + _SIGNIFICANCE / np.sqrt(len(parts))) * noise_var)
    return np.argsort(-strength)[:significant]
