"""An oversampled beam-delay grid that is sharpened for one user.

A DFT takes the channel to be zero beyond the band and the panel, so each path leaks into many cells, and every cell's
Doppler spectrum widens. This grid first continues the channel past both edges by linear prediction. The values within
the edges stay as they are, so the way back is exact.
"""

import math

import numpy as np

from ..core import flops
from ..core.arrays import pad, power
from ..core.geometry import Panel
from .covariance import both_ways, covariance

_OVERSAMPLING = 1.8
# A continuation reads and adds at most this many values at each edge, so the work grows linearly with the band.
_MOST_ORDER, _MOST_REACH = 63, 32
# The grid is fitted to at most this many estimates, spread over the history.
_FITTED_AGES = 8


class ContinuedDft:
    """An oversampled DFT of rows that continue as the `samples` [row, position] do, which have a power near 1.

    White noise keeps its variance in every bin.
    """

    def __init__(self, samples: np.ndarray) -> None:
        self.length = samples.shape[1]
        order, reach, self.bins = _sizes(self.length)
        self._after = _continuation(samples, order, reach)
        self._before = np.ascontiguousarray(self._after[::-1, ::-1].conj())
        positions = np.arange(self.length)
        edges = positions[np.minimum(positions, positions[::-1]) < order]
        from_edges = power(self._transform((edges[:, None] == positions).astype(np.complex64))).sum(0)
        self._noise_gain = np.sqrt(from_edges + (self.length - len(edges)) / self.bins).astype(np.complex64)

    def forward(self, x: np.ndarray) -> np.ndarray:
        """[row, position] -> [row, bin]."""
        spectrum = self._transform(x)
        spectrum *= 1 / self._noise_gain
        return spectrum

    def inverse(self, x: np.ndarray) -> np.ndarray:
        """[row, bin] -> [row, position]."""
        return np.fft.fft(x * self._noise_gain, norm="ortho")[:, : self.length]

    def _transform(self, x: np.ndarray) -> np.ndarray:
        order, reach = self._after.shape
        continued = pad(x, self.bins)
        continued[:, self.length : self.length + reach] = x[:, self.length - order :] @ self._after
        continued[:, self.bins - reach :] += x[:, :order] @ self._before
        return np.fft.ifft(continued, norm="ortho", out=continued)


class BeamDelayGrid:
    """The grid for one user's `estimates` [age, stream, element, pilot], which have a power near 1.

    A stream is one polarisation at one UE antenna. Across the panel's shorter side, the user's eigenvectors serve as
    beams: they do as well as a continued DFT there, with half the cells.
    """

    def __init__(self, estimates: np.ndarray, panel: Panel) -> None:
        some = estimates[:: math.ceil(len(estimates) / _FITTED_AGES)]
        pilots, sides = some.shape[-1], (panel.columns, panel.rows)
        self._delays = ContinuedDft(some.reshape(-1, pilots))
        long_side = int(np.argmax(sides))
        by_side = some.reshape(-1, *sides, pilots)
        along, across = (np.moveaxis(by_side, 1 + i, -1).reshape(-1, sides[i]) for i in (long_side, 1 - long_side))
        beams, vectors = ContinuedDft(along), np.linalg.eigh(covariance(across))[1].astype(np.complex64)
        forward = beams.forward(np.eye(beams.length, dtype=np.complex64)).T, vectors.T
        inverse = beams.inverse(np.eye(beams.bins, dtype=np.complex64)).T, vectors.conj()
        self._to_beams, self._from_beams = (np.kron(x[long_side], x[1 - long_side]) for x in (forward, inverse))

    def to_cells(self, x: np.ndarray) -> np.ndarray:
        """[time, stream, element, pilot] -> [time, stream, cell]."""
        delays = self._delays.forward(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)
        return (self._to_beams @ delays).reshape(*x.shape[:2], -1)

    def from_cells(self, x: np.ndarray) -> np.ndarray:
        """[time, stream, cell] -> [time, stream, element, pilot]."""
        delays = self._from_beams @ x.reshape(*x.shape[:2], -1, self._delays.bins)
        return self._delays.inverse(delays.reshape(-1, self._delays.bins)).reshape(*delays.shape[:-1], -1)


def cell_count(panel: Panel, pilots: int) -> int:
    """The cells of one stream."""
    short, long = sorted((panel.columns, panel.rows))
    return short * _sizes(long)[2] * _sizes(pilots)[2]


def grid_flops(panel: Panel, pilots: int, streams: int, ages: int, periods: int) -> float:
    """The real operations that fit a grid, and take `ages` estimates to its cells and `periods` forecasts back."""
    elements, (order, reach, bins) = panel.rows * panel.columns, _sizes(pilots)
    stretches = math.ceil(pilots / (order + 1))
    fitted_rows = min(ages, _FITTED_AGES) * streams * elements
    covariances = flops.matmul(fitted_rows, stretches * (order + 1) ** 2 + pilots * (panel.rows + panel.columns), 1)
    continuations = flops.matmul(ages * streams * elements + min(2 * order, pilots), order, 2 * reach)
    transform = elements * (flops.fft(bins) + flops.PRODUCT * bins + flops.matmul(1, 1, cell_count(panel, pilots)))
    return covariances + flops.solve(order, 1 + reach) + continuations + (ages + periods) * streams * transform


def _sizes(length: int) -> tuple[int, int, int]:
    """How many values a continuation reads and adds, and the bins of the DFT, which has no prime factor above 5."""
    bins = math.ceil(_OVERSAMPLING * length) if length > 1 else 1
    while 30 ** bins.bit_length() % bins:
        bins += 1
    return min(length - 1, _MOST_ORDER), min(bins - length, _MOST_REACH), bins


def _continuation(samples: np.ndarray, order: int, reach: int) -> np.ndarray:
    """The matrix [order, reach] that takes the last `order` positions to the next ones, fading out."""
    length = samples.shape[1]
    starts = np.linspace(0, length - order - 1, math.ceil(length / (order + 1))).astype(int)
    stretches = np.concatenate([samples[:, start : start + order + 1] for start in starts])
    lags = both_ways(covariance(stretches))
    # A heavy loading does best: a sharper continuation amplifies whatever differs from the samples.
    loading = 0.12 + 0.5 * order / len(stretches)
    taps = np.linalg.solve(lags[:-1, :-1] + loading * np.eye(order), lags[:-1, -1])
    values = np.eye(order + reach, order, dtype=np.complex128)
    for step in range(reach):
        values[order + step] = taps @ values[step : step + order]
    fade = np.cos(np.pi / 2 * np.arange(1, reach + 1) / (reach + 1)) ** 2
    return np.ascontiguousarray(values[order:].T * fade, np.complex64)
