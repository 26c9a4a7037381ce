import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.components.feedback import quantizers


@pytest.mark.parametrize(("bits", "distortion"), [(0, 1), (1, 0.3634), (2, 0.1175), (3, 0.03454), (4, 0.009497)])
def test_gaussian_quantizer_meets_the_table_of_max(bits, distortion):
    quantizer = quantizers.gaussian_quantizer(bits)
    x = np.random.default_rng(0).standard_normal(200_000, np.float32)
    assert quantizer.distortion == pytest.approx(distortion, rel=2e-3)
    assert np.mean((quantizer.levels[quantizer.quantize(x)] - x) ** 2) == pytest.approx(distortion, rel=0.03)


@pytest.mark.parametrize("bits", [8, 12])
def test_fine_gaussian_quantizer_meets_the_panter_dite_formula(bits):
    assert quantizers.gaussian_quantizer(bits).distortion == pytest.approx(np.pi * 3**0.5 / 2 / 4**bits, rel=0.02)


def test_uniform_quantizer_takes_a_width_for_each_value():
    x, bits = np.array([-9, -0.3, 0.3, 1, 0.7], np.float32), np.array([2, 2, 1, 2, 0])
    assert quantizers.quantize_uniform(x, bits).tolist() == [0, 1, 1, 3, 0]
    assert quantizers.straight_through(x, bits) == pytest.approx([-0.75, -0.25, 0.5, 0.75, 0])


def test_gain_field_spans_every_scale_and_silence():
    gains = np.array([0, *np.logspace(-23, 14, 200)], np.float32)
    unit, exact = quantizers.split_gain(gains[:, None] * np.array([1, 1j], np.complex64))
    assert np.allclose(quantizers.decode_gain(quantizers.encode_gain(exact)), gains, rtol=7e-4, atol=0)
    assert np.allclose(unit[1:], [1, 1j])
    with pytest.raises(CsiloopError, match="gain field"):
        quantizers.encode_gain(np.array([1e20]))
