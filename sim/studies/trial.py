"""One chain on one block of users: what a score is given, with nothing computed twice."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..channels.base import Channels
from ..signals.sounding import Sounding, sound
from .chain import Csi, FeedbackChain, Report
from .settings import Setup

T = TypeVar("T")

DEPLOYMENT = ("seed", "channel", "carrier", "gnb", "ue")


def stages(setup: Setup) -> tuple[str, str, str]:
    """Keys of the system, of the report on it, and of the whole chain. Sorting by them brings sharers together."""
    system = setup.key("csi_rs", "ssb", "srs")
    report = system + setup.key("genie", "codec", "feedback")
    return system, report, report + setup.key("upsampler")


class Memo:
    """Results for one block. Each scope keeps only those of its latest owner, which bounds memory."""

    def __init__(self) -> None:
        self._scopes: dict[str, tuple[str, dict[Hashable, Any]]] = {}

    def get(self, scope: str, owner: str, key: Hashable, compute: Callable[[], T]) -> T:
        if scope not in self._scopes or self._scopes[scope][0] != owner:
            self._scopes[scope] = (owner, {})
        results = self._scopes[scope][1]
        if key not in results:
            results[key] = compute()
        return results[key]


class Trial:
    """Arrays that it returns are shared with other trials: do not write into them."""

    def __init__(self, setup: Setup, chain: FeedbackChain, channels: Channels, memo: Memo | None = None) -> None:
        self.setup, self.chain, self.channels = setup, chain, channels
        self._memo = memo or Memo()
        self._system, self._report, self._chain = stages(setup)

    def for_system(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Computes once for all chains with these pilots."""
        return self._memo.get("system", self._system, key, compute)

    def for_chain(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Computes once for all points of this chain that differ only in `link`."""
        return self._memo.get("chain", self._chain, key, compute)

    def sounding(self, slot: int) -> Sounding:
        return self.for_system(("sounding", slot), lambda: sound(self.channels, self.setup, slot))

    def csi(self, slot: int, rank: int | None = None, basis_slot: int | None = None) -> Csi:
        """What the gNB holds from the report at `slot`: a full one, or an update to the one at `basis_slot`."""
        layers = (rank or self.setup.link.rank) if self.chain.reports == "precoders" else 1
        key = (slot, layers, None if basis_slot == slot else basis_slot)
        return self.for_chain(("csi", key), lambda: self.chain.hold(self.sounding(slot), self._decoded(*key), layers))

    def reports(self) -> Iterator[tuple[int, Csi]]:
        """The scored slots with their reports, over whole basis periods so that every age counts equally."""
        slots, period = self.setup.scored_slots, self.chain.basis_period(self.setup.link.rank)
        for index, slot in enumerate(slots[: len(slots) // period * period]):
            yield slot, self.csi(slot, basis_slot=slots[index - index % period])

    def _decoded(self, slot: int, rank: int, basis_slot: int | None) -> Report:
        sounding = self.sounding(slot)
        if self.chain.is_lossless:
            return Report(sounding.truth if self.chain.genie else sounding.pilots, None)

        def decode() -> Report:
            basis = None if basis_slot is None else self._payload(basis_slot, rank, None)
            return self.chain.decode(self._payload(slot, rank, basis_slot), sounding, rank, basis)

        return self._memo.get("report", self._report, (slot, rank, basis_slot), decode)

    def _payload(self, slot: int, rank: int, basis_slot: int | None) -> np.ndarray:
        def encode() -> np.ndarray:
            codec: Any = self.chain.codec(rank)
            key = ("source", self.chain.reports, self.setup.key("feedback"), slot, rank)
            source = self.for_system(key, lambda: self.chain.source(self.sounding(slot), rank))
            if basis_slot is None:
                return codec.encode(source)
            return codec.encode_update(source, self._payload(basis_slot, rank, None))

        # The UE does not see the uplink, so its bits serve every setting of the SRS.
        key = (self.setup.key("csi_rs", "ssb", "codec", "feedback"), slot, rank, basis_slot)
        return self._memo.get("block", "", key, encode)
