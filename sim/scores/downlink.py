"""BLER and throughput as scores of a study, for any chain."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from csiloop.components import CsiloopError

from ..link.settings import DMRS_PORTS, LinkSettings
from ..link.timeline import Timeline
from ..loop.run import LoopRun
from . import link_inputs
from .base import Ratio, Samples, Score, Stop
from .setup import Setup

if TYPE_CHECKING:
    from ..link.phy.true_channel import TrueChannel

# One user's errors come in runs, so a count of errors alone can rest on very few users.
_MIN_USERS = 32


@dataclass(frozen=True)
class LinkScore(Score):
    """A score that sends data on the PDSCH. The link's modules load Numba, so they are imported when it measures."""

    link: LinkSettings
    timeline: Timeline

    max_block_users = 32
    fewest_reports: ClassVar[int] = 1

    @classmethod
    def of(cls, setup: Setup) -> Self:
        timeline = Timeline.plan(setup, setup.link, cls.fewest_reports)
        return cls(timeline.reports, setup.link, timeline)

    @property
    def group(self) -> int:
        return self.link.users

    @property
    def stored_bands(self) -> int:
        # The channel of each PDSCH slot is stored too, but on few subcarriers and in one copy.
        return len(self.snapshots) + self.timeline.snapshots.size // 16

    def true_channel(self, run: LoopRun) -> "TrueChannel":
        prg_subcarriers = self.link.prg_subcarriers(run.system.carrier.width)
        return run.once_per_system(_true_channel, self.timeline, self.link.users, prg_subcarriers)


@dataclass(frozen=True)
class Bler(LinkScore):
    """Lost transport blocks at `link.mcs`, through the full LDPC chain."""

    @classmethod
    def of(cls, setup: Setup) -> Self:
        if (layers := setup.link.users * setup.link.rank) > DMRS_PORTS:
            raise CsiloopError(f"link.users times link.rank is {layers} layers, and DM-RS has {DMRS_PORTS} ports")
        return super().of(setup)

    @property
    def stop(self) -> Stop:
        return Stop("bler", self.link.min_errors, _MIN_USERS)

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        from ..link.phy.block_errors import lost_blocks

        modes = link_inputs.modes(run, self.timeline, self.link, self.link.rank)
        lost = lost_blocks(self.true_channel(run), modes[:, :, 0], self.link, run.system.seed)
        sent = np.full_like(lost, self.timeline.snapshots.size)
        return {"bler": Ratio(lost, sent), "bits": link_inputs.bits(run, self.timeline, self.link.rank).mean(axis=1)}


@dataclass(frozen=True)
class Throughput(LinkScore):
    """The adaptive downlink. Each user's figure is multiplied by `link.users`, so that the mean is the cell's."""

    # The outer loop settles by replaying the run. On fewer reports it would learn each one's true SINR.
    fewest_reports = 8

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        from ..link.mac.throughput import Reports, deliver

        link, ranks = self.link, range(1, self.link.rank + 1)
        if link.rank > 1 and run.loop.reports_precoders and run.loop.codec.has_memory:
            raise CsiloopError("precoders that build on earlier reports cannot change rank; set link.rank = 1")
        inputs = [(run, self.timeline, link, rank) for rank in ranks]
        reports = [Reports(link_inputs.modes(*of)[:, :, 0], link_inputs.assumed_gains(*of)) for of in inputs]
        delivery = deliver(self.true_channel(run), reports, link, run.system.seed)
        bits = np.choose(delivery.ranks - 1, [link_inputs.bits(run, self.timeline, rank) for rank in ranks])
        to_mbps = link.users * self.timeline.slots_per_s / 1e6
        return {
            "throughput_mbps": delivery.bits * to_mbps,
            "shannon_mbps": delivery.shannon_bits * to_mbps,
            "achieved_bler": Ratio(delivery.lost, delivery.blocks),
            "scheduled_users": delivery.blocks * link.users,
            "reported_rank": delivery.ranks.mean(axis=1),
            "bits": bits.mean(axis=1),
        }


def _true_channel(run: LoopRun, timeline: Timeline, users: int, prg_subcarriers: int) -> "TrueChannel":
    from ..link.phy.true_channel import TrueChannel

    return TrueChannel(run.channels, timeline, users, prg_subcarriers)
