"""Precoded DM-RS, and the UE's estimate of its channel from them within each PRG.

The pattern is TS 38.211's type 2 on two symbols: three CDM groups, each on two pairs of subcarriers in a resource
block, with covers over time and frequency. No data shares those symbols, so each group is sent 4.77 dB stronger.
"""

import functools

import numpy as np

from csiloop.components.arrays import phasor, power
from csiloop.components.grid import PREFIX_FRACTION

from .settings import DMRS_PORTS, DMRS_SYMBOLS

_GROUPS = 3
# The power gathered by despreading a pair of subcarriers on both symbols.
_SPREADING_GAIN = 2 * DMRS_SYMBOLS * _GROUPS
_PAIR_STEP = 2 * _GROUPS
# The UE has a Wiener filter for each of these RMS delay spreads, in symbols, with a two-sided exponential profile.
_SPREADS = PREFIX_FRACTION * 2.0 ** np.arange(-9, 1)
# A wideband PRG is filtered in pieces of eight resource blocks.
_WIDEST_FILTER = 96


@functools.cache
def port_patterns(band: int) -> np.ndarray:
    """What each port sends before the common sequence, [port, symbol, subcarrier]; frequency covers are used last."""
    port, symbol, subcarrier = np.ogrid[:DMRS_PORTS, :DMRS_SYMBOLS, :band]
    cover = (-1) ** (port // _GROUPS % 2 * symbol + port // (DMRS_SYMBOLS * _GROUPS) * subcarrier)
    return (np.sqrt(_GROUPS) * cover * (subcarrier // 2 % _GROUPS == port % _GROUPS)).astype(np.float32)


def estimate_channel(received: np.ndarray, port: int, width: int, noise_var: float) -> tuple[np.ndarray, float]:
    """One port's channel [rx, subcarrier] in PRGs of `width` subcarriers, and the variance of its error.

    `received` [rx, symbol, subcarrier] has had the sequence removed. The UE knows its noise level, and measures the
    layer's power, mean delay and delay spread from the DM-RS themselves.
    """
    rx, _, band = received.shape
    group, width, noise_var = port % _GROUPS, min(width, _WIDEST_FILTER), noise_var / _SPREADING_GAIN
    matched = (received * port_patterns(band)[port]).sum(axis=1) / _SPREADING_GAIN

    def despread(tones: np.ndarray) -> np.ndarray:
        return tones.reshape(rx, -1, _GROUPS, 2)[:, :, group].sum(axis=-1)

    strength, turn, spread = _profile(despread(matched), _PAIR_STEP, width, noise_var)
    ramp = phasor((turn * np.arange(band)).astype(np.float32))
    pairs = despread(matched * ramp.conj())
    whole = (band - band % width) // _PAIR_STEP
    parts = []
    for some, size in ((pairs[:, :whole], width), (pairs[:, whole:], band % width)):
        if size:
            basis, strengths, synthesis = (factor[spread] for factor in _wiener_factors(group, size))
            wiener = (basis / (strengths + noise_var / strength)) @ synthesis.T
            parts.append((some.reshape(-1, len(wiener)) @ wiener.astype(np.complex64)).reshape(rx, -1))
    return np.concatenate(parts, axis=1) * ramp, float(_wiener_error(strength, spread, width, noise_var))


def expected_error(channel: np.ndarray, step: int, width: int, noise_var: np.ndarray) -> np.ndarray:
    """The error variance of `estimate_channel`, [...], for a channel [rx, ..., tone] on every `step`-th subcarrier."""
    width = min(width, _WIDEST_FILTER)
    strength, _, spread = _profile(channel, step, width, 0)
    return _wiener_error(strength, spread, width, noise_var / _SPREADING_GAIN)


def _profile(samples: np.ndarray, step: int, width: int, noise_var: float) -> tuple[np.ndarray, ...]:
    """[rx, ..., sample] -> power, phase turn per subcarrier and index into `_SPREADS`, from neighbours in one PRG."""
    inside = np.arange(1, samples.shape[-1]) % (width // step) > 0
    earlier, later = samples[..., :-1][..., inside], samples[..., 1:][..., inside]
    lagged = np.vecdot(earlier, later).mean(axis=0) / inside.sum()
    mean_power = (power(earlier) + power(later)).mean(axis=(0, -1)) / 2
    strength = np.maximum(mean_power - noise_var, noise_var / 10 + 1e-20)
    distances = np.abs(np.abs(lagged / strength)[..., None] - _correlation(_SPREADS * step))
    return strength, np.angle(lagged) / step, distances.argmin(axis=-1)


def _correlation(spread_times_lag: np.ndarray) -> np.ndarray:
    return 1 / (1 + 2 * (np.pi * spread_times_lag) ** 2)


@functools.cache
def _wiener_factors(group: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each spread: the pairs' eigenvectors [pair, mode], eigenvalues [mode] and responses [subcarrier, mode]."""
    tones = np.arange(width)
    correlation = _correlation(_SPREADS[:, None, None] * np.subtract.outer(tones, tones))
    first = tones[2 * group :: _PAIR_STEP]
    with_pairs = (correlation[..., first] + correlation[..., first + 1]) / 2
    strengths, basis = np.linalg.eigh((with_pairs[:, first] + with_pairs[:, first + 1]) / 2)
    return basis, np.maximum(strengths, 0), with_pairs @ basis


def _wiener_error(strength: np.ndarray, spread: np.ndarray, width: int, noise_var: np.ndarray | float) -> np.ndarray:
    """The posterior variance, as a mean over subcarriers and CDM groups."""
    explained = 0
    for group in range(_GROUPS):
        _, strengths, synthesis = _wiener_factors(group, width)
        noise_share = np.asarray(noise_var / strength)[..., None]
        explained += (np.mean(synthesis**2, axis=1)[spread] / (strengths[spread] + noise_share)).sum(axis=-1)
    return strength * np.maximum(1 - explained / _GROUPS, 1e-9)
