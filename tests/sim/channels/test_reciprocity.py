"""Links whose paths differ in delay, in angle, or altogether."""

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.sim import load_scenario, open_channel_file, save_channels
from csiloop.sim.channels.cdl import draw_cdl
from csiloop.sim.channels.reciprocity import uplink_rays
from csiloop.sim.channels.settings import Deployment, RaySettings, ReciprocitySettings
from csiloop.sim.channels.source import open_channels

ERRORS = {"delay_mismatch_ns": 100, "angle_mismatch_deg": 5, "unshared_path_fraction": 0.3}
SMALL = {"gnb": {"rows": 1, "columns": 2}, "carrier": {"resource_blocks": 4}}
ANGLES = ("aod", "zod", "aoa", "zoa")


def source(tables=SMALL, **channel):
    return open_channels(Deployment(channel={"timing_offset_ns": 0} | channel, **tables))


def both_links(model, **errors):
    rays = draw_cdl(RaySettings(model=model), 1500, np.random.default_rng(0))
    return rays, uplink_rays(rays, ReciprocitySettings(**errors))


def mean_by_power(values, rays):
    return np.sum(values * rays.powers) / np.sum(rays.powers, dtype=float)


@pytest.mark.parametrize("model", ["uma", "umi", "rma", "cdl-d", "random-paths", "layout"])
def test_each_error_changes_the_uplink_alone_whatever_the_chunks(model):
    tables = SMALL | {"layout": {"enabled": True, "rings": 1}} if model == "layout" else SMALL
    channel = {"model": model.replace("layout", "uma"), "users": 40}
    plain = source(tables, **channel)[:]
    for key, size in ERRORS.items():
        users = source(tables, **channel, **{key: size})
        drawn = users[:]
        np.testing.assert_array_equal(drawn.response("downlink"), plain.response("downlink"))
        np.testing.assert_array_equal(users[7:9].response("uplink"), drawn.response("uplink")[7:9])
        assert np.mean(np.abs(drawn.response("uplink") - plain.response("uplink")) ** 2) > 0.005
        np.testing.assert_allclose(np.mean(np.abs(drawn.response("uplink")) ** 2, axis=(1, 2, 3, 4)), 1, rtol=1e-3)


def test_without_errors_the_uplink_has_the_very_same_rays():
    rays, uplink = both_links("cdl-a")
    assert uplink is rays


def test_a_delay_mismatch_decorrelates_the_uplink_as_a_gaussian_does():
    """E exp(−j2πfε) = exp(−2π²f²σ²), where f counts from the lowest subcarrier."""
    tables = {"gnb": {"rows": 1, "columns": 1}, "carrier": {"resource_blocks": 25}}
    plain, moved = (source(tables, model="cdl-b", users=1000, delay_mismatch_ns=ns)[:] for ns in (0, 100))
    correlation = np.mean(moved.response("uplink") * plain.response("uplink").conj(), axis=(0, 1, 2, 3))
    np.testing.assert_allclose(correlation, np.exp(-2 * (np.pi * 15e3 * np.arange(300) * 100e-9) ** 2), atol=0.06)
    errors_s = moved.uplink.delays_s - moved.downlink.delays_s
    assert errors_s.std(axis=1, ddof=1).mean() == pytest.approx(100e-9, rel=0.03)


def test_an_angle_mismatch_turns_each_path_as_a_whole_and_each_angle_by_itself():
    rays, uplink = both_links("cdl-d", angle_mismatch_deg=5)
    turns_deg = np.degrees([getattr(uplink, name) - getattr(rays, name) for name in ANGLES])
    assert np.ptp(turns_deg, axis=-1).max() < 1e-3
    np.testing.assert_allclose(np.cov(turns_deg[..., 0].reshape(4, -1)), 25 * np.eye(4), atol=0.8)
    assert turns_deg[..., 0].var(axis=-1, ddof=1).mean() == pytest.approx(25, rel=0.03)
    np.testing.assert_array_equal(uplink.delays_s, rays.delays_s)


def test_the_share_of_scattered_paths_is_replaced_and_the_line_of_sight_never():
    rays, uplink = both_links("cdl-d", unshared_path_fraction=0.3)
    replaced = uplink.delays_s != rays.delays_s
    assert replaced[~rays.direct].mean() == pytest.approx(0.3, abs=0.01)
    assert not replaced[rays.direct].any()
    for name in ANGLES:
        turned = (getattr(uplink, name) != getattr(rays, name))[..., 0]
        assert not turned[~replaced].any() and turned[replaced].mean() > 0.999


def test_new_paths_keep_the_mean_delay_and_the_angle_spreads():
    rays, uplink = both_links("cdl-c", unshared_path_fraction=1)
    delays_s = [mean_by_power(link.delays_s[..., None], link) for link in (rays, uplink)]
    assert delays_s[1] == pytest.approx(delays_s[0], rel=0.03)
    assert uplink.delays_s.std() == pytest.approx(delays_s[0], rel=0.03)  # as an exponential's is
    for name in ANGLES:
        before, after = (mean_by_power(np.exp(1j * getattr(link, name)), link) for link in (rays, uplink))
        assert abs(after - before) < 0.02
        assert 1 - abs(after) == pytest.approx(1 - abs(before), rel=0.05)


def test_a_generated_file_holds_the_errors_and_takes_no_more(tmp_path):
    deployment = Deployment(channel={"model": "cdl-a", "users": 3} | ERRORS, **SMALL)
    file = save_channels(deployment, tmp_path / "apart.h5")
    stored, drawn = (users[:].response("uplink") for users in (open_channel_file(file), open_channels(deployment)))
    np.testing.assert_allclose(stored, drawn, atol=1e-5)
    study = {"chain": [{"upsampler": "linear"}]}
    for key, size in ERRORS.items():
        with pytest.raises(CsiloopError, match=f"{key} needs drawn rays"):
            load_scenario(study | {"channel": {"file": file, key: size}})
        with pytest.raises(CsiloopError, match=f"{key} cannot be changed"):
            load_scenario(study, {"channel.file": file, f"channel.{key}": size})


@pytest.mark.parametrize("key", ERRORS)
def test_a_model_object_has_no_uplink_to_change(key):
    def flat(batch_size, steps, _rate_hz):
        return np.ones((batch_size, 1, 1, 1, 4, 1, steps), np.complex64), np.zeros((batch_size, 1, 1, 1))

    with pytest.raises(CsiloopError, match=f"{key} belongs to"):
        load_scenario(SMALL | {"channel": {"model": flat, key: ERRORS[key]}, "chain": [{"upsampler": "linear"}]})
