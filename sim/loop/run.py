"""Runs a feedback loop over time on a block of users, and shares results among the chains on that block."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from csiloop.components import CsiloopError

from ..channels.base import Channels
from ..core.settings import part_of
from ..signals.settings import System
from ..signals.sounding import Sounding, sound
from .building import build_loop
from .feedback_loop import Callers, FeedbackLoop
from .layers import LayerCache
from .lost_reports import draw_arrivals
from .messages import Decoded, Knowledge, LoopState
from .prediction import AT_ONCE, TimeOfUse
from .settings import LoopSettings, without_uplink

T = TypeVar("T")


class BlockCache:
    """The results for one block of users. Arrays from it are shared: do not write into them.

    To bound memory, each level keeps only the results of its latest owner. Chains that share work should run in a row.
    """

    def __init__(self) -> None:
        self._levels: dict[str, tuple[Hashable, dict[Hashable, Any]]] = {}

    def level(self, name: str, owner: Hashable = None) -> dict[Hashable, Any]:
        if name not in self._levels or self._levels[name][0] != owner:
            self._levels[name] = (owner, {})
        return self._levels[name][1]


def cache_owners(settings: LoopSettings) -> tuple[Hashable, Hashable, Hashable]:
    """What decides a chain's soundings, its decoded reports, and all that the gNB knows."""
    system = part_of(settings, System)
    return system, (system, settings.feedback, settings.predictor, settings.codec), part_of(settings, LoopSettings)


class LoopRun:
    """One chain on one block of users: what a score is given. `rank` is that of its reports unless another is asked."""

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
        self._of_block = cache.level("block")
        levels = map(cache.level, ("system", "codec", "chain"), cache_owners(settings))
        self._of_system, self._of_codec, self._of_chain = levels

    def sounding(self, snapshot: int) -> Sounding:
        key = snapshot, self.system.csi_rs.impairments
        return _remembered(self._of_system, key, sound, self.channels, self.system, snapshot)

    def truth(self, snapshot: int) -> np.ndarray:
        """The downlink [user, rx, port, subcarrier]. It is large, so it is kept only at snapshots that were sounded."""
        sounded = self._of_system.get((snapshot, self.system.csi_rs.impairments))
        return (sounded or sound(self.channels, self.system, snapshot)).truth

    def loop_for(self, use: TimeOfUse, rank: int | None = None) -> FeedbackLoop:
        """The chain's loop for reports with this time of use."""
        rank = rank or self._rank
        return _remembered(self._of_chain, (rank, use), partial(self._build, rank, use=use))

    def reports(self, snapshots: range, rank: int | None = None, use: TimeOfUse = AT_ONCE) -> list[Knowledge]:
        """What the gNB knows after each report, when the users report at these snapshots and no others."""
        if self.genie:
            return [_genie(self.sounding(snapshot).truth) for snapshot in snapshots]
        loop = self.loop_for(use, rank)
        return _remembered(self._of_chain, (loop, snapshots), self._step_through, loop, snapshots)

    def estimates(self, snapshots: range, use: TimeOfUse = AT_ONCE) -> list[np.ndarray]:
        """What the UE gives its codec at each of those reports, [user, time, rx, port, pilot]."""
        return _remembered(self._of_chain, (snapshots, use), self._predicted, self.loop_for(use), snapshots)

    def once(self, function: Callable[..., T], *settings: Hashable) -> T:
        """`function(self, *settings)`, computed once for this chain, whatever the link that it feeds."""
        return _remembered(self._of_chain, (function, settings), function, self, *settings)

    def once_per_system(self, function: Callable[..., T], *settings: Hashable) -> T:
        """The same for a function that reads only the channels and the soundings, which all chains share."""
        return _remembered(self._of_system, (function, settings), function, self, *settings)

    def once_per_block(self, function: Callable[..., T], *settings: Hashable) -> T:
        """The same for a function that reads only the true channels, which all pilot patterns of one mode share."""
        return _remembered(self._of_block, (function, settings, self.system.csi_rs.mode), function, self, *settings)

    def _step_through(self, loop: FeedbackLoop, snapshots: range) -> list[Knowledge]:
        in_one_batch = not (loop.codec.has_memory or loop.is_lossless or loop.beamforming)
        if in_one_batch:
            self._code_in_one_batch(loop, snapshots)
        reports, state, users = [], LoopState(), len(self.channels)
        for index, snapshot in enumerate(snapshots):
            callers = self._callers(loop, snapshots, index)
            if in_one_batch:
                batched = self._callers(loop, snapshots, None, slice(index * users, (index + 1) * users))
                callers = batched._replace(predictor=callers.predictor)
            knowledge, state = loop.step(self.sounding(snapshot), state, self._arrivals(loop, snapshot), callers)
            reports.append(knowledge)
        return reports

    def _arrivals(self, loop: FeedbackLoop, snapshot: int) -> np.ndarray | None:
        share = loop.source.feedback.lost_share
        return draw_arrivals(self.system.seed, self.channels.user_ids, snapshot, share) if share else None

    def _predicted(self, loop: FeedbackLoop, snapshots: range) -> list[np.ndarray]:
        estimates, beamforming_state, state = [], None, None
        for index, snapshot in enumerate(snapshots):
            callers = self._callers(loop, snapshots, index)
            sounding, beamforming_state = loop.sound(self.sounding(snapshot), beamforming_state, callers)
            later, state = loop.predict(sounding, state, callers)
            estimates.append(later)
        return estimates

    def _code_in_one_batch(self, loop: FeedbackLoop, snapshots: range) -> None:
        """Fills the cache for a codec without memory, which is faster on one large batch than on many small ones."""
        loop = replace(loop, upsampler=None)  # what only the upsampler needs is not cached, so each step derives it
        callers = self._callers(loop, snapshots, None)
        joined: Any = _Joined([self.sounding(snapshot) for snapshot in snapshots])
        estimates = np.concatenate(self._predicted(loop, snapshots))
        report, ue_state = loop.encode(estimates, joined, run=callers)
        _, gnb_state = loop.decode(report, joined.uplink if loop.codec.needs_uplink else None, run=callers)
        if ue_state is not None or gnb_state is not None:
            raise CsiloopError(f"{type(loop.codec).__name__} returned a state, so its has_memory must be True")

    def _callers(self, loop: FeedbackLoop, snapshots: range, index: int | None, rows: slice = slice(None)) -> Callers:
        """Callers that cache each stage's output for report `index`, or for all reports at once, and return its `rows`.

        States are large, so none is kept. A stage is cached for all of these snapshots or for none, and needs no state
        once it is.
        """
        from keras import tree

        def cached(results: dict[Hashable, Any], before: Hashable, stage: Any, *inputs: Any) -> tuple[Any, Any]:
            key, state = (stage, before, snapshots, index), None
            if key not in results:
                results[key], state = stage(*inputs)
            return tree.map_structure(lambda x: None if x is None else x[rows], results[key]), state

        # Unless its ports are formed from the uplink, the UE's results serve every setting of the SRS.
        system = (self.system, loop.beamforming) if loop.beamforming else without_uplink(self.system)
        at_ue = partial(cached, self._of_block, (system, loop.forecast, loop.source))

        def source(stage: Any, *inputs: np.ndarray) -> np.ndarray:
            key = stage, system, loop.forecast, snapshots, index
            return _remembered(self._of_block, key, stage, *inputs)[rows]

        at_gnb = partial(cached, self._of_codec, (loop.forecast, loop.source, loop.round_trip))
        of_system = partial(cached, self._of_block, system)
        return Callers(of_system, source, at_ue, at_gnb, beamforming=of_system)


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

    def __init__(self, soundings: list[Sounding]) -> None:
        self._soundings = soundings

    def __getattr__(self, name: str) -> np.ndarray | None:
        arrays = [getattr(sounding, name) for sounding in self._soundings]
        return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays)


def _remembered(results: dict[Hashable, Any], key: Hashable, function: Callable[..., T], *inputs: Any) -> T:
    if key not in results:
        results[key] = function(*inputs)
    return results[key]
