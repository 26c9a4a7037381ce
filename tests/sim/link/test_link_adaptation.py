"""RI and CQI, the scheduler, the outer loop and the timeline."""

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.sim.link.mac.cqi import assumed_gains, report_quality, reported_gains
from csiloop.sim.link.mac.outer_loop import settled_choices
from csiloop.sim.link.mac.scheduler import greedy_schedules
from csiloop.sim.link.phy.bler_tables import bler_table
from csiloop.sim.link.settings import LinkSettings
from csiloop.sim.link.timeline import Timeline
from csiloop.sim.signals.settings import System

ELEMENTS = 6240


def quality(strengths, snr_db):
    """RI and CQI on a flat, diagonal channel."""
    pilots = np.diag(np.sqrt(strengths)).astype(np.complex64)[None, :, :, None]
    eye = np.eye(len(strengths), dtype=np.complex64)[None, :, :, None]
    gains = [assumed_gains(pilots, eye[:, : rank + 1]) for rank in range(len(strengths))]
    return tuple(part.item() for part in report_quality(gains, snr_db, ELEMENTS))


def test_cqi_is_the_highest_that_loses_a_tenth_at_most():
    # CQI 7 is 64QAM at rate 466/1024, which is MCS 11.
    edge_db = bler_table(ELEMENTS).needed_db(0.1)[11]
    assert [quality([1], snr_db)[1] for snr_db in (-20, edge_db - 0.01, edge_db + 0.01, 40)] == [0, 6, 7, 15]
    assert reported_gains(np.array([1]), np.array([7]), ELEMENTS) == pytest.approx(10 ** (edge_db / 10))


def test_rank_follows_the_channel():
    assert [quality(strengths, 20)[0] for strengths in ([1, 1e-4, 0, 0], [1, 1, 1e-4, 0], [1, 1, 1, 1])] == [1, 2, 4]


def schedule(directions, rank=1, gain=100.0, first=0):
    modes = np.array(directions, np.complex64).reshape(1, len(directions), 1, rank, -1)
    ranks = np.full(modes.shape[:2], rank)
    return greedy_schedules(modes, ranks, gain * np.ones(ranks.shape), np.array([first]))[-1]


def test_the_scheduler_takes_the_most_orthogonal_user_and_leaves_out_a_twin():
    chosen = schedule([[1, 0, 0], [1, 0, 0], [0.6, 0, 0.8], [0, 1, 0]])
    assert (chosen.users.tolist(), chosen.ranks.tolist()) == ([[0, 3, 2, 1]], [[1, 1, 1, 0]])
    assert chosen.sinr_db[0, 1] == pytest.approx(10 * np.log10(100 / 3), abs=1e-3)


def test_the_scheduler_falls_back_to_the_user_whose_turn_it_is():
    chosen = schedule([[1, 1j], [1, 1j]], first=1)
    assert (chosen.users.tolist(), chosen.ranks.tolist()) == ([[1, 0]], [[1, 0]])


def test_the_scheduler_stays_within_the_dmrs_ports():
    assert schedule(np.eye(12).reshape(4, 3, 12), rank=3).ranks.tolist() == [[3, 3, 0, 0]]
    # Eight layers as 3 + 3 + 2 have no legal ports, and as 3 + 3 + 1 + 1 they have.
    modes, ranks = np.eye(15, dtype=np.complex64).reshape(1, 5, 1, 3, 15), np.array([[3, 3, 2, 1, 1]])
    assert greedy_schedules(modes, ranks, np.full((1, 5), 1e4), np.array([0]))[-1].ranks.tolist() == [[3, 3, 1, 1, 0]]


@pytest.mark.parametrize("target", [0.02, 0.1, 0.3])
@pytest.mark.parametrize("bias_db", [-5, 8])
def test_the_outer_loop_reaches_its_target_despite_a_biased_cqi(target, bias_db):
    rng, table = np.random.default_rng(0), bler_table(ELEMENTS)
    expected_db = rng.normal(12, 2, (20, 1))
    true_db = expected_db - bias_db + rng.normal(0, 1, (20, 5))
    blers = table.bler(10 ** (true_db[..., None] / 10))
    shares, offset_db = settled_choices(expected_db - table.needed_db(target), blers, rng.random(1200), target)
    np.testing.assert_allclose(shares.sum(axis=-1), 1)
    assert (shares * blers).sum() / 100 == pytest.approx(target, rel=0.3)
    assert offset_db == pytest.approx(-bias_db, abs=2.5)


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
