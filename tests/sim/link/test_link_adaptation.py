"""RI and CQI, the scheduler, the outer loop and the timeline."""

import numpy as np
import pytest
from sionna.sys import PFSchedulerSUMIMO

from csiloop.components import CsiloopError
from csiloop.sim.core.seeding import complex_normal
from csiloop.sim.link.mac import outer_loop
from csiloop.sim.link.mac.band import Band
from csiloop.sim.link.mac.cqi import assumed_gains, choose_rank, measure_cqis, power_offsets_db, reported_gains_db
from csiloop.sim.link.mac.gnb import FAIRNESS_SLOTS
from csiloop.sim.link.mac.scheduler import Forecast, schedule
from csiloop.sim.link.phy.bler_tables import bler_table
from csiloop.sim.link.settings import LinkSettings
from csiloop.sim.link.timeline import Timeline
from csiloop.sim.signals.settings import System

ELEMENTS = 6240


def cqis(snrs_db, subbands):
    """The subband CQIs of one layer whose pilots have these SNRs and lie in these subbands."""
    gain = (10 ** (np.array(snrs_db) / 10)).astype(np.complex64).reshape(1, 1, 1, -1)
    return measure_cqis(gain, np.zeros(1), ELEMENTS, np.equal.outer(range(max(subbands) + 1), subbands))[0].tolist()


def test_cqi_is_the_highest_that_loses_a_tenth_at_most():
    # CQI 7 is 64QAM at rate 466/1024, which is MCS 11.
    edge_db = bler_table(ELEMENTS).needed_db(0.1)[11]
    assert [cqis([snr_db], [0])[0] for snr_db in (-20, edge_db - 0.01, edge_db + 0.01, 40)] == [0, 6, 7, 15]
    assert reported_gains_db(np.array([1]), np.array([[7]]), ELEMENTS).item() == pytest.approx(edge_db + 1)


def test_cqi_follows_the_effective_sinr_of_a_selective_channel():
    table = bler_table(ELEMENTS)
    for snrs_db in np.random.default_rng(0).normal(np.arange(0, 28, 2)[:, None], 4, (14, 20)):
        decodable = (table.bler(10 ** (snrs_db.astype("f") / 10)) <= 0.1)[1::2]
        assert cqis(snrs_db, [0] * 20) == [2 + np.flatnonzero(decodable).max()]


def test_a_subbands_cqi_lies_between_one_below_and_two_above_the_wideband_cqi():
    snrs_db = bler_table(ELEMENTS).needed_db(0.1)[11] + np.array([*[1] * 60, -9, 3, 5, 15])
    # Subband 1 has no pilot.
    assert cqis(snrs_db, [*[0] * 60, 2, 3, 4, 5]) == [7, 7, 6, 8, 9, 9]


@pytest.mark.parametrize(
    ("blocks", "sizes"), [(23, [23]), (26, [4] * 6 + [2]), (106, [8] * 13 + [2]), (160, [16] * 10)]
)
def test_subbands_are_those_of_ts_38214(blocks, sizes):
    assert Band.of(LinkSettings(), 12 * blocks).resource_blocks.tolist() == sizes
    assert Band.of(LinkSettings(cqi="wideband"), 12 * blocks).resource_blocks.tolist() == [blocks]


@pytest.mark.parametrize(
    ("strengths", "allowed", "rank"),
    [([1, 1e-4, 0, 0], 4, 1), ([1, 1, 1e-4, 0], 4, 2), ([1] * 4, 4, 4), ([1] * 4, 3, 3)],
)
def test_rank_follows_the_channel_within_the_restriction(strengths, allowed, rank):
    pilots = np.diag(np.sqrt(strengths)).astype(np.complex64)[None, :, :, None]
    gains = [assumed_gains(pilots, np.eye(layers, 4, dtype=np.complex64)[None, :, :, None]) for layers in range(1, 5)]
    assert choose_rank(gains, np.array([20.0]), ELEMENTS, np.array([allowed])).item() == rank


@pytest.mark.parametrize("sinr_db", [-25.0, -10.0, 35.0])
def test_the_power_offset_keeps_the_cqi_in_range(sinr_db):
    offset_db = power_offsets_db(np.array([sinr_db]), np.array([1]), 32, 1).item()
    (cqi,) = cqis([sinr_db + 15 - offset_db], [0])
    read_db = reported_gains_db(np.array([1]), np.array([[cqi]]), ELEMENTS).item() + offset_db
    assert 0 < cqi < 15 and read_db == pytest.approx(sinr_db + 15, abs=1.2)


def scheduled(directions, ranks, gains=100.0, leakage=0.0, weights=None, fixed=None):
    """Ranks served [subband, user] and the sums, for `directions` [user, layer, port] and `gains` [user, subband]."""
    rows = np.array(directions, np.complex64)
    (users, layers, _), gains = rows.shape, np.ones((len(rows), 1)) * gains
    rows, subbands, ones = rows.reshape(users * layers, -1), gains.shape[1], np.ones((users, layers + 1, 9))
    gram, gains = np.tile(rows @ rows.conj().T, (subbands, 1, 1)), np.repeat(gains[:, None], layers + 1, axis=1)
    fields = gram, gains, leakage * (1 - np.eye(users)), ones, ones[..., 0].copy(), ones
    served = np.tile(np.zeros(users, int) if fixed is None else fixed, (1, subbands, 1))
    forecast, weights = Forecast(*(field[None] for field in fields)), np.ones(users) if weights is None else weights
    return served[0], schedule(forecast, weights[None], np.array([ranks]), served, np.full(subbands, 1 / subbands))[
        :, 0
    ]


def test_the_scheduler_pairs_orthogonal_users_and_leaves_out_a_twin():
    served, sums = scheduled([[[1, 0, 0]], [[1, 0, 0]], [[0.6, 0, 0.8]], [[0, 1, 0]]], [1] * 4)
    assert served.tolist() == [[1, 0, 1, 1]]
    assert sums[1, 3] == pytest.approx(np.log2(1 + 100 / 3))


def test_the_scheduler_expects_the_sinrs_of_mmse_precoding():
    rows = complex_normal(np.random.default_rng(0), (3, 2, 8))
    rows /= np.linalg.norm(rows, axis=-1, keepdims=True)
    sums = scheduled(rows, [0] * 3, np.array([[50.0], [20], [80]]), 0.01, fixed=[2, 1, 2])[1]
    used = (rows * np.sqrt([50, 20, 80])[:, None, None]).reshape(6, 8)[[0, 1, 2, 4, 5]]
    errors = np.linalg.inv(np.eye(5) + used @ used.conj().T / 5).diagonal().real
    sinrs = 1 / np.array([errors[:2].mean(), errors[2], errors[3:].mean()]) - 1
    leaked = 0.01 * np.array([3 * 50, 4 * 20, 3 * 80]) / 5
    np.testing.assert_allclose(sums[1:3], np.log2(1 + np.array([sinrs, sinrs / (1 + leaked)])), rtol=1e-5)


def test_leakage_makes_the_scheduler_serve_fewer_users():
    assert [scheduled(np.eye(4)[:, None], [1] * 4, leakage=leakage)[0].sum() for leakage in (0, 1)] == [4, 1]


def test_the_scheduler_stays_within_the_dmrs_ports():
    assert scheduled(np.eye(12).reshape(4, 3, 12), [3] * 4)[0].tolist() == [[3, 3, 0, 0]]
    assert scheduled(np.eye(10)[:, None], [1] * 10)[0].sum() == 8
    # Eight layers as 3 + 3 + 2 have no legal ports, and as 3 + 3 + 1 + 1 they have.
    assert scheduled(np.eye(15).reshape(5, 3, 15), [3, 3, 2, 1, 1], 1e4)[0].tolist() == [[3, 3, 0, 1, 1]]


def test_users_that_cannot_share_get_the_subbands_of_sionnas_pf_scheduler():
    rng, (users, subbands) = np.random.default_rng(0), (4, 6)
    theirs = PFSchedulerSUMIMO(users, subbands, 1, beta=1 - 1 / FAIRNESS_SLOTS)
    rates, last = np.ones(users), np.zeros(users)
    for _ in range(30):
        gains = rng.uniform(0.3, 1, (users, subbands)) * np.array([[20], [40], [100], [300]])
        expected = theirs(last, np.log2(1 + gains).T[None]).numpy()[0, :, :, 0]
        rates += (last - rates) / FAIRNESS_SLOTS
        served, sums = scheduled(np.ones((users, 1, 1)), [1] * users, gains, 1.0, 1 / rates)
        np.testing.assert_array_equal(served, expected)
        last = 20 * sums[0]


def settle(true_db, expected, target):
    """The share of blocks lost in the second half, and the belief, for true SINRs [slot, cell, user]."""
    needed_db, belief = bler_table(ELEMENTS).needed_db(0.5), outer_loop.first_belief(*true_db.shape[1:])
    margin, answers = np.full(true_db.shape[1], outer_loop.first_margin(target)), []
    for sinr_db in true_db:
        belief = outer_loop.one_slot_later(belief)
        mean_db, deviation_db = outer_loop.expected_sinr_db(belief, expected)
        mcs = outer_loop.choose_mcs(needed_db, mean_db - margin[:, None] * deviation_db)
        answers.append(np.where(sinr_db >= needed_db[mcs], 1, -1))
        belief = outer_loop.learn(belief, expected, needed_db[mcs], answers[-1])
        margin = outer_loop.next_margin(margin, answers[-1], mcs, target)
    return np.mean(np.less(answers[len(answers) // 2 :], 0)), belief


def expectation(leakage):
    return outer_loop.Expectation(*(np.full((4, 3), value) for value in (15.0, leakage, 0.0, 1, 0.0, 1.0)))


@pytest.mark.parametrize("target", [0.02, 0.1, 0.3])
@pytest.mark.parametrize("bias_db", [-5, 4])
def test_the_outer_loop_reaches_its_target_despite_a_biased_cqi(target, bias_db):
    true_db = np.random.default_rng(0).normal(15 + bias_db, 1.3, (1500, 4, 3))
    assert settle(true_db, expectation(0.0), target)[0] == pytest.approx(target, rel=0.3)


@pytest.mark.parametrize("share", [0.02, 0.4])
def test_the_outer_loop_learns_how_much_leaks(share):
    true_db = np.random.default_rng(0).normal(14.6 - 10 * np.log10(1 + 30 * share), 1, (100, 4, 3))
    belief = settle(true_db, expectation(30.0), 0.1)[1]
    shares = [outer_loop.leaking_share(terms, user, 0) for terms in belief.mean for user in range(3)]
    assert np.median(shares) == pytest.approx(share, rel=0.35)


def test_the_order_of_the_users_does_not_change_what_the_cell_learns():
    rng, belief = np.random.default_rng(0), outer_loop.first_belief(4, 3)
    needed_db, answers = rng.normal(10, 3, (4, 3)), rng.integers(-1, 2, (4, 3))
    forwards, backwards = (
        outer_loop.learn(belief, expectation(30.0), needed_db[:, order], answers[:, order].copy()).mean[:, :5]
        for order in ([0, 1, 2], [2, 1, 0])
    )
    np.testing.assert_allclose(forwards, backwards, atol=1e-9)
    assert np.abs(forwards - belief.mean[:, :5]).max() > 0.3


def test_reports_serve_later_slots_and_overheads_are_deducted():
    timeline = Timeline.plan(System(channel={"slots": 18}, srs={"age_ms": 2}), LinkSettings())
    assert list(timeline.reports) == [2, 7]
    assert timeline.snapshots.tolist() == [[6, 7, 8, 9, 10], [11, 12, 13, 14, 15]]
    # Of 168 elements in a block, control and DM-RS take 24 each, and CSI-RS 32 in every fifth slot.
    assert timeline.data_elements * timeline.slots_per_s == pytest.approx(52 * (168 - 48 - 32 / 5) * 1000)


@pytest.mark.parametrize(
    ("system", "link", "cause"),
    [
        ({}, {}, "channel.slots must be at least 9"),
        ({"channel": {"slots": 99}}, {"report_delay_ms": 2.5}, "not a multiple"),
        ({"channel": {"slots": 99}, "csi_rs": {"mode": "ideal", "step": 1}}, {"report_period_ms": 1}, "no room"),
    ],
)
def test_an_impossible_timeline_is_refused(system, link, cause):
    with pytest.raises(CsiloopError, match=cause):
        Timeline.plan(System(**system), LinkSettings(**link))


@pytest.mark.parametrize(
    ("slot_ms", "spacing_khz", "link", "expected"),
    [
        (1, 15, {}, (60, 8, 8)),
        (1, 15, {"warm_up_ms": 58, "harq_processes": 3}, (60, 8, 3)),
        (1, 30, {"harq_processes": 8}, (60, 8, 4)),
        (0.5, 30, {"round_trip_ms": 4.2}, (70, 9, 9)),
        (1, 15, {"report_period_ms": 20}, (60, 8, 8)),
    ],
)
def test_warm_up_round_trip_and_processes_count_snapshots(slot_ms, spacing_khz, link, expected):
    system = System(channel={"slots": 200, "slot_ms": slot_ms}, carrier={"spacing_khz": spacing_khz})
    timeline = Timeline.plan(system, LinkSettings(**link), adaptive=True)
    assert (timeline.warm_up, timeline.round_trip, timeline.processes) == expected


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ({"warm_up_ms": 10}, "link.warm_up_ms must be at least 20"),
        ({"warm_up_ms": 60}, "channel.slots must be at least 84"),
        ({"harq_processes": 5, "warm_up_ms": 20}, "not a multiple of the 2 slots"),
    ],
)
def test_a_run_that_could_not_settle_is_refused(link, cause):
    with pytest.raises(CsiloopError, match=cause):
        Timeline.plan(System(channel={"slots": 60}, carrier={"spacing_khz": 30}), LinkSettings(**link), adaptive=True)
