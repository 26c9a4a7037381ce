"""RI and CQI, the scheduler, the outer loop and the timeline."""

import pytest

from csiloop.components import CsiloopError
from csiloop.sim.link.settings import LinkSettings
from csiloop.sim.link.timeline import Timeline
from csiloop.sim.signals.settings import System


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
