"""The feedback loop, which studies, training and cost counting all run.

UE:   pilots ─ comb filter ─ predictor ─ source ─ encoder ─┐
                                                         bits
gNB:                            uplink estimate ─── decoder ─ upsampler ─ knowledge

For port selection, the gNB first forms the pilots' ports from its uplink estimate, and last weights them as reported.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from operator import call
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from .beamforming import Beamforming
from .ends import Decoder, Encoder, Held, join_intervals
from .lost_reports import by_user, deliver
from .messages import Decoded, Estimates, Knowledge, LoopState, Report, Sounder
from .moving_comb.comb_filter import CombFilter
from .noise_report import NOISE_BITS, decode_noise_var, encode_noise_var
from .port_source import PortSource
from .prediction import Forecast, IntervalPrecoders, Smoothing, interval_times
from .settings import FeedbackSystem, without_uplink
from .source import ReportSource, nearest_pilot

if TYPE_CHECKING:
    from csiloop.components import Codec, Predictor, Upsampler
    from csiloop.components.upsamplers.srs_memory import SrsMemory

Caller = Callable[..., Any]


class Callers(NamedTuple):
    """What calls each stage on its inputs. A study's callers remember the results for other chains with that stage."""

    predictor: Caller = call
    source: Caller = call
    encoder: Caller = call
    decoder: Caller = call
    upsampler: Caller = call
    beamforming: Caller = call
    comb: Caller = call
    srs: Caller = call


_FIRST_STATE = LoopState()
_PLAIN_CALLS = Callers()
_BITS_PER_COMPLEX = 64


@dataclass(frozen=True)
class FeedbackLoop:
    """One chain's stages. It keeps no state of its own, so equal loops give equal results.

    A report serves `slots` snapshots. A NACK for a lost one takes `round_trip` reports, and with 0 none is sent.
    """

    source: ReportSource
    codec: "Codec"
    upsampler: "Upsampler | None" = None
    predictor: "Predictor | None" = None
    ue_filter: "Upsampler | None" = None
    slots: int = 1
    round_trip: int = 0
    beamforming: Beamforming | None = None
    comb_filter: CombFilter | None = None

    def step(
        self,
        sounder: Sounder,
        state: LoopState = _FIRST_STATE,
        arrived: np.ndarray | None = None,
        run: Callers = _PLAIN_CALLS,
    ) -> tuple[Knowledge, LoopState]:
        """One report of each user, from the pilots to what the gNB knows.

        It reaches the gNB for the users that have `arrived` [user]. The first report always does.
        """
        if arrived is None or state.held is None:
            arrived = np.ones(len(sounder.noise_var), bool)
        (used, nacked), nacks = deliver(arrived, state.nacks, self.round_trip or 1)
        uplink = sounder.uplink if self.needs_uplink else None

        sounding, beamforming_state = self.sound(sounder, state.beamforming, run)
        pilots, comb_state = self.measure(sounding, state.occasion, state.comb, run)
        estimates, predictor_state = self.predict(pilots, sounding.noise_var, state.predictor, run)
        report, ue_state = self.encode(estimates, sounding, state.ue, nacked if self.round_trip else None, run)
        decoded, gnb_state = self.decode(report, uplink, state.gnb, used, run)
        decoded = self.hold(self.on_panel(decoded, sounding), state.held, used)
        whole_band = self.by_interval(decoded, uplink, sounding.uplink_noise_var, state.srs, run=run)
        srs_state = self.remember_srs(sounder, state.srs)

        states = predictor_state, ue_state, gnb_state, nacks, decoded, beamforming_state, comb_state, srs_state
        return Knowledge(decoded, report.bits, used, whole_band), LoopState(*states, state.occasion + 1)

    def sound(self, sounder: Sounder, state: Any = None, run: Callers = _PLAIN_CALLS) -> tuple[Estimates, Any]:
        """The estimates of the cell's CSI-RS, or of ports that the gNB forms for each user, and its next state."""
        return (sounder, None) if self.beamforming is None else run.beamforming(self.beamforming, sounder, state)

    def measure(
        self, sounding: Any, occasion: int, state: Any = None, run: Callers = _PLAIN_CALLS
    ) -> tuple[np.ndarray, Any]:
        """At the UE: the channel at all pilots, [user, rx, port, pilot], and what it keeps of a moving comb."""
        if self.comb_filter is None:
            return sounding.pilots, None
        return run.comb(self.comb_filter, sounding.comb_pilots(occasion), state, sounding.noise_var)

    def predict(
        self, pilots: np.ndarray, noise_var: np.ndarray, state: Any = None, run: Callers = _PLAIN_CALLS
    ) -> tuple[np.ndarray, Any]:
        """At the UE: the channel at the report's times, [user, time, rx, port, pilot], and the next state."""
        if self.forecast is None:
            return pilots[:, None], None
        return run.predictor(self.forecast, pilots, state, noise_var)

    def encode(
        self,
        estimates: np.ndarray,
        sounding: Estimates,
        state: Any = None,
        nacked: np.ndarray | None = None,
        run: Callers = _PLAIN_CALLS,
    ) -> tuple[Report, Any]:
        """At the UE: the report of these `estimates`, and the encoder's next state."""
        values = estimates
        if self.reports_precoders:
            values = run.source(
                IntervalPrecoders(self.source, self.codec.intervals), estimates, self.noise_left(sounding)
            )
        if self.is_lossless:
            payload, bits = values, np.full(len(values), self.codec.num_bits * values.shape[1])
        else:
            values = join_intervals(np.broadcast_to(values, (len(values), self.codec.intervals, *values.shape[2:])))
            payload, state = run.encoder(
                Encoder(self.codec, self.round_trip), values, state, sounding.noise_var, nacked
            )
            bits = self.codec.sent_bits(payload)
        noise_code = None
        if self.upsampler and self.upsampler.needs_noise_var:
            noise_code, bits = encode_noise_var(sounding.noise_var), bits + NOISE_BITS
        if (ssb := sounding.ssb if self.upsampler else None) is not None:
            bits = bits + _BITS_PER_COMPLEX * ssb[0].size
        return Report(payload, noise_code, ssb, bits), state

    def decode(
        self,
        report: Report,
        uplink: np.ndarray | None,
        state: Any = None,
        used: np.ndarray | None = None,
        run: Callers = _PLAIN_CALLS,
    ) -> tuple[Decoded, Any]:
        """At the gNB: the decoded report, and the decoder's next state. `uplink` is [user, 1 or rx, port, srs tone]."""
        codec: Any = self.codec
        held, noise_var = Held(report.payload), np.zeros(len(report.bits), np.float32)
        if not self.is_lossless:
            held, state = run.decoder(self.decoder, report.payload, state, used, uplink if codec.needs_uplink else None)
        if report.noise_code is not None:
            noise_var = decode_noise_var(report.noise_code)
            if not self.is_lossless:
                noise_var = noise_var + (
                    codec.distortion(report.payload) if held.distortion is None else held.distortion
                )
        return Decoded(held.values, noise_var, report.ssb, held.present), state

    def on_panel(self, decoded: Decoded, sounding: Any) -> Decoded:
        """At the gNB: the report in terms of the panel's own ports."""
        return self.source.on_panel(decoded, sounding.beams) if isinstance(self.source, PortSource) else decoded

    def hold(self, decoded: Decoded, last: Decoded | None, used: np.ndarray) -> Decoded:
        """At the gNB: `decoded` where it is `used`. Others keep the end of their `last` report, or a prediction."""
        if last is None or used.all():
            return decoded
        kept = decoded.values if self.codec.predicts else np.broadcast_to(last.values[:, -1:], last.values.shape)
        return by_user(used, decoded, last._replace(values=kept, present=decoded.present))

    def upsample(
        self,
        decoded: Decoded,
        uplink: np.ndarray | None,
        uplink_noise_var: np.ndarray,
        earlier_srs: Any = None,
        interval: int = 0,
        run: Callers = _PLAIN_CALLS,
    ) -> np.ndarray | None:
        """At the gNB: one interval's whole band [user, rx, port, subcarrier], or None if precoders were reported."""
        values = decoded.values[:, interval]
        if self.upsampler is None:
            return None if self.reports_precoders else nearest_pilot(values, self.source.grid)
        looks = run.srs(self.srs_memory, uplink, earlier_srs, uplink_noise_var) if self.srs_memory else uplink
        return run.upsampler(self.upsampler.estimate, values, looks, decoded.noise_var, uplink_noise_var, decoded.ssb)

    def by_interval(
        self, decoded: Decoded, uplink: np.ndarray | None, uplink_noise_var: np.ndarray, earlier_srs: Any, run: Callers
    ) -> Callable[[int], Any]:
        """`upsample` as a function of the interval.

        The paths last much longer than a report. So an upsampler that takes any number of looks, and therefore of
        antennas, fits one filter to all intervals, as if they were further antennas.
        """
        users, intervals, _, *rest = decoded.values.shape
        srs = uplink, uplink_noise_var, earlier_srs
        if intervals == 1 or not (self.upsampler and self.upsampler.takes_looks):
            return partial(self.upsample, decoded, *srs, run=run)
        as_antennas = decoded._replace(values=decoded.values.reshape(users, 1, -1, *rest))
        together: Any = cache(partial(self.upsample, as_antennas, *srs, run=run))
        return lambda interval: np.split(together(), intervals, axis=1)[interval]

    def remember_srs(self, sounding: Any, state: Any = None) -> Any:
        """At the gNB: the SRS occasions that the upsampler will read beside the next one."""
        return self.srs_memory and self.srs_memory.remember(sounding.uplink, state, sounding.uplink_noise_var)

    def forward(self, pilots: Any, uplink: Any, noise_var: Any, uplink_noise_var: Any, training: bool) -> Any:
        """The whole band from one report, on tensors. With `training`, gradients pass through both layers.

        `noise_var` is what `decode` would tell the upsampler, since the bits that carry it have no gradient.
        """
        assert self.upsampler is not None
        decoded = self.codec(pilots, uplink=uplink if self.codec.needs_uplink else None, training=training)
        return self.upsampler(decoded, uplink, noise_var, uplink_noise_var, training=training)

    def noise_left(self, sounding: Estimates) -> np.ndarray:
        """The noise variance in what `predict` returns, [user]. A predictor or a filter has removed what it can."""
        return np.zeros_like(sounding.noise_var) if self.forecast or self.comb_filter else sounding.noise_var

    @property
    def forecast(self) -> Forecast | Smoothing | None:
        if self.predictor is None:
            return None if self.ue_filter is None else Smoothing(self.ue_filter)
        count = self.slots if self.reports_precoders or self.is_lossless else self.codec.intervals
        return Forecast(self.predictor, interval_times(self.predictor.ahead, count if self.slots > 1 else 1))

    @property
    def decoder(self) -> Decoder:
        codec: Any = self.codec
        # Behind a predictor, a codec is given the channel of one later time, and has nothing left to predict.
        return Decoder(
            codec, interval_times(codec.ahead, 1 if self.predictor else self.slots) if codec.predicts else ()
        )

    @property
    def srs_memory(self) -> "SrsMemory | None":
        return None if self.upsampler is None else self.upsampler.srs_memory

    @property
    def has_memory(self) -> bool:
        return any((self.predictor, self.beamforming, self.comb_filter, self.srs_memory, self.codec.has_memory))

    @property
    def reports_precoders(self) -> bool:
        return self.codec.reports == "precoders"

    @property
    def needs_uplink(self) -> bool:
        return (
            self.beamforming is not None
            or self.codec.needs_uplink
            or bool(self.upsampler and self.upsampler.needs_uplink)
        )

    @property
    def is_lossless(self) -> bool:
        from csiloop.components.feedback.perfect import Perfect

        return type(self.codec) is Perfect

    @classmethod
    def around(cls, system: FeedbackSystem, codec: "Codec", upsampler: "Upsampler | None" = None, **rest: Any) -> Self:
        """The loop of layers that are already built for `system`."""
        rank = codec.streams if codec.reports == "precoders" else None
        source = ReportSource(without_uplink(system).grid, system.feedback, rank)
        comb_filter = CombFilter.of(system) if system.csi_rs.comb_period > 1 else None
        return cls(source, codec, upsampler, comb_filter=comb_filter, **rest)
