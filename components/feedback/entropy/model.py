"""What the UE and the gNB share: one report shape, with the weights as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .context import Context, ExactNetwork, Received
from .frames import Frames
from .header import LEVELS, HeaderCode
from .refiner import refine
from .rings import FINE
from .scan import Scan
from .stream import Interval, Points, read_point, write_points


class Weights(NamedTuple):
    context: Sequence[np.ndarray]
    refiner: Sequence[np.ndarray]
    header: Sequence[np.ndarray]


class Model:
    """Between headers and points, and bits. A `projective` report has no scale and no phase at any frequency."""

    def __init__(self, frames: Frames, scan: Scan, weights: Weights, projective: bool) -> None:
        self.frames, self.scan, self.weights, self.projective = frames, scan, weights, projective
        self.start = int(projective)
        self._network = ExactNetwork(weights.context, scan)

    def header_code(self, bits: np.ndarray) -> HeaderCode:
        return HeaderCode(self.weights.header, self.frames, bits, self.projective)

    def context(self, headers: np.ndarray, left: np.ndarray) -> Context:
        """One lane for each of `headers` [lane, field], which leave code lengths of `left` [lane]."""
        context = Context(self._network, self.scan, left)
        if self.projective:
            context.remember(0, np.arange(len(left)), FINE * LEVELS[headers[:, -1]].astype(complex))
        return context

    def write(self, headers: np.ndarray, points: Points, bits: int) -> np.ndarray:
        """uint8 [batch, bits]."""
        interval, rows = Interval(np.zeros((len(headers), bits), np.uint8)), np.arange(len(headers))
        for edges, field in zip(self.header_code(np.full(len(headers), bits)).edges, headers.T, strict=True):
            interval.choice(rows, edges, rows, field)
        write_points(interval, self.start, points)
        return interval.written()

    def receive(self, bits: np.ndarray) -> tuple[np.ndarray, Received]:
        """The headers and coefficients that any [batch, bit] spells. These are exact."""
        interval, code = Interval(bits), self.header_code(np.full(len(bits), bits.shape[1]))
        rows = np.arange(len(bits))
        headers = np.stack([interval.choice(rows, edges, rows, None) for edges in code.edges], axis=1)
        left = np.maximum(code.left(headers[:, None])[:, 0], 0)
        return headers, self.context(headers, left).receive(
            self.start, lambda _, forecast: read_point(interval, forecast)
        )

    def read(self, bits: np.ndarray) -> np.ndarray:
        """Any [batch, bit] -> reports [batch, *shape], in steps."""
        headers, received = self.receive(bits)
        taps = self.scan.scatter(refine(self.weights.refiner, received, self.scan))
        return self.frames.from_beams(self.frames.from_taps(taps), headers)
