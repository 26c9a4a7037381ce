"""The adaptive downlink: reports in, delivered bits out.

An *occasion* is one group of users under one report. The gNB runs a separate outer loop for each limit on the number
of users served together, and keeps for each group the limit under which the most bits were acknowledged.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.seeding import stream
from .air import Air
from .cqi import report_quality, reported_gains
from .outer_loop import TRANSMISSIONS, choose_mcs, next_offset, settled_choices
from .pdsch import send_slot, slot_sinrs
from .precoding import precode, scale_modes
from .scheduler import Schedule, greedy_schedules
from .settings import LinkSettings
from .tables import bler_table
from .transport import MCS_COUNT

# With the LDPC chain, each outer loop goes on from where the tables left it for this many slots before any count.
_LDPC_SETTLING_SLOTS = 40


class Reports(NamedTuple):
    """One rank's reports: `modes` [user, report, prg, mode, port] at the gNB, and `assumed_gains`
    [layer, layer, user, report, pilot] at the UE."""

    modes: np.ndarray
    assumed_gains: np.ndarray


class Delivery(NamedTuple):
    """Means per slot, [user]: payload `bits` decoded, `blocks` sent and `lost`, and Shannon's limit on the same SINRs.

    `ranks` [user, report] are the reported ones.
    """

    bits: np.ndarray
    blocks: np.ndarray
    lost: np.ndarray
    shannon_bits: np.ndarray
    ranks: np.ndarray


@dataclass
class _Plan:
    """One limit on the users served. Arrays begin [group, report]; a place is a position in the schedule."""

    precoders: np.ndarray  # [..., prg, place, layer, port]
    users: np.ndarray  # [..., place]
    ranks: np.ndarray  # [..., place]
    noise_vars: np.ndarray  # [..., place]
    margins_db: np.ndarray  # [..., place, mcs]
    payload_bits: np.ndarray  # [..., place, mcs]
    blers: np.ndarray  # [..., place, slot, mcs]
    shannon_bits: np.ndarray  # [..., place]


def deliver(air: Air, reports: Sequence[Reports], link: LinkSettings, seed: int) -> Delivery:
    """Serves every group of `air` from its `reports` at ranks 1 to `link.rank`."""
    groups, users = air.user_ids.shape
    elements, count = air.timeline.elements, len(air.timeline.reports)
    ranks, cqis = report_quality([report.assumed_gains for report in reports], link.snr_db, elements)
    modes = np.zeros_like(reports[-1].modes)
    for rank, report in enumerate(reports, 1):
        modes[ranks == rank, :, : report.modes.shape[3]] = report.modes[ranks == rank]

    def by_occasion(x: np.ndarray) -> np.ndarray:
        return x.reshape(groups, users, *x.shape[1:]).swapaxes(1, 2).reshape(groups * count, users, *x.shape[2:])

    gains = by_occasion(reported_gains(ranks, cqis, elements))
    modes = scale_modes(by_occasion(modes), by_occasion(ranks), gains[..., None])
    schedules = greedy_schedules(modes, by_occasion(ranks), gains, np.tile(np.arange(count) % users, groups))
    plans = [_plan(air, modes, schedule, link) for schedule in schedules]

    totals = np.empty((4, groups, users))
    for group, user_ids in enumerate(air.user_ids):
        draws = [stream(seed, "acknowledgements", user_id).random(2 * TRANSMISSIONS) for user_id in user_ids]
        outcomes = [_by_tables(plan, group, draws, link) for plan in plans]
        best = np.argmax([sums[0].sum() for sums, _ in outcomes])
        totals[:, group], offsets_db = outcomes[best]
        if link.decoding == "ldpc":
            totals[:3, group] = _by_ldpc(air, plans[best], group, offsets_db, link, seed)
    bits, blocks, lost, shannon_bits = totals.reshape(4, -1) / air.timeline.slots.size
    return Delivery(bits, blocks, lost, shannon_bits, ranks)


def _plan(air: Air, modes: np.ndarray, schedule: Schedule, link: LinkSettings) -> _Plan:
    users, ranks, sinr_db = schedule
    occasions, elements = np.arange(len(users))[:, None], air.timeline.elements

    def by_group(x: np.ndarray) -> np.ndarray:
        return x.reshape(len(air.user_ids), -1, *x.shape[1:])

    precoders = by_group(precode(link.precoder, modes[occasions, users], ranks, link.rank))
    noise_vars = air.noise_vars(precoders, link.snr_db).reshape(len(users), -1)[occasions, users]
    sinrs = slot_sinrs(air.on_table_tones(precoders)[occasions, users], noise_vars, link)
    margins_db, payload_bits = np.zeros((2, *users.shape, MCS_COUNT))
    blers = np.zeros((*sinrs.shape[1:4], MCS_COUNT))
    for rank in range(1, link.rank + 1):
        table, some = bler_table(rank * elements), ranks == rank
        margins_db[some] = sinr_db[some][:, None] - table.needed_db(link.target_bler)
        payload_bits[some] = table.sizes.payload_bits
        blers[some] = table.bler(np.concatenate(list(sinrs[:rank, some]), axis=-1))
    shannon_bits = elements * np.log2(1 + sinrs).mean(axis=-1).sum(axis=(0, -1))
    return _Plan(precoders, *map(by_group, (users, ranks, noise_vars, margins_db, payload_bits, blers, shannon_bits)))


def _by_tables(
    plan: _Plan, group: int, draws: Sequence[np.ndarray], link: LinkSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Sums of `Delivery`'s first four fields, [4, user], and the settled offsets [user]."""
    sums, offsets_db = np.zeros((4, len(draws))), np.zeros(len(draws))
    for user, numbers in enumerate(draws):
        served = (plan.users[group] == user) & (plan.ranks[group] > 0)
        if served.any():
            blers = plan.blers[group][served]
            shares, offsets_db[user] = settled_choices(plan.margins_db[group][served], blers, numbers, link.target_bler)
            bits = (shares * (1 - blers) * plan.payload_bits[group][served][:, None]).sum()
            sums[:, user] = bits, shares.sum(), (shares * blers).sum(), plan.shannon_bits[group][served].sum()
    return sums, offsets_db


def _by_ldpc(air: Air, plan: _Plan, group: int, offsets_db: np.ndarray, link: LinkSettings, seed: int) -> np.ndarray:
    """Sums of `Delivery`'s first three fields, [3, user], with every ACK from the decoder."""
    slots = air.timeline.slots
    passes, sums = -(-_LDPC_SETTLING_SLOTS // slots.size), np.zeros((3, air.users))
    rngs = [stream(seed, "pdsch", user_id) for user_id in air.user_ids[group]]
    for replay in range(2 * passes):
        for report in range(len(slots)):
            places = np.flatnonzero(plan.ranks[group, report])
            at = group, report, places
            users, own_rngs = plan.users[at], [rngs[user] for user in plan.users[at]]
            for arrived in air.on_all_tones(plan.precoders, group, report)[:, users][:, :, :, places]:
                mcs = list(map(choose_mcs, plan.margins_db[at], offsets_db[users]))
                decoded = send_slot(arrived, plan.ranks[at], mcs, plan.noise_vars[at], link, own_rngs)
                offsets_db[users] = [
                    next_offset(*state, link.target_bler) for state in zip(offsets_db[users], decoded, strict=True)
                ]
                if replay >= passes:
                    sums[:, users] += [decoded * plan.payload_bits[*at, mcs], np.ones(len(users)), ~decoded]
    return sums / passes
