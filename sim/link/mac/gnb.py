"""The gNB's decisions in one slot: users, subbands, ranks, precoders and MCSs.

It is given each report and each ACK when it arrives, and has no other view of the channel.
"""

from typing import NamedTuple

import numpy as np

from ..phy.bler_tables import bler_table
from ..phy.precoding import precode
from ..settings import DMRS_PORTS, LinkSettings
from ..timeline import LEARNING_SLOTS, Timeline
from . import forecast, outer_loop
from .band import Band
from .held_csi import HeldCsi, Report, hold
from .rank_limit import RankLimit, first_limit, next_limit
from .scheduler import schedule

# Proportional fairness averages each user's rate over about this many slots.
FAIRNESS_SLOTS = 50
# How many deviations above its forecast the gNB aims in each of the first slots, to learn the most from their ACKs.
_PROBES = np.array([0, 0.8, -0.8, 0.4, -0.4, 1.2, -1.2, 0, 0.6, -0.6, 0.2, -0.2])


class Grant(NamedTuple):
    """One slot's blocks, at most one for each user.

    `ranks` [cell, subband, user] is 0 where a user is not served, and `precoders` is [cell, prg, layer, port]. The
    others are [cell, user]. `attempt` numbers a block's transmissions from 1, and is 0 for no block. `size` is the
    resource blocks times the layers of its first. `last` says that it will not be sent again.
    """

    ranks: np.ndarray
    precoders: np.ndarray
    attempt: np.ndarray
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
    reported: forecast.Reported | None = None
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
        self._forecaster = forecast.Forecaster.of(link, rx_antennas, whole_covariance)

    def first_state(self) -> GnbState:
        link, cells = self.link, self.cells
        belief, margin = outer_loop.first_belief(cells, link.users), outer_loop.first_margin(link.target_bler)
        return GnbState(0, belief, np.full(cells, margin), first_limit(cells, link.rank), np.zeros((cells, link.users)))

    def step(self, state: GnbState, report: Report | None, acks: np.ndarray | None) -> tuple[Grant, GnbState]:
        """The grant of the next slot.

        `report` comes in the first slot of each period. `acks` [cell, user] answer the grant of one round trip ago.
        """
        link, timeline, band = self.link, self.timeline, self.band
        previous = state.waiting[-1][0] if state.waiting else None
        due, (slot, belief, margin, limit, rates, held, reported, waiting) = self._learn(state, acks)
        age, probing = slot % timeline.use.slots, slot < LEARNING_SLOTS

        held = held if report is None else hold(report, held, band, link.rank)
        assert held is not None, "the first slot needs a report"
        if reported is None or age < held.modes.shape[2]:
            reported, previous = forecast.from_reports(held, age), None
        stale = forecast.staleness(held, (timeline.use.delay + age + 1) / (timeline.use.slots + 1))
        choices = self._forecaster.forecast(reported, stale, belief)
        if report is not None and link.rank > 1:
            limit = next_limit(limit, choices, held.ranks, band.shares, probing)

        # A block is sent again on the same subbands, with the layers that the gNB still has directions for.
        ranks = np.minimum(due.ranks, held.ranks[:, None])
        offered = np.minimum(held.ranks, limit.rank[:, None]) * (due.attempt == 0)
        if timeline.processes < timeline.round_trip:
            offered *= sum((grant.attempt > 0 for grant, _ in waiting), np.zeros_like(offered)) < timeline.processes
        weights = 1 / (rates + 1e-3 * rates.max(axis=1, keepdims=True) + 1e-9)
        sums = schedule(choices, weights, offered, ranks, band.shares)
        rates = rates + (sums[0] - rates) / min(slot + 1, FAIRNESS_SLOTS)

        size, means = band.resource_blocks @ ranks, sums[1:] / np.maximum(band.shares @ (ranks > 0), 1e-9)
        expected = self._forecaster.expectation(stale, belief, ranks.max(axis=1), means)
        sinr_db, deviation_db = outer_loop.expected_sinr_db(belief, expected)
        aim = _PROBES[(slot + 5 * np.arange(link.users)) % len(_PROBES)] if probing else -margin[:, None]
        mcs = outer_loop.choose_mcs(self._needed_db[size - 1], sinr_db + aim * deviation_db)
        again = due.attempt + 1, due.size, due.mcs
        attempt, size, mcs = np.where(due.attempt > 0, again, (size > 0, size, mcs))

        gains = forecast.precoding_gains(held.gains_db, stale, belief.mean)
        precoders = self._precoders(held, age, gains, ranks, previous)
        grant = Grant(ranks, precoders, attempt, size, mcs, (attempt >= link.harq_transmissions) | probing)
        return grant, GnbState(slot + 1, belief, margin, limit, rates, held, reported, (*waiting, (grant, expected)))

    def _learn(self, state: GnbState, acks: np.ndarray | None) -> tuple[Grant, GnbState]:
        """Takes in the ACKs. The grant is the one that they answer, cut to the blocks that are to be sent again."""
        belief, margin = outer_loop.one_slot_later(state.belief), state.margin
        if acks is None:
            none = np.zeros(state.rates.shape, int)
            ranks = np.repeat(none[:, None], len(self.band.shares), axis=1)
            return Grant(ranks, none, none, none, none, none), state._replace(belief=belief)
        grant, expected = state.waiting[0]
        answers = np.where(acks, 1, -1) * (grant.attempt == 1)
        belief = outer_loop.learn(belief, expected, self._needed_db[grant.size - 1, grant.mcs], answers)
        # The probes were not aimed at the target.
        if state.slot >= LEARNING_SLOTS + self.timeline.round_trip:
            margin = outer_loop.next_margin(margin, answers, grant.mcs, self.link.target_bler)
        again = ~acks & ~grant.last
        due = grant._replace(ranks=grant.ranks * again[:, None], attempt=grant.attempt * again)
        return due, state._replace(belief=belief, margin=margin, waiting=state.waiting[1:])

    def _precoders(
        self, held: HeldCsi, age: int, gains: np.ndarray, ranks: np.ndarray, before: Grant | None
    ) -> np.ndarray:
        """[cell, prg, layer, port]. PRGs that serve the same layers as in the grant `before` keep their precoders."""
        subbands, modes = self.band.prg_subbands, held.modes[:, :, min(age, held.modes.shape[2] - 1)]
        layers = min(self.link.users * self.link.rank, DMRS_PORTS)
        if before is None:
            changed = np.ones(ranks.shape[:2], bool)
            precoders = np.empty((len(ranks), len(subbands), layers, modes.shape[-1]), np.complex64)
        else:
            changed, precoders = (ranks != before.ranks).any(axis=2), before.precoders.copy()
        cell, prg = np.nonzero(changed[:, subbands])
        inputs = modes[cell, :, prg], gains[cell, subbands[prg]], ranks[cell, subbands[prg]]
        precoders[cell, prg] = precode(self.link.precoder, *inputs, layers, self.whole_covariance)
        return precoders
