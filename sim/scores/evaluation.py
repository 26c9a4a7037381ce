"""One chain on one block of users: what a score is given, with nothing computed twice."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..channels.base import Channels
from ..loop.feedback_loop import Csi, FeedbackChain, Report
from ..scenario.schema import Setup
from ..signals.sounding import Sounding, sound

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

    def scope(self, name: str, owner: str = "") -> dict[Hashable, Any]:
        if name not in self._scopes or self._scopes[name][0] != owner:
            self._scopes[name] = (owner, {})
        return self._scopes[name][1]


class Trial:
    """Arrays that it returns are shared with other trials: do not write into them."""

    def __init__(self, setup: Setup, chain: FeedbackChain, channels: Channels, memo: Memo | None = None) -> None:
        self.setup, self.chain, self.channels = setup, chain, channels
        memo = memo or Memo()
        self._of_system, self._decoded, self._of_chain = map(memo.scope, ("system", "report", "chain"), stages(setup))
        self._of_block = memo.scope("block")
        # The UE does not see the uplink, so its bits serve every setting of the SRS.
        self._payloads = self._of_block.setdefault(setup.key("csi_rs", "ssb", "codec", "feedback"), {})

    def for_block(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Computes once for these users."""
        return _once(self._of_block, key, compute)

    def for_system(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Computes once for all chains with these pilots."""
        return _once(self._of_system, key, compute)

    def for_chain(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Computes once for all points of this chain that differ only in `link`."""
        return _once(self._of_chain, key, compute)

    def sounding(self, slot: int) -> Sounding:
        return self.for_system(("sounding", slot), lambda: sound(self.channels, self.setup, slot))

    def csi(self, slot: int, rank: int | None = None, basis_slot: int | None = None) -> Csi:
        """What the gNB holds from the report at `slot`: a full one, or an update to the one at `basis_slot`."""
        layers, basis_slot = self._layers(rank), None if basis_slot == slot else basis_slot

        def hold() -> Csi:
            sounding = self.sounding(slot)
            if self.chain.is_lossless:
                return self.chain(sounding)
            self._send([slot], layers, basis_slot)
            return self.chain.hold(sounding, self._decoded[slot, layers, basis_slot], layers)

        return self.for_chain(("csi", slot, layers, basis_slot), hold)

    def prefetch(self, slots: Iterable[int], rank: int | None = None) -> None:
        """Codes the full reports of all these slots in one batch, which is faster than one `csi` after another."""
        if not self.chain.is_lossless:
            self._send(list(dict.fromkeys(slots)), self._layers(rank), None)

    def reports(self) -> Iterator[tuple[int, Csi]]:
        """The scored slots with their reports, over whole basis periods so that every age counts equally."""
        slots, period = self.setup.scored_slots, self.chain.basis_period(self.setup.link.rank)
        slots = slots[: len(slots) // period * period]
        self.prefetch(slots[::period])
        for index, slot in enumerate(slots):
            yield slot, self.csi(slot, basis_slot=slots[index - index % period])

    def _layers(self, rank: int | None) -> int:
        return (rank or self.setup.link.rank) if self.chain.reports == "precoders" else 1

    def _send(self, slots: list[int], rank: int, basis_slot: int | None) -> None:
        """Encodes and decodes the reports that are not there yet. Updates come one slot at a time."""
        codec: Any = self.chain.codec(rank)
        basis = None
        if basis_slot is not None:
            self._send([basis_slot], rank, None)
            basis = self._payloads[basis_slot, rank, None]
        if unsent := [slot for slot in slots if (slot, rank, basis_slot) not in self._payloads]:
            source = np.concatenate([self._source(slot, rank) for slot in unsent])
            bits = codec.encode(source) if basis is None else codec.encode_update(source, basis)
            for slot, payload in zip(unsent, np.split(bits, len(unsent)), strict=True):
                self._payloads[slot, rank, basis_slot] = payload
        if unread := [slot for slot in slots if (slot, rank, basis_slot) not in self._decoded]:
            bits = np.concatenate([self._payloads[slot, rank, basis_slot] for slot in unread])
            uplinks: Any = codec.needs_uplink and [self.sounding(slot).uplink for slot in unread]
            report = self.chain.decode(bits, np.concatenate(uplinks) if uplinks else None, rank, basis)
            for slot, *parts in zip(unread, *(np.split(np.asarray(x), len(unread)) for x in report), strict=True):
                self._decoded[slot, rank, basis_slot] = Report(*parts)

    def _source(self, slot: int, rank: int) -> np.ndarray:
        key = ("source", self.chain.reports, self.setup.key("feedback"), slot, rank)
        return self.for_system(key, lambda: self.chain.source(self.sounding(slot), rank))


def _once(results: dict[Hashable, Any], key: Hashable, compute: Callable[[], T]) -> T:
    if key not in results:
        results[key] = compute()
    return results[key]
