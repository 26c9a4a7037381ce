"""The contract of a feedback codec."""

from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from ..core import flops
from ..core.arrays import Array, to_numpy
from ..core.catalog import Reports
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.layer import Component
from ..core.learned import Learned
from ..core.numpy_call import numpy_call
from .eigenvectors import unit_norm


class Codec(Component):
    """Turns a report [batch, stream, port, frequency] into `num_bits` bits and back.

    Subclass `ChannelCodec` or `PrecoderCodec`, and define `num_bits`, `to_bits` and `from_bits`.
    """

    reports: ClassVar[Reports]
    # Whether `decode` needs the gNB's uplink estimate.
    needs_uplink: ClassVar[bool] = False
    # Whether it takes the option `ahead`, in report periods, and decodes to the channel of that later time.
    predicts: ClassVar[bool] = False
    # The time intervals that one report covers. Its last axis holds every frequency of the first, then of the second.
    intervals: int = 1

    def __init__(self, panel: Panel, frequencies: int, streams: int) -> None:
        super().__init__(panel)
        if frequencies < 1 or streams < 1:
            raise CsiloopError(f"a report needs at least one frequency and stream, not {frequencies} and {streams}")
        self.frequencies = frequencies
        self.streams = streams
        # Bits are made in NumPy, which only JAX can call from compiled code.
        self.supports_jit = keras.backend.backend() == "jax"

    @property
    def num_bits(self) -> int:
        """The length of the longest report, with its scales and bases. Shorter ones are padded to it."""
        raise NotImplementedError

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        """Encodes reports that have been checked: complex64 [batch, stream, port, frequency] -> [batch, num_bits]."""
        raise NotImplementedError

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        """Decodes any bit pattern to finite values: uint8 [batch, num_bits] -> [batch, stream, port, frequency]."""
        raise NotImplementedError

    def encode(self, report: Array) -> np.ndarray:
        """At the UE: [batch, rx or layer, port, frequency] -> uint8 [batch, num_bits]."""
        if isinstance(self, Learned):
            self.require_trained()
        report = self._checked_report(report)
        if not len(report):
            return np.zeros((0, self.num_bits), np.uint8)
        bits = np.asarray(self.to_bits(report))
        self.check_result(bits, batch=len(report), bit=self.num_bits)
        return as_bits(bits)

    def decode(self, bits: Array, uplink: Array | None = None) -> np.ndarray:
        """At the gNB: bits, and for some codecs `uplink` [batch, 1 or rx, port, srs tone] -> complex64 reports."""
        if isinstance(self, Learned):
            self.require_trained()
        bits = as_bits(bits)
        self.check_shape("bits", bits, batch=None, bit=self.num_bits)
        if (uplink := self._needed_uplink(uplink)) is not None:
            uplink = to_numpy(uplink).astype(np.complex64, copy=False)
        if not len(bits):
            return np.zeros((0, self.streams, self.panel.ports, self._columns), np.complex64)
        report = np.asarray(self.from_bits(bits, uplink), np.complex64)
        self.check_result(report, batch=len(bits), stream=self.streams, port=self.panel.ports, frequency=self._columns)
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
        self._check_state(state)
        self.checked_noise_var(noise_var, report, "report")
        return self.encode(report), None

    def decode_step(self, bits: Array, state: Any = None, uplink: Array | None = None) -> tuple[np.ndarray, Any]:
        """At the gNB: the decoded report, and the state for the next. The first report's state is None."""
        self._check_state(state)
        return self.decode(bits, uplink), None

    def at(self, state: Any, ahead: float) -> np.ndarray:
        """At the gNB, for a codec that `predicts`: the channel `ahead` report periods after the last step's CSI-RS."""
        raise NotImplementedError

    def miss_step(self, state: Any) -> tuple[np.ndarray | None, Any]:
        """At the gNB, in place of `decode_step` when a report is lost: what it now holds, and its next state.

        Only a codec that `predicts` returns a channel. Others return None, and the gNB keeps their last report.
        """
        return None, state

    def rewind(self, state: Any, before: Any, missed: int) -> Any:
        """At the UE: its state once it hears that the gNB took `miss_step` for each of the last `missed` reports.

        `before` is the UE's state before the first of them, and `state` its state after the last.
        """
        return before

    def sent_bits(self, bits: np.ndarray) -> np.ndarray:
        """How many of each report's bits go on the air, [batch]. A report may be shorter than its padded row."""
        return np.full(len(bits), bits.shape[1])

    def call(self, report: Array, uplink: Array | None = None, training: bool = False) -> Array:
        """What the gNB holds after one report: `decode(encode(report), uplink)`, or else `training_call`."""
        self.compute_output_spec(report, uplink)
        report, uplink = (
            None if x is None else ops.cast(x, "complex64") for x in (report, self._needed_uplink(uplink))
        )
        return self.training_call(report, uplink) if training else self._through_bits(report, uplink)

    def training_call(self, report: Array, uplink: Array | None) -> Array:
        """`call` with `training=True`, on complex64 tensors. A learned codec overrides it to pass gradients."""
        return self._through_bits(report, uplink)

    def compute_output_spec(self, report: Array, uplink: Array | None = None, training: bool = False) -> Any:
        """Checks the inputs of `call`, and declares its result."""
        self._check_report_shape(report)
        self._needed_uplink(uplink)
        return keras.KerasTensor(self.compute_output_shape(report.shape), "complex64")

    def compute_output_shape(self, report_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return report_shape[0], self.streams, self.panel.ports, self._columns

    @property
    def _columns(self) -> int:
        return self.intervals * self.frequencies

    def _through_bits(self, report: Array, uplink: Array | None) -> Array:
        def round_trip(report: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
            return self.decode(self.encode(report), uplink)

        return numpy_call(round_trip, self.compute_output_spec(report, uplink), report, uplink, weights=self.variables)

    def _check_report_shape(self, report: Array) -> None:
        stream = {"rx_antennas" if self.reports == "channel" else "rank": self.streams}
        self.check_shape("reports", report, batch=None, **stream, port=self.panel.ports, frequency=self._columns)

    def _checked_report(self, report: Array) -> np.ndarray:
        report = to_numpy(report).astype(np.complex64, copy=False)
        self._check_report_shape(report)
        if not np.isfinite(report).all():
            raise CsiloopError(f"{type(self).__name__} was given a report with NaN or infinite values")
        return report

    def _needed_uplink(self, uplink: Array | None) -> Array | None:
        """The uplink if this codec reads it, and otherwise None."""
        if self.needs_uplink and uplink is None:
            raise CsiloopError(f"{type(self).__name__} needs uplink= to decode")
        return uplink if self.needs_uplink else None

    def _check_state(self, state: Any, kind: type = object) -> None:
        """Refuses a state that is neither None nor of the `kind` that this codec's steps return."""
        if state is not None and not (self.has_memory and isinstance(state, kind)):
            raise CsiloopError(
                f"{type(self).__name__} takes None or the state from its last step, not a {type(state).__name__}"
            )


class ChannelCodec(Codec):
    """Reports the channel at the pilots, [batch, rx, port, pilot], with its phase and scale."""

    reports = "channel"

    def __init__(self, panel: Panel, frequencies: int, rx_antennas: int = 1) -> None:
        super().__init__(panel, frequencies, rx_antennas)
        self.rx_antennas = rx_antennas

    def distortion(self, bits: np.ndarray, state: Any = None) -> np.ndarray:
        """The gNB's estimate of the coding error's variance in each entry, [batch]. An upsampler counts it as noise.

        Only a codec that `predicts` is also given the gNB's state after these bits.
        """
        return np.zeros(len(bits), np.float32)


class PrecoderCodec(Codec):
    """Reports eigenvectors of HᴴH, [batch, layer, port, subband]. They decode to unit norm, with any phase."""

    reports = "precoders"

    def __init__(self, panel: Panel, frequencies: int, rank: int = 1) -> None:
        super().__init__(panel, frequencies, rank)
        self.rank = rank

    @property
    def unit_norm_flops(self) -> float:
        """The real operations that bring one report to unit norm, as `decode` does last."""
        return flops.UNIT_NORM * self.rank * self.panel.ports * self._columns


def as_bits(values: Array) -> np.ndarray:
    """An array or a tensor of 0 and 1 as uint8. Any other value is refused."""
    values = to_numpy(values)
    if ((values != 0) & (values != 1)).any():
        raise CsiloopError("a bitstream holds only 0 and 1")
    return values.astype(np.uint8, copy=False)
