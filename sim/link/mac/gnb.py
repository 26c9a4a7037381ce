"""The gNB's decisions in one slot: users, subbands, ranks, precoders and MCSs.

It is given each report and each ACK when it arrives, and has no other view of the channel.
"""

from typing import NamedTuple

import numpy as np

from ..phy.bler_tables import bler_table
from ..settings import DMRS_PORTS, LinkSettings
from ..timeline import LEARNING_SLOTS, Timeline
from . import forecast, outer_loop
from .band import Band
from .held_csi import HeldCsi, Report, hold
from .rank_limit import RankLimit, first_limit, next_limit
from .scheduler import schedule
from .transmit import slot_precoders

# Proportional fairness averages each user's rate over about this many slots.
FAIRNESS_SLOTS = 50
# How many deviations above its forecast the gNB aims in each of the first slots, to learn the most from their ACKs.
_PROBES = np.array([0, 0.8, -0.8, 0.4, -0.4, 1.2, -1.2, 0, 0.6, -0.6, 0.2, -0.2])


class Grant(NamedTuple):
    """One slot's blocks, at most one for each user.

    `ranks` [cell, subband, user] is 0 where a user is not served, and `precoders` is [cell, prg, layer, port]. The
    others are [cell, user]. `count` numbers a block's transmissions from 1, and is 0 for no block. `size` is the
    resource blocks times the layers of its first. `last` says that it will not be sent again.
    """

    ranks: np.ndarray
    precoders: np.ndarray
    count: np.ndarray
    size: np.ndarray
    mcs: np.ndarray
    last: np.ndarray


class GnbState(NamedTuple):
    """All that the gNBs remember.

    `margin` [cell] is by how many deviations an MCS stays below its expected SINR. `rates` [cell, user] are the users'
    recent rates. `waiting` are the grants whose ACKs are still to come, oldest first, each with its expectation.
    """

    slot: int
    belief: outer_loop.Belief
    margin: np.ndarray
    limit: RankLimit
    rates: np.ndarray
    held: HeldCsi | None = None
    gram: np.ndarray | None = None
    waiting: tuple[tuple[Grant, outer_loop.Expectation], ...] = ()


class Gnb:
    """The gNBs of some `cells`, which share nothing.

    With `whole_covariance` the reports hold the channel, and otherwise only precoders.
    """

    def __init__(
        self, link: LinkSettings, timeline: Timeline, cells: int, rx_antennas: int, whole_covariance: bool
    ) -> None:
        self.link, self.timeline, self.band = link, timeline, Band.of(link, timeline.subcarriers)
        self.cells, self.whole_covariance = cells, whole_covariance
        blocks = int(self.band.resource_blocks.sum())
        per_block = timeline.data_elements // blocks
        # The symbols of a block of size 1, 2 and so on.
        self.symbols = range(per_block, per_block * blocks * link.rank + 1, per_block)
        self._needed_db = bler_table(self.symbols).needed_db(0.5)
        self._forecaster = forecast.Forecaster(link, rx_antennas, whole_covariance)

    def first_state(self) -> GnbState:
        shape = self.cells, self.link.users
        belief, margin = (
            outer_loop.first_belief(*shape),
            np.full(shape[0], outer_loop.first_margin(self.link.target_bler)),
        )
        return GnbState(0, belief, margin, first_limit(shape[0], self.link.rank), np.zeros(shape))

    def step(self, state: GnbState, report: Report | None, acks: np.ndarray | None) -> tuple[Grant, GnbState]:
        """The grant of the next slot.

        `report` comes in the first slot of each period. `acks` [cell, user] answer the grant of one round trip ago.
        """
        slot, belief, margin, limit, rates, held, gram, waiting = state
        link, timeline, band = self.link, self.timeline, self.band
        belief, age = outer_loop.one_slot_later(belief), slot % timeline.reports.step
        probing = slot < LEARNING_SLOTS
        if report is not None:
            held = hold(report, held, band)
        assert held is not None, "the first slot needs a report"
        has_new_modes = age < held.modes.shape[2]
        if has_new_modes or gram is None:
            gram = forecast.gram_matrix(held, band, age, link.rank)

        ranks = np.zeros((len(rates), len(band.resource_blocks), link.users), int)
        answered, again = None, np.zeros(rates.shape, bool)
        if acks is not None:
            (answered, expected), waiting = waiting[0], waiting[1:]
            answers = np.where(acks, 1, -1) * (answered.count == 1)
            belief = outer_loop.learn(belief, expected, self._needed_db[answered.size - 1, answered.mcs], answers)
            if slot >= LEARNING_SLOTS + timeline.round_trip:
                margin = outer_loop.next_margin(margin, answers, answered.mcs, link.target_bler)
            again = (answered.count > 0) & ~acks & ~answered.last
            # A block is sent again on the same subbands, with the layers that the gNB still has directions for.
            ranks = np.minimum(answered.ranks, (held.ranks * again)[:, None])

        stale = forecast.staleness(held, (timeline.delay + age + 1) / (timeline.reports.step + 1))
        cells = self._forecaster.forecasts(held, gram, stale, belief)
        weights = 1 / (rates + 1e-3 * rates.max(axis=1, keepdims=True) + 1e-9)
        if report is not None and link.rank > 1:
            limit = next_limit(limit, cells, held.ranks, band.shares, probing)
        offered = np.minimum(held.ranks, limit.rank[:, None]) * ~again
        if timeline.processes < timeline.round_trip:
            offered *= sum((grant.count > 0 for grant, _ in waiting), np.zeros_like(offered)) < timeline.processes
        sums = np.stack(
            [schedule(*of_cell, band.shares) for of_cell in zip(cells, weights, offered, ranks, strict=True)], 1
        )
        rates = rates + (sums[0] - rates) / min(slot + 1, FAIRNESS_SLOTS)

        size, rank = band.resource_blocks @ ranks, ranks.max(axis=1)
        expected = self._forecaster.expectation(
            stale, belief, rank, sums[1:] / np.maximum(band.shares @ (ranks > 0), 1e-9)
        )
        sinr_db, deviation_db = outer_loop.expected_sinr_db(belief, expected)
        probes = _PROBES[(slot + 5 * np.arange(link.users)) % len(_PROBES)]
        aim = probes if probing else -margin[:, None]
        count, mcs = np.minimum(size, 1), outer_loop.choose_mcs(self._needed_db[size - 1], sinr_db + aim * deviation_db)
        if answered is not None:
            kept = answered.count + 1, answered.size, answered.mcs
            count, size, mcs = np.where(again, kept, (count, size, mcs))

        before = None if has_new_modes or not state.waiting else state.waiting[-1][0]
        precoders = self._precoders(held, age, forecast.precoding_gains(held, stale, belief), ranks, before)
        grant = Grant(ranks, precoders, count, size, mcs, (count >= link.harq_transmissions) | probing)
        return grant, GnbState(slot + 1, belief, margin, limit, rates, held, gram, (*waiting, (grant, expected)))

    def _precoders(
        self, held: HeldCsi, age: int, gains: np.ndarray, ranks: np.ndarray, before: Grant | None
    ) -> np.ndarray:
        """[cell, prg, layer, port]. PRGs that serve the same layers as in the grant `before` keep their precoders."""
        subbands, modes = self.band.prg_subbands, held.modes[:, :, min(age, held.modes.shape[2] - 1)]
        if before is None:
            changed = np.ones(ranks.shape[:2], bool)
            precoders = np.empty((len(ranks), len(subbands), DMRS_PORTS, modes.shape[-1]), np.complex64)
        else:
            changed, precoders = (ranks != before.ranks).any(axis=2), before.precoders.copy()
        cell, prg = np.nonzero(changed[:, subbands])
        inputs = modes[cell, :, prg], gains[cell, :, subbands[prg]], ranks[cell, subbands[prg]]
        precoders[cell, prg] = slot_precoders(*inputs, self.link, self.whole_covariance)
        return precoders
