"""Wiener interpolation without the uplink."""

import numpy as np

from ..core.arrays import Array, cast, constant, like, namespace, power
from ..core.geometry import Panel
from ..core.grid import PREFIX_FRACTION, PilotGrid
from .base import Observation, Upsampler

# Paths may seem this early, through a timing error or the side lobes of the first one.
_GUARD_TAPS = 1.5
# The mean delays of the exponential profiles from which the priors are mixed, as fractions of a symbol.
_DECAYS = PREFIX_FRACTION / 4 / 2 ** np.arange(8)
# What each profile's log-likelihood per port is reduced by. Few pilots say little, and then the first is the safest.
_HANDICAPS = np.array([0, 0.5, 4], np.float32)
_AGAINST_FAST_MODES = np.array([32, 0, 0], np.float32)
# The factors on a profile's power over which its likelihood is maximised.
_LEVELS = 10 ** np.arange(-8, 1.1, 1 / 3, dtype=np.float32)[:, None]
# A mode counts as empty if the profile gives it less power than this.
_EMPTY = 1e-4


class LMMSE(Upsampler):
    """A Wiener filter that takes each user's delay profile from the pilots of all its ports."""

    takes_tensors = True

    def __init__(self, panel: Panel, grid: PilotGrid) -> None:
        super().__init__(panel, grid)
        self._filter = LMMSEFilter(panel, grid)

    def upsample(self, observation: Observation) -> Array:
        return self._filter.upsample(observation)


class LMMSEFilter:
    """The filter of `lmmse`, apart from the layer so that other upsamplers can hold one.

    The pilots are split into the eigenmodes of the most likely of three delay profiles. Each mode is weighted by the
    share of its measured power that is not noise, and continued over the band as that profile predicts.
    """

    def __init__(self, panel: Panel, grid: PilotGrid) -> None:
        self.grid = grid
        self._mix, self._offsets = grid.port_sampling(panel.ports)
        tones, targets = np.array(grid.downlink), np.arange(-self._offsets.max(), grid.subcarriers)
        reach = len(targets)
        correlations = profile_correlations(grid, np.arange(-reach, reach))
        strengths, modes = np.linalg.eigh(correlations[:, reach + tones[:, None] - tones])
        strengths = np.maximum(strengths, 0)
        self._strengths = strengths.astype(np.float32)
        empty = strengths < _EMPTY
        self._empty = (empty / np.maximum(empty.sum(axis=1, keepdims=True), 1)).astype(np.float32)
        self._analysis = np.concatenate(modes.conj(), axis=1).astype(np.complex64)
        synthesis = correlations[:, reach + targets[:, None] - tones] @ (modes / (strengths[:, None] + 0.1 * _EMPTY))
        self._synthesis = synthesis.swapaxes(1, 2).astype(np.complex64, order="C")

    def upsample(self, observation: Observation, wanted: slice = slice(None)) -> Array:
        """The channel on the `wanted` subcarriers, [batch, rx, port, subcarrier]."""
        pilots = observation.pilots
        xp, mix = namespace(pilots), like(self._mix, pilots)
        unmixed = xp.matmul(mix, pilots) if self.grid.paired else pilots
        modes = xp.matmul(xp.reshape(unmixed, (-1, self.grid.pilots)), like(self._analysis, pilots))
        modes = xp.reshape(modes, (-1, *pilots.shape[1:3], *self._strengths.shape))
        profile, gains = self._fit(xp.mean(power(modes), axis=(1, 2)), observation.noise_var)
        weighted = xp.sum(modes * cast(gains, "complex64")[:, None, None], axis=3)
        if xp is np:  # User by user, which saves copying a matrix for each.
            band = np.empty((*weighted.shape[:3], self._synthesis.shape[-1]), np.complex64)
            for user, number in enumerate(profile):
                np.matmul(weighted[user], self._synthesis[number], out=band[user])
        else:
            band = xp.matmul(weighted, xp.take(like(self._synthesis, pilots), profile, axis=0)[:, None])
        return on_each_port(band, self.grid, wanted)

    def _fit(self, measured: Array, noise_var: Array) -> tuple[Array, Array]:
        """Each user's profile [batch], and gains that are zero for the others, from powers [batch, profile, mode]."""
        xp = namespace(measured)
        # Paths that a profile lacks show in the modes that it leaves empty. They must count as noise, or they blow up.
        unexplained = xp.sum(measured * like(self._empty, measured), axis=-1, keepdims=True)
        noise = xp.maximum(noise_var[:, None, None], unexplained) + 1e-12
        # The last mode is nearly flat and holds the first path, whose power says little about the rest of the profile.
        rest, first = constant(measured[..., None, :-1]), constant(xp.maximum(measured[..., -1], noise[..., 0]))
        expected = like(_LEVELS * self._strengths[:, None, :-1], measured) + constant(noise[..., None])
        misfit = xp.min(xp.sum(xp.log(expected) + rest / expected, axis=-1), axis=-1)
        misfit = misfit + xp.log(first) + measured[..., -1] / first
        # The first profile reads a late path as an early one, so power in its fast modes counts against it.
        count = measured.shape[-1]
        fast = xp.sum(xp.maximum(measured - noise, 0)[:, 0, : (count - 1) // 2], axis=-1, keepdims=True)
        profile = xp.argmin(misfit + like(_HANDICAPS, misfit) + fast * like(_AGAINST_FAST_MODES, misfit), axis=-1)
        chosen = xp.take(like(np.eye(len(_HANDICAPS), dtype=np.float32), misfit), profile, axis=0)[..., None]
        return profile, chosen * (1 - noise / xp.maximum(measured, noise))


def on_each_port(band: Array, grid: PilotGrid, wanted: slice = slice(None)) -> Array:
    """Undoes the port offsets and CDM pairs, after a filter that took every unmixed row to lie on `grid.downlink`.

    `band` [batch, rx, port, subcarrier] starts the largest offset below subcarrier 0.
    """
    xp, (mix, offsets) = namespace(band), grid.port_sampling(band.shape[2])
    if not offsets.any():
        return band[..., wanted]
    starts = offsets.max() - offsets
    by_port = [band[:, :, port, start : start + grid.subcarriers][..., wanted] for port, start in enumerate(starts)]
    band = xp.stack(by_port, axis=2)
    return xp.matmul(like(mix, band), band) if grid.paired else band


def profile_correlations(grid: PilotGrid, lags: np.ndarray) -> np.ndarray:
    """The correlation of subcarriers `lags` apart under each of the three delay profiles, [profile, lag]."""
    early, late = unaliased_window(grid)

    def decaying(exponent: float) -> np.ndarray:
        """Unit power that falls with about this power of the delay."""
        weights = _DECAYS ** (1 - exponent)
        return (1 / (1 + 2j * np.pi * np.outer(lags, _DECAYS))) @ (weights / weights.sum())

    # A random walk over frequency. Its Wiener filter draws straight lines, and holds the outermost pilots.
    walk = 1e6 - np.abs(lags) / 12
    # A path at zero delay and a short tail. Its filter continues the phase past the outermost pilots.
    short = 300 + 100 * decaying(2.5)
    # A long tail, and power spread evenly over the whole window.
    long = decaying(1) + 0.5 * np.exp(-1j * np.pi * lags * (early + late)) * np.sinc(lags * (late - early))
    return np.stack([walk, short, long])


def unaliased_window(grid: PilotGrid, prefixes: float = 1) -> tuple[float, float]:
    """The delays to assume when nothing is known, as fractions of a symbol: the earliest and the latest.

    The latest is at most so many cyclic `prefixes`.
    """
    span = 1 / grid.pilot_step
    guard = min(_GUARD_TAPS / grid.subcarriers, span / 8)
    return -guard, min(prefixes * PREFIX_FRACTION, span - guard)
