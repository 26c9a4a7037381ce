"""The predictors against channels whose future is known in closed form."""

import numpy as np
import pytest
from scipy.linalg import solve_toeplitz, toeplitz
from scipy.signal import lfilter

from csiloop.components import PREDICTORS, CsiloopError, Panel, Predictor, make_predictor
from csiloop.components.factory import method_class
from csiloop.components.predictors import lattice
from csiloop.components.predictors.alignment import phase_and_timing, timing_prior
from csiloop.components.predictors.beam_delay_grid import BeamDelayGrid, ContinuedDft
from csiloop.components.predictors.interpolation import BEFORE, TAPS, doppler_spectrum, interpolation_weights

PANEL, PILOTS = Panel(2, 4, 2), 24
each_predictor = pytest.mark.parametrize("name", PREDICTORS)


def noise(*shape, seed=0):
    return (np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)).astype(np.complex64)


def paths(shifts, users=4, seed=0):
    """A function from a time to [user, 1, port, pilot]: plane waves with these Doppler shifts, in cycles a period."""
    rng, size = np.random.default_rng(seed), (len(shifts), users, 1, 1, 1, 1)
    pol, column, row, pilot = np.indices((2, PANEL.columns, PANEL.rows, PILOTS))
    turns = sum(rng.uniform(0, most, size) * x for most, x in ((1, pol), (1, column), (0.1, row), (0.5, pilot), (1, 1)))
    waves = np.exp(2j * np.pi * turns).reshape(len(shifts), users, 1, PANEL.ports, PILOTS) / np.sqrt(len(shifts))
    return lambda time: np.tensordot(np.exp(2j * np.pi * np.asarray(shifts) * time), waves, 1)


def ramps(users, seed):
    """Any phase, and a delay of up to 0.1 cycle a pilot, which is 550 ns at 180 kHz."""
    phase, slope = np.random.default_rng(seed).uniform(-1, 1, (2, users, 1, 1, 1))
    return np.exp(2j * np.pi * (phase + 0.1 * slope * np.arange(PILOTS)))


def follow(predictor, channel, reports, noise_var):
    """The last state and estimate of a UE with noise and a new phase and timing at each occasion."""
    state = None
    for time in range(1 - reports, 1):
        clean, seed = channel(time), 1000 + time
        estimate = clean * ramps(len(clean), seed) + np.sqrt(noise_var) * noise(*clean.shape, seed=seed)
        state = predictor.step(estimate, state, noise_var)[1]
    return state, estimate


def loss_db(held, truth):
    """1 − SGCS, which no phase of a pilot changes."""
    match = abs((held * truth.conj()).sum(-2)) ** 2 / (abs(held) ** 2).sum(-2) / (abs(truth) ** 2).sum(-2)
    return 10 * np.log10(max(1 - match.mean(), 1e-6))


@each_predictor
@pytest.mark.parametrize("shifts", [(0, 0.07, -0.2), (0, 0, 0, 0.15, 0.3, 0.45, 0.58)], ids=["narrow", "past half"])
def test_a_few_paths_are_predicted_at_any_time(name, shifts):
    predictor, channel = make_predictor(name, PANEL, PILOTS, ahead=1.2), paths(shifts)
    state, _ = follow(predictor, channel, 24, 1e-4)
    for ahead in 0, 0.3, 0.8, 1, 1.5, 2, 2.5, 6:
        assert loss_db(predictor.at(state, ahead), channel(ahead)) < -18, ahead


@each_predictor
def test_aliased_paths_are_predicted_at_whole_periods(name):
    predictor, channel = make_predictor(name, PANEL, PILOTS), paths((0, 0.7, -1.15))
    assert loss_db(predictor.at(follow(predictor, channel, 20, 1e-3)[0], 1), channel(1)) < -22


def test_doppler_follows_more_paths_than_one_filter_can():
    channel, losses = paths(np.linspace(-0.45, 0.45, 30)), {}
    for name in "ar", "doppler":
        predictor = make_predictor(name, PANEL, PILOTS)
        losses[name] = loss_db(predictor.at(follow(predictor, channel, 16, 0.01)[0], 1), channel(1))
    assert losses["doppler"] < min(losses["ar"] - 5, -12)


@each_predictor
@pytest.mark.parametrize("noise_var", [0, 1e-3, 3])
@pytest.mark.parametrize("fastest", [0, 0.03, 0.3, 1.2])
def test_it_is_no_worse_than_holding_from_the_first_report(name, noise_var, fastest):
    predictor = make_predictor(name, PANEL, PILOTS)
    channel = paths(fastest * np.cos(np.random.default_rng(1).uniform(0, np.pi, 12)))
    for reports in 1, 2, 5:
        state, estimate = follow(predictor, channel, reports, noise_var)
        for ahead in 0, 0.8, 1.6:
            assert loss_db(predictor.at(state, ahead), channel(ahead)) < loss_db(estimate, channel(ahead)) + 0.2


@pytest.mark.parametrize(("name", "most_db"), [("ar", -11), ("doppler", -16)])
def test_a_still_channel_comes_clean_in_the_newest_phase_timing_and_scale(name, most_db):
    """Averaging 16 estimates at 0 dB leaves −12 dB. Only a filter that knows beams and delays gets further."""
    predictor, channel = make_predictor(name, PANEL, PILOTS, ahead=0), paths((0, 0, 0))
    state, _ = follow(predictor, channel, 16, 1)
    error = predictor.at(state, 0) - channel(0) * ramps(4, 1000)
    assert 10 * np.log10(np.mean(abs(error) ** 2)) < most_db


@each_predictor
def test_a_far_time_stays_bounded_and_keeps_a_direction(name):
    predictor = make_predictor(name, PANEL, PILOTS)
    state, estimate = follow(predictor, paths(np.linspace(-0.3, 0.3, 9), users=2), 6, 0.1)
    norms = np.linalg.norm(predictor.at(state, 1000), axis=-2)
    assert (norms > 0).all() and norms.mean() < 2 * np.linalg.norm(estimate, axis=-2).mean()


@each_predictor
def test_a_time_gives_one_result_whether_it_was_kept_or_not(name):
    near, far = (make_predictor(name, PANEL, PILOTS, ahead=ahead) for ahead in (0, 5))
    near_state, far_state = (follow(predictor, paths((0, 0.1, 0.2)), 6, 0.01)[0] for predictor in (near, far))
    np.testing.assert_allclose(near.at(near_state, 4.5), far.at(far_state, 4.5), atol=1e-4)


@each_predictor
def test_states_of_different_ages_mix_user_by_user(name):
    predictor, channel = make_predictor(name, PANEL, PILOTS, ahead=0.8), paths((0, 0.1, 0.2), users=1)
    young, old = (follow(predictor, channel, reports, 0.01)[0] for reports in (1, 7))
    model = type(old.model)(*map(np.concatenate, zip(young.model, old.model, strict=True)))
    mixed = type(old)(*map(np.concatenate, zip(young[:-1], old[:-1], strict=True)), model)
    apart = [predictor.step(channel(1), state, 0.01)[0][0] for state in (young, old)]
    np.testing.assert_array_equal(predictor.step(np.repeat(channel(1), 2, axis=0), mixed, 0.01)[0], apart)


def test_the_lattice_finds_the_optimal_filter_of_an_autoregressive_process():
    series = lfilter([1], [1, -1.2j, -0.6], noise(400, 2, 70), axis=0)[::-1].astype(np.complex64)
    later = np.zeros((2, 2, 70), np.complex64)
    lattice.extrapolate(np.ascontiguousarray(series), np.arange(70), 0.0, 2, 1, later)
    first = 1.2j * series[0] + 0.6 * series[1]
    np.testing.assert_allclose(later, [first, 1.2j * first + 0.6 * series[0]], atol=0.35)


def test_ar_nears_the_wiener_bound_on_a_flat_doppler_band():
    shifts, noise_var = np.linspace(-0.2, 0.2, 101), 0.01
    lags = np.exp(2j * np.pi * np.outer(np.arange(9), shifts)).mean(1).real
    bound = 1 - lags[1:] @ solve_toeplitz(lags[:-1] + noise_var * np.eye(8)[0], lags[1:])
    gains = noise(len(shifts), 2, 1, PANEL.ports, PILOTS) / np.sqrt(len(shifts))

    def channel(time):
        return np.tensordot(np.exp(2j * np.pi * shifts * time), gains, 1)

    predictor = make_predictor("ar", PANEL, PILOTS, order=8)
    loss = loss_db(predictor.at(follow(predictor, channel, 24, noise_var)[0], 1), channel(1))
    assert loss == pytest.approx(10 * np.log10(bound), abs=0.6)


@pytest.mark.parametrize("panel", [Panel(2, 4), Panel(4, 1), Panel(3, 3), Panel(1, 1)])
@pytest.mark.parametrize("pilots", [1, 2, 53, 150])
def test_the_grid_loses_nothing(panel, pilots):
    estimates = noise(3, 2, panel.ports, pilots)
    grid = BeamDelayGrid(estimates + 1, panel)
    np.testing.assert_allclose(grid.from_cells(grid.to_cells(estimates)), estimates, atol=1e-4)


@pytest.mark.parametrize("length", [24, 150])
def test_a_continued_dft_leaks_less_and_keeps_the_noise_level(length):
    wave = np.exp(-2j * np.pi * 0.213 * np.arange(length)).astype(np.complex64)
    dft = ContinuedDft(noise(500, 1) * wave + 0.03 * noise(500, length, seed=1))
    far = abs((np.arange(dft.bins) / dft.bins - 0.213 + 0.5) % 1 - 0.5) > 0.1
    plain = np.fft.ifft(wave, dft.bins) * dft.bins / np.sqrt(length)
    assert np.sum(abs(dft.forward(wave[None])[0, far]) ** 2) < 0.05 * np.sum(abs(plain[far]) ** 2)
    np.testing.assert_allclose(np.sum(abs(dft.forward(np.eye(length, dtype=np.complex64))) ** 2, 0), 1, rtol=1e-4)


def test_any_phase_and_delay_are_found():
    reference = noise(50, 2, 4, PILOTS)
    turn = ramps(50, 0) ** 5
    np.testing.assert_allclose(phase_and_timing(reference * turn, 1e-20 * reference), turn, atol=1e-4)


def test_magnitudes_rule_out_the_delay_at_which_one_path_meets_another():
    """One port has two taps, of which the prediction has one in the wrong phase. The other has a weaker tap."""
    taps = np.zeros((2, 1, 1, 2, PILOTS), complex)
    taps[0, 0, 0, 0, [0, 3]], taps[1, 0, 0, 0, [0, 3]] = (1, 1), (1, -1)
    taps[:, 0, 0, 1, 9] = 0.8
    estimate, predicted = np.fft.fft(taps).astype(np.complex64)
    prior = timing_prior(estimate, predicted[:, None], np.eye(2, dtype=np.complex64))
    plain, guided = (phase_and_timing(estimate, predicted, weights).ravel() for weights in (1, prior))
    assert [round(abs(np.angle(ramp[1] / ramp[0])) * PILOTS / (2 * np.pi)) for ramp in (plain, guided)] == [3, 0]


def test_a_history_is_aligned_better_than_its_predictions_allow():
    """What is left of the UE's phases, beyond a steady turn, which only shifts every Doppler alike."""
    channel = paths(0.3 * np.cos(np.linspace(0, np.pi, 8)))
    history = follow(Straight(PANEL, PILOTS), channel, 16, 0.01)[0].history
    ramp = np.stack([phase_and_timing(history[:, age], channel(-age))[:, 0, 0, PILOTS // 2] for age in range(12)])
    assert abs(np.angle(ramp[2:] * ramp[:-2] * ramp[1:-1].conj() ** 2)).mean() < 0.1


class Straight(Predictor):
    window = 12

    def predict(self, state, ahead):
        return state.history[:, 0] + 0.2 * ahead * (state.history[:, 0] - state.history[:, 1])


class Forgetful(Straight):
    def fit(self, state):
        return state.history


def test_a_subclass_needs_one_method_and_starts_by_holding():
    estimate = noise(2, 3, PANEL.ports, PILOTS)
    later, state = make_predictor(f"{__name__}:Straight", PANEL, PILOTS).step(estimate)
    np.testing.assert_array_equal(later, estimate)
    for cause, call in {
        "needs a method predict": lambda: Predictor(PANEL, PILOTS).step(estimate),
        "fit should return": lambda: Forgetful(PANEL, PILOTS).step(estimate),
        "another predictor": lambda: make_predictor("ar", PANEL, PILOTS, window=12).at(state, 1),
        "not a subclass": lambda: method_class("predictor", "math:sqrt"),
        "window of over 8": lambda: make_predictor("doppler", PANEL, PILOTS, order=8, window=8),
        "order as a whole number": lambda: make_predictor("ar", PANEL, PILOTS, order=2.5),
        "window as a whole number from 2 to 64": lambda: make_predictor("doppler", PANEL, PILOTS, window=65),
    }.items():
        with pytest.raises(CsiloopError, match=cause):
            call()


def test_a_spectrum_without_a_gap_is_not_interpolated_but_held():
    gapless, narrow = (doppler_spectrum(np.sinc(width * toeplitz(np.arange(24))), 0) for width in (2, 0.5))
    weights = interpolation_weights(np.stack([gapless, narrow]), np.array([24, 24]), 1.4)
    assert abs(weights[0, BEFORE]) > 0.9
    tones = np.exp(2j * np.pi * np.outer(np.arange(TAPS) - BEFORE - 0.4, np.linspace(-0.25, 0.25, 11)))
    np.testing.assert_allclose(weights[1] @ tones, 1, atol=0.03)


@each_predictor
def test_a_channel_lost_in_noise_still_points_along_the_newest_estimate(name):
    predictor = make_predictor(name, PANEL, PILOTS)
    state = None
    for estimate in noise(4, 2, 1, PANEL.ports, PILOTS):
        later, state = predictor.step(estimate, state, noise_var=100)
    assert loss_db(later, estimate) < -40


@each_predictor
def test_a_growing_channel_is_not_continued_without_bound(name):
    predictor, still = make_predictor(name, PANEL, PILOTS, order=2), paths((0,))(0)
    state, _ = follow(predictor, lambda time: 1.3**time * still, 6, 0)
    assert abs(predictor.at(state, 1000)).max() < 10
