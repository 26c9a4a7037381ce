"""Wiener interpolation without the uplink."""

import numpy as np

from ..core.arrays import Array, like, namespace, power, scaled
from ..core.geometry import Panel
from ..core.grid import PREFIX_FRACTION, PilotGrid
from .base import Observation, Upsampler

# The strongest path is usually the first, and a filter is poor at the edge of its window.
_GUARD_TAPS = 1.5
_NOISE_FLOOR = 1e-5


class LMMSE(Upsampler):
    """The Wiener filter for power spread evenly over the cyclic prefix or the unaliased span, whichever is less."""

    takes_tensors = True

    def __init__(self, panel: Panel, grid: PilotGrid) -> None:
        super().__init__(panel, grid)
        early, late = unaliased_window(grid)

        def correlation(lags: np.ndarray) -> np.ndarray:
            return np.exp(-1j * np.pi * lags * (early + late)) * np.sinc(lags * (late - early))

        self._mix, self._offsets = grid.port_sampling(panel.ports)
        tones, targets = np.array(grid.downlink), np.arange(-self._offsets.max(), grid.subcarriers)
        strengths, modes = np.linalg.eigh(correlation(tones[:, None] - tones))
        self._strengths = np.maximum(strengths, 0).astype(np.float32)
        empty = strengths < 0.01
        self._empty = (empty / max(empty.sum(), 1)).astype(np.float32)[:, None]
        self._analysis = modes.conj().astype(np.complex64)
        self._synthesis = (correlation(targets[:, None] - tones) @ modes).T.astype(np.complex64)

    def upsample(self, observation: Observation) -> Array:
        pilots, subcarriers = observation.pilots, self.grid.subcarriers
        xp, mix = namespace(pilots), like(self._mix, pilots)
        noise = observation.noise_var[:, None, None, None]
        signal = xp.maximum(1 - noise, 1e-3)
        modes = xp.matmul(xp.matmul(mix, pilots), like(self._analysis, pilots))
        # Paths outside the window show in the modes that it leaves empty. They must count as noise, or they blow up.
        noise = xp.maximum(
            noise, xp.mean(xp.matmul(power(modes), like(self._empty, pilots)), axis=(1, 2), keepdims=True)
        )
        gains = 1 / (like(self._strengths, pilots) + noise / signal + _NOISE_FLOOR)
        band = xp.matmul(scaled(modes, gains), like(self._synthesis, pilots))
        if not self._offsets.any():
            return band
        starts = self._offsets.max() - self._offsets
        rows = [band[:, :, port, start : start + subcarriers] for port, start in enumerate(starts)]
        return xp.matmul(mix, xp.stack(rows, axis=2))


def unaliased_window(grid: PilotGrid) -> tuple[float, float]:
    """The delays to assume when nothing is known, as fractions of a symbol: the earliest and the latest."""
    span = 1 / grid.pilot_step
    guard = min(_GUARD_TAPS / grid.subcarriers, span / 8)
    return -guard, min(PREFIX_FRACTION, span - guard)
