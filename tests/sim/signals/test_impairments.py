import numpy as np
import pytest
from scipy import stats

from csiloop.components import CsiloopError
from csiloop.sim import generate
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound


def system_with(csi_rs, users=4, **tables):
    channel = {"model": "cdl-c", "users": users, "slots": 3}
    base = {"gnb": {"rows": 1}, "ue": {"antennas": 2}, "carrier": {"resource_blocks": 24}}
    return System(channel=channel, csi_rs={"snr_db": np.inf, "impairments": True} | csi_rs, **base | tables)


def phases_and_timings(sounding):
    turns = sounding.impaired(np.ones((len(sounding), 1, 1, 288), np.complex64))[:, 0, 0]
    return np.angle(turns[:, 0]), -np.angle(turns[:, -1] / turns[:, 0]) / (2 * np.pi * 287 * 15e3)


@pytest.mark.parametrize("csi_rs", [{}, {"density": 0.5}, {"mode": "ideal"}, {"mode": "ideal", "step": 1}])
def test_the_pilots_measure_the_turned_truth(csi_rs):
    system = system_with(csi_rs | {"timing_jitter_ns": 1000})
    sounding = sound(generate(system), system, 1)
    np.testing.assert_allclose(sounding.pilots, system.grid.measure(sounding.impaired(sounding.truth)), atol=2e-5)
    np.testing.assert_allclose(sounding.pilots, sounding.impaired(sounding.clean_pilots), atol=2e-5)
    assert np.abs(sounding.pilots - sounding.clean_pilots).mean() > 0.3
    with pytest.raises(CsiloopError, match="288 subcarriers"):
        sounding.impaired(sounding.truth[..., :7])


def test_only_what_the_ue_measures_turns():
    on, off, unset = (system_with({"impairments": value}) for value in (True, False, None))
    channels = generate(on)
    for field in ("truth", "clean_pilots", "uplink"):
        np.testing.assert_array_equal(getattr(sound(channels, on, 1), field), getattr(sound(channels, off, 1), field))
    for system in (off, unset):
        sounding = sound(channels, system, 1)
        np.testing.assert_array_equal(sounding.pilots, sounding.clean_pilots)
        np.testing.assert_array_equal(sounding.impaired(sounding.truth), sounding.truth)


def test_phase_and_timing_are_uniform_and_new_at_every_occasion():
    system = system_with({}, users=256, gnb={"rows": 1, "columns": 1})
    channels = generate(system)
    (phase, timing_s), later = (phases_and_timings(sound(channels, system, snapshot)) for snapshot in (0, 1))
    assert stats.kstest(phase, stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.01
    assert stats.kstest(timing_s, stats.uniform(-40e-9, 80e-9).cdf).pvalue > 0.01
    assert np.abs(np.corrcoef([phase, timing_s, *later]) - np.eye(4)).max() < 0.2
    np.testing.assert_array_equal(phases_and_timings(sound(channels[100:103], system, 0))[0], phase[100:103])


@pytest.mark.parametrize("gap_ms", [0, 2])
def test_the_ssb_and_virtual_pilots_have_the_turn_of_their_own_occasion(gap_ms):
    ideal = {"mode": "ideal", "virtual_pilots": 4}
    system, at_once = (system_with(ideal, ssb={"enabled": True, "gap_ms": gap}) for gap in (gap_ms, 0))
    channels = generate(system)
    now, then = sound(channels, system, 2), sound(channels, at_once, 2 - gap_ms)
    turned, tones = then.impaired(then.truth), np.array(system.grid.downlink)
    np.testing.assert_allclose(now.ssb, turned[:, :, 0, list(system.grid.ssb)], atol=2e-5)
    np.testing.assert_allclose(now.pilots[..., tones % 12 > 0], turned[..., tones[tones % 12 > 0]], atol=2e-5)
