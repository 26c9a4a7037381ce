import numpy as np
import pytest
from scipy.signal import correlate2d

from csiloop.components import Panel
from csiloop.components.core.arrays import to_numpy
from csiloop.components.core.tiles import (
    ConvStack,
    beam_order,
    from_planes,
    from_tiles,
    real_form,
    row_order,
    times,
    to_planes,
    to_tiles,
)
from csiloop.sim.core.seeding import complex_normal


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("across", "along"), [(1, 1), (3, 7), (9, 9)])
def test_folded_and_plain_convolutions_equal_scipys(across, along, training):
    rng = np.random.default_rng(0)
    stack, x = ConvStack(2, [(across, along, 3)], "relu", pace=0.5), rng.standard_normal((1, 20, 8, 2), np.float32)
    stack.biases[0].assign([2, 4, 6])
    kernel = to_numpy(stack.kernels[0]) * stack.scales[0]
    expected = [sum(correlate2d(x[0, ..., i], kernel[..., i, o], "same") for i in (0, 1)) + o + 1 for o in range(3)]
    np.testing.assert_allclose(to_numpy(stack(x, training=training))[0], np.stack(expected, axis=-1), atol=1e-4)


@pytest.mark.parametrize("rows", [1, 8, 12, 32])
def test_tiles_hold_eight_neighbouring_rows_and_give_them_back(rows):
    x = np.random.default_rng(rows).standard_normal((3, rows, 5, 2))
    tiles = to_tiles(x)
    assert tiles.shape == (3 * -(-rows // 8), 5, 8, 2)
    np.testing.assert_array_equal(tiles[0, :, : min(8, rows)], x[0, :8].swapaxes(0, 1))
    np.testing.assert_array_equal(from_tiles(tiles, rows), x)


def test_the_real_form_multiplies_like_the_complex_matrix():
    rng = np.random.default_rng(0)
    x, matrix = complex_normal(rng, (2, 3, 5)), complex_normal(rng, (5, 4))
    np.testing.assert_allclose(from_planes(times(to_planes(x), real_form(matrix))), x @ matrix, atol=1e-5)


def test_rows_run_along_azimuth_with_broadside_in_the_middle():
    assert row_order(Panel(2, 4)).tolist() == [0, 2, 4, 6, 1, 3, 5, 7]
    assert beam_order(Panel(2, 4)).tolist() == [4, 6, 0, 2, 5, 7, 1, 3]
