"""The phase and timing by which two views of one channel differ.

A UE's oscillator and FFT window give every CSI-RS occasion a phase and a delay of its own. Neither matters to a
precoder, but both hide how the channel moves.
"""

import numpy as np

from ..core import flops
from ..core.arrays import rms

_OVERSAMPLING = 4
_NEWTON_STEPS = 3


def phase_and_timing(estimate: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The phase ramp that brings `reference` closest to `estimate`. Its conjugate turns `estimate` onto `reference`.

    Both are [batch, rx, port, pilot], on evenly spaced pilots. The result is complex64 [batch, 1, 1, pilot], of
    magnitude 1. Any delay is found, and a silent channel gives ones.
    """
    products = (estimate / rms(estimate)) * (reference / rms(reference)).conj()
    return best_ramp(products.sum((1, 2)))[:, None, None, :]


def best_ramp(correlation: np.ndarray) -> np.ndarray:
    """The ramp exp(j(a + b·pilot)) whose inner product with `correlation` has the largest real part: [..., pilot]."""
    correlation = correlation.astype(np.complex128)
    pilots = correlation.shape[-1]
    size, offsets = _OVERSAMPLING * pilots, np.arange(pilots) - (pilots - 1) / 2
    spacing = 2 * np.pi / size
    slope = spacing * np.abs(np.fft.fft(correlation, size)).argmax(-1, keepdims=True)
    for _ in range(_NEWTON_STEPS):
        turned = correlation * np.exp(-1j * slope * offsets)
        total, first, second = ((turned * offsets**order).sum(-1, keepdims=True) for order in range(3))
        rise, bend = (total.conj() * first).imag, (total.conj() * second).real - np.abs(first) ** 2
        slope = slope + np.clip(rise / np.where(bend > 0, bend, np.inf), -spacing / 2, spacing / 2)
    ramp = np.exp(1j * slope * offsets)
    phase = np.angle((correlation * ramp.conj()).sum(-1, keepdims=True))
    return (ramp * np.exp(1j * phase)).astype(np.complex64)


def ramp_flops(pilots: int) -> float:
    """The real operations of `best_ramp` on one correlation."""
    size = _OVERSAMPLING * pilots
    return flops.fft(size) + flops.POWER * size + (_NEWTON_STEPS + 1) * 3 * flops.MULTIPLY_ADD * pilots
