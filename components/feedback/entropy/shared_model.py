"""What the UE and the gNB must agree on: the transform, the scan order and the weights, for one shape of report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arithmetic_coder import Interval, Points, read_point, write_points
from .beam_delay_frames import Frames
from .context_model import Context, ExactNetwork, Received
from .header import LEVELS, HeaderCode
from .quantizer import FINE
from .refiner import refine
from .scan_order import Scan


class Weights(NamedTuple):
    context: Sequence[np.ndarray]
    refiner: Sequence[np.ndarray]
    header: Sequence[np.ndarray]


class SharedModel:
    """Writes headers and quantiser points as bits, and reads them back.

    With `of_precoders`, the scale and phase at each frequency are free, and the header holds the first coefficient.
    """

    def __init__(self, frames: Frames, scan: Scan, weights: Weights, of_precoders: bool) -> None:
        self.frames, self.scan, self.weights, self.of_precoders = frames, scan, weights, of_precoders
        self.start = int(of_precoders)
        self.network = ExactNetwork(weights.context, scan)

    def header_code(self, bits: np.ndarray) -> HeaderCode:
        return HeaderCode(self.weights.header, self.frames, bits, self.of_precoders)

    def context(self, headers: np.ndarray, left: np.ndarray) -> Context:
        """A context with a lane for each of `headers` [lane, field]. `left` [lane] is the code length after them."""
        context = Context(self.network, self.scan, left)
        if self.of_precoders:
            context.remember(0, np.arange(len(left)), FINE * LEVELS[headers[:, -1]].astype(complex))
        return context

    def write(self, headers: np.ndarray, points: Points, bits: int) -> np.ndarray:
        """Arithmetic-codes the headers and then the points: -> uint8 [batch, bits]."""
        interval, rows = Interval(np.zeros((len(headers), bits), np.uint8)), np.arange(len(headers))
        for edges, field in zip(self.header_code(np.full(len(headers), bits)).edges, headers.T, strict=True):
            interval.choice(rows, edges, rows, field)
        write_points(interval, self.start, points)
        return interval.written()

    def receive(self, bits: np.ndarray) -> tuple[np.ndarray, Received]:
        """Reads the headers and coefficients in [batch, bit]. They are the same, to the last bit, as the UE's."""
        interval, code = Interval(bits), self.header_code(np.full(len(bits), bits.shape[1]))
        rows = np.arange(len(bits))
        headers = np.stack([interval.choice(rows, edges, rows, None) for edges in code.edges], axis=1)
        left = np.maximum(code.left(headers[:, None])[:, 0], 0)
        return headers, self.context(headers, left).receive(
            self.start, lambda _, prediction: read_point(interval, prediction)
        )

    def read(self, bits: np.ndarray) -> np.ndarray:
        """Decodes any bit pattern: [batch, bit] -> reports [batch, stream, port, frequency], in steps."""
        headers, received = self.receive(bits)
        taps = self.scan.scatter(refine(self.weights.refiner, received, self.scan))
        return self.frames.to_reports(taps, headers)
