"""UMa, UMi and RMa against TR 38.901's tables and Sionna's own generator, and each of Sionna's defects."""

import numpy as np
import pytest
import tensorflow as tf
from sionna.phy import config
from sionna.phy.channel import tr38901

from csiloop.sim.channels.cdl import RAY_OFFSETS
from csiloop.sim.channels.paths import Paths, rms_delay_spread
from csiloop.sim.channels.settings import Deployment, GnbSettings, RaySettings, UeSettings
from csiloop.sim.channels.source import open_channels
from csiloop.sim.channels.synthesis import Arrays, link_paths, path_gains
from csiloop.sim.channels.system_level import as_rays, draw_sionna, draw_system_level, generators, seeded_sionna

ARRAYS = Arrays(GnbSettings(), UeSettings(), 2.14e9)


def draw(users, **channel):
    return draw_system_level(RaySettings(**channel), 2.14e9, users, np.random.default_rng(0))


def circular_spread_deg(angles, powers):
    """TR 38.901 equation A-1."""
    mean = np.abs((powers * np.exp(1j * angles)).sum(axis=(1, 2))) / powers.sum(axis=(1, 2))
    return np.degrees(np.sqrt(-2 * np.log(mean)))


@pytest.mark.parametrize(
    ("model", "polarizations", "antennas", "carrier_hz"),
    [("uma", 2, 4, 1.95e9), ("uma", 1, 2, 2.14e9), ("umi", 2, 4, 1.95e9), ("rma", 2, 4, 1.95e9)],
)
def test_gains_equal_sionnas_for_the_same_rays_and_phases(model, polarizations, antennas, carrier_hz):
    arrays = Arrays(GnbSettings(rows=2, columns=3, polarizations=polarizations), UeSettings(antennas=antennas), 2.14e9)
    channel = RaySettings(model=model, indoor_fraction=0.2, site_distance_m=200)
    scenario, lsp, drawn = draw_sionna(channel, 2.14e9, 12, seed=3)
    rays = as_rays(scenario, lsp, drawn, np.random.default_rng(0))
    assert 0 < rays.direct.sum() < 12
    dual = polarizations == 2
    kind = "dual" if dual else "single"
    gnb = tr38901.PanelArray(2, 3, kind, "cross" if dual else "V", "38.901", 2.14e9)
    ue = tr38901.PanelArray(1, 2, kind, "VH" if dual else "V", "omni", 2.14e9)
    velocities = 20 * np.stack([np.cos(rays.heading), np.sin(rays.heading), np.zeros(12)], axis=-1)[:, None]
    topology = tr38901.Topology(
        tf.constant(velocities, tf.float32),
        "rx",
        *(getattr(scenario, f"los_{name}") * np.pi / 180 for name in ("aoa", "aod", "zoa", "zod")),
        scenario.los,
        -scenario.distance_3d,
        scenario.bs_orientations,
        scenario.ut_orientations,
    )
    gains, delays_s, phases, times_s = tr38901.ChannelCoefficientsGenerator(carrier_hz, gnb, ue, True)(
        3, 200.0, lsp.k_factor, drawn, topology, 1e-9 * scenario.get_param("cDS"), debug=True
    )
    theirs = Paths(gains.numpy()[:, 0, 0].transpose(0, 4, 2, 3, 1), delays_s.numpy()[:, 0, 0].astype(float))

    phases = np.moveaxis(phases.numpy()[:, 0, 0][np.arange(12)[:, None], rays.clusters], -1, 0)
    ours = Paths(path_gains(rays, phases, arrays, carrier_hz, 20 * times_s.numpy()), rays.delays_s)
    tones = np.arange(0, 600, 7)
    np.testing.assert_allclose(ours.response(15e3, tones), theirs.response(15e3, tones), atol=5e-3)


@pytest.mark.parametrize(
    ("channel", "log_delay", "sigma_delay", "log_departure", "log_arrival"),
    [  # Table 7.5-6 at 6 GHz, which holds below it too.
        ({"line_of_sight": False}, -6.439, 0.39, 1.411, 1.870),
        ({"line_of_sight": True}, -7.030, 0.66, 1.147, None),
        ({"indoor_fraction": 1}, -6.62, 0.32, 1.25, 1.76),
        # The same table at 2.14 GHz.
        ({"model": "umi", "line_of_sight": False}, -6.949, 0.360, 1.416, 1.770),
        ({"model": "umi", "line_of_sight": True}, -7.259, 0.38, 1.185, None),
        ({"model": "rma", "line_of_sight": False}, -7.43, 0.48, 0.95, 1.52),
        ({"model": "rma", "line_of_sight": True}, -7.49, 0.55, 0.90, None),
    ],
)
def test_spreads_follow_tr_38901(channel, log_delay, sigma_delay, log_departure, log_arrival):
    rays = draw(1000, **channel)
    spread = np.log10(rms_delay_spread(rays.delays_s, rays.powers.sum(axis=-1)))
    assert np.median(spread) == pytest.approx(log_delay, abs=0.08)
    assert spread.std() == pytest.approx(sigma_delay, abs=0.06)
    # A finite set of clusters meets the drawn angle spreads only roughly. In LOS, a 9 dB K-factor leaves too little
    # scattered power to reach the table's 65° of arrival spread at all.
    tolerance = 0.25 if channel.get("line_of_sight") else 0.12
    for angles, expected in ((rays.aod, log_departure), (rays.aoa, log_arrival)):
        if expected is not None:
            measured = np.log10(np.median(circular_spread_deg(angles, rays.powers)))
            assert measured == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("model", ["uma", "umi", "rma"])
def test_the_faster_generators_draw_exactly_what_sionnas_do(model):
    channel = RaySettings(model=model, indoor_fraction=0.4, site_distance_m=200)
    scenario = draw_sionna(channel, 2.14e9, 40, seed=1)[0]
    theirs = tr38901.LSPGenerator(scenario), tr38901.RaysGenerator(scenario)
    theirs[1]._ray_offsets, drawn = tf.constant(RAY_OFFSETS, tf.float32), []
    for draw_lsp, draw_rays in (generators(model, 2.14e9, None)[1:], theirs):
        with seeded_sionna(2):
            draw_lsp.topology_updated_callback()
            draw_rays.topology_updated_callback()
            rays = draw_rays(draw_lsp())
        drawn.append([rays.aod, rays.zod, rays.aoa, rays.zoa, rays.xpr, rays.delays, rays.powers])
    assert all(map(np.array_equal, *drawn))


def test_the_los_ray_arrives_from_the_gnb():
    rays = draw(50, line_of_sight=True)
    np.testing.assert_allclose(rays.zoa[:, -1, 0], np.pi - rays.zod[:, -1, 0], atol=1e-5)


@pytest.mark.parametrize(("model", "height_m", "sites_m"), [("uma", 25, 500), ("umi", 10, 200), ("rma", 35, 5000)])
def test_each_model_has_its_cell_and_distance_counts_the_height(model, height_m, sites_m):
    rays = draw(200, model=model, line_of_sight=True)
    np.testing.assert_allclose(rays.distance_m * -np.cos(rays.zod[:, -1, 0]), height_m - 1.5, rtol=1e-3)
    assert rays.distance_m.max() == pytest.approx(sites_m / 3**0.5, rel=0.1)
    np.testing.assert_allclose(rays.powers.sum(axis=(1, 2)), 1, rtol=1e-5)


def test_rmas_zenith_offset_is_in_degrees():
    scenario = draw_sionna(RaySettings(model="rma", line_of_sight=False, site_distance_m=200), 2.14e9, 9, seed=0)[0]
    distance_m = scenario.distance_2d.numpy()
    expected = np.degrees(np.arctan(31.5 / distance_m) - np.arctan(33.5 / distance_m))
    np.testing.assert_allclose(scenario.zod_offset, expected, rtol=1e-3)


@pytest.mark.parametrize(("link", "carrier_hz"), [("downlink", 2.14e9), ("uplink", 1.95e9)])
def test_a_receding_ue_lowers_the_los_frequency_on_both_links(link, carrier_hz):
    rays = draw(20, line_of_sight=True)
    rays = rays._replace(heading=rays.aod[:, -1, 0])
    gains = link_paths(rays, ARRAYS, link, carrier_hz, np.array([0, 10e-3])).gains[:, :, 0, 0, -1]
    doppler_hz = np.angle(gains[:, 1] / gains[:, 0]) / (2 * np.pi * 1e-3)
    np.testing.assert_allclose(doppler_hz, -10 * np.sin(rays.zod[:, -1, 0]) * carrier_hz / 299_792_458, rtol=1e-3)


def test_the_los_phase_lags_with_distance():
    rays = draw(5, line_of_sight=True)
    farther = rays._replace(distance_m=rays.distance_m + 299_792_458 / 2.14e9 / 4)
    near, far = (link_paths(r, ARRAYS, "downlink", 2.14e9, np.zeros(1)).gains[..., -1] for r in (rays, farther))
    np.testing.assert_allclose(far, -1j * near, atol=1e-4)


def test_ray_offsets_are_symmetric_with_unit_spread():
    rays = draw(20, line_of_sight=False)
    offsets_deg = np.degrees(np.angle(np.exp(1j * (rays.aod - rays.aod[..., :1]))))
    np.testing.assert_allclose(offsets_deg.std(axis=-1), 2, rtol=2e-3)


def test_users_do_not_share_their_ray_coupling():
    rays = draw(2, line_of_sight=False)
    first, second = ({tuple(np.argsort(path)) for path in user} for user in rays.zod)
    assert not first & second


def test_unused_paths_are_not_parked_a_second_late():
    assert draw(50, line_of_sight=True).delays_s.max() < 1e-3


def test_a_forced_los_state_does_not_stick():
    draw(10, line_of_sight=True)
    assert 0.05 < draw(200).direct.any(axis=1).mean() < 0.6


def test_indoor_users_have_no_penetration_loss_between_the_links():
    channels = open_channels(Deployment(channel={"users": 8, "indoor_fraction": 1}))[:]
    for link in ("downlink", "uplink"):
        np.testing.assert_allclose(np.mean(np.abs(channels.response(link)) ** 2, axis=(1, 2, 3, 4)), 1, rtol=1e-3)


def test_sionnas_generator_is_left_alone():
    before = config.tf_rng.state.numpy()
    draw(2)
    np.testing.assert_array_equal(config.tf_rng.state.numpy(), before)


@pytest.mark.parametrize("name", ["muDS", "cDS", "rTau", "corrDistASD"])
def test_looked_up_parameters_are_sionnas(name):
    scenario = draw_sionna(RaySettings(indoor_fraction=0.3, site_distance_m=200), 2.14e9, 30, seed=0)[0]
    theirs = tr38901.UMaScenario.get_param(scenario, name).numpy()
    assert len(np.unique(theirs)) > 1
    np.testing.assert_array_equal(scenario.get_param(name), theirs)
