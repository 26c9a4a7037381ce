"""Scores and subband precoders against closed forms."""

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.components.metrics import gcs, nmse_db, sgcs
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
