"""Refines the phase and timing of every estimate in a history at once.

An estimate that is turned onto a prediction inherits that prediction's error, and the small random phase that is left
blurs every Doppler spectrum. Here the strongest beam-delay cells each get a short linear predictor, and one
Gauss-Newton step finds the phases and delays under which they are most predictable. A cell counts by how well it can
be predicted and not by its power, so the strongest path does not drag the others along.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core import flops
from ..core.arrays import power
from .covariance import both_ways, covariance

# The strongest cells are sought among the strongest delays, which are found from a few of the estimates.
_CELLS, _DELAYS, _SEARCHED_AGES = 32, 16, 3
_ORDER = 6
# A slow drift of phase or timing hardly changes the cost, and the damping keeps it from being followed.
_DAMPING = 0.01


def residual_ramps(history: np.ndarray, noise_var: float, to_beams: np.ndarray) -> np.ndarray:
    """The phase ramps [age, pilot] that best align one user's nearly aligned estimates. The newest's is all ones.

    `history` is [age, stream, element, pilot] with a mean power near 1, and `to_beams` [beam, element] is unitary.
    """
    ages, pilots = len(history), history.shape[-1]
    if ages < 3:
        return np.ones((ages, pilots), np.complex64)
    offsets = ((np.arange(pilots) - (pilots - 1) / 2) / pilots).astype(np.float32)
    length = min(_ORDER, ages // 2) + 1
    # The axes are: stretch of `length` ages, value or slope, age within the stretch, stream, cell.
    stretches = np.moveaxis(sliding_window_view(_strongest_cells(history, to_beams, offsets), length, axis=0), -1, 2)
    taps = _error_filters(stretches[:, 0], noise_var)
    # Each error is a sum of terms, and a small turn by a + b·offset adds j(a·value + b·slope) to an age's term.
    both = np.stack([taps, taps[::-1].conj()], axis=1)
    terms = (stretches[:, :, :, None] * both[:, :, None]).reshape(len(stretches), 2 * length, -1)
    normal = np.zeros((2, ages, 2, ages), np.complex128)
    for start, block in enumerate(covariance(terms.swapaxes(1, 2)).reshape(-1, 2, length, 2, length)):
        normal[:, start : start + length, :, start : start + length] += block
    gradient, curvature = normal[:, :, 0].sum(-1).imag.ravel(), normal.real.reshape(2 * ages, -1)
    step = -np.linalg.solve(curvature + np.diag(_DAMPING * curvature.diagonal() + 1e-8), gradient)
    phases, slopes = np.clip(step, -1, 1).reshape(2, ages, 1)
    return np.exp(1j * (phases - phases[0] + (slopes - slopes[0]) * offsets)).astype(np.complex64)


def realignment_flops(streams: int, elements: int, pilots: int, ages: int) -> float:
    """The real operations of `residual_ramps`."""
    delays = min(_DELAYS, pilots)
    search = _SEARCHED_AGES * elements * flops.fft(pilots) + flops.matmul(
        ages * elements, pilots + elements, 2 * delays
    )
    cells, length = min(_CELLS, delays * elements), min(_ORDER, ages // 2) + 1
    products = flops.matmul(cells * (ages - length + 1), 1 + 2 * 4, length**2)
    return streams * (search + products) + cells * flops.solve(length, 1) + flops.solve(2 * ages, 1) / 4


def _strongest_cells(history: np.ndarray, to_beams: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each cell's value, and its slope, for which `offsets` weight the pilots: [age, value or slope, stream, cell]."""
    ages, streams, _, pilots = history.shape
    profile = power(np.fft.ifft(history[:: math.ceil(ages / _SEARCHED_AGES)], norm="ortho")).sum((0, 1, 2))
    delays = np.argsort(-profile)[:_DELAYS]
    taper = np.cos(np.pi * offsets)[:, None] ** 0.4
    tones = np.exp(2j * np.pi / pilots * np.outer(np.arange(pilots), delays)) * taper / np.linalg.norm(taper)
    taps = history.reshape(-1, pilots) @ np.hstack([tones, tones * offsets[:, None]]).astype(np.complex64)
    cells = (to_beams @ taps.reshape(ages, streams, -1, 2 * len(delays))).reshape(ages * streams, -1, 2, len(delays))
    beam, delay = np.divmod(np.argsort(-power(cells[:, :, 0]).sum(0).ravel())[:_CELLS], len(delays))
    return np.ascontiguousarray(cells[:, beam, :, delay].reshape(len(beam), ages, streams, 2).transpose(1, 3, 2, 0))


def _error_filters(stretches: np.ndarray, noise_var: float) -> np.ndarray:
    """Each cell's prediction-error filter, with an output of power 1: [stretch, age, stream, cell] -> [age, cell]."""
    _, length, _, cells = stretches.shape
    lags = both_ways(covariance(stretches.transpose(3, 0, 2, 1).reshape(cells, -1, length)))
    loading = noise_var + 1e-5 * lags[:, :1, :1].real + 1e-4
    taps = np.linalg.solve(lags + loading * np.eye(length), np.eye(length)[0])
    return (taps / np.sqrt(taps[:, :1].real)).T.astype(np.complex64)
