"""Sub-arrays, spacings, tilts, UE panels and speeds."""

import numpy as np
import pytest
import tensorflow as tf
from sionna.phy.channel import tr38901

from csiloop.components import CsiloopError, Panel
from csiloop.sim import generate
from csiloop.sim.channels.paths import Paths
from csiloop.sim.channels.settings import Deployment, GnbSettings, RaySettings, UeSettings
from csiloop.sim.channels.synthesis import Arrays, path_gains, port_gains
from csiloop.sim.channels.system_level import as_rays, draw_sionna, draw_system_level
from csiloop.sim.core.documents import validate

SUBARRAYS = {"subarray_rows": 4, "spacing_wavelengths": (0.5, 0.8), "electrical_tilt_deg": 102}


@pytest.mark.parametrize(("carrier_hz", "across"), [(2e9, 0.5), (1.81e9, 0.7)])
def test_ports_equal_sionnas_elements_under_the_same_weights(carrier_hz, across):
    gnb = GnbSettings(columns=3, **SUBARRAYS | {"spacing_wavelengths": (across, 0.8)})
    arrays = Arrays(gnb, UeSettings(antennas=8, rows=2, spacing_wavelengths=(0.4, 0.6)), 2e9)
    scenario, lsp, drawn = draw_sionna(RaySettings(site_distance_m=200), 2e9, 4, seed=3)
    rays = as_rays(scenario, lsp, drawn, np.random.default_rng(0))
    spaced = "element_horizontal_spacing", "element_vertical_spacing"
    elements = tr38901.PanelArray(8, 3, "dual", "cross", "38.901", 2e9, **dict(zip(spaced, (across, 0.8), strict=True)))
    ue = tr38901.PanelArray(2, 2, "dual", "VH", "omni", 2e9, **dict(zip(spaced, (0.4, 0.6), strict=True)))
    angles = (getattr(scenario, f"los_{name}") * np.pi / 180 for name in ("aoa", "aod", "zoa", "zod"))
    turned = scenario.bs_orientations, scenario.ut_orientations
    topology = tr38901.Topology(tf.zeros((4, 1, 3)), "rx", *angles, scenario.los, -scenario.distance_3d, *turned)
    gains, delays_s, phases, _ = tr38901.ChannelCoefficientsGenerator(carrier_hz, elements, ue, True)(
        1, 1.0, lsp.k_factor, drawn, topology, 1e-9 * scenario.get_param("cDS"), debug=True
    )
    # TR 38.901 equation 7.3-1, with heights from the middle of each sub-array.
    heights = np.asarray(elements.ant_pos)[:4, 2] * 2e9 / 299_792_458
    weights = np.exp(-2j * np.pi * (heights - heights.mean()) * np.cos(np.radians(102))) / 2
    by_element = gains.numpy()[:, 0, 0].transpose(0, 4, 2, 3, 1)
    by_port = weights @ by_element.reshape(4, 1, 8, 12, 4, -1)
    theirs = Paths(by_port.astype(np.complex64), delays_s.numpy()[:, 0, 0].astype(float))

    phases = np.moveaxis(phases.numpy()[:, 0, 0][np.arange(4)[:, None], rays.clusters], -1, 0)
    ours, tones = Paths(path_gains(rays, phases, arrays, carrier_hz, np.zeros(1)), rays.delays_s), np.arange(0, 600, 7)
    np.testing.assert_allclose(ours.response(15e3, tones), theirs.response(15e3, tones), atol=1e-2)


def test_a_ports_pattern_is_the_array_factor_and_squints_on_the_uplink():
    arrays, zenith = Arrays(GnbSettings(pattern="omni", **SUBARRAYS), UeSettings(), 2e9), np.arange(60.03, 140, 0.1)
    angles = np.radians(zenith)[None, None], np.zeros((1, 1, 1))
    downlink, uplink = port_gains(arrays, [2e9, 1.6e9], np.zeros((1, 3)), *angles)[:, 0, 0]
    half_step = np.pi * 0.8 * (np.cos(np.radians(zenith)) - np.cos(np.radians(102)))
    np.testing.assert_allclose(downlink, np.sin(4 * half_step) ** 2 / (4 * np.sin(half_step) ** 2), atol=1e-5)
    assert zenith[[downlink.argmax(), uplink.argmax()]] == pytest.approx([102, 105.06], abs=0.1)


@pytest.mark.parametrize("model", ["uma", "cdl-c"])
def test_an_electrical_tilt_stands_the_panel_upright(model):
    def gains(**tilts):
        return generate(Deployment(channel={"model": model, "users": 2}, gnb=SUBARRAYS | tilts)).downlink.gains

    np.testing.assert_array_equal(gains(), gains(mechanical_tilt_deg=90))
    assert not np.allclose(gains(), gains(mechanical_tilt_deg=100), atol=0.01)


def test_a_mechanical_tilt_counts_from_the_zenith():
    gnb, zenith = GnbSettings(mechanical_tilt_deg=110), np.arange(60.0, 140)
    panel = draw_system_level(RaySettings(), 2e9, 1, np.random.default_rng(0)).tilted(gnb.downtilt).gnb_orientation
    gains = port_gains(Arrays(gnb, UeSettings(), 2e9), [2e9], panel, np.radians(zenith)[None, None], panel[:, :1, None])
    assert (zenith[gains.argmax()], 10 * np.log10(gains.max())) == pytest.approx((110, 8), abs=1e-3)


def test_the_gnb_has_the_height_that_was_asked_for():
    rays = draw_system_level(RaySettings(gnb_height_m=40, line_of_sight=True), 2e9, 5, np.random.default_rng(0))
    np.testing.assert_allclose(rays.distance_m * -np.cos(rays.zod[:, -1, 0]), 38.5, rtol=1e-3)


@pytest.mark.parametrize(
    ("ue", "gnb_polarizations", "panel"),
    [
        ({"antennas": 4}, 2, Panel(1, 2, 2)),
        ({"antennas": 4}, 1, Panel(1, 4, 1)),
        ({"antennas": 3}, 2, Panel(1, 3, 1)),
        ({"antennas": 4, "columns": 4}, 2, Panel(1, 4, 1)),
        ({"antennas": 4, "rows": 2, "polarizations": 2}, 1, Panel(2, 1, 2)),
    ],
)
def test_a_ues_antennas_fill_its_panel(ue, gnb_polarizations, panel):
    assert UeSettings(**ue).panel(GnbSettings(polarizations=gnb_polarizations)) == panel


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ({"ue": {"columns": 2, "polarizations": 2}}, "antennas = 1 is not rows × columns × polarizations, 1 × 2 × 2"),
        ({"ue": {"antennas": 4, "rows": 3}}, "antennas = 4 is not"),
        ({"gnb": {"electrical_tilt_deg": 102}}, "needs subarray_rows"),
        ({"gnb": SUBARRAYS | {"electrical_tilt_deg": 12}}, "electrical_tilt_deg"),
        ({"channel": {"speed_kmh": 30, "max_speed_kmh": 3}}, "below speed_kmh"),
        ({"channel": {"model": "cdl-a", "indoor_speed_kmh": 3}}, "belongs to UMA"),
    ],
)
def test_what_cannot_be_built_is_refused(tables, named):
    with pytest.raises(CsiloopError, match=named):
        validate(Deployment, tables)


def test_indoor_users_have_their_own_speed():
    def gains(**speeds):
        channel = {"users": 40, "slots": 2, "indoor_fraction": 0.8} | speeds
        return generate(Deployment(channel=channel, gnb={"columns": 1})).uplink.gains.reshape(40, -1)

    mixed = gains(speed_kmh=30, indoor_speed_kmh=3)
    slow, fast = ((mixed == gains(speed_kmh=speed)).all(axis=1) for speed in (3, 30))
    assert (slow != fast).all() and 26 <= slow.sum() <= 38


def test_a_range_gives_each_user_a_uniform_speed():
    def turns(**speeds):
        channel = {"model": "cdl-d", "users": 200, "slots": 2, "slot_ms": 0.1} | speeds
        gains = generate(Deployment(channel=channel, gnb={"columns": 1})).downlink.gains[:, :, 0, 0, 0]
        return np.angle(gains[:, 1] / gains[:, 0])

    speeds_kmh = 100 * turns(speed_kmh=20, max_speed_kmh=120) / turns(speed_kmh=100)
    np.testing.assert_allclose(np.percentile(speeds_kmh, [0, 25, 50, 75, 100]), [20, 45, 70, 95, 120], atol=7)


def test_a_sionna_model_object_keeps_its_own_arrays():
    channel = {"model": tr38901.TDL("C", 300e-9, 2.14e9, num_tx_ant=32)}
    with pytest.raises(CsiloopError, match=r"gnb\.subarray_rows has no effect"):
        validate(Deployment, {"channel": channel, "gnb": SUBARRAYS})
