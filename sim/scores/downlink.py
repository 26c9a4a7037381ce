"""BLER and throughput as scores of a study, for any chain."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.precoders import orthonormal_layers

from ..link.phy.precoding import random_modes, unit_rows
from ..link.settings import DMRS_PORTS, LinkSettings
from ..link.timeline import Timeline
from ..loop.run import LoopRun
from ..loop.source import align_ports
from .accuracy import modes_of_reports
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

    def modes(self, run: LoopRun, rank: int) -> np.ndarray:
        """The directions that the gNB precodes along, [user, report, prg, mode, port]."""
        reported_rank = rank if run.loop.reports_precoders else None
        return run.once(_modes, self.snapshots, reported_rank, self.link.prg, self.link.precoder == "random")

    def assumed_gains(self, run: LoopRun, rank: int) -> np.ndarray:
        """What the UE bases RI and CQI on, [layer, layer, user, report, pilot]."""
        random_prg = self.link.prg if self.link.precoder == "random" else None
        return run.once(_assumed_gains, self.snapshots, rank, random_prg)

    def bits(self, run: LoopRun, rank: int) -> np.ndarray:
        """The length of each report at this rank, [user, report]."""
        return np.stack([knowledge.bits for knowledge in run.reports(self.snapshots, rank)], axis=1)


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

        lost = lost_blocks(self.true_channel(run), self.modes(run, self.link.rank), self.link, run.system.seed)
        sent = np.full_like(lost, self.timeline.snapshots.size)
        return {"bler": Ratio(lost, sent), "bits": self.bits(run, self.link.rank).mean(axis=1)}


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
        reports = [Reports(self.modes(run, rank), self.assumed_gains(run, rank)) for rank in ranks]
        delivery = deliver(self.true_channel(run), reports, link, run.system.seed)
        bits = np.choose(delivery.ranks - 1, [self.bits(run, rank) for rank in ranks])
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


def _modes(run: LoopRun, snapshots: range, rank: int | None, prg: Any, random: bool) -> np.ndarray:
    modes = modes_of_reports(run, snapshots, rank, prg)
    if random:
        seed, users = run.system.seed, run.channels.user_ids
        modes = [random_modes(like, seed, users, snapshot) for like, snapshot in zip(modes, snapshots, strict=True)]
    return np.stack(modes, axis=1)


def _assumed_gains(run: LoopRun, snapshots: range, rank: int, random_prg: Any) -> np.ndarray:
    """One rule serves every chain: the UE applies the precoders that its bits decode to, to its own noisy pilots.

    For a report of the channel, these are the subband eigenvectors of the decoded pilots. With `random_prg` they are
    the gNB's random precoders on PRGs of that size.
    """
    from ..link.mac.cqi import assumed_gains

    source, grid, gains = run.loop.source, run.system.grid, []
    for index, (snapshot, knowledge) in enumerate(zip(snapshots, run.reports(snapshots, rank), strict=True)):
        pilots = run.sounding(snapshot).pilots
        if random_prg:
            modes = run.once(_modes, snapshots, rank if run.loop.reports_precoders else None, random_prg, True)
            prgs = np.array(grid.downlink) // LinkSettings(prg=random_prg).prg_subcarriers(grid.subcarriers)
            precoders = unit_rows(modes[:, index, prgs, :rank]).conj().transpose(0, 2, 3, 1)
        elif run.loop.reports_precoders:
            precoders = orthonormal_layers(knowledge.decoded)[..., source.pilot_subbands]
        else:
            precoders = source.precoders(pilots if run.genie else knowledge.decoded, rank)[..., source.pilot_subbands]
        gains.append(assumed_gains(align_ports(pilots, grid), precoders))
    return np.stack(gains, axis=3)
