"""What the chains on one block of users share, in bounded memory.

One rule bounds it: the results of a series of snapshots are all kept if they are small, and else only the latest is.
What is not kept is computed again when it is next needed, to the same bits.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..channels.base import Channels
from ..signals.settings import System
from ..signals.sounding import Sounding, sound

T = TypeVar("T")

# The largest series that is kept whole.
KEPT_BYTES = 250e6


class BlockCache:
    """The results for one block of users. Arrays from it are shared: do not write into them.

    Each level keeps only the results of its latest owner, so chains that share work should run in a row.
    """

    def __init__(self) -> None:
        self._levels: dict[str, tuple[Hashable, dict[Hashable, Any]]] = {}

    def level(self, name: str, owner: Hashable = None) -> dict[Hashable, Any]:
        if name not in self._levels or self._levels[name][0] != owner:
            self._levels[name] = (owner, {})
        return self._levels[name][1]


class Series:
    """The outputs of `length` steps of one stage, and its state after the latest. Without `keep`, only one is held."""

    def __init__(self, length: int, keep: bool = True) -> None:
        self.length, self._keep = length, keep
        self.outputs: dict[int, Any] = {}
        self.latest, self._state = -1, None

    def step(self, index: int, stage: Callable[[Any], tuple[T, Any]], state: Any = None) -> tuple[T, Any]:
        """`stage(state)` as step `index`, unless its output is held.

        States are large, so only the latest is known. That is enough for each caller that takes the steps in order: it
        either finds an output, or goes on from the latest step, or has been given the state of every step so far.
        """
        if index not in self.outputs:
            if not self._keep:
                self.outputs.clear()
            output, state = stage(self._state if index == self.latest + 1 else state)
            self._keep = self._keep and _bytes(output) * self.length <= KEPT_BYTES
            self.outputs[index] = output
            self.latest, self._state = index, state if index + 1 < self.length else None
        return self.outputs[index], self._state if index == self.latest else None

    def value(self, index: int, function: Callable[..., T], *inputs: Any) -> T:
        """The same for a function without a state, whose steps may come in any order."""
        return self.step(index, lambda _: (function(*inputs), None))[0]


class Steps(Sequence[T]):
    """The outputs of `stage(index, state)`, each computed when it is read. Going back may start from the first."""

    def __init__(self, series: Series, stage: Callable[[int, Any], tuple[T, Any]]) -> None:
        self._series, self._stage = series, stage

    def __len__(self) -> int:
        return self._series.length

    def __getitem__(self, index: Any) -> Any:
        series, index = self._series, range(len(self))[index]
        if isinstance(index, range):
            return [self[each] for each in index]
        if index not in series.outputs:
            for step in range(series.latest + 1 if index > series.latest else 0, index + 1):
                series.step(step, partial(self._stage, step))
        return series.outputs[index]


class Soundings:
    """The soundings of one system. All but the latest keep only the arrays that are small, for `count` snapshots."""

    def __init__(self, channels: Channels, system: System) -> None:
        self._sound, self.count = partial(sound, channels, system), 1
        self._by_snapshot: dict[Hashable, Sounding] = {}
        self._latest: Sounding | None = None

    def at(self, snapshot: int) -> Sounding:
        if self._latest is not None and self._latest.snapshot != snapshot:
            # Deleting a cached property makes it compute itself again. Private ones are steps towards the others.
            for name, value in list(vars(self._latest).items()):
                if isinstance(value, np.ndarray) and (name.startswith("_") or value.nbytes * self.count > KEPT_BYTES):
                    del vars(self._latest)[name]
        self._latest = remembered(self._by_snapshot, snapshot, self._sound, snapshot)
        return self._latest

    def truth(self, snapshot: int) -> np.ndarray:
        """The downlink at any snapshot. It is large, so it is kept only at those that were sounded."""
        sounded = self._by_snapshot.get(snapshot)
        is_held = sounded is not None and (sounded is self._latest or "truth" in vars(sounded))
        return (self._by_snapshot[snapshot] if is_held else self._sound(snapshot)).truth


def remembered(results: dict[Hashable, Any], key: Hashable, function: Callable[..., T], *inputs: Any) -> T:
    if key not in results:
        results[key] = function(*inputs)
    return results[key]


def _bytes(value: Any) -> int:
    return sum(map(_bytes, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)
