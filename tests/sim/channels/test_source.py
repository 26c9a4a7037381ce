"""Drawn channels: repeatability, reciprocity and the scenario's keys."""

import numpy as np
import pytest
from sionna.phy.channel import tr38901

from csiloop.components import CsiloopError
from csiloop.components.core.transforms import to_beam_delay
from csiloop.sim.channels import source
from csiloop.sim.channels.cdl import draw_cdl
from csiloop.sim.channels.paths import Paths, rms_delay_spread
from csiloop.sim.channels.settings import Deployment, RaySettings
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.documents import validate
from csiloop.sim.core.seeding import complex_normal

SMALL = {"carrier": {"resource_blocks": 4}, "gnb": {"rows": 1, "columns": 2}}


def channels(split="test", tables=SMALL, seed=1, **channel):
    return open_channels(Deployment(seed=seed, channel=channel, **tables), split)


@pytest.mark.parametrize("model", ["uma", "umi", "rma", "cdl-d", "random-paths"])
def test_a_seed_gives_the_same_channels_whatever_the_chunks(model):
    whole = channels(model=model, users=300)[:]
    source._ray_block.cache_clear()
    longer = channels(model=model, users=900)
    for link in ("downlink", "uplink"):
        parts = [longer[start:stop].response(link) for start, stop in ((250, 300), (7, 250), (0, 7))]
        np.testing.assert_array_equal(np.concatenate(parts[::-1]), whole.response(link))


def test_splits_and_seeds_share_no_user():
    drawn = [channels(split, seed=seed, users=100)[:] for split in ("test", "train", "validation") for seed in (1, 2)]
    assert len(np.unique([some.delay_spread_s for some in drawn])) == 600


def test_the_class_mix_is_met_by_the_realised_delay_spreads():
    drawn = channels(users=100, class_mix=(28, 38, 34))[:]
    np.testing.assert_allclose(np.bincount(drawn.classes), [28, 38, 34], atol=2)
    np.testing.assert_allclose(
        drawn.delay_spread_s, rms_delay_spread(drawn.downlink.delays_s, drawn.downlink.powers()), rtol=1e-4
    )


@pytest.mark.parametrize(
    "channel",
    [{"line_of_sight": False}, {"model": "umi", "line_of_sight": False}, {"model": "cdl-c"}, {"model": "cdl-d"}],
)
def test_the_links_share_beam_delay_power_and_not_phases(channel):
    drawn = channels(tables={"gnb": {"rows": 4, "polarizations": 1}}, users=100, timing_offset_ns=0, **channel)[:]
    down, up = (drawn.response(link)[:, 0, 0] for link in ("downlink", "uplink"))
    a, b = (np.abs(to_beam_delay(h, drawn.panel)).reshape(100, -1) for h in (down, up))
    assert np.mean((a * b).mean(axis=1)) > 0.75
    assert abs(np.mean(down * up.conj())) < 0.2


def test_the_papers_dataset_fits_in_two_gigabytes():
    drawn = channels(tables={"gnb": {"rows": 4, "polarizations": 1}}, users=2, slots=16)[:]
    assert 1000 * sum(part.nbytes for part in (*drawn.downlink, *drawn.uplink)) < 0.5e9


@pytest.mark.parametrize("model", "ABCDE")
def test_cdl_has_sionnas_power_delay_profile_at_the_asked_spread(model):
    rays = draw_cdl(RaySettings(model=f"CDL-{model}", delay_spread_ns=100), 1, np.random.default_rng(0))
    element = tr38901.Antenna("single", "V", "omni", 2e9)
    theirs = tr38901.CDL(model, 100e-9, 2e9, element, element, "downlink")
    ours = rms_delay_spread(rays.delays_s[0], rays.powers[0].sum(axis=-1))
    assert ours == pytest.approx(rms_delay_spread(theirs.delays.numpy(), theirs.powers.numpy()), rel=1e-4)
    assert ours == pytest.approx(100e-9, rel=0.01)


def test_reciprocity_errors_have_their_sizes_and_spare_the_downlink():
    def drawn(**errors):
        return channels(tables={}, model="cdl-a", users=200, **errors)[:]

    plain = drawn(timing_offset_ns=0)
    offsets_ns = 1e9 * (drawn().uplink.delays_s - plain.uplink.delays_s)
    assert np.ptp(offsets_ns, axis=1).max() < 1e-6
    assert -260 <= offsets_ns.min() < -240 and 240 < offsets_ns.max() <= 260

    wrong = drawn(calibration_error_db=2, calibration_error_deg=10)
    ratio = (wrong.uplink.gains / drawn().uplink.gains)[:, 0, 0, :, 0]
    assert np.std(20 * np.log10(np.abs(ratio)), axis=1, ddof=1).mean() == pytest.approx(2, rel=0.05)
    assert np.degrees(np.angle(ratio)).std() == pytest.approx(10, rel=0.05)
    np.testing.assert_array_equal(wrong.downlink.gains, plain.downlink.gains)

    ratio = (drawn(cluster_mismatch_db=3).uplink.gains / drawn().uplink.gains)[:, 0, 0, 0]
    assert np.std(20 * np.log10(np.abs(ratio)), axis=1, ddof=1).mean() == pytest.approx(3, rel=0.05)


def test_users_are_normalised_once_and_not_per_slot():
    tables = {"carrier": {"resource_blocks": 3, "spacing_khz": 30}, "gnb": {"rows": 4}, "ue": {"antennas": 4}}
    response = channels(tables=tables, model="cdl-b", users=5, slots=6, speed_kmh=100)[:].response()
    assert response.shape == (5, 6, 4, 64, 36)
    per_slot = np.mean(np.abs(response) ** 2, axis=(2, 3, 4))
    np.testing.assert_allclose(per_slot.mean(axis=1), 1, rtol=1e-3)
    assert per_slot.std(axis=1).min() > 0.01


@pytest.mark.parametrize("count", [3, 200, 3000])
def test_any_number_of_paths_is_normalised_over_the_band(count):
    rng = np.random.default_rng(count)
    paths = Paths(1e-9 * complex_normal(rng, (9, 2, 1, 2, count)), rng.exponential(1e-6, (9, count)))
    response = paths.normalized(15e3, 24).response(15e3, np.arange(24))
    np.testing.assert_allclose(np.mean(np.abs(response) ** 2, axis=(1, 2, 3, 4)), 1, rtol=1e-3)


def test_points_that_differ_only_after_the_rays_share_them_and_others_do_not():
    source._ray_block.cache_clear()
    for keys in ({}, {"speed_kmh": 50, "slots": 2, "users": 9}, {"delay_spread_ns": 30}, {"seed": 2}):
        channels(model="cdl-a", **keys)[:1]
    assert source._ray_block.cache_info()[:2] == (1, 3)


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ({"channel": {"users": 10**7 + 1}}, "channel.users"),
        ({"channel": {"slots": 10**5 + 1}}, "channel.slots"),
        ({"carrier": {"subcarriers": 2**14 + 1}}, "carrier.subcarriers"),
        ({"gnb": {"rows": 64, "columns": 33}}, "gnb: rows × columns × polarizations is 4224 ports"),
        ({"channel": {"slots": 10**5}, "ue": {"antennas": 2}}, "channel.slots × ue.antennas × gnb ports is 6,400,000"),
        ({"ue": {"antennas": 9}}, "ue.antennas"),
        ({"channel": {"model": "rma", "class_mix": [1, 1, 1]}}, "class_mix belongs to UMA"),
        ({"channel": {"model": "cdl-a", "site_distance_m": 200}}, "site_distance_m belongs to"),
    ],
)
def test_sizes_past_the_limits_and_keys_without_effect_are_refused(tables, named):
    with pytest.raises(CsiloopError, match=named):
        validate(Deployment, tables)


@pytest.mark.parametrize("speed_kmh", [0, 30])
def test_a_long_run_passes_through_the_snapshots_of_a_sparse_one(speed_kmh):
    dense, sparse = (
        channels(model="cdl-a", users=1, speed_kmh=speed_kmh, slots=1 + 600 // ms, slot_ms=ms)[:].downlink.gains
        for ms in (1, 300)
    )
    np.testing.assert_allclose(dense[:, ::300] / dense[0, 0, 0, 0, 1], sparse / sparse[0, 0, 0, 0, 1], atol=1e-4)


def test_a_response_is_the_sum_of_its_paths():
    drawn = channels(tables={}, model="random-paths", users=3)[:]
    for tones in (np.arange(624), np.arange(5, 624, 12), np.array([3, 4, 100]), np.array([17])):
        ramps = np.exp(-2j * np.pi * 15e3 * drawn.downlink.delays_s[..., None] * tones)
        expected = np.einsum("utrap,upk->utrak", drawn.downlink.gains, ramps)
        np.testing.assert_allclose(drawn.response("downlink", tones), expected, atol=1e-4)
