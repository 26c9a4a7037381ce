"""DM-RS, the receiver and the true channel, against closed forms and Sionna's equaliser."""

import itertools

import numpy as np
import pytest
from sionna.phy.mimo import lmmse_equalizer
from sionna.phy.nr import PUSCHDMRSConfig

from csiloop.components import Panel
from csiloop.sim.channels.paths import PathChannels, Paths
from csiloop.sim.channels.settings import CarrierSettings
from csiloop.sim.core.seeding import complex_normal
from csiloop.sim.link.phy import dmrs, mmse, pdsch
from csiloop.sim.link.phy import true_channel as true_channel_module
from csiloop.sim.link.phy.bler_tables import bler_table
from csiloop.sim.link.phy.true_channel import TrueChannel
from csiloop.sim.link.settings import LinkSettings
from csiloop.sim.link.timeline import Timeline
from csiloop.sim.loop.prediction import AT_ONCE

BAND = 132


def one_path_channel(delay_s, ports=8):
    """One user with unit gain on every port, and its MRT precoders."""
    paths = Paths(np.ones((1, 1, 1, ports, 1), np.complex64), np.array([[delay_s]]))
    ids, carrier = np.zeros(1, int), CarrierSettings(resource_blocks=BAND // 12)
    channels = PathChannels(Panel(1, ports), carrier, np.zeros(1), ids, np.zeros(1), paths, None)
    precoders = np.full((1, 6, 1, ports), ports**-0.5, np.complex64)
    return TrueChannel(channels, Timeline(range(1), AT_ONCE, BAND, 10 * BAND, 1e3), 1, 24), precoders


def table_sinrs(true_channel, precoders, snr_db):
    link, noise_vars = LinkSettings(receiver="ideal"), true_channel.noise_vars(precoders, np.array([snr_db]))
    arrived = true_channel.on_table_tones(0, precoders)
    return pdsch.slot_sinrs(arrived, np.ones((1, 1, 1), int), np.array([BAND // 12]), noise_vars, link)


@pytest.mark.parametrize("snr_db", [-3, 12])
@pytest.mark.parametrize("ports", [1, 8])
def test_the_measured_snr_is_the_one_asked_for_times_the_array_gain(monkeypatch, snr_db, ports):
    true_channel, precoders = one_path_channel(1e-6, ports)
    link, seen = LinkSettings(receiver="ideal"), {"sent": [], "heard": []}
    modulate, demodulate = pdsch.modulate, pdsch.demodulate
    monkeypatch.setattr(pdsch, "modulate", lambda *args: seen["sent"].append(modulate(*args)) or seen["sent"][-1])
    monkeypatch.setattr(pdsch, "demodulate", lambda *args: seen["heard"].append(args[0]) or demodulate(*args))
    noise_vars = true_channel.noise_vars(precoders, np.array([snr_db]))
    arrived = true_channel.on_all_subcarriers(0, np.array([0]), precoders[0])
    for seed in range(10):
        pdsch.send_slot(arrived, np.array([1]), [4], noise_vars[0], link, [np.random.default_rng(seed)])
    measured_db = -10 * np.log10(np.mean(np.abs(np.subtract(seen["heard"], seen["sent"])) ** 2))
    assert measured_db == pytest.approx(snr_db + 10 * np.log10(ports), abs=0.1)
    np.testing.assert_allclose(table_sinrs(true_channel, precoders, snr_db), ports * 10 ** (snr_db / 10), rtol=1e-4)


def test_a_path_past_the_prefix_interferes_with_its_beamforming_gain():
    true_channel, precoders = one_path_channel(10e-6)
    kept = (1 - (10e-6 - 144 / 2048 / 15e3) * 15e3) ** 2
    sinrs = table_sinrs(true_channel, precoders, 30)
    np.testing.assert_allclose(sinrs, 8 * kept / (8 * (1 - kept) + 1e-3), rtol=1e-4)


def test_the_dmrs_ports_are_orthogonal_and_keep_the_symbols_power():
    patterns = dmrs.port_patterns(12).reshape(8, -1)
    np.testing.assert_allclose(patterns @ patterns.T, 24 * np.eye(8), atol=1e-5)


def test_the_dmrs_ports_are_sionnas():
    # The uplink's type 1 has the same table.
    config = PUSCHDMRSConfig(config_type=1, length=2)
    for port, pattern in enumerate(dmrs.port_patterns(4)):
        config.dmrs_port_set = [port]
        expected = np.zeros((2, 4))
        expected[:, config.deltas[0] :: 2] = 2**0.5 * np.outer(config.w_t, config.w_f)
        np.testing.assert_allclose(pattern, expected, atol=1e-6)


def test_users_served_together_get_ports_that_ts_38212_allows():
    legal = {(port,) for port in range(8)} | {(0, 1), (2, 3), (4, 5), (6, 7), (0, 4), (2, 6)}
    legal |= {(0, 1, 4), (2, 3, 6), (0, 1, 4, 5), (2, 3, 6, 7)}
    for users in range(2, 9):
        for ranks in (ranks for ranks in itertools.product(range(1, 5), repeat=users) if sum(ranks) <= 8):
            ports = dmrs.assign_ports(ranks)
            # Two users of rank 3 leave one port in each CDM group.
            assert tuple(map(len, ports)) == (() if sorted(ranks) == [2, 3, 3] else ranks)
            assert set(ports) <= legal and len(set(sum(ports, ()))) == len(sum(ports, ()))
    assert dmrs.assign_ports((2, 2)) == ((0, 4), (2, 6))
    assert dmrs.assign_ports((2, 2, 2, 2)) == ((0, 1), (2, 3), (4, 5), (6, 7))
    assert dmrs.assign_ports((4, 4, 1)) == ()


@pytest.mark.parametrize("ranks", [(2, 2), (1, 3, 2), (2, 2, 2, 2), (4,)])
def test_every_user_decodes_its_own_layers_from_its_own_ports(monkeypatch, ranks):
    rng, users, used, estimate = np.random.default_rng(0), len(ranks), [], dmrs.estimate_channel
    monkeypatch.setattr(dmrs, "estimate_channel", lambda *args: used.append(args[1]) or estimate(*args))
    arrived = np.zeros((users, 4, sum(ranks), BAND), np.complex64)
    for user, (rank, end) in enumerate(zip(ranks, np.cumsum(ranks), strict=True)):
        arrived[user, :, end - rank : end] = np.linalg.qr(complex_normal(rng, (4, 4)))[0][:, :rank, None]
    decoded = pdsch.send_slot(
        arrived, np.array(ranks), [9] * users, np.full(users, 0.01), LinkSettings(), [rng] * users
    )
    assert decoded.all() and tuple(used) == sum(dmrs.assign_ports(ranks), ())


@pytest.mark.parametrize("port", [0, 3, 6])
@pytest.mark.parametrize("width", [24, 48])
def test_estimates_stay_inside_each_prg_and_have_the_expected_error(port, width):
    rng, band, noise_var = np.random.default_rng(port), 12 * 101, 0.01
    turns = 15e3 * rng.exponential(0.5e-6, (12, 1)) * np.arange(band)
    channel = complex_normal(rng, (2, 12)) @ np.exp(-2j * np.pi * turns) / 12**0.5
    # Each PRG has a precoder of its own, so the channel jumps at every edge.
    channel = (channel * np.exp(2j * np.pi * rng.random(101))[np.arange(band) // width]).astype(np.complex64)
    received = channel[:, None] * dmrs.port_patterns(band)[port] + complex_normal(rng, (2, 2, band)) * noise_var**0.5
    error = np.mean(np.abs(dmrs.estimate_channel(received, port, width, noise_var)[0] - channel) ** 2)
    assert error < noise_var / 8
    arrived, ranks = channel[:, 2::4].T[None, :, None, :, None].copy(), np.ones((1, 1, 1), int)
    expected, _ = dmrs.estimation_losses(arrived, ranks, np.array([0, band // 4]), [width], np.array([[noise_var]]))
    assert error == pytest.approx(expected.item(), rel=0.3)


@pytest.mark.parametrize(("rx", "ranks"), [(1, (1, 1, 0)), (4, (2, 0, 2)), (4, (1, 3, 2)), (4, (0, 4, 0))])
def test_sinrs_and_symbols_equal_those_of_sionnas_equalizer(rx, ranks):
    rng, link = np.random.default_rng(0), LinkSettings(receiver="ideal", rank=max(ranks))
    arrived, noise_vars = complex_normal(rng, (1, 9, 3, rx, sum(ranks))), np.array([[0.1, 0.2, 0.3]])
    sinrs = pdsch.slot_sinrs(arrived, np.array([[ranks]]), np.array([3]), noise_vars, link)[0]
    assert (np.isnan(sinrs).all(axis=2) == (np.arange(link.rank) >= np.array(ranks)[:, None])).all()
    for user in np.flatnonzero(ranks):
        mine, received = np.repeat(range(3), ranks) == user, complex_normal(rng, (9, rx))
        own, other = (np.ascontiguousarray(arrived[0, :, user][..., some]) for some in (mine, ~mine))
        interference = other @ other.conj().swapaxes(1, 2)
        covariance = (interference + noise_vars[0, user] * np.eye(rx)).astype(np.complex64)
        symbols, errors = (part.numpy() for part in lmmse_equalizer(received, own, covariance))
        weights, equalized_sinrs = mmse.equalizer(own, interference, np.full(9, noise_vars[0, user]))
        np.testing.assert_allclose([sinrs[user, : ranks[user]].T, equalized_sinrs], [1 / errors] * 2, rtol=1e-3)
        np.testing.assert_allclose((weights @ received[..., None])[..., 0], symbols, rtol=1e-3)


@pytest.mark.parametrize("layers", [1, 4, 7])
@pytest.mark.parametrize("kept_bytes", [0, 10**9])
def test_what_arrives_is_the_channel_times_the_precoders(monkeypatch, layers, kept_bytes):
    monkeypatch.setattr(true_channel_module, "_MOST_KEPT_BYTES", kept_bytes)
    rng, carrier, ids = np.random.default_rng(layers), CarrierSettings(resource_blocks=5), np.arange(6)
    delays_s = np.array([[0, 1, 2], [0, 6, 9]])[[1, 0, 1, 0, 1, 1]] * 1e-6
    paths = Paths(complex_normal(rng, (6, 7, 2, 12, 3)), delays_s)
    channels = PathChannels(Panel(1, 12), carrier, np.zeros(7), ids, np.zeros(6), paths, None)
    true_channel = TrueChannel(channels, Timeline(range(7), AT_ONCE, 60, 600, 1e3), 3, 24)
    precoders, served = complex_normal(rng, (2, 3, layers, 12)), rng.random((2, 3, 3)) < 0.7
    precoders[0, 1, layers // 2 :] = precoders[1, 0, 0] = 0
    response, prgs = channels.through_prefix().response()[..., 2::4].reshape(2, 3, 7, 2, 12, 15), np.arange(15) // 6
    for slot in (*range(7), 1):
        expected = np.einsum("curpt,ctlp,ctu->cturl", response[:, :, slot], precoders[:, prgs], served[:, prgs])
        np.testing.assert_allclose(true_channel.on_table_tones(slot, precoders, served)[:, :15], expected, atol=1e-4)
    assert len(true_channel._kept) == (7 if kept_bytes else 4)

    lost = 1 - np.minimum(1 + 144 / 2048 - delays_s * 15e3, 1) ** 2
    by_path = np.abs(np.einsum("usrpn,uglp->usrgln", paths.gains, precoders[ids // 3])) ** 2
    late = (by_path.mean(axis=(1, 2, 3)).sum(axis=1) * lost).sum(axis=1)
    np.testing.assert_allclose(true_channel.noise_vars(precoders, np.full(6, 10)).ravel(), 0.1 + late, rtol=1e-4)


def test_a_ue_measures_interference_over_two_resource_blocks():
    arrived = np.zeros((1, 12, 2, 1, 2), np.complex64)
    arrived[0, :, 0, 0, 0], arrived[0, 7, 0, 0, 1] = 1, 0.6**0.5
    sinrs = pdsch.slot_sinrs(arrived, np.ones((1, 1, 2), int), np.array([4]), np.full((1, 2), 1e-2), LinkSettings())
    # The estimate's error adds a few per cent to the noise, and a covariance from 48 samples costs 1/48.
    np.testing.assert_allclose(sinrs[0, 0, 0], np.repeat([1 / 0.01, 1 / 0.11], 6) * 47 / 48, rtol=0.03)


def test_irc_rejects_an_interferer_that_it_measures_from_the_dmrs():
    arrived = np.zeros((2, 2, 2, BAND), np.complex64)
    arrived[0, :, 0], arrived[0, 0, 1] = 1, 10  # User 0 hears the other user 20 dB louder, on one antenna.
    arrived[1] = np.array([[10, 1], [10, 1]])[..., None]  # User 1 hears both from one direction.
    noise_vars = np.full(2, 10 ** (-(bler_table(10 * BAND).needed_db(0.1)[4] + 2) / 10))
    rngs = [np.random.default_rng(user) for user in range(2)]
    for _ in range(5):
        assert list(pdsch.send_slot(arrived, np.array([1, 1]), [4, 4], noise_vars, LinkSettings(), rngs)) == [1, 0]
