"""The adaptive downlink: what it may know and when, HARQ, and its limits on rank and users."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from csiloop.sim.channels.source import open_channels
from csiloop.sim.link.mac.downlink import Downlink
from csiloop.sim.link.mac.throughput import deliver
from csiloop.sim.link.phy.dmrs import assign_ports
from csiloop.sim.link.phy.true_channel import TrueChannel
from csiloop.sim.loop.run import LoopRun
from csiloop.sim.scores.downlink import Throughput
from csiloop.sim.scores.setup import Setup


@functools.cache
def loop_run(codec, users, slots, speed_kmh, antennas):
    channel = {"users": users, "slots": slots, "speed_kmh": speed_kmh}
    setup = Setup(channel=channel, carrier={"resource_blocks": 26}, ue={"antennas": antennas}, codec={"name": codec})
    return setup, LoopRun(setup, open_channels(setup)[:users])


def downlink(channels=("etype2", 8, 54, 30, 2), change=lambda *inputs: inputs, sinr_db=10, reports=slice(None), **link):
    """`change` takes and returns the channels and the feedback."""
    setup, run = loop_run(*channels)
    link = type(setup.link)(**{"users": 4, "rank": 2, "warm_up_ms": 20} | link)
    score = Throughput.of(setup.model_copy(update={"link": link}))
    channels, feedback = change(run.channels, score.feedback(run))
    feedback = feedback._replace(
        modes=[modes[:, reports] for modes in feedback.modes],
        assumed_gains=[gains[:, :, :, reports] for gains in feedback.assumed_gains],
    )
    timeline = replace(score.timeline, reports=score.timeline.reports[reports])
    true_channel = TrueChannel(channels, timeline, link.users, link.prg_subcarriers(312))
    return Downlink(true_channel, feedback, np.broadcast_to(sinr_db, len(channels)).astype(float), link, 1)


def history(link):
    state, slots = link.first_state(), []
    for _ in range(link.timeline.snapshots.size):
        slot, state = link.step(state)
        slots.append(slot)
    return slots


def first_difference(ours, theirs, part):
    pairs = enumerate(zip(map(part, ours), map(part, theirs), strict=True))
    return next((slot for slot, (a, b) in pairs if not all(map(np.array_equal, a, b))), None)


def cell_bits(link):
    return link.gnb.link.users * deliver(link)[0].bits[:, link.timeline.warm_up :].mean()


@pytest.fixture(scope="module")
def usual():
    return history(downlink())


def test_the_gnb_learns_of_a_fade_one_round_trip_later(usual):
    def fade_from_slot_26(channels, feedback):
        gains = channels.downlink.gains * np.where(np.arange(54) < 4 + 26, 1, 0.1).astype("f")[:, None, None, None]
        return replace(channels, downlink=channels.downlink._replace(gains=gains)), feedback

    faded = history(downlink(change=fade_from_slot_26))
    assert first_difference(usual, faded, lambda slot: [slot.reception.decoded]) == 26
    assert first_difference(usual, faded, lambda slot: slot.grant) == 26 + 8


@pytest.mark.parametrize("part", ["modes", "assumed_gains"])
def test_a_report_changes_nothing_before_it_arrives(usual, part):
    def change_from_report_6(channels, feedback):
        axis = 1 if part == "modes" else 3
        changed = [np.take(x, [0, 1, 2, 3, 4, 5, 0, 0, 0, 0], axis=axis) for x in getattr(feedback, part)]
        return channels, feedback._replace(**{part: changed})

    assert first_difference(usual, history(downlink(change=change_from_report_6)), lambda slot: slot.grant) == 30


def test_a_shorter_run_is_the_start_of_a_longer_one(usual):
    assert first_difference(usual[:40], history(downlink(reports=slice(8))), lambda slot: slot.grant) is None


def test_a_step_leaves_its_state_as_it_was(usual):
    link = downlink()
    state, again = link.first_state(), []
    for _ in usual:
        link.step(state)
        slot, state = link.step(state)
        again.append(slot)
    assert first_difference(usual, again, lambda slot: slot.grant) is None


def test_a_lost_report_brings_no_rank_or_cqi():
    def lose(scale, channels, feedback):
        arrived = np.ones((8, 10), bool)
        arrived[:, 6] = arrived[0, :3] = False
        gains = [gain * np.where(arrived, 1, scale).astype("f")[..., None] for gain in feedback.assumed_gains]
        return channels, feedback._replace(arrived=arrived, assumed_gains=gains)

    ours, theirs = (history(downlink(change=functools.partial(lose, scale))) for scale in (1, 1e-3))
    assert first_difference(ours, theirs, lambda slot: slot.grant) is None
    assert [slot.grant.attempt[0, 0] > 0 for slot in ours].index(True) == 15


def test_the_gnb_reads_only_the_report_of_the_rank_that_was_chosen(usual):
    ranks = np.stack([slot.reported_ranks for slot in usual[::5]], axis=1)

    def spoil_the_others(channels, feedback):
        kept = [(ranks == rank)[..., None, None, None, None] for rank in (1, 2)]
        return channels, feedback._replace(modes=list(map(np.where, kept, feedback.modes, [np.float32("nan")] * 2)))

    assert set(ranks.flat) == {1, 2}
    assert first_difference(usual, history(downlink(change=spoil_the_others)), lambda slot: slot.grant) is None


def test_each_slot_uses_the_directions_that_were_predicted_for_it():
    def blank_the_last_slot(channels, feedback):
        blanks = np.array([1, 1, 1, 1, 0], "f")[:, None, None, None]
        return channels, feedback._replace(modes=[modes * blanks for modes in feedback.modes])

    powers = [np.abs(slot.grant.precoders).max() for slot in history(downlink(change=blank_the_last_slot))]
    assert (np.reshape(powers, (-1, 5)) > 0).sum(axis=0).tolist() == [10, 10, 10, 10, 0]


def test_grants_are_legal():
    slots = history(downlink(("etype2", 12, 44, 3, 4), users=12, rank=4, sinr_db=np.linspace(-5, 35, 12)))
    for grant in (slot.grant for slot in slots):
        assert all(assign_ports(tuple(filter(None, ranks))) for ranks in grant.ranks[0].tolist())
        assert ((grant.ranks == 0) | (grant.ranks == grant.ranks.max(axis=1, keepdims=True))).all()
        np.testing.assert_allclose((np.abs(grant.precoders) ** 2).sum(axis=(2, 3)), 1, rtol=1e-4)
    assert any(len(np.unique(slot.grant.ranks[0], axis=0)) > 3 for slot in slots)
    assert min(sum((slot.grant.ranks[0] > 0).mean(axis=0) for slot in slots[20:]) / 20) > 0.05


def test_a_lost_block_is_sent_again_one_round_trip_later_and_not_too_often():
    slots, retransmitted = history(downlink(sinr_db=-24, harq_transmissions=3)), 0
    for (before, reception, _), (grant, _, _) in zip(slots[12:], slots[20:], strict=False):
        again = (before.attempt > 0) & (before.attempt < 3) & ~reception.decoded
        np.testing.assert_array_equal(grant.attempt > 1, again)
        np.testing.assert_array_equal((grant.attempt - 1)[again], before.attempt[again])
        np.testing.assert_array_equal(grant.mcs[again], before.mcs[again])
        np.testing.assert_array_equal(grant.ranks * again[:, None] > 0, before.ranks * again[:, None] > 0)
        retransmitted += (grant.attempt == 3).sum()
    assert retransmitted > 5


def test_too_few_processes_leave_slots_empty():
    assert deliver(downlink(users=1, harq_processes=3))[0].band[:, 8:48].mean() == pytest.approx(3 / 8)


@pytest.mark.parametrize("decoding", ["tables", "ldpc"])
def test_combining_delivers_below_the_lowest_mcs_whatever_is_in_flight(decoding):
    # Every block takes two transmissions or more, so slots of first ones and of retransmissions take turns.
    link = {"channels": ("perfect", 2, 64, 0, 1), "users": 1, "rank": 1, "sinr_db": -22.5, "decoding": decoding}
    delivery, _ = deliver(downlink(**link))
    assert delivery.first_lost.sum() == delivery.first.sum() and not delivery.dropped[:, 20:].any()
    by_length = [cell_bits(downlink(**link, reports=slice(reports))) for reports in (8, 9, 12)]
    assert by_length == pytest.approx([by_length[-1]] * 3, rel=0.02) and by_length[-1] > 0
    assert cell_bits(downlink(**link, harq_transmissions=1)) == 0


def test_the_tables_lose_what_the_decoder_loses_to_a_poor_channel_estimate():
    link = {"channels": ("etype2", 8, 54, 30, 2), "users": 1, "rank": 1, "sinr_db": -19}
    assert cell_bits(downlink(**link)) == pytest.approx(cell_bits(downlink(**link, decoding="ldpc")), rel=0.05)


def test_subband_cqi_pays_where_users_take_turns():
    link = {"channels": ("type1", 16, 84, 3, 1), "users": 8, "rank": 1, "sinr_db": 0}
    assert cell_bits(downlink(**link)) > 1.02 * cell_bits(downlink(**link, cqi="wideband"))


@pytest.mark.parametrize("codec", ["etype2", "perfect"])
def test_a_higher_limit_on_rank_or_users_costs_no_more_than_2_per_cent(codec):
    link = {"channels": (codec, 24, 84, 3, 4), "sinr_db": 20, "precoder": "slnr", "warm_up_ms": None}
    one, two, four = (cell_bits(downlink(**link, rank=rank)) for rank in (1, 2, 4))
    assert two > (1.15 if codec == "perfect" else 0.98) * one and four > 0.98 * two
    assert four > 0.98 * cell_bits(downlink(**link, rank=4, users=1))


def test_stale_or_coarse_reports_get_fewer_layers():
    def layers(codec, speed_kmh):
        return deliver(downlink((codec, 16, 84, speed_kmh, 1), users=8, rank=1, sinr_db=15))[0].layers[:, 20:].mean()

    fresh = layers("perfect", 3)
    assert layers("type1", 3) < 0.7 * fresh and layers("perfect", 30) < 0.5 * fresh
