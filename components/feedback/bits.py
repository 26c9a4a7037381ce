"""Fixed-width fields in a batch of bitstreams: uint8 [batch, bit] of 0 and 1, most significant bit first."""

import math
from collections.abc import Sequence

import numpy as np

Widths = int | Sequence[int] | np.ndarray


def width_for(choices: int) -> int:
    """⌈log2 choices⌉: the width of a field that holds one of `choices` values."""
    return (int(choices) - 1).bit_length()


def pack(values: np.ndarray, widths: Widths) -> np.ndarray:
    """Whole numbers from 0, [batch, ...] -> uint8 [batch, bit].

    `widths`, each 0 to 63, is one number or broadcasts against the axes after the batch.
    """
    values = np.asarray(values)
    widths = np.broadcast_to(widths, values.shape[1:]).ravel()
    values = values.reshape(len(values), len(widths)).astype(np.int64, copy=False)
    if (values >> widths).any():
        raise ValueError("a value does not fit its field")
    field, shift, word = _layout(widths)
    return ((np.take(values.astype(word), field, axis=1) >> shift) & 1).astype(np.uint8, copy=False)


def unpack(bits: np.ndarray, widths: Widths) -> np.ndarray:
    """uint8 [batch, bit] -> int64 [batch, field], in fields of one width or of the listed widths."""
    widths = np.full(bits.shape[1] // np.asarray(widths), widths) if np.ndim(widths) == 0 else np.ravel(widths)
    values, ends = np.zeros((len(bits), len(widths)), np.int64), np.cumsum(widths)
    for width in np.unique(widths[widths > 0]):
        fields = np.flatnonzero(widths == width)
        word = np.zeros((len(bits), len(fields)), _word(width))
        for back in range(width, 0, -1):
            word += word + np.take(bits, ends[fields] - back, axis=1)
        values[:, fields] = word
    return values


class BitReader:
    """Reads field after field from uint8 [batch, bit], in the order in which they were packed and concatenated."""

    def __init__(self, bits: np.ndarray) -> None:
        self.bits = bits
        self.position = 0

    def take(self, count: int) -> np.ndarray:
        """The next `count` bits as they are, [batch, count]."""
        if self.position + count > self.bits.shape[1]:
            raise ValueError("read past the end of the bitstream")
        self.position += count
        return self.bits[:, self.position - count : self.position]

    def read(self, widths: Widths, *shape: int) -> np.ndarray:
        """The inverse of `pack(values, widths)`: int64 [batch, *shape]. `shape` defaults to that of `widths`."""
        widths = np.broadcast_to(widths, shape or np.shape(widths))
        return unpack(self.take(int(widths.sum())), widths.ravel()).reshape(len(self.bits), *widths.shape)


def pack_floats(values: np.ndarray) -> np.ndarray:
    """complex64 [batch, ...] -> 32 bits for each real and imaginary part, as IEEE 754 has them."""
    flat = values.reshape(len(values), math.prod(values.shape[1:]))
    return np.unpackbits(np.ascontiguousarray(flat, ">c8").view(np.uint8), axis=1)


def unpack_floats(bits: np.ndarray) -> np.ndarray:
    """The inverse of `pack_floats`, complex64 [batch, value]. Patterns that mean NaN or infinity give 0."""
    values = np.ascontiguousarray(np.packbits(bits, axis=1)).view(">c8").astype(np.complex64)
    values[~np.isfinite(values)] = 0
    return values


def _word(width: int) -> np.dtype:
    return np.min_scalar_type(2 ** int(width) - 1)


def _layout(widths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.dtype]:
    """For each bit its field and its place in that field, and the narrowest type that holds every field."""
    field = np.repeat(np.arange(len(widths)), widths)
    word = _word(widths.max(initial=0))
    return field, (np.cumsum(widths)[field] - 1 - np.arange(len(field))).astype(word), word
