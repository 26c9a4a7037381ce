"""Sparse Bayesian learning (SBL) of each user's delay profile, with no uplink and no training."""

import keras
import numpy as np
from scipy import fft

from ..core import flops
from ..core.arrays import Array, like, namespace
from ..core.compiled import compiled
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from ..core.numpy_call import numpy_call
from .base import Observation, Upsampler
from .lmmse import LMMSEFilter, on_each_port
from .toeplitz import toeplitz_inverse

_DELAYS_PER_TAP, _FEWEST_DELAYS = 6, 256
_ROUNDS, _ROUNDS_OFF_COMB = 16, 24
# The lowest noise variance, at unit power, at which the pilots' covariance can still be inverted accurately.
_LEAST_NOISE = 1e-9
# Starting from this much noise keeps the first rounds smooth.
_FIRST_NOISE = 1e-2
# The smooth profiles that decide between aliases: the mean delay of the tail, and the first path's share of the power.
_MEAN_DELAYS_S = np.geomspace(30e-9, 2.5e-6, 12)
_FIRST_SHARES = (0.02, 0.3, 0.7, 0.95)
# How far from zero the first path may seem through a timing error: this long, or this share of a tap if that is more.
_TIMING_S, _TIMING_TAPS = 30e-9, 0.03
# Two more profiles fall off on both sides of zero, for a UE whose timing is further off. They are kept to a share of
# the unaliased span, or they would take late paths for early ones.
_TIMING_ERRORS_S, _TIMING_SHARE = (100e-9, 300e-9), 1 / 16
# Others lie around a time of flight, at these shares of the cyclic prefix or of 3/4 of that span if it is shorter.
_LATE_STARTS = np.arange(1, 11) / 10
# A learned profile counts as this many independent paths when the smooth ones are weighed.
_PATHS = 14
# An alias this much less likely than the best one gets nothing. Hedging gains little there, and leaves an error floor.
_LEAST_SHARE = 0.03
# The expected error is the mean over this many subcarriers.
_PROBES = 16
# Pilots that contradict each other, such as stale virtual ones, are fitted with power at all delays. It shows in the
# emptiest quarter of this many parts of a symbol, and counts as error.
_PARTS = 16


class SBL(Upsampler):
    """A Wiener filter whose prior, one variance for each delay, maximises the likelihood of all ports' pilots."""

    takes_tensors = True

    def __init__(self, panel: Panel, grid: PilotGrid) -> None:
        super().__init__(panel, grid)
        self.supports_jit = keras.backend.backend() != "tensorflow"
        self._mix, self._offsets = grid.port_sampling(panel.ports)
        self._tones = np.array(grid.downlink) - grid.downlink[0]
        self._targets = np.arange(-self._offsets.max(), grid.subcarriers) - grid.downlink[0]
        self._distances = np.arange(self._targets[0] - self._tones[-1], self._targets[-1] + 1)
        self._probes = np.linspace(self._targets[0], self._targets[-1], _PROBES).astype(int)
        self._length = fft.next_fast_len(len(self._distances))
        # Delays that are a symbol / `aliases` apart look the same on the pilots, and are learned as one.
        aliases = int(np.gcd.reduce(self._tones)) or grid.subcarriers
        delays = fft.next_fast_len(max(_DELAYS_PER_TAP * grid.subcarriers // aliases, _FEWEST_DELAYS))
        self._lags = (np.subtract.outer(self._tones, self._tones) // aliases % delays).astype(np.int32)
        profiles = smooth_profiles(grid, aliases * delays).reshape(-1, aliases, delays)
        folded = profiles.sum(axis=1)
        self._start, self._log_profiles, self._shares = folded.mean(axis=0), np.log(folded), profiles / folded[:, None]
        # A single pilot says nothing about delays.
        self._one_pilot = LMMSEFilter(panel, grid) if grid.pilots == 1 else None
        self._rounds = _ROUNDS if grid.is_uniform else _ROUNDS_OFF_COMB

    def upsample(self, observation: Observation) -> Array:
        if self._one_pilot:
            return self._one_pilot.upsample(observation)
        return self.with_error(observation)[0]

    def with_error(self, observation: Observation) -> tuple[Array, Array]:
        """The estimate from two pilots or more, and the mean squared error [batch] that it expects."""
        pilots, noise_var, count = observation.pilots, observation.noise_var, self.grid.pilots
        xp = namespace(pilots)
        unmixed = xp.matmul(like(self._mix, pilots), pilots) if self.grid.paired else pilots
        rows = xp.reshape(unmixed, (-1, pilots.shape[1] * pilots.shape[2], count))
        if xp is np:
            band, error = self._filtered(rows, noise_var, rows)
        else:  # The learning needs double precision, so gradients pass through the finished filter alone.
            shapes = keras.KerasTensor((None, count, len(self._targets)), "complex64"), keras.KerasTensor((None,))
            matrices, error = numpy_call(self._filtered, shapes, rows, noise_var)
            band = xp.matmul(rows, matrices)
        band = xp.reshape(band, (-1, *pilots.shape[1:3], len(self._targets)))
        return on_each_port(band, self.grid), error

    def upsampler_flops(self, pilots: np.ndarray) -> float:
        """The real operations for one user of `pilots` [batch, rx, port, pilot]."""
        rows, count = pilots.shape[1] * pilots.shape[2], self.grid.pilots
        profiles, aliases, delays = self._shares.shape
        mixing = 4 * rows * (count + self.grid.subcarriers) * self.grid.paired
        if self._one_pilot:
            return flops.matmul(rows, 1, len(self._targets)) + mixing
        # Levinson's recursion takes one multiply-add for each entry of the matrix, and Trench's takes two.
        inverse = 3 * flops.MULTIPLY_ADD * count**2 if self.grid.is_uniform else flops.inverse(count)
        inverse += flops.fft(delays)
        triangle = flops.matmul(rows - count / 3, count, count) if rows > count else 0
        sums = 2 * flops.matmul(min(rows, count), count, count) + 4 * count**2 + 2 * flops.fft(delays) + 4 * delays
        unfolding = flops.real_matmul(profiles, aliases + 1, delays) + flops.fft(aliases * delays)
        convolution = (2 * rows + 1) * flops.fft(self._length) + flops.PRODUCT * rows * self._length
        learning = triangle + self._rounds * (inverse + sums) + inverse
        return learning + unfolding + flops.matmul(rows, count, count) + convolution + mixing

    def _filtered(
        self, rows: np.ndarray, noise_var: np.ndarray, inputs: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`_filter` for each user. Without `inputs` the first result is the filters, [batch, pilot, target]."""
        each = [np.eye(self.grid.pilots)] * len(rows) if inputs is None else inputs
        bands, errors = zip(*map(self._filter, rows, noise_var, each), strict=True)
        return np.stack(bands), np.array(errors, np.float32)

    def _filter(self, rows: np.ndarray, noise_var: float, inputs: np.ndarray) -> tuple[np.ndarray, float]:
        """What the filter learned from one user's `rows` makes of `inputs`, [row, pilot] -> [row, target], and the
        error that it expects.
        """
        variances, inverse = self._learn(rows.astype(complex), max(float(noise_var), _LEAST_NOISE))
        # The estimate is C⁻¹y convolved with the correlation between subcarriers.
        variances = self._unfold(variances)
        correlation = fft.fft(variances).take(self._distances, mode="wrap")
        weights = np.zeros((len(inputs), self._length), complex)
        weights[:, self._tones] = inputs @ inverse.T
        spectrum = fft.fft(weights, overwrite_x=True)
        spectrum *= fft.fft(correlation, self._length)
        band = fft.ifft(spectrum, overwrite_x=True)[:, self._tones[-1] : len(self._distances)].astype(np.complex64)
        probes = correlation[self._probes[:, None] - self._tones - self._distances[0]]
        explained = np.vdot(probes, probes @ inverse).real / len(probes)
        spurious = np.quantile([part.mean() for part in np.array_split(variances, _PARTS)], 0.25) * len(variances)
        return band, max(variances.sum() - explained, 0) + spurious

    def _learn(self, rows: np.ndarray, noise_var: float) -> tuple[np.ndarray, np.ndarray]:
        """The variance of each delay, and the inverse of the pilots' covariance C = A·diag(variances)·Aᴴ + σ²I."""
        samples = rows / np.sqrt(len(rows))
        if len(rows) > self.grid.pilots:  # Only the sample covariance matters, and a triangle has the same one.
            samples = np.linalg.qr(samples, mode="r")
        variances, noise = self._start, max(noise_var, _FIRST_NOISE)
        for _ in range(self._rounds):
            inverse = self._inverse(variances, noise)
            whitened = samples @ inverse.T
            sums = _lag_sums(whitened.T @ whitened.conj(), inverse, self._lags, len(variances))
            measured, expected = np.abs(fft.ifft(sums).real)
            variances = variances * measured / expected  # MacKay's fixed point
            noise = max(noise_var, noise * sums[0, 0].real / sums[1, 0].real)
        return variances, self._inverse(variances, noise)

    def _inverse(self, variances: np.ndarray, noise: float) -> np.ndarray:
        correlation = fft.fft(variances)
        correlation[0] += noise
        if self.grid.is_uniform:
            return toeplitz_inverse(correlation[: self.grid.pilots])
        return np.linalg.inv(correlation[self._lags])

    def _unfold(self, variances: np.ndarray) -> np.ndarray:
        """Shares each variance among its aliases, as the smooth profiles do that fit the user: -> [delay]."""
        fits = _PATHS * self._log_profiles @ (variances / (variances.sum() + 1e-30))
        weights = np.exp(fits - fits.max())
        shares = np.tensordot(weights, self._shares, 1)
        shares[shares < _LEAST_SHARE * shares.max(axis=0)] = 0
        return (shares * (variances / shares.sum(axis=0))).ravel()


def smooth_profiles(grid: PilotGrid, delays: int) -> np.ndarray:
    """Plausible delay profiles, each with unit power on `delays` even steps of a symbol: [profile, delay]."""
    delays_s = fft.fftfreq(delays, grid.spacing_hz)
    timing_s = max(_TIMING_S, _TIMING_TAPS / (grid.subcarriers * grid.spacing_hz))
    first = np.exp(-np.abs(delays_s) / timing_s)
    tails = np.exp(-np.abs(delays_s) / _MEAN_DELAYS_S[:, None]) * (delays_s >= 0)
    first, tails = first / first.sum(), tails / tails.sum(axis=1, keepdims=True)
    on_time = [share * first + (1 - share) * tails for share in _FIRST_SHARES]
    errors_s = np.minimum(_TIMING_ERRORS_S, _TIMING_SHARE / (grid.pilot_step * grid.spacing_hz))
    mistimed = np.exp(-np.abs(delays_s) / errors_s[:, None])
    starts_s = _LATE_STARTS * min(grid.prefix_s, 0.75 / (grid.pilot_step * grid.spacing_hz))
    late = np.exp(-np.abs(delays_s - starts_s[:, None]) / (starts_s[0] / 2))
    profiles = np.concatenate([*on_time, mistimed, late])
    return profiles / profiles.sum(axis=1, keepdims=True) + 1e-30


@compiled()
def _lag_sums(first: np.ndarray, second: np.ndarray, lags: np.ndarray, length: int) -> np.ndarray:
    """Each matrix's entries summed by their lag, [2, lag]. The transform of these is aᴴ·matrix·a at every delay."""
    sums = np.zeros((2, length), np.complex128)
    for row in range(len(lags)):
        for column in range(len(lags)):
            sums[0, lags[row, column]] += first[row, column]
            sums[1, lags[row, column]] += second[row, column]
    return sums
