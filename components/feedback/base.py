"""The contract of a feedback codec."""

from typing import Any, ClassVar

import keras
import numpy as np

from ..core.arrays import Array, to_numpy
from ..core.catalog import Reports
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.layer import Component
from ..core.learned import Learned
from .eigenvectors import unit_norm


class Codec(Component):
    """Turns a report [batch, stream, port, frequency] into `num_bits` bits and back.

    Subclass `ChannelCodec` or `PrecoderCodec`, and define `num_bits`, `to_bits` and `from_bits`.
    """

    reports: ClassVar[Reports]
    # Whether `decode` needs the gNB's uplink estimate.
    needs_uplink: ClassVar[bool] = False

    def __init__(self, panel: Panel, frequencies: int, streams: int) -> None:
        super().__init__(panel)
        if frequencies < 1 or streams < 1:
            raise CsiloopError(f"a report needs at least one frequency and stream, not {frequencies} and {streams}")
        self.frequencies = frequencies
        self.streams = streams

    @property
    def num_bits(self) -> int:
        """The length of one report, with its scales, bases and padding."""
        raise NotImplementedError

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        """Checked complex64 [batch, stream, port, frequency] -> [batch, num_bits] of 0 and 1."""
        raise NotImplementedError

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        """Any uint8 [batch, num_bits] -> finite [batch, stream, port, frequency]."""
        raise NotImplementedError

    def encode(self, report: Array) -> np.ndarray:
        """At the UE: [batch, rx or layer, port, frequency] -> uint8 [batch, num_bits]."""
        if isinstance(self, Learned):
            self.require_trained()
        report = to_numpy(report).astype(np.complex64, copy=False)
        stream = {"rx_antennas" if self.reports == "channel" else "rank": self.streams}
        self.check_shape("reports", report, batch=None, **stream, port=self.panel.ports, frequency=self.frequencies)
        if not np.isfinite(report).all():
            raise CsiloopError(f"{type(self).__name__} was given a report with NaN or infinite values")
        if not len(report):
            return np.zeros((0, self.num_bits), np.uint8)
        bits = np.asarray(self.to_bits(report))
        self.check_result(bits, batch=len(report), bit=self.num_bits)
        return _as_bits(bits)

    def decode(self, bits: Array, uplink: Array | None = None) -> np.ndarray:
        """At the gNB: bits, and for some codecs `uplink` [batch, 1 or rx, port, srs tone] -> complex64 reports."""
        if isinstance(self, Learned):
            self.require_trained()
        bits = _as_bits(to_numpy(bits))
        self.check_shape("bits", bits, batch=None, bit=self.num_bits)
        if self.needs_uplink and uplink is None:
            raise CsiloopError(f"{type(self).__name__} needs uplink= to decode")
        if not len(bits):
            return np.zeros((0, self.streams, self.panel.ports, self.frequencies), np.complex64)
        uplink = to_numpy(uplink).astype(np.complex64, copy=False) if self.needs_uplink else None
        report = np.asarray(self.from_bits(bits, uplink), np.complex64)
        self.check_result(
            report, batch=len(bits), stream=self.streams, port=self.panel.ports, frequency=self.frequencies
        )
        return unit_norm(report) if self.reports == "precoders" else report

    @property
    def has_memory(self) -> bool:
        """Whether a report depends on earlier ones. If not, both states stay None and reports may share a batch."""
        return False

    @property
    def cycle_reports(self) -> int:
        """How many reports pass until their lengths repeat. Scores cover whole cycles, so all count equally."""
        return 1

    def encode_step(self, report: Array, state: Any = None, noise_var: Array = 0.0) -> tuple[np.ndarray, Any]:
        """At the UE: the bits of one report, and the state for the next. The first report's state is None.

        `noise_var` is the variance of the noise in each entry of the report: a number, or [batch].
        """
        return self.encode(report), None

    def decode_step(self, bits: Array, state: Any = None, uplink: Array | None = None) -> tuple[np.ndarray, Any]:
        """At the gNB: the decoded report, and the state for the next. The first report's state is None."""
        return self.decode(bits, uplink), None

    def sent_bits(self, bits: np.ndarray) -> np.ndarray:
        """How many of each report's bits go on the air, [batch]. A report may be shorter than its padded row."""
        return np.full(len(bits), bits.shape[1])

    def call(self, report: Array, uplink: Array | None = None) -> Array:
        """What the gNB holds after one report has been sent."""
        return keras.ops.convert_to_tensor(self.decode(self.encode(report), uplink))


class ChannelCodec(Codec):
    """Reports the channel at the pilots, [batch, rx, port, pilot], with its phase and scale."""

    reports = "channel"

    def __init__(self, panel: Panel, frequencies: int, rx_antennas: int = 1) -> None:
        super().__init__(panel, frequencies, rx_antennas)
        self.rx_antennas = rx_antennas

    def distortion(self, bits: np.ndarray) -> np.ndarray:
        """The variance that coding added to each entry, [batch], as far as the bits tell; it counts as noise."""
        return np.zeros(len(bits), np.float32)


class PrecoderCodec(Codec):
    """Reports eigenvectors of HᴴH, [batch, layer, port, subband]. They decode to unit norm, with any phase."""

    reports = "precoders"

    def __init__(self, panel: Panel, frequencies: int, rank: int = 1) -> None:
        super().__init__(panel, frequencies, rank)
        self.rank = rank


def _as_bits(values: np.ndarray) -> np.ndarray:
    if ((values != 0) & (values != 1)).any():
        raise CsiloopError("a bitstream holds only 0 and 1")
    return values.astype(np.uint8, copy=False)
