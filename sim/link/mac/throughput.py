"""The adaptive downlink: reports in, delivered bits out.

An *occasion* is one group of users under one report. The gNB runs a separate outer loop for each limit on the number
of users served together, and keeps for each group the limit under which the most bits were acknowledged.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.seeding import stream
from ..phy.bler_tables import bler_table
from ..phy.pdsch import send_slot, slot_sinrs
from ..phy.precoding import precode, scale_modes
from ..phy.shannon import shannon_rate
from ..phy.transport import MCS_COUNT
from ..phy.true_channel import TrueChannel
from ..settings import LinkSettings
from .cqi import report_quality, reported_gains
from .outer_loop import TRANSMISSIONS, choose_mcs, next_offset, settled_choices
from .scheduler import Schedule, greedy_schedules

# With the LDPC chain, each outer loop starts from the tables' offset, and settles for this many slots more.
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
class _Transmissions:
    """What is sent under one limit on the users served, and the BLER that each MCS would have.

    Arrays begin [group, report]. A place is a position in the schedule.
    """

    precoders: np.ndarray  # [..., prg, place, layer, port]
    users: np.ndarray  # [..., place]
    ranks: np.ndarray  # [..., place]
    noise_vars: np.ndarray  # [..., place]
    margins_db: np.ndarray  # [..., place, mcs]
    payload_bits: np.ndarray  # [..., place, mcs]
    blers: np.ndarray  # [..., place, slot, mcs]
    shannon_bits: np.ndarray  # [..., place]


def deliver(true_channel: TrueChannel, reports: Sequence[Reports], link: LinkSettings, seed: int) -> Delivery:
    """Serves every group of `true_channel` from its `reports` at ranks 1 to `link.rank`."""
    groups, users = true_channel.user_ids.shape
    elements, count = true_channel.timeline.data_elements, len(true_channel.timeline.reports)
    ranks, cqis = report_quality([report.assumed_gains for report in reports], link.snr_db, elements)
    modes = np.zeros_like(reports[-1].modes)
    for rank, report in enumerate(reports, 1):
        modes[ranks == rank, :, : report.modes.shape[3]] = report.modes[ranks == rank]

    def by_occasion(x: np.ndarray) -> np.ndarray:
        return x.reshape(groups, users, *x.shape[1:]).swapaxes(1, 2).reshape(groups * count, users, *x.shape[2:])

    gains = by_occasion(reported_gains(ranks, cqis, elements))
    modes = scale_modes(by_occasion(modes), by_occasion(ranks), gains[..., None])
    schedules = greedy_schedules(modes, by_occasion(ranks), gains, np.tile(np.arange(count) % users, groups))
    by_limit = [_transmissions(true_channel, modes, schedule, link) for schedule in schedules]

    totals = np.empty((4, groups, users))
    for group, user_ids in enumerate(true_channel.user_ids):
        draws = [stream(seed, "acknowledgements", user_id).random(2 * TRANSMISSIONS) for user_id in user_ids]
        outcomes = [_count_with_tables(sent, group, draws, link) for sent in by_limit]
        best = np.argmax([sums[0].sum() for sums, _ in outcomes])
        totals[:, group], offsets_db = outcomes[best]
        if link.decoding == "ldpc":
            totals[:3, group] = _count_with_ldpc(true_channel, by_limit[best], group, offsets_db, link, seed)
    bits, blocks, lost, shannon_bits = totals.reshape(4, -1) / true_channel.timeline.snapshots.size
    return Delivery(bits, blocks, lost, shannon_bits, ranks)


def _transmissions(
    true_channel: TrueChannel, modes: np.ndarray, schedule: Schedule, link: LinkSettings
) -> _Transmissions:
    users, ranks, sinr_db = schedule
    occasions, elements = np.arange(len(users))[:, None], true_channel.timeline.data_elements

    def by_group(x: np.ndarray) -> np.ndarray:
        return x.reshape(len(true_channel.user_ids), -1, *x.shape[1:])

    precoders = by_group(precode(link.precoder, modes[occasions, users], ranks, link.rank))
    noise_vars = true_channel.noise_vars(precoders, link.snr_db).reshape(len(users), -1)[occasions, users]
    sinrs = slot_sinrs(true_channel.on_table_tones(precoders)[occasions, users], noise_vars, link)
    margins_db, payload_bits = np.zeros((2, *users.shape, MCS_COUNT))
    blers = np.zeros((*sinrs.shape[1:4], MCS_COUNT))
    for rank in range(1, link.rank + 1):
        table, some = bler_table(rank * elements), ranks == rank
        margins_db[some] = sinr_db[some][:, None] - table.needed_db(link.target_bler)
        payload_bits[some] = table.sizes.payload_bits
        blers[some] = table.bler(np.concatenate(list(sinrs[:rank, some]), axis=-1))
    shannon_bits = elements * shannon_rate(sinrs).mean(axis=-1).sum(axis=(0, -1))
    return _Transmissions(
        precoders, *map(by_group, (users, ranks, noise_vars, margins_db, payload_bits, blers, shannon_bits))
    )


def _count_with_tables(
    sent: _Transmissions, group: int, draws: Sequence[np.ndarray], link: LinkSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Sums of `Delivery`'s first four fields, [4, user], and the settled offsets [user]."""
    sums, offsets_db = np.zeros((4, len(draws))), np.zeros(len(draws))
    for user, numbers in enumerate(draws):
        served = (sent.users[group] == user) & (sent.ranks[group] > 0)
        if served.any():
            blers = sent.blers[group][served]
            shares, offsets_db[user] = settled_choices(sent.margins_db[group][served], blers, numbers, link.target_bler)
            bits = (shares * (1 - blers) * sent.payload_bits[group][served][:, None]).sum()
            sums[:, user] = bits, shares.sum(), (shares * blers).sum(), sent.shannon_bits[group][served].sum()
    return sums, offsets_db


def _count_with_ldpc(
    true_channel: TrueChannel, sent: _Transmissions, group: int, offsets_db: np.ndarray, link: LinkSettings, seed: int
) -> np.ndarray:
    """Sums of `Delivery`'s first three fields, [3, user], with every ACK from the decoder."""
    snapshots = true_channel.timeline.snapshots
    passes, sums = -(-_LDPC_SETTLING_SLOTS // snapshots.size), np.zeros((3, true_channel.users))
    rngs = [stream(seed, "pdsch", user_id) for user_id in true_channel.user_ids[group]]
    for replay in range(2 * passes):
        for report in range(len(snapshots)):
            places = np.flatnonzero(sent.ranks[group, report])
            at = group, report, places
            users, own_rngs = sent.users[at], [rngs[user] for user in sent.users[at]]
            for arrived in true_channel.on_all_subcarriers(sent.precoders, group, report)[:, users][:, :, :, places]:
                mcs = list(map(choose_mcs, sent.margins_db[at], offsets_db[users]))
                decoded = send_slot(arrived, sent.ranks[at], mcs, sent.noise_vars[at], link, own_rngs)
                offsets_db[users] = [
                    next_offset(*state, link.target_bler) for state in zip(offsets_db[users], decoded, strict=True)
                ]
                if replay >= passes:
                    sums[:, users] += [decoded * sent.payload_bits[*at, mcs], np.ones(len(users)), ~decoded]
    return sums / passes
