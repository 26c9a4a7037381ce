import numpy as np
import pytest

from csiloop.components import CsiloopError, make_upsampler
from csiloop.components.metrics import nmse_db
from csiloop.sim.channels.generating import generate
from csiloop.sim.channels.paths import PathChannels, Paths
from csiloop.sim.core.documents import validate
from csiloop.sim.core.runtime import load_keras
from csiloop.sim.core.seeding import complex_normal
from csiloop.sim.signals.csi_rs import ROWS
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound

QUIET = {"snr_db": np.inf}


def system(ports=8, blocks=8, **tables):
    gnb = {"rows": 1, "columns": ports, "polarizations": 1}
    return validate(System, {"gnb": gnb, "carrier": {"resource_blocks": blocks}} | tables)


def channels(system, users=3, delays_s=(0, 0.7e-6, 2e-6, 4e-6)):
    rng, slots = np.random.default_rng(0), system.channel.slots
    shape = (users, slots, system.ue.antennas, system.gnb.panel.ports, len(delays_s))
    links = (
        Paths(complex_normal(rng, shape), np.tile(delays_s, (users, 1))).normalized(15e3, system.carrier.width)
        for _ in range(2)
    )
    return PathChannels(
        system.gnb.panel, system.carrier, 1e-3 * np.arange(slots), np.arange(users), np.zeros(users), *links
    )


def mean_power(x):
    return np.mean(np.abs(x) ** 2)


@pytest.mark.parametrize(
    ("ports", "row", "density"),
    [(ROWS[row].ports, row, density) for row in ROWS for density in ROWS[row].densities]
    + [(ports, None, density) for ports in (6, 8, 9, 15, 36, 48, 64, 128) for density in (1, 0.5)]
    + [(48, 11, 1), (64, 12, 0.5)],
)
def test_the_grids_operator_is_the_despread_estimate(ports, row, density):
    setup = system(ports, 5, csi_rs=QUIET | {"row": row, "density": density}, ue={"antennas": 2})
    sounding = sound(channels(setup), setup, 0)
    np.testing.assert_allclose(sounding.pilots, setup.grid.measure(sounding.truth), atol=3e-6)
    np.testing.assert_array_equal(sounding.pilots, sounding.clean_pilots)


@pytest.mark.parametrize(("delay_s", "leakage_db"), [(1e-6, -26.5), (4e-6, -14.4)])
def test_cdm_leaks_into_the_partner_port(delay_s, leakage_db):
    setup = system(32, csi_rs=QUIET)
    users = channels(setup, delays_s=[delay_s])
    users.downlink.gains[:, :, :, 1:] = 0
    pilots = sound(users, setup, 0).pilots
    assert 10 * np.log10(mean_power(pilots[:, :, 1]) / mean_power(pilots[:, :, 0])) == pytest.approx(
        leakage_db, abs=0.1
    )
    assert mean_power(pilots[:, :, 2:]) < 1e-12


@pytest.mark.parametrize(
    ("csi_rs", "srs"), [({"mode": "ideal"}, {}), ({"row": 16}, {"ports": 2}), ({"row": 18}, {"comb": 4})]
)
def test_the_snr_is_that_of_each_estimate(csi_rs, srs):
    noisy, quiet = (
        system(32, 24, csi_rs=csi_rs | {"snr_db": down}, srs=srs | {"snr_db": up}, ue={"antennas": 2})
        for down, up in ((13, 3), (np.inf, np.inf))
    )
    users = channels(noisy, 20)
    sounding = sound(users, noisy, 0)
    for error, reported, snr_db in (
        (sounding.pilots - sounding.clean_pilots, sounding.noise_var, 13),
        (sounding.uplink - sound(users, quiet, 0).uplink, sounding.uplink_noise_var, 3),
    ):
        np.testing.assert_allclose(reported, 10 ** (-snr_db / 10), rtol=1e-6)
        assert mean_power(error) == pytest.approx(reported[0], rel=0.03)
        assert abs(np.mean(error[:, :, 0] * error[:, :, 1].conj())) < 0.1 * reported[0]


@pytest.mark.parametrize("mode", ["nr", "ideal"])
def test_noise_depends_on_the_seed_the_user_and_the_slot_alone(mode):
    setup = system(blocks=20, csi_rs={"mode": mode}, ssb={"enabled": True}, channel={"slots": 2})
    users = channels(setup, 5)
    whole, part = sound(users, setup, 1), sound(users[3:], setup, 1)
    for name in ("ssb", "uplink", "pilots"):
        np.testing.assert_allclose(getattr(part, name), getattr(whole, name)[3:], atol=1e-6)
    others = (sound(users, setup, 0), sound(users, setup.model_copy(update={"seed": 2}), 1))
    noise = whole.pilots - whole.clean_pilots
    for other in (*(other.pilots - other.clean_pilots for other in others), np.roll(noise, 1, axis=0)):
        assert abs(np.mean(noise * other.conj())) < 0.15 * mean_power(noise)


@pytest.mark.parametrize("mode", ["nr", "ideal"])
@pytest.mark.parametrize(("comb", "antennas"), [(2, "all"), (4, "first")])
def test_the_srs_measures_the_uplink_as_it_was(mode, comb, antennas):
    srs = QUIET | {"comb": comb, "antennas": antennas, "age_ms": 2}
    setup = system(blocks=9, csi_rs={"mode": mode}, srs=srs, ue={"antennas": 2}, channel={"slots": 4})
    users = channels(setup)
    assert setup.report_snapshots == range(2, 4)
    assert setup.grid.uplink == tuple(range(0, 96 if mode == "nr" else 108, comb))
    expected = users.response("uplink", setup.grid.uplink)[:, 1, : 2 if antennas == "all" else 1]
    np.testing.assert_allclose(sound(users, setup, 3).uplink, expected, atol=1e-5)


@pytest.mark.parametrize("ports", [2, 4])
def test_cyclic_shifts_separate_the_ue_antennas_on_a_flat_channel(ports):
    setup = system(srs=QUIET | {"ports": ports}, ue={"antennas": 4})
    users = channels(setup, delays_s=[0])
    assert np.diff(setup.grid.uplink).tolist() == [2 * ports] * (48 // ports - 1)
    expected = users.response("uplink", setup.grid.uplink)[:, 0]
    np.testing.assert_allclose(sound(users, setup, 0).uplink, expected, atol=1e-5)


def test_the_ssb_is_one_beam_whose_symbols_are_averaged():
    setup = system(blocks=24, ssb={"enabled": True, "gap_ms": 1}, channel={"slots": 2})
    users, grid = channels(setup, 100), setup.grid
    assert np.linalg.norm(grid.ssb_beam) == 1
    expected = np.einsum("p,urpk->urk", grid.ssb_beam, users.response("downlink", grid.ssb)[:, 0])
    error = sound(users, setup, 1).ssb - expected
    for tones, symbols in ((slice(0, 48), 3), (slice(48, 56), 2), (slice(56, 183), 4)):
        assert mean_power(error[..., tones]) == pytest.approx(0.01 / symbols, rel=0.12)


def test_virtual_pilots_age_and_the_comb_does_not():
    csi_rs = QUIET | {"mode": "ideal", "step": 12, "virtual_pilots": 16}
    setup = system(csi_rs=csi_rs, ssb={"gap_ms": 5}, channel={"slots": 2, "slot_ms": 5})
    users, tones = channels(setup), np.array(setup.grid.downlink)
    assert set(tones) == {*range(0, 96, 12), *range(40, 56)}
    before, now = users.response("downlink", tones).swapaxes(0, 1)
    sounding = sound(users, setup, 1)
    np.testing.assert_allclose(sounding.pilots, np.where(tones % 12, before, now), atol=1e-5)
    np.testing.assert_allclose(sounding.clean_pilots, now, atol=1e-5)


def test_nothing_is_computed_before_it_is_read(monkeypatch):
    setup, links, response = system(), [], PathChannels.response
    monkeypatch.setattr(PathChannels, "response", lambda *given: links.append(given[1]) or response(*given))
    sounding = sound(channels(setup), setup, 0)
    assert links == []
    assert sounding.pilots.shape == sounding.clean_pilots.shape
    assert links == ["downlink"]


def test_the_prefix_model_agrees_with_sionnas_time_domain_channel():
    load_keras()
    from sionna.phy.channel import ApplyTimeChannel, cir_to_time_channel
    from sionna.phy.ofdm import OFDMDemodulator, OFDMModulator

    size, prefix, symbols, taps = 128, 9, 150, 40
    delays_s = np.array([0, 5, 20, 33]) / (size * 15e3)
    setup = system(1, carrier={"subcarriers": size}, csi_rs=QUIET)
    users = channels(setup, 1, delays_s)
    users.downlink.gains[:] = 0.5
    sent = np.exp(0.5j * np.pi * np.random.default_rng(1).integers(4, size=(1, 1, 1, symbols, size)))
    samples = symbols * (size + prefix)
    # Sionna's gains are those at the middle of the band.
    gains = users.downlink.gains.ravel() * np.exp(-2j * np.pi * delays_s * 15e3 * size / 2)
    gains = np.tile(gains.astype(np.complex64)[:, None], (1, 1, 1, 1, 1, 1, samples + taps - 1))
    impulse = cir_to_time_channel(size * 15e3, gains, np.float32(delays_s)[None, None, None], 0, taps - 1)
    arrived = ApplyTimeChannel(samples, taps)(OFDMModulator(prefix)(sent.astype(np.complex64)), impulse)
    received = OFDMDemodulator(size, 0, prefix)(arrived).numpy()[0, 0, 0, 1:]

    sounding, sent = sound(users, setup, 0), sent[0, 0, 0, 1:]
    truth, unscaled = sounding.truth[0, 0, 0], users.response()[0, 0, 0, 0]
    measured, interference = (received / sent).mean(axis=0), sounding.noise_var[0]
    assert interference > 0.05
    assert mean_power(received - truth * sent) == pytest.approx(interference, rel=0.05)
    assert mean_power(measured - truth) < 1.5 * interference / symbols < 0.3 * mean_power(measured - unscaled)


@pytest.mark.parametrize("density", [1, 0.5])
def test_the_nr_grid_costs_ul_wiener_under_2_db(density):
    load_keras()
    scores = {}
    for mode in ("nr", "ideal"):
        setup = System(channel={"users": 48}, csi_rs={"mode": mode, "density": density})
        seen, upsampler = sound(generate(setup), setup, 0), make_upsampler("ul-wiener", setup.gnb.panel, setup.grid)
        estimate = upsampler.estimate(seen.pilots, seen.uplink, seen.noise_var, seen.uplink_noise_var)
        scores[mode] = nmse_db(estimate, seen.truth)
    assert scores["nr"] < scores["ideal"] + 2 < -13


def test_the_ideal_mode_has_no_prefix():
    setup = system(csi_rs=QUIET | {"mode": "ideal", "density": 0.5})
    users = channels(setup, delays_s=[0, 20e-6])
    sounding = sound(users, setup, 0)
    np.testing.assert_allclose(sounding.pilots, users.response()[:, 0, ..., ::24], atol=1e-5)
    assert not sounding.noise_var.any()


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ({"csi_rs": {"step": 12}}, "step"),
        ({"csi_rs": {"virtual_pilots": 64}}, "virtual_pilots is an idealisation"),
        ({"csi_rs": {"density": 0.2}}, "density"),
        ({"csi_rs": {"snr_db": float("nan")}}, "snr_db"),
        ({"csi_rs": {"mode": "ideal", "virtual_pilots": 500}}, "virtual_pilots"),
        ({"carrier": {"spacing_khz": 195.3125}}, "ideal"),
        ({"ssb": {"enabled": True}}, "240"),
        ({"srs": {"age_ms": 3}}, "channel.slots of 4"),
        ({"srs": {"age_ms": 0.3}}, "multiple"),
        ({"srs": {"ports": 2}}, "srs.ports"),
        ({"srs": {"comb": 1}}, "srs.comb"),
    ],
)
def test_pilots_that_cannot_be_sent_are_refused(tables, named):
    with pytest.raises(CsiloopError, match=named):
        system(**tables)


def test_channels_of_another_system_and_missing_slots_are_refused():
    with pytest.raises(CsiloopError, match="4 ports"):
        sound(channels(system(4)), system(8), 0)
    with pytest.raises(CsiloopError, match="not at 1"):
        sound(channels(system()), system(), 1)
