"""What the manual promises of `ul-wiener` and `wiener-net`, on generated test users."""

import functools

import numpy as np
import pytest

from csiloop.components import PilotGrid, make_upsampler
from csiloop.components.metrics import nmse_db
from csiloop.components.upsamplers.base import normalize
from csiloop.components.upsamplers.uplink_timing import aligned_uplink
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.seeding import complex_normal
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound

UMA = (("class_mix", (28, 38, 34)),)


@functools.cache
def sounded(channel=UMA, snr_db=20, users=48):
    system = System(
        channel={"users": users, **dict(channel)},
        gnb={"rows": 4, "polarizations": 1},
        carrier={"resource_blocks": 55},
        csi_rs={"mode": "ideal", "snr_db": snr_db},
        srs={"snr_db": snr_db - 10},
    )
    return system, sound(open_channels(system)[:], system, 0)


@functools.cache
def score(name, *case, uplink="own"):
    system, sounding = sounded(*case)
    uplinks = {
        "own": sounding.uplink,
        "another user's": np.roll(sounding.uplink, 1, axis=0),
        "noise": complex_normal(np.random.default_rng(0), sounding.uplink.shape),
    }
    upsampler = make_upsampler(name, system.gnb.panel, system.grid)
    estimate = upsampler.estimate(sounding.pilots, uplinks[uplink], sounding.noise_var, sounding.uplink_noise_var)
    return nmse_db(estimate, sounding.truth)


def test_each_step_up_wins_several_decibels():
    assert score("ul-wiener") < min(score("lmmse"), score("ul-masking"), score("linear")) - 6
    assert score("wiener-net") < score("ul-wiener") - 3


@pytest.mark.parametrize("name", ["ul-wiener", "wiener-net"])
def test_a_timing_offset_costs_under_a_decibel(name):
    assert score(name) < score(name, (*UMA, ("timing_offset_ns", 0))) + 1


@pytest.mark.parametrize("name", ["ul-wiener", "wiener-net"])
@pytest.mark.parametrize("density", [1, 0.5])
def test_the_nr_grid_costs_under_two_decibels_at_equal_noise(name, density):
    channels = open_channels(System(channel={"users": 48, **dict(UMA)}))[:]
    truth, scores = channels.response()[:, 0], {}
    for mode in ("nr", "ideal"):
        grid, rng = System(csi_rs={"mode": mode, "density": density}).grid, np.random.default_rng(0)
        pilots, uplink = grid.measure(truth), channels.response("uplink", grid.uplink)[:, 0]
        noisy = pilots + 0.1 * complex_normal(rng, pilots.shape), uplink + 0.1**0.5 * complex_normal(rng, uplink.shape)
        scores[mode] = nmse_db(make_upsampler(name, channels.panel, grid).estimate(*noisy, 0.01, 0.1), truth)
    assert scores["nr"] < scores["ideal"] + 2


@pytest.mark.parametrize("uplink", ["another user's", "noise"])
def test_wiener_net_falls_back_on_the_pilots_when_the_uplink_is_useless(uplink):
    assert score("wiener-net", uplink=uplink) < min(score("linear") - 3.5, score("lmmse") + 2.5)


@pytest.mark.parametrize("snr_db", [0, 20, np.inf])
@pytest.mark.parametrize("spread_ns", [3, 30, 300])
def test_wiener_net_is_no_worse_than_linear_on_short_delays(spread_ns, snr_db):
    case = (("model", "cdl-a"), ("delay_spread_ns", spread_ns)), snr_db, 6
    assert score("wiener-net", *case) <= score("linear", *case)


def test_wiener_net_still_gains_from_an_srs_on_a_few_resource_blocks():
    system = System(channel={"model": "cdl-c", "delay_spread_ns": 1000, "users": 8}, srs={"subcarriers": 48})
    sounding = sound(open_channels(system)[:], system, 0)
    inputs = sounding.pilots, sounding.uplink, sounding.noise_var, sounding.uplink_noise_var
    ours, lmmse = (make_upsampler(n, system.gnb.panel, system.grid).estimate(*inputs) for n in ("wiener-net", "lmmse"))
    assert nmse_db(ours, sounding.truth) < nmse_db(lmmse, sounding.truth) - 0.5


def test_alignment_does_not_lock_onto_another_path():
    """Every user stays within a tap, although the strongest paths of user 4's two links are 12 taps apart."""
    channel = {"users": 64, "timing_offset_ns": 0, **dict(UMA)}
    system = sounded(UMA, np.inf)[0].model_dump(exclude_unset=True) | {"seed": 5, "channel": channel}
    system = System(**system)
    sounding = sound(open_channels(system, "validation")[:], system, 0)
    observation, _ = normalize(sounding.pilots, sounding.uplink, 0, 0)
    ramp = aligned_uplink(observation, system.gnb.panel, system.grid) / observation.uplink
    assert np.abs(np.angle(ramp[:, 0, 0, 1]) / (2 * np.pi * 2 / 660)).max() < 1


def test_lmmse_gains_three_decibels_on_long_delays():
    """It would not if it took rough channels for ones that straight lines suit."""
    gnb = {"rows": 1, "columns": 4, "polarizations": 1}
    system = System(channel={"users": 300, "class_mix": (0, 0, 1)}, gnb=gnb, csi_rs={"mode": "ideal", "snr_db": np.inf})
    sounding = sound(open_channels(system)[:], system, 0)
    upsamplers = (make_upsampler(name, system.gnb.panel, system.grid) for name in ("linear", "lmmse"))
    linear, lmmse = (nmse_db(upsampler.estimate(sounding.pilots), sounding.truth) for upsampler in upsamplers)
    assert lmmse < linear - 3


def on_grid(name, step, virtual_pilots=0, noise_var=0.01, users=slice(16)):
    """The NMSE on another grid than that of `sounded`."""
    system, sounding = sounded()
    tones = {*range(0, 660, step), *range(330, 330 + virtual_pilots)}
    grid, truth = PilotGrid(660, 15e3, sorted(tones), system.grid.uplink), sounding.truth[users]
    pilots = grid.measure(truth)
    pilots = pilots + noise_var**0.5 * complex_normal(np.random.default_rng(0), pilots.shape)
    upsampler = make_upsampler(name, system.gnb.panel, grid)
    return nmse_db(upsampler.estimate(pilots, sounding.uplink[users], noise_var, 0.1), truth)


@pytest.mark.parametrize(("step", "lead_db"), [(48, 4), (96, 2.3)])
def test_wiener_net_serves_sparse_combs(step, lead_db):
    assert on_grid("wiener-net", step) < on_grid("ul-wiener", step) - lead_db


def test_wiener_net_keeps_a_lead_when_the_links_delays_differ():
    channel = (*UMA, ("delay_mismatch_ns", 100))
    assert score("wiener-net", channel) < score("ul-wiener", channel) - 1


@pytest.mark.parametrize("delay_class", range(3))
def test_wiener_net_keeps_up_with_sbl_on_clean_virtual_pilots(delay_class):
    users = np.flatnonzero(open_channels(sounded()[0])[:].classes == delay_class)[:8]
    ours, sbl = (on_grid(name, 12, 64, noise_var=0, users=users) for name in ("wiener-net", "sbl"))
    assert ours < sbl + 0.5


@pytest.mark.parametrize("name", ["ul-wiener", "wiener-net"])
def test_more_looks_at_a_weak_uplink_help(name):
    system = System(
        channel={"model": "cdl-c", "delay_spread_ns": 1000, "users": 8},
        gnb={"rows": 1},
        ue={"antennas": 8},
        csi_rs={"density": "1/4"},
        srs={"snr_db": -15},
    )
    sounding, upsampler = (
        sound(open_channels(system)[:], system, 0),
        make_upsampler(name, system.gnb.panel, system.grid),
    )
    pilots, noise_vars = sounding.pilots[:, :1], (sounding.noise_var, sounding.uplink_noise_var)
    one, eight = (upsampler.estimate(pilots, sounding.uplink[:, :looks], *noise_vars) for looks in (1, 8))
    assert nmse_db(eight, sounding.truth[:, :1]) < nmse_db(one, sounding.truth[:, :1]) - 1


def test_stale_virtual_pilots_do_not_pull_wiener_net_down_to_sbl():
    system = System(
        channel={"model": "cdl-c", "users": 3, "slots": 2, "slot_ms": 3},
        gnb={"rows": 1},
        csi_rs={"mode": "ideal", "virtual_pilots": 128, "snr_db": np.inf},
        ssb={"gap_ms": 3},
    )
    sounding = sound(open_channels(system)[:], system, 1)
    inputs = sounding.pilots, sounding.uplink, 0, sounding.uplink_noise_var
    ours, sbl = (make_upsampler(n, system.gnb.panel, system.grid).estimate(*inputs) for n in ("wiener-net", "sbl"))
    assert nmse_db(ours, sounding.truth) < nmse_db(sbl, sounding.truth) - 3
