"""The feedback loop, which studies, training and cost counting all run.

UE:   pilots ─ source ─ encoder ─┐
                               bits
gNB:  uplink estimate ─── decoder ─ upsampler ─ knowledge
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import call
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .layers import LayerCache, LayerSettings
from .messages import Decoded, Estimates, Knowledge, LoopState, Report
from .noise_report import NOISE_BITS, decode_noise_var, encode_noise_var
from .settings import FeedbackSystem, MethodSettings, without_uplink
from .source import ReportSource, nearest_pilot

if TYPE_CHECKING:
    from csiloop.components import Codec, Upsampler

# Calls a stage on its inputs. A study passes one that remembers the result for other chains with the same stage.
Caller = Callable[..., Any]

PERFECT = MethodSettings(name="perfect")
_FIRST_STATE = LoopState()
_BITS_PER_COMPLEX = 64


@dataclass(frozen=True)
class FeedbackLoop:
    """One chain's stages. It keeps no state of its own, so equal loops give equal results."""

    source: ReportSource
    codec: "Codec"
    upsampler: "Upsampler | None" = None

    def step(
        self, sounding: Estimates, state: LoopState = _FIRST_STATE, at_ue: Caller = call, at_gnb: Caller = call
    ) -> tuple[Knowledge, LoopState]:
        """One report of each user, from the pilots to what the gNB knows."""
        uplink = sounding.uplink if self.needs_uplink else None
        report, ue_state = self.encode(sounding, state.ue, at_ue)
        decoded, gnb_state = self.decode(report, uplink, state.gnb, at_gnb)
        channel = self.upsample(decoded, uplink, sounding.uplink_noise_var)
        return Knowledge(channel, decoded.values, report.bits), LoopState(ue_state, gnb_state)

    def encode(self, sounding: Estimates, state: Any = None, run: Caller = call) -> tuple[Report, Any]:
        """At the UE: the report, and the UE's next state."""
        values = run(self.source, sounding.pilots) if self.reports_precoders else sounding.pilots
        if self.is_lossless:
            payload, bits = values, np.full(len(values), self.codec.num_bits)
        else:
            payload, state = run(self.codec.encode_step, values, state, sounding.noise_var)
            bits = self.codec.sent_bits(payload)
        noise_code = None
        if self.upsampler and self.upsampler.needs_noise_var:
            noise_code, bits = encode_noise_var(sounding.noise_var), bits + NOISE_BITS
        if (ssb := sounding.ssb if self.upsampler else None) is not None:
            bits = bits + _BITS_PER_COMPLEX * ssb[0].size
        return Report(payload, noise_code, ssb, bits), state

    def decode(
        self, report: Report, uplink: np.ndarray | None, state: Any = None, run: Caller = call
    ) -> tuple[Decoded, Any]:
        """At the gNB: the decoded report, and the gNB's next state. `uplink` is [user, 1 or rx, port, srs tone]."""
        noise_var = 0.0 if report.noise_code is None else decode_noise_var(report.noise_code)
        if self.is_lossless:
            return Decoded(report.payload, noise_var, report.ssb), state
        codec: Any = self.codec
        values, state = run(codec.decode_step, report.payload, state, uplink if codec.needs_uplink else None)
        if report.noise_code is not None:
            noise_var = noise_var + codec.distortion(report.payload)
        return Decoded(values, noise_var, report.ssb), state

    def upsample(
        self, decoded: Decoded, uplink: np.ndarray | None, uplink_noise_var: np.ndarray, run: Caller = call
    ) -> np.ndarray | None:
        """At the gNB: the whole band [user, rx, port, subcarrier], or None if precoders were reported."""
        if self.upsampler is not None:
            inputs = decoded.values, uplink, decoded.noise_var, uplink_noise_var, decoded.ssb
            return run(self.upsampler.estimate, *inputs)
        return None if self.reports_precoders else nearest_pilot(decoded.values, self.source.grid)

    def forward(self, pilots: Any, uplink: Any, noise_var: Any, uplink_noise_var: Any, training: bool) -> Any:
        """The whole band from one report, on tensors. With `training`, gradients pass through both layers.

        `noise_var` is what `decode` would tell the upsampler, since the bits that carry it have no gradient.
        """
        assert self.upsampler is not None
        decoded = self.codec(pilots, uplink=uplink if self.codec.needs_uplink else None, training=training)
        return self.upsampler(decoded, uplink, noise_var, uplink_noise_var, training=training)

    @property
    def reports_precoders(self) -> bool:
        return self.codec.reports == "precoders"

    @property
    def needs_uplink(self) -> bool:
        return self.codec.needs_uplink or (self.upsampler is not None and self.upsampler.needs_uplink)

    @property
    def is_lossless(self) -> bool:
        from csiloop.components.feedback.perfect import Perfect

        return type(self.codec) is Perfect

    @classmethod
    def around(cls, system: FeedbackSystem, codec: "Codec", upsampler: "Upsampler | None" = None) -> Self:
        """The loop of layers that are already built for `system`."""
        rank = codec.streams if codec.reports == "precoders" else None
        return cls(ReportSource(without_uplink(system).grid, system.feedback, rank), codec, upsampler)

    @classmethod
    def build(
        cls,
        system: FeedbackSystem,
        codec: MethodSettings | None = None,
        upsampler: MethodSettings | None = None,
        rank: int = 1,
        layers: LayerCache | None = None,
    ) -> Self:
        """The loop of these methods. Loops that are built with the same `layers` share those that they can."""
        layers = LayerCache() if layers is None else layers
        built_codec = layers[LayerSettings.of("codec", codec or PERFECT, system, rank)]
        built_upsampler = layers[LayerSettings.of("upsampler", upsampler, system)] if upsampler else None
        return cls.around(system, built_codec, built_upsampler)
