import numpy as np
import pytest

from csiloop.sim import load_scenario, save_channels
from csiloop.sim.channels.source import sample_delay_spreads
from csiloop.sim.signals.delay_notices import delay_notices
from csiloop.sim.signals.settings import System

SMALL = {"carrier": {"resource_blocks": 24}, "gnb": {"rows": 1, "columns": 2}}


def notices(system):
    return delay_notices(system, sample_delay_spreads(system))


def cdl(spread_ns, **tables):
    return System(channel={"model": "cdl-c", "users": 8, "delay_spread_ns": spread_ns}, **SMALL | tables)


def test_ordinary_settings_draw_no_notice():
    for system in (System(), System(csi_rs={"density": 0.5}), cdl(300), cdl(1000), load_scenario("aliasing")):
        assert notices(system) == []


@pytest.mark.parametrize(
    ("system", "limits"),
    [
        (cdl(6000), ["cyclic prefix of 4.7 µs", "alias limit of 5.6 µs"]),
        (cdl(1800, csi_rs={"density": 0.5}), ["alias limit of 2.8 µs"]),
        (cdl(6000, csi_rs={"mode": "ideal", "step": 1}), ["cyclic prefix of 4.7 µs"]),
        (cdl(1000, carrier={"spacing_khz": 120}), ["cyclic prefix of 0.6 µs", "alias limit of 0.7 µs"]),
    ],
)
def test_each_limit_that_is_passed_gets_one_line(system, limits):
    assert all(limit in line and "\n" not in line for limit, line in zip(limits, notices(system), strict=True))


@pytest.mark.parametrize("responses", [False, True])
def test_a_file_gets_the_same_notices(tmp_path, responses):
    for spread_ns, count in ((300, 0), (6000, 2)):
        path = save_channels(cdl(spread_ns), tmp_path / f"{spread_ns}.h5", responses)
        assert len(lines := notices(System(channel={"file": path}))) == count
    assert ("file of responses" in lines[0]) == responses


def test_a_tenth_of_the_users_past_a_limit_is_enough():
    assert len(delay_notices(System(), np.repeat([0.1e-6, 6e-6], [90, 10]))) == 2
    assert delay_notices(System(), np.repeat([0.1e-6, 6e-6], [98, 2])) == []
