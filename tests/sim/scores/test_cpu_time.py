from types import SimpleNamespace

import numpy as np
import pytest

from csiloop.sim.scores import cost_measurement
from csiloop.sim.scores.cost_measurement import Stage, cpu_ms


def timed(monkeypatch, call_ms, user_ms):
    """The time given for a method with these costs, and how long finding it took, on a clock that only it moves."""
    spent_ms = []
    monkeypatch.setattr(cost_measurement, "time", SimpleNamespace(process_time=lambda: sum(spent_ms) / 1e3))
    stage = Stage("upsampler", None, lambda x: spent_ms.append(call_ms + user_ms * len(x)), (np.zeros(128),))
    return cpu_ms(stage), sum(spent_ms)


@pytest.mark.parametrize("user_ms", [5, 25, 200])
@pytest.mark.parametrize("call_ms", [0, 50, 120])
def test_the_cost_of_a_call_is_not_billed_to_one_report(monkeypatch, call_ms, user_ms):
    assert user_ms - 1e-6 < timed(monkeypatch, call_ms, user_ms)[0] < 1.25 * user_ms


def test_a_slow_method_is_timed_on_one_user(monkeypatch):
    assert timed(monkeypatch, 0, 2000) == pytest.approx((2000, 5 * 2000))
