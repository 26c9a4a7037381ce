"""`entropy-track` as a Keras layer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array, pad
from ...core.chunks import in_chunks
from ...core.errors import CsiloopError
from ...core.geometry import Panel
from ...predictors.base import PredictorState, checked_ahead
from ...predictors.doppler import Doppler
from ..base import ChannelCodec, as_bits
from . import operations
from .encoder import Written, write
from .model import Model, Track, shipped_weights
from .readout import channel_at
from .report import coast, read

MOST_PILOTS = 1024
# First reports leave states that nobody reads, so a few at a time bound the memory.
_REPORTS_PER_CHUNK = 16
# More than the finest step can use. The rest of a report is padding.
_MOST_BITS_PER_ENTRY = 24


class UeState(NamedTuple):
    """The UE's copy of the gNB's `track`, its own past estimates, and its `combiner` [batch, pilot, row, rx]."""

    track: Track
    predictor: PredictorState
    combiner: np.ndarray


class EntropyTrack(ChannelCodec):
    """Sends what is new of the channel `ahead` report periods after each estimate, in exactly `bits` bits.

    The result has the channel's scale, and about the phase and timing of the first report. With a `rank` below
    `rx_antennas`, only that many mixes of the UE's antennas are sent, and the other rows are zero. The mixes change
    from pilot to pilot, so the result then serves a precoder and is not the channel. `paths` is the width of the UE's
    search.
    """

    predicts = True

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rx_antennas: int = 1,
        bits: int = 114,
        ahead: float = 1,
        rank: int | None = None,
        paths: int = 16,
    ) -> None:
        super().__init__(panel, frequencies, rx_antennas)
        if rank is not None and rank > rx_antennas:
            raise CsiloopError(f"EntropyTrack takes a rank of at most the UE's {rx_antennas} antennas, not {rank}")
        if frequencies > MOST_PILOTS:
            raise CsiloopError(f"EntropyTrack takes at most {MOST_PILOTS:,} pilots, not {frequencies:,}")
        self.bits, self.paths, self.rank = int(bits), int(paths), rank and int(rank)
        self.predictor = Doppler(panel, frequencies, ahead, rx_antennas)
        self.ahead = self.predictor.ahead
        self._rows = self.rank or rx_antennas
        self._mixes = self._rows if self._rows < rx_antennas else 0
        most = 256 + _MOST_BITS_PER_ENTRY * self._rows * panel.ports * frequencies
        self._model = Model(panel, frequencies, self._rows, min(self.bits, most), shipped_weights())

    @property
    def num_bits(self) -> int:
        return self.bits

    @property
    def has_memory(self) -> bool:
        return True

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        return in_chunks(lambda some: self.encode_step(some)[0], _REPORTS_PER_CHUNK, report)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        return in_chunks(lambda some: self.decode_step(some)[0], _REPORTS_PER_CHUNK, bits)

    def encode_step(
        self, report: Array, state: UeState | None = None, noise_var: Array = 0.0, predict: Callable | None = None
    ) -> tuple[np.ndarray, UeState]:
        """`predict` stands in for `self.predictor.step`, so that a study's budgets can share one prediction."""
        bits, state = self._write(report, state, noise_var, lambda written: written.bits, predict)
        return pad(np.array(bits, np.uint8).reshape(-1, self._model.bits), self.bits), state

    def decode_step(
        self, bits: Array, state: Track | None = None, uplink: Array | None = None
    ) -> tuple[np.ndarray, Track]:
        bits = as_bits(bits)
        self.check_shape("bits", bits, batch=None, bit=self.bits)
        state = self._own_copy(state, len(bits))
        for user, row in enumerate(np.array(bits, order="C")):
            read(self._model, state.user(user), row)
        return self.at(state, self.ahead), state

    def at(self, state: Track, ahead: float) -> np.ndarray:
        self._check_track(state)
        offset = checked_ahead(ahead) - self.ahead
        channels = np.zeros((len(state.size), self.rx_antennas, self.panel.ports, self.frequencies), np.complex64)
        for user, rows in enumerate(channels[:, : self._rows]):
            rows[...] = channel_at(self._model, state.user(user), offset).reshape(rows.shape)
        return channels

    def miss_step(self, state: Track | None) -> tuple[np.ndarray | None, Track | None]:
        if state is None:
            return None, None
        state = self._coasted(state, 1)
        return self.at(state, self.ahead), state

    def rewind(self, state: UeState, before: UeState | None, missed: int) -> UeState:
        for given in (state, before):
            self._check_state(given, UeState)
        if before is None:
            return state._replace(track=self._model.start(len(state.combiner)))
        return UeState(self._coasted(before.track, missed), state.predictor, before.combiner)

    def distortion(self, bits: np.ndarray, state: Track | None = None) -> np.ndarray:
        """`state` is the gNB's after these bits. Without it they are read as first reports."""
        state = self.decode_step(bits)[1] if state is None else state
        self._check_track(state)
        variance = np.exp2(state.error_level) * (state.step / self._model.root_size) ** 2
        return np.minimum(variance, 1e38).astype(np.float32)

    def encoder_flops(self, report: np.ndarray, state: UeState | None = None, noise_var: Array = 0.0) -> float:
        """Runs this step, since the data decide how many atoms there are. It includes the predictor."""
        coding = self._write(report, state, noise_var, operations.writing)[0]
        return self.predictor.predictor_flops(report) + float(np.mean(coding))

    def decoder_flops(self, bits: np.ndarray, state: Track | None = None) -> float:
        """Reads these reports, and forms the channel for one time."""
        state = self._own_copy(state, len(bits))
        return float(np.mean([operations.reading(read(self._model, state.user(u), row)) for u, row in enumerate(bits)]))

    @property
    def codec_parameters(self) -> int:
        return sum(array.size for array in self._model.weights.arrays())

    def _write(
        self,
        report: Array,
        state: UeState | None,
        noise_var: Array,
        keep: Callable[[Written], Any],
        predict: Callable | None = None,
    ) -> tuple[list, UeState]:
        """What `keep` takes from each user's report, and the next state."""
        report = self._checked_report(report)
        self._check_state(state, UeState)
        self.checked_noise_var(noise_var, report, "report")
        track = self._own_copy(state and state.track, len(report))
        channels, history = (predict or self.predictor.step)(report, state and state.predictor, noise_var)
        shape = (len(report), self.frequencies, self._mixes, self.rx_antennas)
        combiners, kept = np.zeros(shape, np.complex64) if state is None else state.combiner.copy(), []
        for user, channel in enumerate(channels):
            written = write(self._model, track.user(user), channel, combiners[user], self.paths)
            combiners[user] = written.combiner
            kept.append(keep(written))
        return kept, UeState(track, history, combiners)

    def _coasted(self, state: Track, reports: int) -> Track:
        self._check_track(state)
        state = state.copy()
        for user in range(len(state.size)):
            for _ in range(reports):
                coast(self._model, state.user(user))
        return state

    def _own_copy(self, state: Track | None, batch: int) -> Track:
        if state is None:
            return self._model.start(batch)
        self._check_track(state, batch)
        return state.copy()

    def _check_track(self, state: Track, batch: int | None = None) -> None:
        if not isinstance(state, Track):
            raise CsiloopError(f"EntropyTrack takes the gNB's state from its last step, not a {type(state).__name__}")
        self.check_shape("a state", state.means, batch=batch, atom=self._model.capacity, stream=self._model.streams)
