"""Precoders and spectral efficiency, against closed forms."""

import numba
import numpy as np
import pytest
import scipy.linalg

from csiloop.components import CsiloopError
from csiloop.components.precoders import subband_precoders
from csiloop.sim.core.seeding import complex_normal
from csiloop.sim.link.kernels import invert_row
from csiloop.sim.link.phy.modes import gnb_modes
from csiloop.sim.link.phy.precoding import precode
from csiloop.sim.link.phy.spectral_efficiency import spectral_efficiency
from csiloop.sim.link.settings import LinkSettings

compiled_invert_row = numba.njit(invert_row)


def multipath(users, rx, ports, band, spread_s=0.5e-6, seed=0):
    rng = np.random.default_rng(seed)
    turns = 15e3 * rng.exponential(spread_s, (users, 1, 16, 1)) * np.arange(band)
    return (complex_normal(rng, (users, rx, ports, 16)) @ np.exp(-2j * np.pi * turns) / 4).astype(np.complex64)


def cosines(a, b):
    return np.abs(np.vecdot(a, b)) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


@pytest.mark.parametrize("ports", [4, 32])
@pytest.mark.parametrize("prg", [2, 4, "wideband", "subcarrier"])
def test_mrt_has_the_array_gain(ports, prg):
    steering = np.exp(1j * np.pi * np.sin(0.4) * np.arange(ports))[:, None]
    channel = (steering * np.exp(-2j * np.pi * 0.21 * np.arange(100)))[None, None].astype(np.complex64)
    rate = spectral_efficiency(channel, 1e-9 * channel, LinkSettings(snr_db=3, prg=prg))
    assert rate == pytest.approx(np.log2(1 + ports * 10**0.3), rel=1e-5)


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_eigen_beamforming_reaches_the_eigenmodes_rates(rank):
    channel = multipath(3, 4, 8, 24)
    strengths = np.linalg.svd(np.moveaxis(channel, -1, 1), compute_uv=False)[..., :rank] ** 2
    rates = spectral_efficiency(channel, channel, LinkSettings(snr_db=10, rank=rank, prg="subcarrier"))
    np.testing.assert_allclose(rates, np.log2(1 + 10 * strengths / rank).sum(axis=-1).mean(axis=-1), rtol=1e-4)


def test_zero_forcing_has_the_textbook_rate():
    channel = multipath(8, 1, 16, 12)
    rows = channel[:, 0].transpose(2, 0, 1)
    gains = 1 / np.einsum("kuu->uk", np.linalg.inv(rows @ rows.conj().swapaxes(1, 2))).real
    rates = spectral_efficiency(channel, channel, LinkSettings(users=8, precoder="zf", prg="subcarrier"))
    np.testing.assert_allclose(rates / 8, np.log2(1 + 10 * gains / 8).mean(axis=1), rtol=1e-4)


def test_rzf_and_slnr_equal_their_definitions():
    modes, ranks = complex_normal(np.random.default_rng(0), (1, 3, 4, 16)), np.array([[2, 1, 2]])
    served = [modes[0, user, :rank] for user, rank in enumerate(ranks[0])]
    rows, gains = np.concatenate(served), np.array([[np.linalg.norm(own) ** 2 / len(own) for own in served]], float)
    expected = np.linalg.solve(rows.conj().T @ rows + 5 * np.eye(16), rows.conj().T).T
    sent = precode("rzf", modes, gains, ranks, 5)[0]
    np.testing.assert_allclose(cosines(sent, expected), 1, atol=1e-5)

    covariances = modes[0].conj().swapaxes(1, 2) @ modes[0]
    sent = np.split(precode("slnr", modes, gains, ranks, 5)[0], [2, 3])
    for user, rank in enumerate(ranks[0]):
        leakage = covariances.sum(axis=0) - covariances[user] + 5 * np.eye(16)
        expected = scipy.linalg.eigh(covariances[user], leakage)[1].T[::-1][:rank]
        np.testing.assert_allclose(cosines(sent[user], expected), 1, atol=1e-4)


@pytest.mark.parametrize("kind", ["zf", "rzf", "slnr", "random"])
@pytest.mark.parametrize("gain", [1e-4, 1e9])
def test_total_power_is_one_even_for_identical_reports(kind, gain):
    modes = np.repeat(complex_normal(np.random.default_rng(0), (3, 1, 4, 8)), 3, axis=1)
    precoders = precode(kind, modes, np.full((3, 3), gain), np.array([[2, 0, 1], [1, 1, 1], [0, 0, 0]]), 4)
    np.testing.assert_allclose((np.abs(precoders) ** 2).sum(axis=2), [[1 / 3] * 3 + [0]] * 2 + [[0] * 4], rtol=1e-5)


def test_a_prgs_strongest_mode_is_its_covariances_eigenvector():
    channel, link = multipath(20, 2, 16, 60, spread_s=1e-6), LinkSettings()
    subbands = np.arange(60) // 24
    exact = spectral_efficiency(channel, subband_precoders(channel, subbands), link, subbands)
    np.testing.assert_allclose(spectral_efficiency(channel, channel, link), exact, rtol=2e-3)


@pytest.mark.parametrize("prg", [2, 4, "wideband", "subcarrier"])
def test_subband_phases_do_not_matter(prg):
    channel, subbands = multipath(4, 2, 8, 108), np.arange(108) // 36
    link, precoders = LinkSettings(users=2, rank=2, prg=prg), subband_precoders(channel, subbands, 2)
    turned = precoders * np.exp(1j * np.arange(6).reshape(2, 1, 3)).astype(np.complex64)
    rates = [spectral_efficiency(channel, held, link, subbands) for held in (precoders, turned)]
    np.testing.assert_allclose(*rates, rtol=1e-4)
    assert gnb_modes(precoders, subbands, link).shape[1] == -(-108 // link.prg_subcarriers(108))


def test_reported_layers_are_made_orthonormal():
    channel, subbands, link = multipath(2, 2, 8, 24), np.zeros(24, int), LinkSettings(rank=2)
    exact = subband_precoders(channel, subbands, 2)
    rates = [spectral_efficiency(channel, held, link, subbands) for held in (exact, exact + 0.4 * exact[:, ::-1])]
    np.testing.assert_allclose(*rates, rtol=1e-4)


def test_the_true_channel_decides_the_rate():
    channel, link = multipath(2001, 1, 16, 12), LinkSettings(snr_db=-30, users=2)
    # At a low SNR the rate is linear in the gain, and a precoder that ignores the channel has a gain of 1.
    for rates in (
        spectral_efficiency(channel, multipath(2001, 1, 16, 12, seed=1), link),
        spectral_efficiency(channel, channel, link.model_copy(update={"precoder": "random"})),
    ):
        assert np.isnan(rates[-1])
        assert rates[:-1].mean() == pytest.approx(1e-3 / np.log(2), rel=0.1)
    assert not spectral_efficiency(channel[:2], 0 * channel[:2], link).any()


def test_a_rank_beyond_the_antennas_is_refused():
    with pytest.raises(CsiloopError, match="rank 2"):
        spectral_efficiency(*2 * [multipath(1, 1, 4, 12)], LinkSettings(rank=2))


@pytest.mark.parametrize(("ports", "band"), [(2, 48), (4, 24)])
def test_an_estimate_of_another_shape_is_refused(ports, band):
    with pytest.raises(CsiloopError, match="4 ports and 2 PRGs"):
        spectral_efficiency(multipath(1, 1, 4, 48), multipath(1, 1, ports, band), LinkSettings())


@pytest.mark.parametrize("size", [1, 2, 5])
def test_the_inverse_factor_gives_numpys_inverse(size):
    rows = complex_normal(np.random.default_rng(size), (size, 3)).astype(complex)
    gram = rows @ rows.conj().T
    factor = np.tril(gram)
    for row in range(size):
        compiled_invert_row(factor, row, 0.01)
    np.testing.assert_allclose(factor.conj().T @ factor, np.linalg.inv(gram + 0.01 * np.eye(size)), atol=1e-9)
