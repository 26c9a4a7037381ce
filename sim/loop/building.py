"""Puts a chain's methods together as a feedback loop."""

from typing import Any

from csiloop.components import CsiloopError

from .beamforming import Beamforming
from .feedback_loop import FeedbackLoop
from .layers import LayerCache, LayerSettings
from .port_source import PortSource
from .prediction import AT_ONCE, TimeOfUse
from .settings import FeedbackSystem, MethodSettings, refuse_port_selection

PERFECT = MethodSettings(name="perfect")
_LMMSE = MethodSettings(name="lmmse")


def build_loop(
    system: FeedbackSystem,
    codec: MethodSettings | None = None,
    upsampler: MethodSettings | None = None,
    rank: int = 1,
    layers: LayerCache | None = None,
    predictor: MethodSettings | None = None,
    use: TimeOfUse = AT_ONCE,
) -> FeedbackLoop:
    """The loop of these methods, for reports with this time of `use`.

    Loops that are built with the same `layers` share those that they can.
    """
    layers = LayerCache() if layers is None else layers

    def layer(kind: str, method: MethodSettings | None, ahead: float) -> Any:
        return layers[LayerSettings.of(kind, method, system, rank, ahead)] if method else None

    built_codec = layer("codec", codec or PERFECT, 0 if predictor else use.ahead)
    if codec and (ports := codec.beamformed_ports(system.gnb.panel)):
        refuse_port_selection(system, predictor)
        beamforming = Beamforming.of(system, ports, built_codec.delay_count)
        source = PortSource(beamforming.grid, system.feedback, rank, built_codec.frequencies, beamforming.delays)
        return FeedbackLoop(source, built_codec, layer("upsampler", upsampler, 0), beamforming=beamforming)
    if system.ssb.enabled and upsampler and (predictor or built_codec.predicts):
        raise CsiloopError("the SSB's estimates are not predicted, so a chain that predicts needs ssb.enabled = false")
    is_interpolated = built_codec.reports == "precoders" and system.feedback.interpolated(system.grid)
    is_filtered = predictor or upsampler or built_codec.predicts or is_interpolated or system.csi_rs.comb_period > 1
    is_smoothed = system.has_ue_filter and not is_filtered
    can_lose_step = built_codec.has_memory and system.feedback.lost_share > 0
    return FeedbackLoop.around(
        system,
        built_codec,
        layer("upsampler", upsampler, 0),
        predictor=layer("predictor", predictor, use.ahead),
        ue_filter=layer("upsampler", _LMMSE if is_smoothed else None, 0),
        slots=use.slots if predictor or built_codec.predicts else 1,
        round_trip=system.feedback.round_trip(use.slots * system.channel.slot_ms) if can_lose_step else 0,
    )
