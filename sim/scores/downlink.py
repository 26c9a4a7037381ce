"""BLER and throughput as scores of a study, for any chain."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from csiloop.components import CsiloopError

from ..link.settings import DMRS_PORTS, LinkSettings
from ..link.timeline import Timeline
from ..loop.run import LoopRun
from ..signals.link_budget import downlink_sinr_db
from . import link_inputs
from .base import Ratio, Samples, Score, Stop
from .setup import Setup

if TYPE_CHECKING:
    from ..link.mac.downlink import Feedback
    from ..link.phy.true_channel import TrueChannel

# One user's errors come in runs, so a count of errors alone can rest on very few users.
_MIN_USERS = 32


@dataclass(frozen=True)
class LinkScore(Score):
    """A score that sends data on the PDSCH. The link's modules load Numba, so they are imported when it measures."""

    link: LinkSettings
    timeline: Timeline

    adaptive: ClassVar[bool] = False

    @classmethod
    def of(cls, setup: Setup) -> Self:
        waits = setup.predicts or (setup.beside_prediction and setup.link.warm_up_ms is None)
        timeline = Timeline.plan(setup, setup.link, cls.adaptive, waits)
        return cls(timeline.reports, setup.link, timeline)

    @property
    def group(self) -> int:
        return self.link.users

    @property
    def stored_bands(self) -> int:
        # The channel of each PDSCH slot is stored too, but on few subcarriers and in one copy.
        return len(self.snapshots) + self.timeline.snapshots.size // 16

    def sinr_db(self, run: LoopRun) -> np.ndarray:
        return downlink_sinr_db(run.channels, run.system, self.link.snr_db)

    def true_channel(self, run: LoopRun) -> "TrueChannel":
        prg_subcarriers = self.link.prg_subcarriers(run.system.carrier.width)
        return run.once_per_system(_true_channel, self.timeline, self.link.users, prg_subcarriers)


@dataclass(frozen=True)
class Bler(LinkScore):
    """Lost transport blocks at `link.mcs`, through the full LDPC chain."""

    # A point stops only between blocks.
    max_block_users = 32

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
        lost = lost_blocks(self.true_channel(run), modes, self.sinr_db(run), self.link, run.system.seed)
        sent = np.full_like(lost, self.timeline.snapshots.size - self.timeline.warm_up)
        bits = link_inputs.bits(run, self.timeline, self.link.rank)[:, self.timeline.scored_reports]
        return {"bler": Ratio(lost, sent), "bits": bits.mean(axis=1)}


@dataclass(frozen=True)
class Throughput(LinkScore):
    """The adaptive downlink. Where a metric is the cell's, each user's figure is multiplied by `link.users`."""

    adaptive = True

    def feedback(self, run: LoopRun) -> "Feedback":
        from ..link.mac.downlink import Feedback

        link, timeline, ranks = self.link, self.timeline, range(1, self.link.rank + 1)
        if link.rank > 1 and run.loop.reports_precoders and run.loop.codec.has_memory:
            raise CsiloopError("precoders that build on earlier reports cannot change rank; set link.rank = 1")
        link_inputs.gather(run, timeline, link)
        return Feedback(
            [link_inputs.modes(run, timeline, link, rank) for rank in ranks],
            [link_inputs.assumed_gains(run, timeline, link, rank) for rank in ranks],
            link_inputs.arrived(run, timeline),
            np.asarray(run.loop.source.tones),
            of_channel=not run.loop.reports_precoders,
        )

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        from ..link.mac.downlink import Downlink
        from ..link.mac.throughput import Delivery, deliver

        downlink = Downlink(self.true_channel(run), self.feedback(run), self.sinr_db(run), self.link, run.system.seed)
        users, timeline, (whole, reported_ranks) = self.link.users, self.timeline, deliver(downlink)
        scored = Delivery(*(by_slot[:, timeline.warm_up :].mean(axis=1) for by_slot in whole))
        by_rank = [link_inputs.bits(run, timeline, rank) for rank in range(1, self.link.rank + 1)]
        by_report, to_mbps = whole.bits.reshape(-1, *timeline.snapshots.shape).mean(axis=2), timeline.slots_per_s / 1e6
        return {
            "throughput_mbps": users * scored.bits * to_mbps,
            "throughput_by_report_mbps": users * by_report * to_mbps,
            "user_throughput_mbps": scored.bits * to_mbps,
            "shannon_mbps": users * scored.shannon_bits * to_mbps,
            "achieved_bler": Ratio(scored.first_lost, scored.first),
            "residual_bler": Ratio(scored.dropped, scored.blocks),
            "scheduled_users": users * scored.band,
            "reported_rank": reported_ranks[:, timeline.scored_reports].mean(axis=1),
            "served_rank": Ratio(scored.layers, scored.band),
            "geometry_sinr_db": 10 ** (self.sinr_db(run) / 10),
            "bits": np.choose(reported_ranks - 1, by_rank)[:, timeline.scored_reports].mean(axis=1),
        }


def _true_channel(run: LoopRun, timeline: Timeline, users: int, prg_subcarriers: int) -> "TrueChannel":
    from ..link.phy.true_channel import TrueChannel

    return TrueChannel(run.channels, timeline, users, prg_subcarriers)
