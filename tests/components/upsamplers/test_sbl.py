"""Sparse Bayesian learning, against closed forms and the methods that it must beat."""

import tracemalloc

import numpy as np
import pytest
from scipy.linalg import toeplitz

from csiloop.components import Panel, PilotGrid, make_upsampler
from csiloop.components.metrics import nmse_db
from csiloop.components.upsamplers.toeplitz import toeplitz_inverse
from csiloop.sim.core.seeding import complex_normal

PANEL = Panel(2, 8)
COMB = PilotGrid(660, 15e3, range(0, 660, 12))
NR = PilotGrid(624, 15e3, range(12, 624, 24), (), np.arange(16) // 2 % 4 * 2, paired=True)
VIRTUAL = PilotGrid(660, 15e3, sorted({*range(0, 660, 12), *range(298, 362)}))


def paths(delays_ns, grid, users=2, antennas=1, ports=16):
    """Paths of equal mean power that fade independently on every port, [user, rx, port, subcarrier]."""
    gains = complex_normal(np.random.default_rng(0), (users, antennas, ports, len(delays_ns))) / len(delays_ns) ** 0.5
    return gains @ np.exp(-2e-9j * np.pi * grid.spacing_hz * np.outer(delays_ns, np.arange(grid.subcarriers)))


def error_db(channel, grid, noise_var=0.0, name="sbl", panel=PANEL):
    pilots = grid.measure(channel)
    pilots = pilots + noise_var**0.5 * complex_normal(np.random.default_rng(1), pilots.shape)
    return nmse_db(make_upsampler(name, panel, grid).estimate(pilots, None, noise_var), channel)


@pytest.mark.parametrize("size", [1, 2, 3, 8, 55])
def test_the_toeplitz_inverse_is_lapacks(size):
    column = np.fft.fft(np.random.default_rng(size).exponential(size=128))[:size]
    np.testing.assert_allclose(toeplitz_inverse(column), np.linalg.inv(toeplitz(column)), atol=1e-12)


@pytest.mark.parametrize(("grid", "antennas"), [(COMB, 1), (COMB, 4), (NR, 1), (NR, 2)])
def test_it_comes_near_least_squares_on_the_true_delays(grid, antennas):
    """Fitting L known delays to n pilots leaves L/n of the noise. Having to find them costs under 3 dB more."""
    channel = paths([0, 137, 420, 811], grid, users=6, antennas=antennas)
    assert 0 < error_db(channel, grid, 0.01) - 10 * np.log10(0.01 * 4 / grid.pilots) < 3


def test_port_offsets_and_cdm_pairs_leave_no_floor():
    assert error_db(paths([0, 137, 420, 811], NR), NR) < -45


def test_virtual_pilots_tell_a_path_from_its_alias():
    channel = paths([0, 300, 1210, 6900, 13020], COMB)
    assert error_db(channel, VIRTUAL) < -50
    assert error_db(channel, COMB) > -5


@pytest.mark.parametrize("first_ns", [-400, -100, 0, 2000])
@pytest.mark.parametrize("subcarriers", [288, 1272])
def test_the_first_path_need_not_be_at_zero_delay(first_ns, subcarriers):
    grid = PilotGrid(subcarriers, 15e3, range(0, subcarriers, 12))
    channel = paths(first_ns + np.array([0, 40, 130]), grid)
    assert error_db(channel, grid, 1e-3) < min(-22, error_db(channel, grid, 1e-3, "linear") + 1)


def test_aliases_that_are_equally_likely_are_not_guessed():
    """Guessing one of several copies of a path doubles its error, and an estimate of zero would score 0 dB."""
    grid = PilotGrid(660, 15e3, range(0, 660, 96))
    channel = paths(np.random.default_rng(2).exponential(2000, 60), grid)
    assert error_db(channel, grid, 0.01) < 0.3 < error_db(channel, grid, 0.01, "lmmse")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("delay_ns", [0, 77])
def test_one_path_without_noise_leaves_the_covariance_invertible(delay_ns):
    grid = PilotGrid(3276, 30e3, range(0, 3276, 12))
    assert error_db(paths([delay_ns], grid, users=1), grid) < -50


def test_the_largest_array_on_the_widest_band_takes_bounded_memory():
    grid = PilotGrid(3276, 30e3, range(0, 3276, 12), (), np.arange(128) // 2 % 4 * 2, paired=True)
    channel = paths([0, 90, 333, 1020], grid, users=2, antennas=4, ports=128).astype(np.complex64)
    tracemalloc.start()
    error = error_db(channel, grid, 0.1, panel=Panel(4, 16, 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert error < 10 * np.log10(0.1 * 4 / grid.pilots) + 3
    assert peak < 300e6
