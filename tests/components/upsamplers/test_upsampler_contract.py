"""What every upsampler in the catalogue must do."""

import functools
import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from csiloop.components import UPSAMPLERS, CsiloopError, Panel, PilotGrid, Upsampler, make_upsampler
from csiloop.components.core.arrays import power, to_numpy
from csiloop.components.factory import NoCheckpointError, method_class
from csiloop.components.metrics import nmse_db
from csiloop.components.upsamplers.linear import interpolate
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.seeding import complex_normal

PANEL = Panel(4, 8)
GRID = PilotGrid(660, 15e3, range(0, 660, 12), range(0, 660, 2))
ANY_GRID = ["linear", "lmmse", "sbl", "ul-wiener", "wiener-net"]


def sounded(panel, grid, users=3, antennas=1, seed=0):
    deployment = Deployment(
        seed=seed,
        channel={"model": "cdl-c", "users": users},
        gnb=vars(panel),
        ue={"antennas": antennas},
        carrier={"subcarriers": grid.subcarriers},
    )
    channels, rng = open_channels(deployment)[:], np.random.default_rng(seed)
    truth = channels.response()[:, 0]
    pilots, uplink = grid.measure(truth), channels.response("uplink", grid.uplink)[:, 0]
    return truth, pilots + 0.1 * complex_normal(rng, pilots.shape), uplink + 0.1 * complex_normal(rng, uplink.shape)


@functools.cache
def case(name):
    truth, pilots, uplink = sounded(PANEL, GRID)
    upsampler = make_upsampler(name, PANEL, GRID)
    return upsampler, truth, pilots, uplink, to_numpy(upsampler(pilots, uplink, noise_var=0.01, uplink_noise_var=0.01))


def assert_close(estimate, expected):
    assert nmse_db(to_numpy(estimate), expected) < -45


@pytest.mark.parametrize("name", UPSAMPLERS)
class TestEveryUpsampler:
    def test_it_recovers_the_band(self, name):
        _, truth, _, _, estimate = case(name)
        assert estimate.dtype == np.complex64
        assert nmse_db(estimate, truth) < -8

    @pytest.mark.parametrize(("scale", "uplink_scale"), [(1e-6, 1e-6), (1e-20, 1e5)])
    def test_it_follows_the_scale_of_the_pilots(self, name, scale, uplink_scale):
        upsampler, _, pilots, uplink, estimate = case(name)
        noises = {"noise_var": 0.01 * scale**2, "uplink_noise_var": 0.01 * uplink_scale**2}
        assert_close(
            upsampler.estimate(scale * pilots.astype(complex), uplink_scale * uplink, **noises) / scale, estimate
        )

    def test_a_sample_does_not_depend_on_its_batch_mates(self, name):
        upsampler, _, pilots, uplink, estimate = case(name)
        assert_close(upsampler.estimate(pilots[1:2], uplink[1:2], 0.01, 0.01), estimate[1:2])

    def test_tensors_give_the_same_as_arrays(self, name):
        upsampler, _, pilots, uplink, estimate = case(name)
        tensors = map(keras.ops.convert_to_tensor, (pilots, uplink))
        assert_close(upsampler(*tensors, noise_var=0.01, uplink_noise_var=0.01), estimate)

    @pytest.mark.filterwarnings("error::RuntimeWarning")
    def test_silence_and_an_empty_batch_are_harmless(self, name):
        upsampler, _, pilots, uplink, _ = case(name)
        assert np.isfinite(upsampler.estimate(0 * pilots[:1], 0 * uplink[:1])).all()
        assert upsampler.estimate(pilots[:0], uplink[:0]).shape == (0, 1, 32, 660)

    def test_it_is_saved_and_reloaded(self, name, tmp_path):
        upsampler, _, pilots, uplink, estimate = case(name)
        keras.saving.save_model(upsampler, tmp_path / "layer.keras")
        assert_close(keras.saving.load_model(tmp_path / "layer.keras").estimate(pilots, uplink, 0.01, 0.01), estimate)

    def test_it_asks_for_the_noise_variance_exactly_if_it_uses_it(self, name):
        upsampler, _, pilots, uplink, estimate = case(name)
        assert upsampler.needs_noise_var != np.array_equal(upsampler.estimate(pilots, uplink, 0.3, 0.01), estimate)

    def test_in_training_the_pilots_and_the_weights_get_gradients(self, name):
        upsampler = case(name)[0]
        truth, pilots, uplink = (tf.constant(x[:1]) for x in case(name)[1:4])

        def loss(pilots):
            band = upsampler(pilots, uplink=uplink, noise_var=0.01, uplink_noise_var=0.01, training=True)
            return tf.reduce_mean(power(band - truth)), band

        with tf.GradientTape() as tape:
            tape.watch(pilots)
            before, band = loss(pilots)
        to_pilots, *to_weights = tape.gradient(before, [pilots, *upsampler.trainable_weights])
        assert_close(band, case(name)[4][:1])
        assert all(np.isfinite(gradient).all() and np.any(gradient) for gradient in to_weights)
        # A small step against the gradient lowers the loss by as much as the gradient predicts.
        step = 0.02 * float(before) / float(tf.reduce_sum(power(to_pilots)))
        assert float(loss(pilots - step * to_pilots)[0] / before) == pytest.approx(0.98, abs=0.006)

    def test_the_catalogue_tells_the_truth(self, name):
        upsampler, entry = case(name)[0], UPSAMPLERS[name]
        _, _, pilots, uplink, estimate = case(name)
        assert entry.learned == bool(upsampler.trainable_weights)
        other_uplink = upsampler.estimate(pilots, uplink[::-1], 0.01, 0.01)
        assert entry.needs_uplink == upsampler.needs_uplink != np.array_equal(other_uplink, estimate)
        # The sizes of wiener-net are for training recipes alone.
        options = ["srs_occasions"] if name == "wiener-net" else list(inspect.signature(type(upsampler)).parameters)[2:]
        assert sorted(entry.options) == sorted(options)
        if entry.learned:
            with pytest.raises(CsiloopError, match="untrained"):
                method_class("upsampler", name)(PANEL, GRID)(*case(name)[2:4])


@pytest.mark.parametrize("name", [name for name, entry in UPSAMPLERS.items() if entry.learned])
def test_an_untrained_upsampler_can_be_trained_in_a_graph(name):
    panel, grid = Panel(1, 4), PilotGrid(96, 15e3, range(0, 96, 12), range(0, 96, 2))
    upsampler = method_class("upsampler", name)(panel, grid, **({"phases": 1} if "ista" in name else {}))
    truth, pilots, uplink = sounded(panel, grid)
    optimizer = keras.optimizers.Adam(1e-4)

    @tf.function
    def step(pilots):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(power(upsampler(pilots, uplink=uplink, noise_var=0.01, training=True) - truth))
        optimizer.apply(tape.gradient(loss, upsampler.trainable_weights), upsampler.trainable_weights)
        return loss

    losses = [float(step(pilots)) for _ in range(5)]
    assert losses[-1] < losses[0]
    assert upsampler(pilots, uplink=uplink, training=True).shape == truth.shape


class HoldInNumPy(Upsampler):
    def upsample(self, observation):
        assert isinstance(observation.pilots, np.ndarray)
        return np.repeat(observation.pilots, 12, axis=-1) / (1 + observation.noise_var[:, None, None, None])


def add_the_uplink(pilots, uplink, share=0.5):
    return np.repeat(pilots, 12, axis=-1) + share * np.repeat(uplink, 2, axis=-1)


@pytest.mark.parametrize("name", [*UPSAMPLERS, HoldInNumPy, add_the_uplink])
def test_it_works_in_a_keras_model_and_in_a_traced_function(name, tmp_path):
    panel, grid = Panel(1, 4, 2), PilotGrid(288, 15e3, range(0, 288, 12), range(0, 288, 2), [0, 0, 2, 2] * 2, True)
    upsampler, (_, pilots, uplink) = make_upsampler(name, panel, grid), sounded(panel, grid, antennas=2)
    noise_var = np.array([0.01, 0.02, 0.1], np.float32)
    expected = upsampler.estimate(pilots, uplink, noise_var, 0.01)

    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in (pilots, uplink, noise_var)]
    model = keras.Model(inputs, upsampler(*inputs, uplink_noise_var=0.01))
    assert (model.output.dtype, model.output.shape) == ("complex64", (None, 2, 8, 288))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.predict([pilots, uplink, noise_var], batch_size=2, verbose=0), expected)

    signature = [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
    traced = tf.function(lambda *tensors: upsampler(*tensors, 0.01), input_signature=signature)
    assert traced.get_concrete_function().structured_outputs.shape.as_list() == [None, 2, 8, 288]
    assert_close(traced(pilots, uplink, noise_var), expected)


@st.composite
def systems(draw):
    panel = Panel(draw(st.integers(1, 3)), draw(st.integers(1, 4)), draw(st.integers(1, 2)))
    subcarriers, step = draw(st.integers(12, 300)), draw(st.sampled_from([1, 3, 6, 12, 24]))
    paired = panel.ports % 2 == 0 and step >= 6 and draw(st.booleans())
    downlink = range(draw(st.integers(0, 5)), subcarriers - 4 * paired, step)
    if not paired and draw(st.booleans()):
        downlink = sorted({*downlink, *range(4, 11)})
    offsets = np.arange(panel.ports) // 2 % 2 * 2 if paired else ()
    uplink = range(draw(st.integers(0, 1)), subcarriers, draw(st.sampled_from([1, 2, 4])))
    return panel, PilotGrid(subcarriers, 15e3, downlink, uplink, offsets, paired)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", UPSAMPLERS)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    systems(), st.sampled_from([1, 2, 4]), st.booleans(), st.sampled_from([1e-9, 1, 1e4]), st.sampled_from([0, 0.01])
)
def test_any_system_is_served_or_refused(name, system, antennas, one_sounds, scale, noise):
    panel, grid = system
    try:
        upsampler = make_upsampler(name, panel, grid)
    except CsiloopError as error:
        assert name not in ANY_GRID
        assert not isinstance(error, NoCheckpointError) or "csiloop train" in str(error)
        return
    truth, pilots, uplink = sounded(panel, grid, users=2, antennas=antennas)
    estimate = upsampler.estimate(scale * pilots, uplink[:, :1] if one_sounds else uplink, noise * scale**2, noise)
    assert estimate.shape == truth.shape
    error_db, linear_db = (nmse_db(x, truth) for x in (estimate / scale, interpolate(pilots, grid)))
    # The paper's methods have an error floor. An estimate of zeros would score 0 dB.
    assert error_db < (linear_db + 2 if name in ANY_GRID else max(linear_db + 3, -2))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda pilots, uplink: (pilots[..., 1:], uplink), "pilot=55"),
        (lambda pilots, uplink: (pilots, uplink[:2]), "batch=3"),
        (lambda pilots, uplink: (pilots, None), "needs the uplink"),
        (lambda pilots, uplink: (pilots * np.nan, uplink), "NaN"),
        (lambda pilots, uplink: (pilots, uplink, -1), "noise variance"),
    ],
)
def test_bad_input_is_named(change, cause):
    upsampler, _, pilots, uplink, _ = case("ul-wiener")
    with pytest.raises(CsiloopError, match=cause):
        upsampler(*change(pilots, uplink))


def test_a_result_of_the_wrong_shape_is_not_broadcast():
    class OneTone(Upsampler):
        def upsample(self, observation):
            return observation.pilots[..., :1]

    with pytest.raises(CsiloopError, match="subcarrier=660"):
        OneTone(PANEL, GRID)(case("linear")[2])
