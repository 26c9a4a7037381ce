"""Scores and subband precoders against closed forms."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from csiloop.components import CsiloopError, MetricLoss
from csiloop.components.metrics import gcs, nmse_db, rho, sgcs, squared_error_ratio
from csiloop.components.precoders import subband_precoders
from csiloop.sim.core.seeding import complex_normal


@pytest.mark.parametrize("scale", [1, 1e-6, 1e-24, 1e20])
def test_nmse_is_the_mean_of_each_samples_ratio(scale):
    truth = complex_normal(np.random.default_rng(0), (2, 1, 4, 9)) * np.float32([scale, 100 * scale]).reshape(
        2, 1, 1, 1
    )
    estimate = truth * np.float32([0.9, 0.7]).reshape(2, 1, 1, 1)
    assert nmse_db(estimate, truth) == pytest.approx(10 * np.log10((0.01 + 0.09) / 2), abs=1e-3)


def test_cosines_are_taken_per_frequency_and_ignore_phase_and_scale():
    truth = np.array([[1, 1], [0, 0]], complex)[None, None]
    estimate = np.array([[3j, -0.5], [0, 0.5 * np.sqrt(3)]])[None, None]
    assert gcs(estimate, truth) == pytest.approx((1 + 0.5) / 2)
    assert sgcs(1e-9 * estimate, truth) == pytest.approx((1 + 0.25) / 2)
    assert sgcs(0 * estimate, truth) == 0


def test_shapes_are_not_broadcast():
    with pytest.raises(CsiloopError, match="compare two"):
        nmse_db(np.ones((2, 1, 4, 1)), np.ones((2, 1, 4, 9)))


@pytest.mark.parametrize("ports", [4, 16])
def test_precoders_are_each_subbands_right_singular_vectors(ports):
    channel, subbands = complex_normal(np.random.default_rng(0), (3, 2, ports, 7)), np.array([0, 0, 0, 0, 1, 1, 1])
    precoders = subband_precoders(channel, subbands, rank=2)
    for subband in (0, 1):
        rows = channel[..., subbands == subband].transpose(0, 1, 3, 2).reshape(3, -1, ports)
        overlap = np.sum(np.linalg.svd(rows)[2][:, :2] * precoders[..., subband], axis=-1)
        np.testing.assert_allclose(np.abs(overlap), 1, atol=1e-4)


def test_rho_is_the_mean_cosine_of_each_subcarriers_channel_vector():
    truth = np.array([[1, 100, 1], [0, 0, 1j]])[None, None]
    estimate = np.array([[2j, 0, 1], [0, 1, 0]])[None, None]
    assert rho(estimate, truth) == pytest.approx([(1 + 0 + 0.5**0.5) / 3])


@pytest.mark.parametrize("score", [squared_error_ratio, nmse_db, gcs, sgcs, rho])
def test_tensors_give_the_same_scores_and_finite_gradients(score):
    estimate, truth = complex_normal(np.random.default_rng(0), (2, 6, 2, 4, 3))
    estimate[0], estimate[1], truth[2, ..., 0] = 0, truth[1], 0
    estimate[3], truth[3], truth[4] = 1e-20 * estimate[3], 1e-20 * truth[3], 0
    tensors = [tf.constant(x) for x in (estimate, truth)]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        scores = tf.function(score, input_signature=2 * [tf.TensorSpec((None, 2, 4, 3), tf.complex64)])(*tensors)
    assert scores.numpy() == pytest.approx(score(estimate, truth), abs=1e-5)
    step = np.zeros_like(truth)
    step[5] = 0.01 * complex_normal(np.random.default_rng(1), (2, 4, 3))
    for gradient, (of_estimate, of_truth) in zip(tape.gradient(scores, tensors), [(step, 0), (0, step)], strict=True):
        assert np.isfinite(gradient).all()
        ahead, behind = (np.sum(score(estimate + way * of_estimate, truth + way * of_truth)) for way in (1, -1))
        assert np.vdot(gradient, step).real == pytest.approx((ahead - behind) / 2, rel=0.02, abs=2e-6)


class Turn(keras.layers.Layer):
    def build(self, _):
        self.gain = self.add_weight(shape=(2,), initializer="ones")

    def call(self, x):
        return x * keras.ops.view_as_complex(self.gain[None])


def test_a_compiled_model_learns_from_both_parts_of_a_complex_target():
    x, reports = keras.Input((1, 4, 3), dtype="complex64"), complex_normal(np.random.default_rng(0), (8, 1, 4, 3))
    model = keras.Model(x, Turn()(x))
    model.compile(keras.optimizers.SGD(1.0), loss=MetricLoss(squared_error_ratio))
    losses = model.fit(reports, 2j * reports, epochs=12, verbose=0).history["loss"]
    assert losses[0] == pytest.approx(abs(1 + 1j - 2j) ** 2 / 4)
    assert model.get_weights()[0] == pytest.approx([0, 2], abs=1e-3)
    assert float(MetricLoss("sgcs")(reports, reports[::-1])) == pytest.approx(1 - sgcs(reports[::-1], reports).mean())

    model.compile(loss=squared_error_ratio)
    with pytest.raises(ValueError, match="MetricLoss"):
        model.fit(reports, reports, verbose=0)
