"""The parts of the Wiener filters, against dense algebra and planted answers."""

from pathlib import Path

import keras
import numpy as np
import pytest

from csiloop.components import Panel, PilotGrid, make_upsampler
from csiloop.components.core.arrays import delay_phasors, power, to_numpy
from csiloop.components.metrics import nmse_db
from csiloop.components.upsamplers.base import normalize
from csiloop.components.upsamplers.wiener.beam_filter import BeamWiener, wiener_gains
from csiloop.components.upsamplers.wiener.joined_beams import Signatures, joint_gains, path_patterns
from csiloop.components.upsamplers.wiener.pilot_covariance import CombCovariance
from csiloop.sim.core.seeding import complex_normal

DATA = Path(__file__).parent / "data"
SPARSE = PilotGrid(624, 15e3, range(0, 624, 96), range(0, 624, 2))


def plane_waves(rng, frequencies, delays_s, looks=1, columns=8):
    """Paths of random gain on a line of antennas, with their phase steps in turns: [1, look, port, subcarrier]."""
    gains = complex_normal(rng, (1, looks, 1, len(delays_s))) * np.exp(
        2j * np.pi * np.outer(range(columns), frequencies)
    )
    return (gains @ delay_phasors(15e3 * np.array(delays_s), np.arange(624))).astype(np.complex64)


@pytest.mark.parametrize("convert", [np.asarray, keras.ops.convert_to_tensor])
def test_the_joint_solve_is_the_wiener_filter_of_the_whole_covariance(convert):
    rng, (modes, length, delays, count), places = np.random.default_rng(0), (2, 3, 6, 5), np.array([4, 1])
    steering = delay_phasors(rng.random((1, delays)), np.arange(count))
    prior, noise = rng.random((1, modes * length, delays), np.float32), np.full((1, 1, 1), 0.1, np.float32)
    joint_prior = 5 * rng.random(prior.shape, np.float32) * np.isin(range(delays), places)
    patterns = complex_normal(rng, (1, modes, length, len(places)))
    patterns /= np.linalg.norm(patterns, axis=2, keepdims=True)
    pilots = complex_normal(rng, (1, 2, modes * length, count))

    gains = np.diag(prior.ravel()).astype(complex)
    for mode, path in np.ndindex(modes, len(places)):
        shape = np.zeros((modes, length, delays), complex)
        shape[mode, :, places[path]] = patterns[0, mode, :, path]
        gains += np.outer(shape, shape.conj()) * joint_prior.reshape(shape.shape)[mode, :, places[path]].sum()
    measure = np.kron(np.eye(modes * length), steering[0].T)
    weights = np.linalg.solve(measure @ gains @ measure.conj().T + 0.1 * np.eye(len(measure)), pilots.reshape(2, -1).T)
    expected = (gains @ measure.conj().T @ weights).T.reshape(1, 2, -1, delays)

    signatures = Signatures(*map(convert, (patterns, places[None], np.array([[2, 1, 2, 2, 0, 2]]))))
    steering, pilots, prior, noise, joint_prior = map(convert, (steering, pilots, prior, noise, joint_prior))
    covariance = CombCovariance(prior, noise, steering)
    known = joint_gains(covariance, pilots, prior, noise, joint_prior, signatures)
    assert nmse_db(to_numpy(wiener_gains(covariance, pilots, prior, noise, known)), expected) < -80


def test_a_paths_pattern_is_moved_to_the_downlinks_carrier():
    rng, panel, ratio = np.random.default_rng(0), Panel(1, 16), 0.9
    down, up = (plane_waves(rng, [0.35 * r], [0], looks=2, columns=16) for r in (1, ratio))
    wiener = BeamWiener(panel, SPARSE, 1, 8)
    problem = wiener.prepare(normalize(down[..., ::96], up[..., ::2], 0.01, 0.01)[0])
    assert problem.carrier_ratio == pytest.approx(ratio, abs=0.03)
    problem = problem._replace(carrier_ratio=np.float32([ratio]))
    patterns, purity = path_patterns(wiener, problem, up[..., :1], np.zeros((1, 1), np.float32))
    seen = problem.pilots[0, 0, :, 0]
    assert power(np.vdot(patterns.ravel(), seen)) / power(seen).sum() > 0.995
    assert purity == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("offset_ns", [-280, -35, 150])
def test_seven_pilots_show_the_timing_offset(offset_ns):
    rng, frequencies = np.random.default_rng(1), [0, 0.13, -0.24, 0.38]
    delays_s = np.array([0, 310e-9, 1220e-9, 2900e-9])
    down, up = (plane_waves(rng, frequencies, delays_s + late_s) for late_s in (0, 1e-9 * offset_ns))
    observation, _ = normalize(down[..., ::96], up[..., ::2], 0.01, 0.01)
    ramp = BeamWiener(Panel(1, 8), SPARSE, 1, 8).prepare(observation).uplink / observation.uplink
    assert np.angle(ramp[0, 0, 0, 1]) / (2 * np.pi * 30e3) * 1e9 == pytest.approx(offset_ns, abs=15)


@pytest.mark.parametrize("name", ["ul-wiener", "wiener-net"])
def test_on_a_sparse_nr_grid_tensors_give_the_same_as_arrays(name):
    rng, frequencies, delays_s = np.random.default_rng(2), [0, 0.1, -0.3], [0, 500e-9, 2100e-9]
    grid = PilotGrid(624, 15e3, range(0, 624, 48), range(0, 624, 2), [0, 0, 2, 2] * 2, True)
    down, up = (plane_waves(rng, frequencies, delays_s, looks) for looks in (2, 3))
    inputs = [x + 0.1 * complex_normal(rng, x.shape) for x in (grid.measure(down), up[..., ::2])]
    upsampler = make_upsampler(name, Panel(1, 8), grid)
    estimate = upsampler.estimate(*inputs, 0.01, 0.01)
    assert nmse_db(estimate, down) < -15
    assert nmse_db(to_numpy(upsampler(*map(keras.ops.convert_to_tensor, inputs), 0.01, 0.01)), estimate) < -45


def test_a_checkpoint_of_the_first_release_gives_what_it_gave_there():
    """csiloop 0.1.0 wrote both files. The network is of another size than the shipped one, with random weights.

    The SRS is so sparse that both releases model all of its delays.
    """
    grid = PilotGrid(784, 15e3, range(0, 784, 24), range(0, 784, 14))
    upsampler = make_upsampler("wiener-net", Panel(1, 1, 2), grid, checkpoint=DATA / "wiener-net-0.1.0.npz")
    with np.load(DATA / "wiener-net-0.1.0-result.npz") as then:
        assert nmse_db(upsampler.estimate(then["pilots"], then["uplink"], 0.09, 0.09), then["estimate"]) < -60


@pytest.mark.parametrize("pair_stride", [1, 2])
def test_the_mix_of_the_ports_is_what_the_grid_measures(pair_stride):
    grid = PilotGrid(96, 15e3, range(1, 96, 12), range(0, 96, 2), [0] * 4 + [4] * 4, True, pair_stride=pair_stride)
    wiener, gains = BeamWiener(Panel(2, 4), grid, 1, 8), complex_normal(np.random.default_rng(0), (1, 2, 8, 3))
    turns = np.array([[0, 0.02, 0.11]], np.float32)
    mixed = wiener.mixed(gains, turns)
    pilots = grid.measure(gains @ delay_phasors(turns, np.arange(96)))
    np.testing.assert_allclose(mixed @ delay_phasors(turns, wiener.tones), pilots, atol=1e-5)
    np.testing.assert_allclose(wiener.mixed(mixed, turns, undo=True), gains, atol=1e-5)
