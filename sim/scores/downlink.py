"""BLER and throughput as scores of a study, for any chain."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.precoders import orthonormal_layers

from ..link.phy.precoding import gnb_modes, random_modes, unit_rows
from ..link.settings import DMRS_PORTS
from ..link.timeline import Timeline
from ..loop.feedback_loop import Csi, on_common_subcarriers, ue_precoders
from .base import Ratio, Samples, Score, Stop

if TYPE_CHECKING:
    from ..link.phy.true_channel import TrueChannel
    from ..scenario.schema import Setup
    from .evaluation import Trial

# Errors come in runs from one user's channel, so a count of errors alone can rest on very few users.
_MIN_USERS = 32


class _LinkScore(Score):
    tables = ("link",)
    max_users = 32
    fewest_reports: ClassVar[int] = 1

    def check(self, setup: "Setup") -> None:
        Timeline.plan(setup, setup.link, self.fewest_reports)
        if setup.link.rank > min(setup.ue.antennas, setup.gnb.panel.ports):
            raise CsiloopError(f"link.rank {setup.link.rank} needs as many UE antennas and ports")

    def group(self, setup: "Setup") -> int:
        return setup.link.users

    def snapshots(self, setup: "Setup") -> int:
        # Each slot's channel is kept too, on a quarter of the subcarriers.
        timeline = Timeline.plan(setup, setup.link)
        return len(timeline.reports) + timeline.snapshots.size // 16


class Bler(_LinkScore):
    """Lost transport blocks at `link.mcs`, through the full LDPC chain."""

    def check(self, setup: "Setup") -> None:
        super().check(setup)
        if (layers := setup.link.users * setup.link.rank) > DMRS_PORTS:
            raise CsiloopError(f"link.users times link.rank is {layers} layers, and DM-RS has {DMRS_PORTS} ports")

    def stop(self, setup: "Setup") -> Stop:
        return Stop("bler", setup.link.min_errors, _MIN_USERS)

    def measure(self, trial: "Trial", metrics: set[str]) -> dict[str, Samples]:
        from ..link.phy.block_errors import lost_blocks

        link, air = trial.setup.link, air_of(trial)
        lost = lost_blocks(air, modes_of(trial, air, link.rank), link, trial.setup.seed)
        bits = np.mean([csi.bits for csi in _csis(trial, air, link.rank)])
        return {"bler": Ratio(lost, np.full_like(lost, air.timeline.snapshots.size)), "bits": np.full_like(lost, bits)}


class Throughput(_LinkScore):
    """The adaptive downlink. Each user's figure is multiplied by `link.users`, so that the mean is the cell's."""

    # The outer loop settles by replaying the run. On fewer reports it would learn each one's true SINR.
    fewest_reports = 8

    def measure(self, trial: "Trial", metrics: set[str]) -> dict[str, Samples]:
        from ..link.mac.throughput import Reports, deliver

        link, air = trial.setup.link, air_of(trial)
        ranks = range(1, link.rank + 1)
        if link.rank > 1 and trial.chain.reports == "precoders" and trial.chain.basis_period(link.rank) > 1:
            raise CsiloopError("precoders that reuse a basis cannot change rank; set link.rank = 1")
        reports = [Reports(modes_of(trial, air, rank), assumed_gains_of(trial, air, rank)) for rank in ranks]
        delivery = deliver(air, reports, link, trial.setup.seed)
        bits = np.array([[csi.bits for csi in _csis(trial, air, rank)] for rank in ranks])
        to_mbps = link.users * air.timeline.slots_per_s / 1e6
        return {
            "throughput_mbps": delivery.bits * to_mbps,
            "shannon_mbps": delivery.shannon_bits * to_mbps,
            "achieved_bler": Ratio(delivery.lost, delivery.blocks),
            "scheduled_users": delivery.blocks * link.users,
            "reported_rank": delivery.ranks.mean(axis=1),
            "bits": np.take_along_axis(bits, delivery.ranks - 1, axis=0).mean(axis=1),
        }


def air_of(trial: "Trial") -> "TrueChannel":
    from ..link.phy.true_channel import TrueChannel

    setup = trial.setup
    layout = Timeline.plan(setup, setup.link), setup.link.users, setup.link.prg_subcarriers(setup.carrier.width)
    return trial.for_system(("air", layout), lambda: TrueChannel(trial.channels, *layout))


def _csis(trial: "Trial", air: "TrueChannel", rank: int) -> list[Csi]:
    slots, period = air.timeline.reports, trial.chain.basis_period(rank)
    trial.prefetch(slots[::period], rank)
    return [trial.csi(slot, rank, slots[index - index % period]) for index, slot in enumerate(slots)]


def modes_of(trial: "Trial", air: "TrueChannel", rank: int) -> np.ndarray:
    """What the gNB makes of each report, [user, report, prg, mode, port]."""
    setup, by_rank, random = trial.setup, trial.chain.reports == "precoders", trial.setup.link.precoder == "random"

    def compute() -> np.ndarray:
        parts = []
        for slot, csi in zip(air.timeline.reports, _csis(trial, air, rank), strict=True):
            modes = gnb_modes(csi.held, trial.chain.subbands if by_rank else None, setup.link)
            parts.append(random_modes(modes, setup.seed, trial.channels.user_ids, slot) if random else modes)
        return np.stack(parts, axis=1)

    return trial.for_chain(("modes", air.timeline.reports, air.prg_subcarriers, by_rank and rank, random), compute)


def assumed_gains_of(trial: "Trial", air: "TrueChannel", rank: int) -> np.ndarray:
    """The basis of RI and CQI, [layer, layer, user, report, pilot].

    One rule serves every chain: the UE applies, to its own noisy pilots, the subband precoders that its bits decode
    to. For a report of the channel these are the eigenvectors of the decoded pilots.
    """
    from ..link.mac.cqi import assumed_gains

    chain, random = trial.chain, trial.setup.link.precoder == "random"

    def compute() -> np.ndarray:
        parts = []
        for index, (slot, csi) in enumerate(zip(air.timeline.reports, _csis(trial, air, rank), strict=True)):
            pilots = trial.sounding(slot).pilots
            if random:
                modes = modes_of(trial, air, rank)[
                    :, index, np.array(chain.grid.downlink) // air.prg_subcarriers, :rank
                ]
                precoders = unit_rows(modes).conj().transpose(0, 2, 3, 1)
            elif csi.precoders is not None:
                precoders = orthonormal_layers(csi.precoders)[..., chain.pilot_subbands]
            else:
                precoders = ue_precoders(pilots if chain.genie else csi.decoded, chain.grid, trial.setup.feedback, rank)
                precoders = precoders[..., chain.pilot_subbands]
            parts.append(assumed_gains(on_common_subcarriers(pilots, chain.grid), precoders))
        return np.stack(parts, axis=3)

    return trial.for_chain(("assumed gains", air.timeline.reports, rank, random and air.prg_subcarriers), compute)
