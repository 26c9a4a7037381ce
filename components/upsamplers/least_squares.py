"""The least-squares fits from which the ISTA networks start."""

import numpy as np

from ..core.arrays import Array, adjoint, cast, constant, like, namespace, power, scaled
from ..core.grid import PilotGrid, scatter
from ..core.transforms import to_delays
from .delay_window import TAP_GAIN, DelayWindow

# The ridge, relative to the channel's power. Without it, adjacent virtual pilots would amplify noise.
RIDGE = 0.003
# The first fit weighs delays by exp(−τ / this), since a comb alone cannot tell aliases apart.
START_DECAY_S = 1.2e-6
# Before a reweighting, this much weight is spread over all delays, so that a path can be found at any.
_FLAT_WEIGHT = 0.1
# A delay's weight is its power raised to this. At 1, weak paths are lost; at 0.5, more rounds are needed.
_WEIGHT_EXPONENT = 0.75


def short_delay_weights(taps: np.ndarray, grid: PilotGrid) -> np.ndarray:
    """The weight of each of the `taps` in a first fit."""
    return np.exp(np.where(taps < 0, taps, -taps / (START_DECAY_S * grid.spacing_hz * grid.subcarriers)))


def least_squares(to_pilots: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The matrix [pilot, delay] that gives the smallest picture that fits the pilots: equation 13, with `weights`."""
    weighted = adjoint(to_pilots) * weights
    gram = weighted @ to_pilots
    return np.linalg.solve(gram + RIDGE * gram[0, 0].real * np.eye(len(gram)), weighted)


class Reweighting:
    """Fits the pilots, and then `rounds` more times with each delay weighted by its power in the last fit (FOCUSS).

    Virtual pilots fill a tenth of the band or so, and only they tell a late path from its early alias. A gradient step
    therefore moves about that share of the path, and a few phases leave it where it started.

    The fits span every delay, and what lies outside the window is then dropped. A fit within the window would explain
    a path just past its edge by huge gains that cancel at the pilots.
    """

    def __init__(self, window: DelayWindow, rounds: int) -> None:
        self._rounds, self._delays = rounds, round(window.oversampling * window.grid.subcarriers)
        self._tones = np.array(window.grid.downlink)
        self._in_window = np.rint(window.taps * window.oversampling).astype(int) % self._delays
        # The Gram matrix depends only on the distance between two pilots.
        self._lags = (self._tones[:, None] - self._tones) % self._delays
        self._ridge = RIDGE * np.eye(len(self._tones), dtype=np.complex64)
        decay = short_delay_weights(np.fft.fftfreq(self._delays) * window.grid.subcarriers, window.grid)
        self._first_weights = (decay / decay.sum() + _FLAT_WEIGHT / self._delays).astype(np.float32)
        self._to_pilots = window.to_pilots
        self._to_window = adjoint(window.to_pilots) * TAP_GAIN**2

    def __call__(self, pilots: Array) -> tuple[Array, Array]:
        """Pilots [batch, row, pilot] -> the same without the paths outside the window, and the fit's picture."""
        xp = namespace(pilots)
        weights = xp.ones_like(xp.real(pilots[:, 0, :1])) * like(self._first_weights, pilots)
        for rounds_left in range(self._rounds, -1, -1):
            weights = constant(weights / xp.sum(weights, axis=1, keepdims=True))
            correlation = to_delays(cast(self._delays**0.5 * weights, "complex64"))
            gram = xp.take(correlation, self._lags, axis=1) + like(self._ridge, pilots)
            whitened = adjoint(xp.linalg.solve(gram, adjoint(pilots)))
            if rounds_left:
                matched = self._delays * power(to_delays(scatter(whitened, self._tones, self._delays)))
                # The floor lets a delay come back that this fit left empty.
                weights = (xp.square(weights) * xp.sum(matched, axis=1) + 1e-13) ** _WEIGHT_EXPONENT
        weights = xp.take(weights, self._in_window, axis=1)
        picture = scaled(xp.matmul(whitened, like(self._to_window, pilots)), weights[:, None])
        # What a ridge fit leaves unexplained is the ridge times the whitened pilots.
        return xp.matmul(picture, like(self._to_pilots, pilots)) + RIDGE * whitened, picture
