"""The untrained upsamplers and the Wiener machinery against closed forms."""

from dataclasses import replace

import numpy as np
import pytest

from csiloop.components import Panel, PilotGrid, make_upsampler
from csiloop.components.core.arrays import delay_phasors
from csiloop.components.metrics import nmse_db
from csiloop.components.upsamplers.base import normalize
from csiloop.components.upsamplers.delay_grid import DelayGrid
from csiloop.components.upsamplers.uplink_timing import aligned_uplink
from csiloop.components.upsamplers.wiener.beam_filter import BeamWiener
from csiloop.components.upsamplers.wiener.path_search import find_paths
from csiloop.components.upsamplers.wiener.pilot_covariance import CombCovariance
from csiloop.sim.core.seeding import complex_normal

PANEL = Panel(2, 2)
IDEAL = PilotGrid(240, 15e3, range(0, 240, 12), range(0, 240, 2))
NR = replace(IDEAL, downlink=range(2, 240, 12), port_offsets=[0, 0, 6, 6], paired=True)


def paths(taps, seed=0):
    """[1, 1, port, subcarrier] with a path at each tap, of unit magnitude on every port."""
    gains = np.exp(2j * np.pi * np.random.default_rng(seed).random((1, 1, 4, len(taps))))
    return (gains @ np.exp(-2j * np.pi * np.outer(taps, np.arange(240)) / 240)).astype(np.complex64)


def test_linear_is_numpys_interpolation():
    pilots = complex_normal(np.random.default_rng(0), (1, 1, 4, 20))
    estimate = make_upsampler("linear", PANEL, IDEAL).estimate(pilots)
    np.testing.assert_allclose(estimate[0, 0, 2], np.interp(np.arange(240), IDEAL.downlink, pilots[0, 0, 2]), atol=1e-5)


def test_linear_is_exact_for_straight_lines_on_an_nr_grid():
    start, slope = complex_normal(np.random.default_rng(0), (2, 1, 1, 4, 1))
    channel = start + slope * np.arange(240, dtype=np.float32) / 240
    estimate = make_upsampler("linear", PANEL, NR).estimate(NR.measure(channel))
    np.testing.assert_allclose(estimate[..., 12:228], channel[..., 12:228], atol=1e-5)


@pytest.mark.parametrize("grid", [IDEAL, NR])
def test_lmmse_recovers_paths_inside_the_prefix(grid):
    channel = paths([2.3, 7.6, 11.1])
    estimate = make_upsampler("lmmse", PANEL, grid).estimate(grid.measure(channel))
    assert nmse_db(estimate[..., 48:192], channel[..., 48:192]) < -25


def test_lmmse_does_not_amplify_paths_outside_its_window():
    grid = replace(IDEAL, downlink=range(0, 240, 6))
    channel = paths([3.3]) + 0.1 * paths([27.4], seed=1)
    assert nmse_db(make_upsampler("lmmse", PANEL, grid).estimate(grid.measure(channel)), channel) < -16


@pytest.mark.parametrize("grid", [IDEAL, replace(IDEAL, downlink=sorted({*IDEAL.downlink, *range(100, 130)}))])
def test_ul_masking_is_exact_when_bins_are_isolated(grid):
    taps = [0, 5, 27, 52]
    estimate = make_upsampler("ul-masking", PANEL, grid, threshold=0.1).estimate(
        grid.measure(paths(taps)), paths(taps)[..., ::2]
    )
    assert nmse_db(estimate, paths(taps)) < -80


@pytest.mark.parametrize("offset_taps", [-3.4, 0, 0.8])
def test_the_timing_offset_is_found(offset_taps):
    taps = np.array([0, 3.3, 9.1, 26.5])
    observation, _ = normalize(IDEAL.measure(paths(taps)), paths(taps + offset_taps, seed=1)[..., ::2], 0, 0)
    ramp = aligned_uplink(observation, PANEL, IDEAL)[0, 0, 0] / observation.uplink[0, 0, 0]
    assert np.angle(ramp[1] / ramp[0]) / (2 * np.pi * 2 / 240) == pytest.approx(offset_taps, abs=0.07)


def test_paths_are_found_between_grid_points():
    taps = np.array([0.13, 1.41, 30.77, 88.26])
    uplink = paths(taps)[:, 0, :, ::2] / 2 + 0.03 * complex_normal(np.random.default_rng(1), (1, 4, 120))
    found = find_paths(uplink, DelayGrid(IDEAL))
    strongest = np.argsort(-np.abs(found.gains[0]).sum(axis=0))[:4]
    np.testing.assert_allclose(np.sort(found.turns[0, strongest]) * 240, taps, atol=0.03)


def test_the_toeplitz_solver_equals_a_dense_inverse():
    rng = np.random.default_rng(0)
    prior, noise = rng.exponential(1, (1, 2, 30)).astype(np.float32) ** 3, np.full((1, 2, 1), 0.3, np.float32)
    steering = delay_phasors(rng.uniform(0, 0.2, (1, 30)), 12 * np.arange(17))
    pilots, covariance = complex_normal(rng, (1, 3, 2, 17)), CombCovariance(prior, noise, steering)
    inverse = np.linalg.inv(np.einsum("bd,dm,dn->bmn", prior[0], steering[0], steering[0].conj()) + 0.3 * np.eye(17))
    np.testing.assert_allclose(covariance.solve(pilots)[0], np.einsum("bmn,rbn->rbm", inverse, pilots[0]), atol=2e-3)
    precision = np.einsum("dm,bmn,dn->bd", steering[0].conj(), inverse, steering[0]).real
    np.testing.assert_allclose(covariance.precision()[0], precision, rtol=5e-3)


WITH_SSB = {"ssb": range(90, 130), "ssb_beam": [0.5, 0.5j, -0.5, 0.5]}


@pytest.mark.parametrize(
    "grid",
    [IDEAL, NR, replace(IDEAL, downlink=sorted({*range(5, 240, 12), *range(100, 130)})), replace(NR, **WITH_SSB)],
    ids=["comb", "nr", "virtual", "ssb"],
)
def test_the_beam_filter_is_the_wiener_filter_of_the_whole_operator(grid):
    rng, wiener = np.random.default_rng(0), BeamWiener(PANEL, grid, beam_oversampling=1, late_delays=20)
    channel = paths([1.2, 25.7])

    def measure(h):
        ssb = np.einsum("...pk,p->...k", h[..., list(grid.ssb)], grid.ssb_beam or np.zeros(4)).astype(np.complex64)
        return grid.measure(h), ssb

    pilots, ssb = measure(channel)
    observation, scale = normalize(pilots, channel[..., ::2], 0.2, 0.1, ssb if grid.ssb else None)
    problem = wiener.prepare(observation)
    prior = rng.exponential(0.02, (1, 4, wiener.grid_delays)).astype(np.float32)
    estimate = scale * wiener.estimate(problem, prior, problem.noise, observation.ssb)

    # The band that each unknown gives, and from it the textbook formula.
    units = np.eye(prior.size, dtype=np.complex64).reshape(1, prior.size, *prior.shape[1:])
    bands = wiener.port_gains(problem, units) @ delay_phasors(problem.turns, np.arange(240))
    operator = np.concatenate([part.reshape(prior.size, -1) for part in measure(bands)], axis=1).T
    covariance = (operator * prior.ravel()) @ operator.conj().T + problem.noise.item() * np.eye(len(operator))
    gains = prior.ravel() * (operator.conj().T @ np.linalg.solve(covariance, np.r_[pilots.ravel(), ssb.ravel()]))
    assert nmse_db(estimate, np.tensordot(gains, bands[0], 1)[None, None]) < -45
