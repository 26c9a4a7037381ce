"""Runs a feedback loop over time on a block of users, and shares results among the chains on that block."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from csiloop.components import CsiloopError

from ..channels.base import Channels
from ..core.settings import part_of
from ..signals.settings import System
from ..signals.sounding import Sounding
from .building import build_loop
from .cache import BlockCache, Series, Soundings, Steps, remembered
from .feedback_loop import Callers, FeedbackLoop
from .layers import LayerCache
from .lost_reports import draw_arrivals
from .messages import Decoded, Knowledge, LoopState
from .prediction import AT_ONCE, IntervalPrecoders, TimeOfUse
from .settings import LoopSettings, without_uplink
from .source import ReportSource

T = TypeVar("T")

MOST_LAYERS = 4
# A codec without memory takes all reports in one batch, if the UE's estimates have at most this many entries.
_BATCH_ENTRIES = 2**22


class CacheOwners(NamedTuple):
    """What decides a chain's results at each level of the cache. Jobs run in this order, to share the most."""

    ue: Hashable
    predictor: Hashable
    system: Hashable
    codec: Hashable
    chain: Hashable


def cache_owners(settings: LoopSettings) -> CacheOwners:
    system, ue = part_of(settings, System), without_uplink(settings)
    codec = system, settings.feedback, settings.predictor, settings.codec
    return CacheOwners(ue, (ue, settings.predictor), system, codec, part_of(settings, LoopSettings))


class PerReportArray(NamedTuple):
    """`function(run, index, *settings)` of every report, stacked along `axis`."""

    function: Callable[..., np.ndarray]
    settings: tuple[Hashable, ...]
    axis: int = 1


class LoopRun:
    """One chain on one block of users: what a score is given. `rank` is that of its reports unless another is asked.

    Only one report's whole band is held at a time. So whatever reads the same reports should read them side by side.
    """

    def __init__(
        self,
        settings: LoopSettings,
        channels: Channels,
        rank: int = 1,
        layers: LayerCache | None = None,
        cache: BlockCache | None = None,
    ) -> None:
        layers, cache = LayerCache() if layers is None else layers, cache or BlockCache()
        self._build = partial(
            build_loop,
            settings,
            settings.codec,
            settings.upsampler,
            layers=layers,
            predictor=settings.predictor,
        )
        self.channels, self.genie, self._rank, self.loop = channels, settings.genie, rank, self._build(rank)
        self.system = _with_impairments(part_of(settings, System), self.loop.has_memory)
        self._ue_system, self._of_block = without_uplink(self.system), cache.level("block")
        levels = map(cache.level, CacheOwners._fields, cache_owners(settings))
        self._of_ue, self._of_predictor, self._of_system, self._of_codec, self._of_chain = levels
        self._soundings = remembered(self._of_system, self.system, Soundings, channels, self.system)

    def sounding(self, snapshot: int) -> Sounding:
        return self._soundings.at(snapshot)

    def truth(self, snapshot: int) -> np.ndarray:
        """The downlink [user, rx, port, subcarrier]."""
        return self._soundings.truth(snapshot)

    def loop_for(self, use: TimeOfUse, rank: int | None = None) -> FeedbackLoop:
        """The chain's loop for reports with this time of use."""
        rank = rank or self._rank
        return remembered(self._of_chain, (rank, use), partial(self._build, rank, use=use))

    def reports(self, snapshots: range, rank: int | None = None, use: TimeOfUse = AT_ONCE) -> Sequence[Knowledge]:
        """What the gNB knows after each report, when the users report at these snapshots and no others."""
        return self._steps(LoopRun._report, self.loop_for(use, rank), snapshots)

    def pilots(self, snapshots: range) -> Sequence[np.ndarray]:
        """What the UE has measured at each of those reports, with a moving comb joined: [user, rx, port, pilot]."""
        return self._steps(LoopRun._pilots, self.loop, snapshots)

    def estimates(self, snapshots: range, use: TimeOfUse = AT_ONCE) -> Sequence[np.ndarray]:
        """What the UE gives its codec at each of those reports, [user, time, rx, port, pilot]."""
        return self._steps(LoopRun._estimate, self.loop_for(use), snapshots)

    def stacked(self, reports: int, *arrays: PerReportArray) -> list[np.ndarray]:
        """These arrays over so many reports. Each is computed once for this chain, and all in the same pass."""
        missing: dict[PerReportArray, Any] = {array: None for array in arrays if array not in self._of_chain}
        for index in range(reports):
            for array in missing:
                part, axis = array.function(self, index, *array.settings), array.axis
                if index == 0:
                    missing[array] = np.empty((*part.shape[:axis], reports, *part.shape[axis:]), part.dtype)
                np.moveaxis(missing[array], axis, 0)[index] = part
        self._of_chain.update(missing.items())
        return [self._of_chain[array] for array in arrays]

    def once(self, function: Callable[..., T], *settings: Hashable) -> T:
        """`function(self, *settings)`, computed once for this chain, whatever the link that it feeds."""
        return remembered(self._of_chain, (function, settings), function, self, *settings)

    def once_per_system(self, function: Callable[..., T], *settings: Hashable) -> T:
        """The same for a function that reads only the channels and the soundings, which all chains share."""
        return remembered(self._of_system, (function, settings), function, self, *settings)

    def once_per_block(self, function: Callable[..., T], *settings: Hashable) -> T:
        """The same for a function that reads only the true channels, which all pilot patterns of one mode share."""
        return remembered(self._of_block, (function, settings, self.system.csi_rs.mode), function, self, *settings)

    def once_per_snapshot(self, function: Callable[..., T], snapshot: int, *settings: Hashable) -> T:
        """`once_per_block` for a function of one snapshot, as far as memory allows."""
        key = function, settings, self.system.csi_rs.mode
        series = remembered(self._of_block, key, Series, len(self.channels.times_s))
        return series.value(snapshot, function, self, snapshot, *settings)

    def once_per_report(self, function: Callable[..., T], index: int, *settings: Hashable) -> T:
        """`once` for a function of the report that is being read. It is kept until the next is."""
        series = remembered(self._of_chain, (function, settings), partial(Series, 0, keep=False))
        return series.value(index, function, self, index, *settings)

    def _steps(self, step: Callable[..., tuple[T, Any]], loop: FeedbackLoop, snapshots: range) -> Sequence[T]:
        self._soundings.count = max(self._soundings.count, len(snapshots))
        series = remembered(self._of_chain, (step, loop, snapshots), partial(Series, len(snapshots), keep=False))
        return Steps(series, partial(step, self, loop, snapshots))

    def _report(self, loop: FeedbackLoop, snapshots: range, index: int, state: Any) -> tuple[Knowledge, Any]:
        if self.genie:
            return _genie(self.sounding(snapshots[index]).truth), None
        callers, users = self._callers(loop, snapshots, index), len(self.channels)
        if self._is_one_batch(loop, snapshots):
            if index == 0:
                self._code_in_one_batch(loop, snapshots)
            batched = self._callers(loop, snapshots, None, slice(index * users, (index + 1) * users))
            callers = callers._replace(source=batched.source, encoder=batched.encoder, decoder=batched.decoder)
        snapshot = snapshots[index]
        return loop.step(self.sounding(snapshot), state or LoopState(), self._arrivals(loop, snapshot), callers)

    def _pilots(self, loop: FeedbackLoop, snapshots: range, index: int, state: Any) -> tuple[np.ndarray, Any]:
        callers, (beamforming_state, state) = self._callers(loop, snapshots, index), state or (None, None)
        sounding, beamforming_state = loop.sound(self.sounding(snapshots[index]), beamforming_state, callers)
        pilots, state = loop.measure(sounding, index, state, callers)
        return pilots, (beamforming_state, state)

    def _estimate(self, loop: FeedbackLoop, snapshots: range, index: int, state: Any) -> tuple[np.ndarray, Any]:
        pilots, noise_var = (
            self._steps(LoopRun._pilots, loop, snapshots)[index],
            self.sounding(snapshots[index]).noise_var,
        )
        return loop.predict(pilots, noise_var, state, self._callers(loop, snapshots, index))

    def _arrivals(self, loop: FeedbackLoop, snapshot: int) -> np.ndarray | None:
        share = loop.source.feedback.lost_share
        return draw_arrivals(self.system.seed, self.channels.user_ids, snapshot, share) if share else None

    def _is_one_batch(self, loop: FeedbackLoop, snapshots: range) -> bool:
        channels, pilots = self.channels, loop.source.grid.pilots
        entries = len(snapshots) * loop.slots * len(channels) * channels.rx_antennas * channels.panel.ports * pilots
        return entries <= _BATCH_ENTRIES and not (loop.codec.has_memory or loop.is_lossless or loop.beamforming)

    def _code_in_one_batch(self, loop: FeedbackLoop, snapshots: range) -> None:
        """Fills the cache for a codec without memory, which is faster on one large batch than on many small ones."""
        estimates = np.concatenate(list(self._steps(LoopRun._estimate, loop, snapshots)))
        loop = replace(loop, upsampler=None)  # what only the upsampler needs is not cached, so each step derives it
        callers = self._callers(loop, snapshots, None)
        joined: Any = _Joined(self.sounding, snapshots)
        report, ue_state = loop.encode(estimates, joined, run=callers)
        _, gnb_state = loop.decode(report, joined.uplink if loop.codec.needs_uplink else None, run=callers)
        if ue_state is not None or gnb_state is not None:
            raise CsiloopError(f"{type(loop.codec).__name__} returned a state, so its has_memory must be True")

    def _callers(self, loop: FeedbackLoop, snapshots: range, index: int | None, rows: slice = slice(None)) -> Callers:
        """Callers that cache each stage's output for report `index`, or for all reports at once, and return its `rows`.

        Every stage but the source takes its state second.
        """
        from keras import tree

        def cached(level: dict[Hashable, Any], key: Hashable, stage: Any, data: Any, state: Any, *rest: Any) -> Any:
            def step(state: Any) -> Any:
                return stage(data, state, *rest)

            if index is not None:
                return remembered(level, (key, snapshots), Series, len(snapshots)).step(index, step, state)
            output, state = remembered(level, (key, snapshots, None), step, state)
            return tree.map_structure(lambda x: None if x is None else x[rows], output), state

        def caller(level: dict[Hashable, Any], *before: Hashable) -> Callable[..., Any]:
            return lambda stage, *inputs: cached(level, (stage, before), stage, *inputs)

        # Unless its ports are formed from the uplink, the UE's results serve every setting of the SRS.
        system = (self.system, loop.beamforming) if loop.beamforming else self._ue_system
        at_ue, estimated = partial(cached, self._of_predictor), (system, loop.forecast)

        def source(stage: IntervalPrecoders, estimates: np.ndarray, noise_var: np.ndarray) -> np.ndarray:
            rank = stage.source.rank
            if type(stage.source) is ReportSource:
                # The eigenvectors of every layer serve all ranks.
                stage = replace(stage, source=replace(stage.source, rank=min(MOST_LAYERS, *estimates.shape[2:4])))
            precoders, _ = at_ue((stage, estimated), lambda x, _: (stage(x, noise_var), None), estimates, None)
            return precoders[:, :, :rank]

        def encoder(stage: Any, *inputs: Any) -> Any:
            key, codec = (stage, estimated, loop.source), stage.codec
            if codec.predicts and "predict" in inspect.signature(codec.encode_step).parameters:
                # Codecs with equal predictors of their own share the prediction.
                own = type(codec.predictor), repr(codec.predictor.get_config() | {"keras_layer": None})
                stage = partial(stage, predict=partial(at_ue, (own, estimated), codec.predictor.step))
            return at_ue(key, stage, *inputs)

        return Callers(
            predictor=caller(self._of_predictor, system),
            source=source,
            encoder=encoder,
            decoder=caller(self._of_codec, loop.forecast, loop.source, loop.round_trip),
            beamforming=caller(self._of_system, system),
            comb=caller(self._of_ue, system),
        )


def _with_impairments(system: System, has_memory: bool) -> System:
    """The system with `csi_rs.impairments` decided. Unless it is set, they are on for a chain with memory."""
    if system.csi_rs.impairments is not None or not has_memory:
        return system
    return system.model_copy(update={"csi_rs": system.csi_rs.model_copy(update={"impairments": True})})


def _genie(truth: np.ndarray) -> Knowledge:
    users = len(truth)
    return Knowledge(
        Decoded(truth[:, None], np.zeros(users)), np.full(users, np.nan), np.ones(users, bool), lambda _: truth
    )


class _Joined:
    """Several soundings as one, with the users of each in turn."""

    def __init__(self, sounding: Callable[[int], Sounding], snapshots: range) -> None:
        self._sounding, self._snapshots = sounding, snapshots

    def __getattr__(self, name: str) -> np.ndarray | None:
        arrays = [getattr(self._sounding(snapshot), name) for snapshot in self._snapshots]
        return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays)
