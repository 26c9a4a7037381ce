"""The channel between whole report periods.

Estimates one period apart cannot tell a Doppler shift of f cycles a period from f ± 1. That is harmless at whole
periods, but between them it decides the result. A user's shifts fill one band, so the spectrum is unwrapped at its gap.
A spectrum with no gap has wrapped onto itself, and the interpolation then leans towards the nearest whole period.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# A time between 0 and 1 is made from the whole periods -BEFORE to AFTER.
BEFORE, AFTER = 2, 3
TAPS = BEFORE + 1 + AFTER

_BINS = 64
_CYCLES = np.arange(-_BINS, _BINS) / _BINS
_TIMES = np.arange(-BEFORE, AFTER + 1)
_TONES = np.exp(2j * np.pi * np.outer(_TIMES, _CYCLES))
# The bins of each band that is one cycle wide and holds the shift 0, near which the alignment puts the strongest paths.
_BANDS = sliding_window_view(np.arange(2 * _BINS), _BINS)[1:]
_LOADING = 1e-3
# A gap is this many bins wide, and below this share of the mean power.
_GAP_BINS, _GAP_LEVEL = 9, 0.1


def doppler_spectrum(covariance: np.ndarray, noise_var: float) -> np.ndarray:
    """One user's power from -1 to 1 cycle a period, [bin], with a sum of 1.

    `covariance` [age, age] is that of the aligned estimates, newest first.
    """
    tones = _tapered_tones(len(covariance))
    power = (tones.conj() * (covariance @ tones)).sum(0).real
    power = np.maximum(power - min(noise_var, power.min()), 0) + 1e-30
    power = np.tile(power / power.sum(), 2)
    # A band is believed if its edges are quiet and the power within it is compact.
    bands, cycles = power[_BANDS], _CYCLES[_BANDS]
    edges = _BINS * (bands[:, 0] + bands[:, -1]) / 2
    spreads = (bands * cycles**2).sum(1) - (bands * cycles).sum(1) ** 2
    belief = (edges + 0.01) ** -1.5 * np.exp(-10 * spreads)
    return power * np.convolve(np.append(0, belief / belief.sum()), np.ones(_BINS))


def interpolation_weights(spectrum: np.ndarray, filled: np.ndarray, ahead: float) -> np.ndarray:
    """The weights [batch, tap] that make the time `ahead` from the whole periods around it, by Wiener's rule.

    `spectrum` [batch, bin] comes from `filled` [batch] estimates. Periods before the first of them get no weight.
    """
    fraction = ahead % 1
    tones = _TONES * (int(ahead) + _TIMES > -filled[:, None])[..., None]
    weighted = tones.conj() * spectrum[:, None]
    covariance = weighted @ tones.swapaxes(1, 2) + _LOADING * np.eye(TAPS)
    # The loading pulls towards a straight line between the neighbours, which is exact for a channel that stands still.
    line = np.maximum(1 - np.abs(_TIMES - fraction), 0)
    wanted = weighted @ np.exp(2j * np.pi * fraction * _CYCLES)[:, None] + _LOADING * line[:, None]
    weights, nearest = np.linalg.solve(covariance, wanted)[..., 0], np.exp(-12 * (_TIMES - fraction) ** 2)
    return (weights + _aliased(spectrum, filled)[:, None] * (nearest / nearest.sum() - weights)).astype(np.complex64)


def _aliased(spectrum: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """The belief, from 0 to 1, that a user's shifts span more than a cycle: [batch]."""
    wrapped = np.tile(spectrum[:, :_BINS] + spectrum[:, _BINS:], 2)
    gap = _BINS * sliding_window_view(wrapped, _GAP_BINS, axis=1).mean(2).min(1)
    # A few estimates are too short to show a gap.
    return gap**2 / (gap**2 + _GAP_LEVEL**2) * np.clip((filled - 4) / 8, 0, 1)


@cache
def _tapered_tones(ages: int) -> np.ndarray:
    """[age, bin] for shifts from 0 to 1. The taper keeps the strongest paths' sidelobes out of the gap."""
    taper = np.sin(np.pi * np.arange(1, ages + 1) / (ages + 1)) ** 1.5
    return (taper / np.linalg.norm(taper))[:, None] * np.exp(2j * np.pi * np.outer(np.arange(ages), _CYCLES[_BINS:]))
