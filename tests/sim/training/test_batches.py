from dataclasses import replace

import numpy as np
import pytest

from csiloop.components import Example, Panel
from csiloop.components.core.arrays import power
from csiloop.components.core.transforms import to_beams
from csiloop.components.metrics import sgcs
from csiloop.components.precoders import subband_precoders
from csiloop.sim.channels.paths import Paths, rms_delay_spread
from csiloop.sim.channels.source import open_channels
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound
from csiloop.sim.training.augment import beam_shift, shifted
from csiloop.sim.training.batches import Batches
from csiloop.sim.training.models import make_models
from csiloop.sim.training.recipe import load_recipe
from csiloop.sim.training.users import UserPools, stretched


def batches_of(document):
    recipe = load_recipe(document)
    loops, models, _ = make_models(recipe)
    return Batches(0, recipe, loops[0], models[0], *UserPools().open(recipe))


def test_a_shift_rolls_the_beams():
    panel, rng = Panel(2, 4, 2), np.random.default_rng(0)
    channel = (rng.normal(size=(1, 1, 16, 3)) + 1j * rng.normal(size=(1, 1, 16, 3))).astype(np.complex64)
    beams = to_beams(channel * beam_shift(panel, np.array([1]), np.array([3])), panel).reshape(2, 4, 2, 3)
    np.testing.assert_allclose(beams, np.roll(to_beams(channel, panel).reshape(2, 4, 2, 3), (3, 1), (1, 2)), atol=1e-5)


def test_a_shifted_example_is_the_sounding_of_the_shifted_channel_on_an_nr_grid():
    system = System(channel={"model": "cdl-c", "users": 3, "delay_spread_ns": 1000}, carrier={"resource_blocks": 4})
    channels = open_channels(system)[:]
    phases = beam_shift(system.gnb.panel, np.array([1, 0, 1]), np.array([2.5, 3, 7]))
    turned = replace(channels, downlink=Paths(channels.downlink.gains * phases[:, None], channels.downlink.delays_s))
    before, after = sound(channels, system, 0), sound(turned, system, 0)

    example = shifted(Example(before.clean_pilots, before.truth, before.uplink, 0, 0), phases, grid=system.grid)
    np.testing.assert_allclose(example.source, after.clean_pilots, atol=1e-4)
    np.testing.assert_allclose(example.uplink, before.uplink * phases)
    old, new = (subband_precoders(sounding.truth, np.arange(48) // 24) for sounding in (before, after))
    assert sgcs(shifted(Example(old, old, None, 0, 0), phases, precoders=True).source, new).min() > 0.9999


def test_each_user_gets_the_noise_that_it_is_told_of(recipe):
    changes = {"batch": 400, "carrier": {"resource_blocks": 20}, "csi_rs_snr_db": [0, 20], "noiseless_share": 0.25}
    example = next(batches_of(recipe | changes).examples())
    noisy = example.noise_var > 0
    assert noisy.mean() == pytest.approx(0.75, abs=0.07)
    assert np.quantile(-10 * np.log10(example.noise_var[noisy]), [0, 0.5, 1]) == pytest.approx([0, 10, 20], abs=1.5)
    measured = power(example.source - example.target).mean(axis=(1, 2, 3))
    np.testing.assert_allclose(measured, example.noise_var, rtol=0.25, atol=1e-10)
    np.testing.assert_allclose(power(example.target).mean(axis=(1, 2, 3)), 1, rtol=1e-3)


@pytest.mark.parametrize("variant", [{}, {"kept_examples": 100}, {"kept_examples": 100, "keep_prepared": True}])
def test_a_batch_depends_on_the_seed_and_its_number_alone(recipe, variant):
    recipe |= variant | {"delay_stretch": [0.5, 2]}
    used, fresh = batches_of(recipe), batches_of(recipe)
    earlier = used.batch(3)
    np.testing.assert_equal(used.batch(7), fresh.batch(7))
    assert not np.allclose(earlier["x"], fresh.batch(7)["x"])
    assert not np.allclose(earlier["x"], batches_of(recipe | {"seed": 2}).batch(3)["x"])


def test_training_validation_and_test_share_no_user_and_equal_deployments_share_theirs(recipe):
    recipe, pools = load_recipe(recipe | {"system": [{}, {"csi_rs": {"step": 2}}]}), UserPools()
    training, validation = pools.open(recipe.systems[0])
    assert pools.open(recipe.systems[1])[0] is training
    parts = [*training.pick(np.arange(64)), *validation.runs(64, 64), open_channels(recipe)[:]]
    assert len({user.tobytes() for part in parts for user in part.downlink.gains}) == 3 * 64


def test_a_stretch_scales_the_delay_spread_and_keeps_the_timing_offset_and_the_power():
    channels = open_channels(System(channel={"model": "cdl-a", "users": 2}))[:]
    longer = stretched(channels, np.array([0.5, 3]))
    spread_s = rms_delay_spread(longer.downlink.delays_s, longer.downlink.powers())
    np.testing.assert_allclose(spread_s / channels.delay_spread_s, [0.5, 3], rtol=1e-4)
    np.testing.assert_allclose(*(c.uplink.delays_s - c.downlink.delays_s for c in (channels, longer)), atol=1e-15)
    np.testing.assert_allclose(power(longer.response()).mean(axis=(1, 2, 3, 4)), 1, rtol=1e-3)


def test_users_of_a_layout_train_at_their_own_sinrs(recipe):
    tables = {"channel": {"users": 8}, "layout": {"enabled": True, "rings": 1}, "csi_rs": {"mode": "ideal", "step": 1}}
    batches = batches_of(recipe | tables | {"batch": 8})
    noise_db = 10 * np.log10(next(batches.examples()).noise_var)
    sinr_db = batches.training_users.source[:].budget.downlink_sinr_db
    np.testing.assert_allclose(np.sort(-noise_db), np.sort(np.round(sinr_db)), atol=1e-4)


def test_a_recipe_mixes_links_that_agree_with_links_that_do_not():
    apart = {"delay_mismatch_ns": 50, "angle_mismatch_deg": 2, "unshared_path_fraction": 0.5}
    channel = {"model": "cdl-c", "users": 16, "timing_offset_ns": 0}
    document = {"method": "wiener-net", "channel": channel, "gnb": {"rows": 1}, "delay_stretch": [0.25, 0.25]}
    recipe, pools = load_recipe(document | {"system": [{}, {"channel": apart}]}), UserPools()
    loops, models, _ = make_models(recipe)
    for index, system in enumerate(recipe.systems):
        batches = Batches(index, system, loops[index], models[index], *pools.open(system))
        (users,) = batches.training_users.pick(np.arange(16))
        assert np.array_equal(users.uplink.delays_s, users.downlink.delays_s) == (index == 0)
        shorter = batches._sound(users, np.random.default_rng(0)).channels
        np.testing.assert_allclose(shorter.uplink.delays_s, users.uplink.delays_s / 4, atol=1e-15)
