"""The sounding reference signal of TS 38.211 6.4.1.4, over its full width and without hopping."""

import functools

import numpy as np

from .reference import ReferenceSignal
from .sequences import zadoff_chu

# The values of m_SRS,0 in Table 6.4.1.4.3-1.
_WIDTHS_RB = (
    *(*range(4, 41, 4), 48, 52, 56, 60, 64, 72, 76, 80, 88, 96, 104, 112, 120),
    *(128, 132, 136, 144, 152, 160, 168, 176, 184, 192, 208, 216, 224, 240, 256, 264, 272),
)


def srs_subcarriers(resource_blocks: int, comb: int) -> range:
    """The comb of the widest SRS that fits, from the lowest subcarrier. Under 4 blocks, it fills the band."""
    width = max((width for width in _WIDTHS_RB if width <= resource_blocks), default=resource_blocks)
    return range(0, 12 * width, comb)


@functools.lru_cache(maxsize=8)
def srs_signal(subcarriers: range, ports: int = 1) -> ReferenceSignal:
    """One symbol in which `ports` share the comb and unit power, on evenly spread cyclic shifts.

    The shifts are orthogonal over any `ports` successive tones, which therefore give one estimate.
    """
    tones = np.arange(len(subcarriers) // ports * ports).reshape(-1, ports).T
    shifts = np.exp(2j * np.pi * np.outer(np.arange(ports), np.arange(ports)) / ports) / np.sqrt(ports)
    sequence = np.ascontiguousarray(zadoff_chu(len(subcarriers))[tones])
    return ReferenceSignal(np.array(subcarriers)[tones], shifts[:, None].astype(np.complex64), sequence[:, None])
