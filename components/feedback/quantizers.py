"""Scalar quantisers, and the gain field that carries a report's scale."""

import functools
import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, cast, constant, like, namespace, rms, scaled
from ..core.catalog import MOST_QUANTIZER_BITS
from ..core.errors import CsiloopError
from .bits import pack, unpack

# Steps of 0.012 dB from 1e-24 to 1e14, which add an error of −68 dB. Code 0 is silence.
GAIN_BITS = 16
_GAIN_STEPS_PER_OCTAVE = 512
_LOWEST_GAIN_OCTAVE = -80


def split_gain(report: Array) -> tuple[Array, Array]:
    """[batch, ...] -> the report at unit mean power, and its RMS [batch]. A silent report stays zero, with an RMS of 0.

    The report is divided by its exact gain, not the coded one, so what is coded next does not depend on its scale.
    """
    if (xp := namespace(report)) is not np:
        scale = rms(report)
        nonzero = xp.max(xp.abs(constant(report)), axis=tuple(range(1, len(report.shape)))) > 0
        return scaled(report, 1 / scale), xp.reshape(scale, (-1,)) * cast(nonzero, "float32")
    parts = np.ascontiguousarray(report, np.complex64).reshape(len(report), -1).view(np.float32)
    # Double precision keeps the squares of very weak channels from underflowing.
    gain = np.sqrt(np.einsum("bi,bi->b", parts, parts, dtype=float) / report[0].size)
    unit = parts * (1 / np.where(gain > 0, gain, 1)).astype(np.float32)[:, None]
    return unit.view(np.complex64).reshape(report.shape), gain


def encode_gain(gain: np.ndarray) -> np.ndarray:
    """Amplitudes [batch] -> uint8 [batch, GAIN_BITS]."""
    nonzero = gain > 0
    codes = np.rint((np.log2(np.where(nonzero, gain, 1), dtype=float) - _LOWEST_GAIN_OCTAVE) * _GAIN_STEPS_PER_OCTAVE)
    if (outside := (codes < 1) | (codes >= 2**GAIN_BITS)).any():
        raise CsiloopError(f"a report's RMS is {gain[outside][0]:.1e}; the gain field covers 1e-24 to 1e14")
    return pack(codes * nonzero, GAIN_BITS)


def decode_gain(field: np.ndarray) -> np.ndarray:
    """uint8 [batch, GAIN_BITS] -> float32 amplitudes [batch]."""
    codes = unpack(field, GAIN_BITS)[:, 0]
    return (np.exp2(codes / _GAIN_STEPS_PER_OCTAVE + _LOWEST_GAIN_OCTAVE) * (codes > 0)).astype(np.float32)


def quantize_uniform(x: Array, bits: Array) -> Array:
    """Cuts [−1, 1] into 2^bits equal cells, and returns the index of x's cell as a float. `bits` broadcasts."""
    xp, cells = namespace(x), _cells(bits, x)
    return xp.minimum(xp.maximum(xp.floor((x + 1) * (cells / 2)), 0), cells - 1)


def dequantize_uniform(cell: Array, bits: Array) -> Array:
    """The centre of a cell of `quantize_uniform`. With 0 bits it is 0."""
    return (2 * cast(cell, "float32") + 1) / _cells(bits, cell) - 1


def straight_through(x: Array, bits: Array) -> Array:
    """For training: the value that the decoder gets from the uniform quantiser, with the gradient of x itself."""
    return x + constant(dequantize_uniform(quantize_uniform(x, bits), bits) - x)


class GaussianQuantizer(NamedTuple):
    """The Lloyd-Max quantiser of a unit Gaussian: ascending `levels`, the `edges` between them, and its mean error."""

    levels: np.ndarray
    edges: np.ndarray
    distortion: float

    def quantize(self, x: np.ndarray) -> np.ndarray:
        """The index into `levels` of each value."""
        if len(self.edges) > 63:
            return np.searchsorted(self.edges, x)
        # A few passes of comparisons beat a binary search, whose branches cannot be predicted.
        index = np.zeros(x.shape, np.uint8)
        for edge in self.edges:
            index += (x > edge).view(np.uint8)
        return index


@functools.cache
def gaussian_quantizer(bits: int) -> GaussianQuantizer:
    """Lloyd's iteration, started from the point density that is best for many bits."""
    if not 0 <= bits <= MOST_QUANTIZER_BITS:
        raise CsiloopError(f"a quantiser has at most {MOST_QUANTIZER_BITS} bits, not {bits}")
    count = 2**bits
    levels = np.array([NormalDist(0, 3**0.5).inv_cdf((index + 0.5) / count) for index in range(count)])
    for _ in range(min(400, 2**14 // count)):
        edges = np.concatenate([[-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]])
        shares = np.diff([math.erfc(-edge / 2**0.5) / 2 for edge in edges])
        levels = -np.diff(np.exp(-(edges**2) / 2)) / math.sqrt(2 * math.pi) / shares
    return GaussianQuantizer(levels.astype(np.float32), edges[1:-1].astype(np.float32), float(1 - shares @ levels**2))


def _cells(bits: Array, other: Array) -> Array:
    xp = namespace(other)
    return xp.round(xp.exp2(cast(like(bits, other), "float32")))
