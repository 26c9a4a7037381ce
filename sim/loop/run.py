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
from .feedback_loop import Caller, FeedbackLoop
from .layers import LayerCache
from .messages import Knowledge, LoopState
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
    return system, (system, settings.feedback, settings.codec), part_of(settings, LoopSettings)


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
        self.channels, self.system, self.genie = channels, part_of(settings, System), settings.genie
        layers, cache = LayerCache() if layers is None else layers, cache or BlockCache()
        self._loop_of_rank = partial(FeedbackLoop.build, settings, settings.codec, settings.upsampler, layers=layers)
        self.loop = self._loop_of_rank(rank)
        self._of_block = cache.level("block")
        levels = map(cache.level, ("system", "codec", "chain"), cache_owners(settings))
        self._of_system, self._of_codec, self._of_chain = levels

    def sounding(self, snapshot: int) -> Sounding:
        return _remembered(self._of_system, snapshot, sound, self.channels, self.system, snapshot)

    def reports(self, snapshots: range, rank: int | None = None) -> list[Knowledge]:
        """What the gNB knows after each report, when the users report at these snapshots and no others."""
        loop = self.loop if rank is None else self._loop_of_rank(rank)
        if self.genie:
            truths = (self.sounding(snapshot).truth for snapshot in snapshots)
            return [Knowledge(truth, truth, np.full(len(truth), np.nan)) for truth in truths]
        return _remembered(self._of_chain, (loop, snapshots), self._step_through, loop, snapshots)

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
        in_one_batch = not (loop.codec.has_memory or loop.is_lossless)
        if in_one_batch:
            self._code_in_one_batch(loop, snapshots)
        reports, state, users = [], LoopState(), len(self.channels)
        for index, snapshot in enumerate(snapshots):
            if in_one_batch:
                callers = self._callers(loop, ("batch", snapshots), slice(index * users, (index + 1) * users))
            else:
                callers = self._callers(loop, ("last of", snapshots[: index + 1]))
            knowledge, state = loop.step(self.sounding(snapshot), state, *callers)
            reports.append(knowledge)
        return reports

    def _code_in_one_batch(self, loop: FeedbackLoop, snapshots: range) -> None:
        """Fills the cache for a codec without memory, which is faster on one large batch than on many small ones."""
        loop = replace(loop, upsampler=None)  # what only the upsampler needs is not cached, so each step derives it
        at_ue, at_gnb = self._callers(loop, ("batch", snapshots))
        joined: Any = _Joined([self.sounding(snapshot) for snapshot in snapshots])
        report, ue_state = loop.encode(joined, None, at_ue)
        _, gnb_state = loop.decode(report, joined.uplink if loop.codec.needs_uplink else None, None, at_gnb)
        if ue_state is not None or gnb_state is not None:
            raise CsiloopError(f"{type(loop.codec).__name__} returned a state, so its has_memory must be True")

    def _callers(self, loop: FeedbackLoop, given: Hashable, rows: slice = slice(None)) -> tuple[Caller, Caller]:
        """For the UE and the gNB: callers that cache a stage's result, and return these `rows` of its array.

        The key is the stage, the source before it, and which snapshots it is `given`.
        """

        def cached(results: dict[Hashable, Any], system: Hashable, stage: Any, *inputs: Any) -> Any:
            result = _remembered(results, (stage, loop.source, given, system), stage, *inputs)
            return (result[0][rows], result[1]) if isinstance(result, tuple) else result[rows]

        # The UE does not see the uplink, so its bits serve every setting of the SRS.
        return partial(cached, self._of_block, without_uplink(self.system)), partial(cached, self._of_codec, None)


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
