"""A block holds one report at a time, and what it forgets comes back the same."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from csiloop.sim import run
from csiloop.sim.loop import cache
from csiloop.sim.loop import run as loop_run
from csiloop.sim.loop.cache import Series, Steps


@pytest.mark.parametrize("kept_bytes", [0, 1e6])
def test_readers_in_any_order_get_the_steps_of_a_shared_stage(monkeypatch, kept_bytes):
    monkeypatch.setattr(cache, "KEPT_BYTES", kept_bytes)
    shared, rng = Series(9), np.random.default_rng(0)

    def running_sum(index, state):
        return shared.step(index, lambda total: (np.array((total or 0) + index), (total or 0) + index), state)

    readers = [Steps(Series(9, keep=False), running_sum) for _ in range(3)]
    for reader, index in zip(rng.integers(3, size=300), rng.integers(9, size=300), strict=True):
        assert readers[reader][index] == index * (index + 1) // 2
    assert len(shared.outputs) == (9 if kept_bytes else 1)


def test_results_are_the_same_when_nothing_is_kept(small, monkeypatch):
    chains = [
        {"predictor": "ar", "codec": "perfect-ev"},
        {"predictor": "ar", "codec": {"name": "pca-ev", "basis_period": 2}},
        {"codec": {"name": "pca-ad", "basis_period": 2}, "upsampler": "ul-masking"},
        {"codec": "fetype2"},
    ]
    system = {"channel.users": 2, "channel.slots": 6, "ue.antennas": 2, "feedback.lost_share": 0.3}
    scenario = small(system, chain=chains, sweep={"link.rank": [1, 2]})
    monkeypatch.setattr(loop_run, "_BATCH_ENTRIES", 0)
    expected = run(scenario)
    monkeypatch.setattr(cache, "KEPT_BYTES", 0)
    pd.testing.assert_frame_equal(run(scenario), expected, check_exact=True)


def test_memory_does_not_grow_with_the_bands_of_more_snapshots(small, monkeypatch):
    monkeypatch.setattr(cache, "KEPT_BYTES", 0)

    def peak_bands(slots):
        system = {"channel.users": 2, "channel.slots": slots, "carrier.resource_blocks": 200}
        scenario = small(system, chain=[{"upsampler": "ul-masking"}], metrics=["nmse_db", "sgcs_subcarrier"])
        tracemalloc.start()
        run(scenario)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / (8 * 2 * 8 * 2400)

    run(small())
    # The paths and the batch of pilots grow. Keeping the truth, the uplink or the estimate would add 10 to 20 bands.
    assert peak_bands(22) - peak_bands(2) < 6
