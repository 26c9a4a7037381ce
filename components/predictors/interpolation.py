"""The channel between whole report periods.

Estimates one period apart cannot tell a Doppler shift of f cycles a period from f ± 1. That is harmless at whole
periods, but between them it decides the result. A user's shifts fill one band, so the spectrum is unwrapped at its gap.
"""

import numpy as np

# A time between 0 and 1 is made from the whole periods -BEFORE to AFTER.
BEFORE, AFTER = 2, 3
_BINS = 64
_CYCLES = np.arange(-_BINS, _BINS) / _BINS


def doppler_spectrum(gram: np.ndarray, noise_var: float) -> np.ndarray:
    """One user's power from -1 to 1 cycle a period, [bin], with a sum of 1.

    `gram` [age, age] holds the mean of conj(h[i])·h[j] over the entries of the aligned estimates, newest first.
    """
    ages = np.arange(len(gram))
    taper = np.sin(np.pi * (ages + 1) / (len(gram) + 1)) ** 1.5
    tones = (taper / np.linalg.norm(taper))[:, None] * np.exp(2j * np.pi * np.outer(ages, _CYCLES[_BINS:]))
    power = (tones.conj() * (gram @ tones)).sum(0).real
    power = np.maximum(power - min(noise_var, power.min()), 0) + 1e-30
    power = np.tile(power / power.sum(), 2)
    # Each candidate band is one cycle wide and holds the shift 0, where the alignment puts the strongest paths.
    inside = np.lib.stride_tricks.sliding_window_view
    bands, cycles = inside(power, _BINS)[1:], inside(_CYCLES, _BINS)[1:]
    spread = (bands * cycles**2).sum(1) - (bands * cycles).sum(1) ** 2
    edge = _BINS * (bands[:, 0] + bands[:, -1]) / 2
    belief = (edge + 0.003) ** -2.0 * np.exp(-30.0 * spread)
    return power * np.convolve(np.append(0, belief / belief.sum()), np.ones(_BINS))


def interpolation_weights(spectrum: np.ndarray, fraction: float, count: np.ndarray) -> np.ndarray:
    """Wiener weights [batch, tap] of the periods -BEFORE to AFTER for the time `fraction`, between 0 and 1.

    `spectrum` is [batch, bin]. Of the periods up to 0, only the last `count` [batch] are known.
    """
    times = np.arange(-BEFORE, AFTER + 1)
    known = times > -count[:, None]
    tones = np.exp(2j * np.pi * np.outer(times, _CYCLES)) * known[..., None]
    weighted = tones.conj() * spectrum[:, None]
    covariance = weighted @ tones.swapaxes(1, 2) + 1e-4 * np.eye(len(times))
    # The loading pulls towards a straight line between the neighbours, which is exact for a channel that stands still.
    line = np.maximum(1 - np.abs(times - fraction), 0)
    wanted = weighted @ np.exp(2j * np.pi * fraction * _CYCLES)[:, None] + 1e-4 * line[:, None]
    return np.linalg.solve(covariance, wanted)[..., 0].astype(np.complex64)
