"""Unitary transforms between the antenna-frequency and the beam-delay domain."""

import numpy as np

from .arrays import Array, like, namespace, to_complex
from .geometry import Panel


def to_beams(x: Array, panel: Panel) -> Array:
    """[..., port, n] -> [..., beam, n]."""
    return namespace(x).matmul(like(panel.beam_matrix(), x), x)


def from_beams(x: Array, panel: Panel) -> Array:
    """[..., beam, n] -> [..., port, n]."""
    return namespace(x).matmul(like(panel.beam_matrix().conj().T, x), x)


def to_delays(x: Array) -> Array:
    """[..., frequency] -> [..., tap]. A path at delay τ peaks at tap τ·bandwidth; negative delays wrap to the end."""
    xp = namespace(x)
    return np.fft.ifft(x, norm="ortho") if xp is np else xp.conj(from_delays(xp.conj(x)))


def from_delays(x: Array) -> Array:
    """[..., tap] -> [..., frequency]."""
    xp = namespace(x)
    if xp is np:
        return np.fft.fft(x, norm="ortho")
    return to_complex(*xp.fft((xp.real(x), xp.imag(x)))) * x.shape[-1] ** -0.5


def to_beam_delay(x: Array, panel: Panel) -> Array:
    """[..., port, frequency] -> [..., beam, tap]."""
    return to_delays(to_beams(x, panel))


def from_beam_delay(x: Array, panel: Panel) -> Array:
    """[..., beam, tap] -> [..., port, frequency]."""
    return from_beams(from_delays(x), panel)
