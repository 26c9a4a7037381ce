"""The channel between whole report periods.

Estimates one period apart cannot tell a Doppler shift of f cycles a period from f ± 1. That is harmless at whole
periods, but between them it decides the result. A user's shifts fill one band, so the spectrum is unwrapped at its gap.
Where it has no clear gap, each shift's power is shared between its aliases, and the interpolation hedges.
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


def interpolation_weights(spectrum: np.ndarray, fraction: float, known: np.ndarray) -> np.ndarray:
    """Wiener weights [batch, tap] of the periods -BEFORE to AFTER for the time `fraction`, between 0 and 1.

    `spectrum` is [batch, bin]. Of the periods up to 0, only the last `known` [batch] count.
    """
    tones = _TONES * (-known[:, None] < _TIMES)[..., None]
    weighted = tones.conj() * spectrum[:, None]
    covariance = weighted @ tones.swapaxes(1, 2) + _LOADING * np.eye(TAPS)
    # The loading pulls towards a straight line between the neighbours, which is exact for a channel that stands still.
    line = np.maximum(1 - np.abs(_TIMES - fraction), 0)
    wanted = weighted @ np.exp(2j * np.pi * fraction * _CYCLES)[:, None] + _LOADING * line[:, None]
    return np.linalg.solve(covariance, wanted)[..., 0].astype(np.complex64)


@cache
def _tapered_tones(ages: int) -> np.ndarray:
    """[age, bin] for shifts from 0 to 1. The taper keeps the strongest paths' sidelobes out of the gap."""
    taper = np.sin(np.pi * np.arange(1, ages + 1) / (ages + 1)) ** 1.5
    return (taper / np.linalg.norm(taper))[:, None] * np.exp(2j * np.pi * np.outer(np.arange(ages), _CYCLES[_BINS:]))
