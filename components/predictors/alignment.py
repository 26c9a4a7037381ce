"""The phase and timing by which two views of one channel differ.

A UE's oscillator and FFT window give every CSI-RS occasion a phase and a delay of its own. Neither matters to a
precoder, but both hide how the channel moves.
"""

import numpy as np

from ..core import flops
from ..core.arrays import pad, power, rms

_OVERSAMPLING = 4
_NEWTON_STEPS = 3
# The prior is this power of the magnitudes' match. More would mislead it on a channel with no distinct paths.
_SHARPNESS = 5


def phase_and_timing(estimate: np.ndarray, reference: np.ndarray, prior: np.ndarray | float = 1) -> np.ndarray:
    """The phase ramp that brings `reference` closest to `estimate`. Its conjugate turns `estimate` onto `reference`.

    Both are [batch, rx, port, pilot], on evenly spaced pilots. The result is complex64 [batch, 1, 1, pilot], of
    magnitude 1. Any delay is found, and a silent channel gives ones. A `prior` from `timing_prior` chooses among
    delays that fit about equally well.
    """
    products = (estimate / rms(estimate)) * (reference / rms(reference)).conj()
    return _best_ramp(products.sum((1, 2)), prior)[:, None, None, :]


def timing_prior(estimate: np.ndarray, earlier: np.ndarray, to_beams: np.ndarray) -> np.ndarray:
    """How well each delay matches the beam-delay magnitudes of two views, from 0 to 1: [batch, delay].

    `estimate` is [batch, rx, port, pilot], `earlier` [batch, age, rx, port, pilot], and `to_beams` [beam, element].
    A poor prediction can fit best at a wrong delay, where one path meets another, and a history that is aligned so
    stays wrong. Magnitudes change far more slowly than phases, and rule such delays out.
    """
    pilots = estimate.shape[-1]

    def profile(x: np.ndarray) -> np.ndarray:
        beams = to_beams @ (x / rms(x)).reshape(len(x), -1, len(to_beams), pilots)
        return np.fft.rfft(np.sqrt(power(np.fft.ifft(pad(beams, 2 * pilots), norm="ortho")).mean(1)))

    match = np.fft.irfft((profile(estimate).conj() * profile(earlier)).sum(1), _OVERSAMPLING * pilots)
    return (match / (match.max(-1, keepdims=True) + 1e-30)) ** _SHARPNESS


def _best_ramp(correlation: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
    """The ramp exp(j(a + b·pilot)) whose inner product with `correlation` has the largest real part: [..., pilot]."""
    correlation = correlation.astype(np.complex128)
    pilots = correlation.shape[-1]
    size, offsets = _OVERSAMPLING * pilots, np.arange(pilots) - (pilots - 1) / 2
    spacing = 2 * np.pi / size
    slope = spacing * (prior * np.abs(np.fft.fft(correlation, size))).argmax(-1, keepdims=True)
    for _ in range(_NEWTON_STEPS):
        turned = correlation * np.exp(-1j * slope * offsets)
        total, first, second = ((turned * offsets**order).sum(-1, keepdims=True) for order in range(3))
        rise, bend = (total.conj() * first).imag, (total.conj() * second).real - np.abs(first) ** 2
        slope = slope + np.clip(rise / np.where(bend > 0, bend, np.inf), -spacing / 2, spacing / 2)
    ramp = np.exp(1j * slope * offsets)
    phase = np.angle((correlation * ramp.conj()).sum(-1, keepdims=True))
    return (ramp * np.exp(1j * phase)).astype(np.complex64)


def alignment_flops(streams: int, elements: int, pilots: int, ages: int) -> float:
    """The real operations of `phase_and_timing`, with a prior from `ages` earlier estimates."""
    size, entries = _OVERSAMPLING * pilots, streams * elements * pilots
    search = 2 * flops.fft(size) + (_NEWTON_STEPS + 1) * 3 * flops.MULTIPLY_ADD * pilots
    profile = flops.matmul(entries, elements, 1) + streams * elements * flops.fft(2 * pilots)
    scaling = flops.UNIT_NORM * entries * (3 + ages)
    return search + scaling + (1 + ages) * profile + elements * flops.fft(2 * pilots) + flops.MULTIPLY_ADD * entries
