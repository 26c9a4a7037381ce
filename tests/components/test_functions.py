import sys

import keras
import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, PilotGrid, make_codec, make_upsampler, numpy_codec, numpy_upsampler

PANEL, GRID = Panel(1, 2), PilotGrid(8, 15e3, range(0, 8, 2), range(8))
PILOTS = np.random.default_rng(0).standard_normal((3, 1, 2, 8), np.float32).view(np.complex64)


def hold(pilots, grid, gain=1.0):
    pilots *= gain
    return np.repeat(pilots, grid.pilot_step, axis=-1)


def positive(report):
    return report.real.reshape(len(report), -1) > 0


def plus_or_minus(bits, shape, level=1.0):
    return level * (2.0 * bits.reshape(-1, *shape) - 1)


def test_a_function_takes_options_and_survives_keras_s_serialisation():
    upsampler = make_upsampler(numpy_upsampler(hold), PANEL, GRID, gain=2.0)
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(upsampler))
    np.testing.assert_allclose(copy(1e-6 * PILOTS), 2e-6 * np.repeat(PILOTS, 2, axis=-1), rtol=1e-5)
    with pytest.raises(CsiloopError, match="did you mean 'gain'"):
        make_upsampler(numpy_upsampler(hold), PANEL, GRID, gian=2)


def test_an_import_path_finds_a_plain_function_in_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "my_upsamplers.py").write_text("def copy_uplink(pilots, uplink):\n    return uplink\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    upsampler = make_upsampler("my_upsamplers:copy_uplink", PANEL, GRID)
    np.testing.assert_allclose(upsampler(np.full_like(PILOTS, 3), np.full((3, 1, 2, 8), 5j)), 3j, rtol=1e-6)
    with pytest.raises(CsiloopError, match="needs the uplink"):
        upsampler(PILOTS)
    with pytest.raises(CsiloopError, match="numpy_codec"):
        make_codec("my_upsamplers:copy_uplink", PANEL, 4)


def test_a_codec_s_bits_are_counted_and_are_all_that_its_decoder_gets():
    codec = make_codec(numpy_codec(positive, plus_or_minus), PANEL, 2, rx_antennas=2, level=3)
    report = PILOTS.reshape(3, 2, 2, 2)
    assert codec.num_bits == 8
    np.testing.assert_equal(codec.decode(codec.encode(report)), 3 * np.sign(report.real))


@pytest.mark.parametrize(
    ("encode", "decode", "cause"),
    [
        (lambda report: report.real.reshape(len(report), -1), plus_or_minus, "only 0 and 1"),
        (lambda report: positive(report)[:, : 2 * len(report)], plus_or_minus, r"should return \[batch=3, bit=2\]"),
        (positive, lambda bits: bits, r"returned \[3, 8\]"),
        (positive, lambda bits, shape: np.full((len(bits), *shape), np.nan), "NaN"),
        (positive, lambda bits, report: report, "give 'report' a default"),
    ],
)
def test_a_codec_that_breaks_the_contract_is_refused(encode, decode, cause):
    with pytest.raises(CsiloopError, match=cause):
        make_codec(numpy_codec(encode, decode), PANEL, 4)(PILOTS)


def test_an_upsampler_that_does_not_fill_the_band_is_refused():
    with pytest.raises(CsiloopError, match=r"returned \[3, 1, 2, 1\]"):
        make_upsampler(numpy_upsampler(lambda pilots: pilots[..., :1]), PANEL, GRID)(PILOTS)
