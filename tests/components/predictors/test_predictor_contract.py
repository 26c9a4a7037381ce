"""What every registered predictor promises."""

import keras
import numpy as np
import pytest

from csiloop.components import PREDICTORS, CsiloopError, Panel, make_predictor

PANEL, PILOTS = Panel(2, 4, 2), 13
pytestmark = pytest.mark.parametrize("name", PREDICTORS)


def noise(*shape, seed=0):
    return (np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)).astype(np.complex64)


def moving(reports=8, users=3, rx=1, ports=PANEL.ports, pilots=PILOTS):
    """Three components that turn at their own rates, in noise: [report, user, rx, port, pilot]."""
    turns = np.exp(2j * np.pi * np.outer(np.arange(reports), [0.02, 0.15, -0.11]))
    clean = np.tensordot(turns, noise(3, users, rx, ports, pilots), 1)
    return (clean + 0.1 * noise(*clean.shape, seed=1)).astype(np.complex64)


def run(predictor, estimates, noise_var=0.01):
    state, results = None, []
    for estimate in estimates:
        later, state = predictor.step(estimate, state, noise_var=noise_var)
        results.append(later)
    return np.stack(results), state


def test_a_user_is_predicted_alike_in_any_batch(name):
    predictor, estimates, noise_var = make_predictor(name, PANEL, PILOTS, ahead=1.2), moving(), np.array([0, 0.01, 1])
    together, _ = run(predictor, estimates, noise_var)
    for user in range(3):
        alone, _ = run(predictor, estimates[:, user : user + 1], noise_var[user])
        np.testing.assert_array_equal(alone[:, 0], together[:, user])


def test_a_step_leaves_its_state_alone_and_keeps_its_shapes(name):
    predictor, estimates = make_predictor(name, PANEL, PILOTS), moving()
    _, state = predictor.step(estimates[0])
    shapes = [(x.shape, x.dtype) for x in keras.tree.flatten(state)]
    assert all(shape[0] == 3 for shape, _ in shapes)
    for estimate in estimates[1:]:
        before = [x.copy() for x in keras.tree.flatten(state)]
        later, after = predictor.step(estimate, state, 0.01)
        np.testing.assert_array_equal(later, predictor.at(after, 1))
        for was, now in zip(before, keras.tree.flatten(state), strict=True):
            np.testing.assert_array_equal(was, now)
        state = after
        assert [(x.shape, x.dtype) for x in keras.tree.flatten(state)] == shapes


@pytest.mark.parametrize("noise_var", [0, 1])
def test_silence_predicts_silence(name, noise_var):
    later, _ = run(make_predictor(name, PANEL, PILOTS), 0 * moving(), noise_var)
    assert not later.any()


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_the_scale_of_the_channel_does_not_matter(name, scale):
    predictor, estimates = make_predictor(name, PANEL, PILOTS), moving()
    scaled, _ = run(predictor, estimates * scale, 0.01 * scale**2)
    np.testing.assert_allclose(scaled / scale, run(predictor, estimates)[0], atol=1e-3)


@pytest.mark.parametrize(("panel", "pilots", "rx"), [(Panel(1, 1), 24, 1), (PANEL, 1, 1), (PANEL, PILOTS, 4)])
def test_it_beats_holding_at_any_size(name, panel, pilots, rx):
    estimates = moving(15, 3, rx, panel.ports, pilots)
    later, _ = run(make_predictor(name, panel, pilots), estimates[:-1])
    assert later.shape == estimates[1:].shape and later.dtype == np.complex64

    def similarity(x):
        x, y = x.reshape(3, -1), estimates[-1].reshape(3, -1)
        return np.mean(abs((x * y.conj()).sum(1)) ** 2 / (abs(x) ** 2).sum(1) / (abs(y) ** 2).sum(1))

    assert similarity(estimates[-2]) < 0.7 < 0.9 < similarity(later[-1])


def test_the_layer_gives_the_last_step_and_can_be_saved(name):
    predictor, estimates = make_predictor(name, PANEL, PILOTS, ahead=0.8), moving(5)
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(predictor))
    called = keras.ops.convert_to_numpy(copy(estimates.swapaxes(0, 1), noise_var=2**-7))
    np.testing.assert_array_equal(called, run(predictor, estimates, 2**-7)[0][-1])


def test_bad_input_is_refused_by_name(name):
    predictor, estimate = make_predictor(name, PANEL, PILOTS, rx_antennas=1), moving()[0]
    _, state = predictor.step(estimate)
    for cause, call in {
        "pilot=13": lambda: predictor.step(estimate[..., 1:]),
        "rx_antennas=1": lambda: predictor.step(moving(rx=2)[0]),
        "NaN": lambda: predictor.step(estimate * np.nan),
        "at least 0": lambda: predictor.step(estimate, noise_var=-1),
        "one for each": lambda: predictor.step(estimate, noise_var=[1, 1]),
        "not a tuple": lambda: predictor.step(estimate, (estimate, state)),
        "not a NoneType": lambda: predictor.at(None, 1),
        "the state is of": lambda: predictor.step(estimate[:2], state),
        "not -1": lambda: predictor.at(state, -1),
        "not nan": lambda: make_predictor(name, PANEL, PILOTS, ahead=float("nan")),
        "frequencies": lambda: make_predictor(name, PANEL, 0),
    }.items():
        with pytest.raises(CsiloopError, match=cause):
            call()


def test_nothing_later_changes_a_result_or_its_state(name):
    predictor, estimates = make_predictor(name, PANEL, PILOTS), moving()
    whole, _ = run(predictor, estimates)
    early, state = run(predictor, estimates[:5])
    np.testing.assert_array_equal(early, whole[:5])
    estimates[:] = 0
    predictor.at(state, 1)[:] = 0
    np.testing.assert_array_equal(predictor.at(state, 1), whole[4])


def test_an_empty_batch_passes(name):
    later, _ = run(make_predictor(name, PANEL, PILOTS), moving(3, users=0))
    assert later.shape == (3, 0, 1, PANEL.ports, PILOTS)


def test_its_operations_grow_with_the_antennas(name):
    predictor = make_predictor(name, PANEL, PILOTS)
    one, four = (predictor.predictor_flops(moving(1, rx=rx)[0]) for rx in (1, 4))
    assert 2 * one < four < 4 * one
