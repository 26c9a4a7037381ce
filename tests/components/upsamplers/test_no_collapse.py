"""Narrow bands, short delays and single users, on which the Wiener filters must keep up with simpler methods."""

import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, PilotGrid, make_upsampler
from csiloop.components.metrics import squared_error_ratio
from csiloop.sim.channels.source import open_channels
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound

FILTERS = ["lmmse", "ul-wiener", "wiener-net"]


def errors(names, system, users=slice(None), noise_error_db=0):
    """Each method's NMSE for each user, as a ratio."""
    sounding = sound(open_channels(system)[users], system, 0)
    noise_var = sounding.noise_var * 10 ** (noise_error_db / 10)
    inputs = sounding.pilots, sounding.uplink, noise_var, sounding.uplink_noise_var
    upsamplers = (make_upsampler(name, system.gnb.panel, system.grid) for name in names)
    return np.array([squared_error_ratio(upsampler.estimate(*inputs), sounding.truth) for upsampler in upsamplers])


@pytest.mark.parametrize(
    ("resource_blocks", "density", "mode", "snr_db", "model", "spread_ns"),
    [
        (1, 1, "nr", 20, "cdl-c", 100),
        (1, 1, "ideal", np.inf, "cdl-a", 10),
        (2, 1, "nr", 20, "cdl-c", 100),
        (2, 0.5, "nr", 0, "cdl-b", 300),
        (3, 0.5, "ideal", 30, "cdl-b", 100),
        (3, 1, "nr", 40, "cdl-d", 30),
        (4, 1, "nr", 20, "cdl-c", 100),
        (4, 0.5, "nr", np.inf, "cdl-e", 300),
        (8, 0.5, "nr", 30, "cdl-a", 30),
        (8, 1, "ideal", 40, "cdl-b", 300),
        (24, 0.5, "ideal", 30, "cdl-d", 10),
        (52, 1, "nr", 20, "cdl-a", 30),
        (52, 0.5, "nr", 30, "cdl-a", 30),
        (52, 1, "nr", np.inf, "cdl-d", 10),
        (24, "1/6", "nr", 20, "cdl-c", 100),
        (52, "1/8", "nr", 30, "cdl-a", 30),
        (52, "1/8", "nr", 10, "cdl-d", 100),
    ],
)
def test_no_filter_is_a_decibel_behind_linear(resource_blocks, density, mode, snr_db, model, spread_ns):
    system = System(
        channel={"model": model, "delay_spread_ns": spread_ns, "users": 8},
        carrier={"resource_blocks": resource_blocks},
        csi_rs={"density": density, "mode": mode, "snr_db": snr_db},
        gnb={"rows": 1},
    )
    # A reported noise variance is rounded to whole decibels.
    linear, *filters = 10 * np.log10(errors(["linear", *FILTERS, "sbl"], system, noise_error_db=-0.5).mean(axis=1))
    assert max(filters) < linear + 1, dict(zip([*FILTERS, "sbl"], filters - linear, strict=True))


def test_the_filters_remove_most_of_the_noise_from_a_short_channel():
    system = System(channel={"model": "cdl-a", "delay_spread_ns": 30, "users": 4}, csi_rs={"snr_db": 30})
    assert 10 * np.log10(errors(FILTERS, system).mean(axis=1).max()) < -30 - 6


def test_the_uplink_still_helps_on_a_narrow_band():
    system = System(channel={"model": "cdl-c", "delay_spread_ns": 1000, "users": 16}, carrier={"resource_blocks": 4})
    lmmse, *with_uplink = 10 * np.log10(errors(FILTERS, system).mean(axis=1))
    assert max(with_uplink) < lmmse - 0.5


def test_wiener_net_keeps_a_late_path_that_has_faded_on_the_uplink():
    """This user's strongest cluster is aliased, and 8 dB weaker on the uplink."""
    system = System(channel={"users": 200, "class_mix": (28, 38, 34)}, csi_rs={"density": 0.5})
    ul_wiener, wiener_net = errors(["ul-wiener", "wiener-net"], system, slice(124, 125))[:, 0]
    assert 10 * np.log10(wiener_net / ul_wiener) < 3


@pytest.mark.parametrize("name", ["ul-masking", "srcnn", "istanet", "srcsinet", "sristanet"])
def test_the_papers_methods_refuse_three_pilots(name):
    with pytest.raises(CsiloopError, match="at least 4 CSI-RS pilots, and the band has 3"):
        make_upsampler(name, Panel(1, 4), PilotGrid(36, 15e3, range(0, 36, 12), range(0, 36, 2)))


@pytest.mark.parametrize("delay_ns", [-100, 0, 300, 2000])
def test_lmmse_does_not_need_the_first_path_at_zero_delay(delay_ns):
    grid, rng = PilotGrid(624, 15e3, range(0, 624, 12)), np.random.default_rng(0)
    delays_s = 1e-9 * (delay_ns + np.array([0, 40, 130]))
    channel = rng.normal(size=(2, 1, 4, 3)) @ np.exp(-2j * np.pi * 15e3 * np.outer(delays_s, np.arange(624)))
    linear, lmmse = (
        squared_error_ratio(make_upsampler(name, Panel(1, 4), grid).estimate(grid.measure(channel)), channel)
        for name in ("linear", "lmmse")
    )
    assert np.all(lmmse < 1.05 * linear)
    assert lmmse.max() < 5e-3
