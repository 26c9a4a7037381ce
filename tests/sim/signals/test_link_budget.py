"""Users with their own SINRs: in soundings, scenarios, channel files and imports."""

import tomllib

import h5py
import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.sim import generate, import_channels, load_scenario, save_channels
from csiloop.sim.channels.importing import import_file
from csiloop.sim.channels.source import open_channels
from csiloop.sim.scenario.resolved import resolved_toml
from csiloop.sim.signals.link_budget import downlink_sinr_db, srs_snr_db
from csiloop.sim.signals.sounding import sound

STUDY = {
    "channel": {"users": 24, "site_distance_m": 200, "indoor_fraction": 0.8},
    "layout": {"enabled": True, "rings": 1},
    "carrier": {"resource_blocks": 24},
    "gnb": {"columns": 4, "subarray_rows": 4, "spacing_wavelengths": [0.5, 0.8], "electrical_tilt_deg": 102},
    "ue": {"antennas": 2, "rows": 2},
    "chain": [{"upsampler": "linear"}],
}


def study(overrides=None):
    return load_scenario(STUDY, overrides)


def sounded(overrides=None):
    scenario = study(overrides)
    return sound(generate(scenario), scenario, 0)


def error_db(noisy, clean):
    return 10 * np.log10(np.mean(np.abs(noisy - clean) ** 2, axis=(1, 2, 3)))


def test_the_pilots_noise_follows_each_users_sinr():
    noisy, clean = sounded({"csi_rs.boost_db": 3}), sounded({"csi_rs.snr_db": np.inf, "srs.snr_db": np.inf})
    budget = noisy.channels.budget
    np.testing.assert_array_equal(downlink_sinr_db(noisy.channels, noisy.system, 10), budget.downlink_sinr_db)
    # The others have paths past the cyclic prefix, which interfere.
    short = (clean.noise_var == 0) & (clean.uplink_noise_var == 0)
    assert short.sum() > 12 and budget.downlink_sinr_db[short].std() > 3
    np.testing.assert_allclose(-error_db(noisy.pilots, clean.pilots)[short], budget[0][short] + 3, atol=0.5)
    # The SRS has the UE's power on every second subcarrier.
    np.testing.assert_allclose(-error_db(noisy.uplink, clean.uplink)[short], budget[1][short] + 3, atol=0.3)


def test_a_narrow_srs_helps_only_users_that_are_short_of_power():
    whole, quarter = (study({"layout.ue_power_dbm": 5, "srs.subcarriers": width}) for width in (288, 96))
    channels = generate(whole)
    gain_db, headroom_db = srs_snr_db(channels, quarter) - srs_snr_db(channels, whole), channels.budget[2]
    assert headroom_db.min() < -5 and headroom_db.max() > 0
    np.testing.assert_allclose(gain_db, np.minimum(headroom_db + 4.771, 0) - np.minimum(headroom_db, 0), atol=1e-3)


def test_a_user_does_not_depend_on_how_many_are_drawn():
    many = open_channels(study({"channel.users": 300}))
    np.testing.assert_array_equal(many[:][3:24].budget, generate(study())[3:].budget)
    np.testing.assert_array_equal(many[:][250:260].budget, many[250:260].budget)
    np.testing.assert_array_equal(many[5:7].uplink.gains, generate(study())[5:7].uplink.gains)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"link.snr_db": 0}, "link.snr_db = 0 has no effect"),
        ({"sweep.csi_rs.snr_db": [20, 30]}, "csi_rs.snr_db = 30 has no effect"),
        ({"srs.snr_db": 0}, "srs.snr_db = 0 has no effect"),
        ({"channel.model": "cdl-c"}, "needs the path loss"),
        ({"layout.enabled": None}, "rings has no effect without enabled"),
    ],
)
def test_keys_that_would_be_ignored_are_refused(overrides, named):
    with pytest.raises(CsiloopError, match=named):
        study(overrides)


@pytest.mark.parametrize("enabled", [True, False])
def test_the_resolved_scenario_loads(enabled):
    scenario = study({"layout.enabled": enabled})
    assert load_scenario(tomllib.loads(resolved_toml(scenario))).layout.enabled is enabled


@pytest.mark.parametrize("name", ["users.h5", "users.mat", "users.npz"])
def test_a_generated_file_sounds_as_the_model(tmp_path, name):
    path = save_channels(study(), tmp_path / name, responses=False)
    if path.suffix != ".h5":
        path = import_file(path, out=tmp_path / "back.h5").path
    model, file = sounded(), sounded({"channel.file": path})
    np.testing.assert_array_equal(file.channels.budget, model.channels.budget)
    for field in ("pilots", "uplink", "noise_var"):
        np.testing.assert_allclose(getattr(file, field), getattr(model, field), atol=1e-4)
    assert sounded({"channel.file": path, "layout.enabled": False}).noise_var.min() == pytest.approx(0.01)
    with pytest.raises(CsiloopError, match="the channel file decides"):
        study({"channel.file": path, "layout.load": 0.5})
    with h5py.File(path, "r+") as stored:
        stored["downlink_sinr_db"][3] += 1
    with pytest.raises(CsiloopError, match="user 3 fails"):
        sounded({"channel.file": path})


def test_an_import_serves_a_layout_only_with_its_users_sinrs(tmp_path):
    channels, sinrs_db = generate(study()), np.append(np.nan, np.arange(23.0))

    def imported(name, **sinrs):
        options = {"axes": "user,time,rx,port,subcarrier", "panel": "2x4x2", "spacing_khz": 15}
        links = channels.response(), channels.response("uplink")
        return {"channel.file": import_channels(*links, out=tmp_path / name, **options, **sinrs).path}

    with pytest.raises(CsiloopError, match=r"plain\.h5 has none"):
        study(imported("plain.h5"))
    with pytest.raises(CsiloopError, match="give --uplink-sinr-db"):
        imported("half.h5", downlink_sinr_db=sinrs_db)
    with pytest.raises(CsiloopError, match="each of the 24 users"):
        imported("short.h5", downlink_sinr_db=sinrs_db[1:], uplink_sinr_db=sinrs_db)
    sounding = sounded(imported("both.h5", downlink_sinr_db=sinrs_db, uplink_sinr_db=sinrs_db[:, None] - 5))
    np.testing.assert_allclose(-10 * np.log10(sounding.noise_var), np.arange(23), atol=1e-4)
    np.testing.assert_allclose(-10 * np.log10(sounding.uplink_noise_var), np.arange(23) - 5 + 3.01, atol=1e-2)
