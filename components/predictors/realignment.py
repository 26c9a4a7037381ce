"""Refines the phase and timing of every estimate in a history at once.

An estimate that is turned onto a prediction inherits that prediction's error, and the small random phase that is left
blurs every Doppler spectrum. Here the strongest beam-delay cells each get a short linear predictor, and one
Gauss-Newton step finds the phases and delays under which they are most predictable. A cell counts by how well it can
be predicted and not by its power, so the strongest path does not drag the others along.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.arrays import adjoint, power


def residual_ramps(history: np.ndarray, noise_var: float, to_beams: np.ndarray) -> np.ndarray:
    """The ramps [age, pilot] that best align one user's nearly aligned estimates. The newest's is all ones.

    `history` is [age, stream, element, pilot] with a mean power near 1, and `to_beams` [beam, element].
    """
    ages, pilots = len(history), history.shape[-1]
    offsets = ((np.arange(pilots) - (pilots - 1) / 2) / pilots).astype(np.float32)
    order = min(6, int(ages * 0.5))
    if ages < 3:
        return np.ones((ages, pilots), np.complex64)
    cells = _strongest_cells(history, to_beams, offsets)
    # Axes: stretch of order + 1 ages, value or slope, age within it, stream, cell.
    stretches = np.moveaxis(sliding_window_view(cells, order + 1, axis=0), -1, 2)
    taps = _error_filters(stretches[:, 0], noise_var)
    normal = np.zeros((2, ages, 2, ages), np.complex128)
    for direction in (taps, taps[::-1].conj()):
        terms = (stretches * direction[:, None]).reshape(len(stretches), 2 * (order + 1), -1)
        for start, block in enumerate((terms.conj() @ terms.swapaxes(1, 2)).reshape(-1, 2, order + 1, 2, order + 1)):
            normal[:, start : start + order + 1, :, start : start + order + 1] += block
    gradient, curvature = normal[:, :, 0].sum(-1).imag.ravel(), normal.real.reshape(2 * ages, -1)
    damped = curvature + np.diag(0.01 * curvature.diagonal() + 1e-6)
    phases, slopes = np.clip(-np.linalg.solve(damped, gradient), -1, 1).reshape(2, ages, 1)
    return np.exp(1j * (phases - phases[0] + (slopes - slopes[0]) * offsets)).astype(np.complex64)


def _strongest_cells(history: np.ndarray, to_beams: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each cell's value, and the same with the pilots weighted by `offsets`: [age, value or slope, stream, cell]."""
    ages, streams, _, pilots = history.shape
    size = int(1 * pilots)
    taper = np.sin(np.pi * (offsets + 0.5)) ** np.float32(0.4)
    profile = power(np.fft.ifft(history[:: -(-ages // 3)], size)).sum((0, 1, 2))
    delays = np.argsort(-profile, kind="stable")[:16]
    tones = (
        np.exp(2j * np.pi / size * np.outer(np.arange(pilots), delays)) * (taper / np.linalg.norm(taper))[:, None]
    ).astype(np.complex64)
    taps = history.reshape(-1, pilots) @ np.hstack([tones, tones * offsets[:, None]])
    cells = (to_beams @ taps.reshape(ages, streams, -1, 2 * len(delays))).reshape(ages * streams, -1, 2, len(delays))
    strongest = np.argsort(-power(cells[:, :, 0]).sum(0).ravel(), kind="stable")[:64]
    beam, delay = np.divmod(strongest, len(delays))
    return np.ascontiguousarray(cells[:, beam, :, delay].reshape(len(beam), ages, streams, 2).transpose(1, 3, 2, 0))


def _error_filters(stretches: np.ndarray, noise_var: float) -> np.ndarray:
    """Each cell's error filter, scaled to an output of unit power: [stretch, age, stream, cell] -> [age, cell]."""
    _, length, _, cells = stretches.shape
    rows = stretches.transpose(3, 0, 2, 1).reshape(cells, -1, length)
    lags = (adjoint(rows) @ rows).astype(np.complex128) / rows.shape[1]
    lags = (lags + lags[:, ::-1, ::-1].conj()) / 2
    loading = noise_var + 1e-5 * lags[:, :1, :1].real + 1e-4
    taps = np.linalg.solve(lags + loading * np.eye(length), np.eye(length)[0])
    return (taps / np.sqrt(taps[:, :1].real)).T.astype(np.complex64)
