"""What the UE and the gNB must agree on: the transform, the scan order and the weights, for one shape of report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arithmetic_coder import UNKNOWN, reader, writer, written
from .beam_delay_frames import Frames
from .context_model import context_model
from .header import LEVELS, HeaderCode
from .quantizer import tables
from .refiner import refine, refiner_places
from .scan_order import Scan
from .stream import Received, code_headers, read_points, write_points


class Weights(NamedTuple):
    context: Sequence[np.ndarray]
    refiner: Sequence[np.ndarray]
    header: Sequence[np.ndarray]


class SharedModel:
    """Writes headers and quantiser points as bits, and reads them back.

    With `of_precoders`, the scale and phase at each frequency are free, and the header holds the first coefficient.
    """

    def __init__(self, frames: Frames, scan: Scan, weights: Weights, of_precoders: bool, bits: int) -> None:
        """`bits` is the length of a stream."""
        self.frames, self.scan, self.weights, self.of_precoders, self.bits = frames, scan, weights, of_precoders, bits
        self.start = int(of_precoders)
        self.context, self.places = context_model(weights.context, scan), refiner_places(scan)
        self.code = self.header_code(np.array([bits]))

    def header_code(self, bits: np.ndarray) -> HeaderCode:
        """For reports that fill only `bits` [batch] of their streams, as in training."""
        return HeaderCode(self.weights.header, self.frames, bits, self.of_precoders)

    def first_coefficients(self, headers: np.ndarray) -> np.ndarray:
        """Those that `headers` [..., field] hold, in steps, or else 0."""
        return LEVELS[headers[..., -1]] if self.of_precoders else np.zeros(headers.shape[:-1])

    def write(self, headers: np.ndarray, points: np.ndarray, code: HeaderCode) -> np.ndarray:
        """Arithmetic-codes `headers` [batch, field] and then `points` [batch, position]: -> uint8 [batch, bit]."""
        coders = writer(len(headers), self.bits)
        code_headers(coders, code.edges, np.ascontiguousarray(headers))
        write_points(coders, self.start, np.ascontiguousarray(points), tables())
        return written(coders, self.bits)

    def receive(self, bits: np.ndarray, code: HeaderCode, training: bool = False) -> tuple[np.ndarray, Received, int]:
        """Reads the headers and coefficients in [batch, bit], and counts the predictions that this takes.

        They are the same, to the last bit, as the UE's.
        """
        coders, headers = reader(bits), np.full((len(bits), len(code.costs)), UNKNOWN)
        code_headers(coders, code.edges, headers)
        left = np.maximum(code.left(headers[:, None])[:, 0], 0)
        received = Received.zeros(len(bits), len(self.scan.order), training)
        first = self.first_coefficients(headers)
        return headers, received, read_points(coders, self.context, self.start, left, first, received, tables())

    def read(self, bits: np.ndarray) -> np.ndarray:
        """Decodes any bit pattern: [batch, bit] -> reports [batch, stream, port, frequency], in steps."""
        headers, received, _ = self.receive(bits, self.code)
        taps = self.scan.scatter(refine(self.weights.refiner, received, self.scan, self.places))
        return self.frames.to_reports(taps, headers)
