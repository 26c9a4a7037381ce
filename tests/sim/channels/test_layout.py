"""The hexagonal layout against 3GPP's calibration, Sionna's own system blocks and TR 38.901's formulas."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from sionna.sys import open_loop_uplink_power_control

from csiloop.sim.channels.budget import Coupling, link_budget
from csiloop.sim.channels.layout import Layout
from csiloop.sim.channels.penetration import draw_penetration
from csiloop.sim.channels.settings import (
    CarrierSettings,
    GnbSettings,
    LayoutSettings,
    RaySettings,
    SiteSettings,
    UeSettings,
)
from csiloop.sim.channels.synthesis import Arrays, link_paths
from csiloop.sim.channels.system_level import draw_system_level

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "layout.py"))
ONE_RING = SiteSettings(enabled=True, rings=1)


def layout(gnb=None, **channel):
    arrays = Arrays(GnbSettings(rows=1, columns=1, **gnb or {}), UeSettings(antennas=2), 2.14e9)
    return Layout(RaySettings(**channel), ONE_RING, arrays, 1.95e9)


@pytest.mark.parametrize("model", ["uma", "umi"])
def test_the_large_scale_calibration_meets_3gpps_results(model):
    ours, theirs = BENCHMARK["calibration"](model, 4000), np.array(BENCHMARK["CALIBRATION"][model])
    np.testing.assert_allclose(ours[0], theirs[0], atol=2)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1.3)
    np.testing.assert_allclose(ours[2], theirs[2], atol=0.6)


def test_the_sinr_is_distributed_as_sionnas():
    # At this power noise and interference both count.
    ours, theirs = BENCHMARK["our_sinr"](1024, 1, 20), BENCHMARK["sionnas_sinr"](48, 1, 20)
    assert stats.ks_2samp(ours, theirs).pvalue > 0.01


def test_the_coupling_is_that_of_the_serving_links_own_rays():
    cell = layout({"subarray_rows": 4, "electrical_tilt_deg": 102}, site_distance_m=200, indoor_fraction=0.5)
    rays = cell.draw_rays(300, np.random.default_rng(1))
    links = cell.draw_links(300, np.random.default_rng(1))
    site = np.abs(links.scenario.distance_3d.numpy()[..., 0] - rays.distance_m[:, None]).argmin(axis=1)
    assert 0.1 < np.mean(site > 0) < 0.6
    np.testing.assert_array_equal(rays.direct.any(axis=1), links.scenario.los.numpy()[np.arange(300), site, 0])
    np.testing.assert_array_equal(rays.indoor, links.scenario.indoor.numpy()[:, 0])
    coupling = Coupling(*rays.coupling.T)
    assert (coupling.downlink_others < 20 * coupling.downlink).all()
    carriers = zip(("downlink", "uplink"), (2.14e9, 1.95e9), links.path_gains, strict=True)
    for link, carrier_hz, path_gains in carriers:
        gains = link_paths(rays, cell.arrays, link, carrier_hz, np.arange(8.0)).gains
        power = (np.abs(gains) ** 2).mean(axis=(1, 2, 3)).sum(axis=-1) * path_gains[np.arange(300), site]
        # A pair of antennas gets half of the power, and a little more that scattering adds in the other polarisation.
        share_db = 10 * np.log10(power / getattr(coupling, link))
        assert -3 < share_db.mean() < -2 and share_db.std() < 0.6


def test_the_uplinks_path_loss_is_that_of_its_own_carrier():
    downlink, uplink = layout(line_of_sight=False).draw_links(20, np.random.default_rng(0)).path_gains
    np.testing.assert_allclose(uplink / downlink, (2.14 / 1.95) ** 2, rtol=1e-3)


@pytest.mark.parametrize(("los", "log_spread"), [(True, 0.75), (False, 0.9)])
def test_indoor_users_have_the_zenith_spread_of_their_outdoor_link(los, log_spread):
    scenario = layout(line_of_sight=los, indoor_fraction=1).draw_links(50, np.random.default_rng(0)).scenario
    distance_m, height_m = scenario.distance_2d.numpy(), scenario.h_ut.numpy()[:, None]
    assert set(np.unique(height_m)) <= set(1.5 + 3 * np.arange(8)) and height_m.max() > 13
    expected = np.maximum(-0.5, log_spread - 2.1e-3 * distance_m - 0.01 * (height_m - 1.5))
    np.testing.assert_allclose(scenario.lsp_log_mean[..., -1], expected, atol=1e-5)
    assert np.any(scenario.zod_offset) != los
    assert not np.any(scenario.los)


def test_a_layout_leaves_other_draws_alone():
    def plain():
        return draw_system_level(RaySettings(), 2.14e9, 8, np.random.default_rng(0)).zod

    before = plain()
    layout(line_of_sight=True).draw_rays(4, np.random.default_rng(0))
    np.testing.assert_array_equal(plain(), before)


@pytest.mark.parametrize(
    ("model", "ghz", "keys", "indoor", "mean_db", "deviation_db"),
    [  # The depth is uniform, or the less of two uniform ones, with 0.5 dB a metre.
        ("uma", 2, {}, True, 20 + 6.25, 3.61),
        ("uma", 6, {}, True, 13.40 + 4.17, np.hypot(4.4, 2.95)),
        ("umi", 2, {"high_loss_fraction": 1}, True, 22.43 + 4.17, np.hypot(6.5, 2.95)),
        ("rma", 2, {}, True, 11.83 + 1.67, np.hypot(4.4, 1.18)),
        ("uma", 2, {"in_car_fraction": 1}, True, 20 + 6.25, 3.61),
        ("uma", 2, {"in_car_fraction": 1}, False, 9, 5),
        ("uma", 2, {"high_loss_fraction": 1}, False, 0, 0),
    ],
)
def test_walls_and_cars_follow_tr_38901(model, ghz, keys, indoor, mean_db, deviation_db):
    rng = np.random.default_rng(0)
    loss_db = draw_penetration(np.full(20_000, indoor), 7, model, 1e9 * ghz, SiteSettings(**keys), rng).loss_db(
        1e9 * ghz
    )
    assert (loss_db.mean(), loss_db.std()) == pytest.approx((mean_db, deviation_db), abs=0.15)


def test_the_link_budget_by_hand_with_sionnas_power_control():
    gains = 10 ** (-np.array([80.0, 100, 130]) / 10)
    users, others = Coupling(gains, gains / 4, 2 * gains, gains), Coupling(*np.array([[1e-10], [0], [0], [3e-11]]))
    settings = LayoutSettings(enabled=True, load=0.5, gnb_power_dbm=41)
    budget = link_budget(users, others, settings, CarrierSettings())
    noise_w = 2 * 624 * 15e3 * 10**-20.4
    np.testing.assert_allclose(10 ** (budget.downlink_sinr_db / 10), gains / (gains / 8 + noise_w * 10**0.9 / 10**1.1))
    losses = tf.constant(1 / np.append(gains, 1e-10), tf.float32)
    *sent_w, other_w = open_loop_uplink_power_control(losses, tf.fill([4], 624), 0.8, -80.0, 23.0).numpy()
    expected = np.array(sent_w) * 2 * gains / (0.5 * other_w * 3e-11 + noise_w * 10**0.5)
    np.testing.assert_allclose(10 ** (budget.uplink_sinr_db / 10), expected, rtol=1e-4)
    np.testing.assert_allclose(budget.uplink_headroom_db, [21.84, 5.84, -18.16], atol=0.01)
