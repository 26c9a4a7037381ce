"""The layouts that people bring."""

import h5py
import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel
from csiloop.components.core.transforms import to_beam_delay
from csiloop.components.metrics import sgcs
from csiloop.components.precoders import subband_precoders
from csiloop.sim.channels import hdf5, writing
from csiloop.sim.channels.importing import import_channels, import_file
from csiloop.sim.core.runtime import load_keras
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound

FORMS = ["mat5", "mat73", "h5", "npz", "npz-compressed"]
BASIC = {"axes": "user,rx,port,subcarrier", "panel": "2x2", "spacing_khz": 15}


def expanded(gains, delays_s, subcarriers=24):
    return (gains[..., None] * np.exp(-2j * np.pi * delays_s[..., None] * 15e3 * np.arange(subcarriers))).sum(axis=-2)


@pytest.mark.parametrize("seed", range(40))
def test_any_format_order_packing_and_scale_reads_back(seed, save, out, assert_holds, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(writing, "BLOCK_BYTES", int(rng.choice([1, 2000, 10**6])))
    names, shape = ["user", "user", "time", "rx", "port", "subcarrier"], [*rng.integers(1, 4, 5), rng.integers(2, 9)]
    double = rng.random() < 0.5
    scales = 10.0 ** rng.uniform(*((-200, 200) if double else (-25, 25)), (*shape[:2], 1, 1, 1, 1))
    channel = (scales * (rng.standard_normal(shape) + 1j * rng.standard_normal(shape))).astype("D" if double else "F")
    stored = channel
    if rng.random() < 0.5:
        stored, names = np.stack([channel.real, channel.imag], axis=-1), [*names, "reim"]
    order = rng.permutation(len(names))
    order[order < 2] = 0, 1
    stored, words = stored.transpose(order), [f"{names[axis]}={stored.shape[axis]}" for axis in order]
    packed = rng.integers(len(words) - 1)
    stored = stored.reshape(*stored.shape[:packed], -1, *stored.shape[packed + 2 :])
    words[packed : packed + 2] = [f"{words[packed]}:{words[packed + 1].partition('=')[0]}"]
    path = save(FORMS[seed % 5], H=np.asfortranarray(stored) if seed % 2 else stored)
    file = import_file(path, out=out, axes=",".join(words), panel=f"1x{shape[4]}", spacing_khz=15)
    assert_holds(file, channel.astype(complex).reshape(-1, *shape[2:]))


@pytest.mark.parametrize("ahead_bytes", [1, 4000, 10**6])
def test_chunks_that_span_many_users(tmp_path, out, gaussian, assert_holds, monkeypatch, ahead_bytes):
    monkeypatch.setattr(writing, "BLOCK_BYTES", 1200)
    monkeypatch.setattr(hdf5, "_READ_AHEAD_BYTES", ahead_bytes)
    channel = gaussian(20, 1, 4, 12)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("drop/H", data=channel, chunks=(7, 1, 1, 3), compression="gzip")
    assert_holds(import_file(tmp_path / "in.h5", out=out, downlink="/drop/H", **BASIC), channel[:, None])


def test_links_in_npy_files_of_their_own(tmp_path, out, gaussian, assert_holds):
    down, up = gaussian(3, 1, 4, 12), gaussian(3, 1, 4, 12).astype(">c8")
    np.save(tmp_path / "down.npy", down)
    np.save(tmp_path / "up.npy", up)
    file = import_file(tmp_path / "down.npy", out=out, uplink=str(tmp_path / "up.npy"), **BASIC)
    assert_holds(file, down[:, None])
    assert_holds(file, up[:, None], "uplink")


@pytest.mark.parametrize("keep", [False, True])
def test_unusable_users_are_counted_and_left_out_in_pairs(out, gaussian, assert_holds, capsys, monkeypatch, keep):
    monkeypatch.setattr(writing, "BLOCK_BYTES", 1600)
    down, up = 1e-6 * gaussian(9, 1, 4, 12), gaussian(9, 1, 4, 12)
    down[0] = up[1] = 0
    down[3, 0, 1, 2], up[4, 0, 0, 0], up[5, 0, 0, 0], down[7] = np.nan, np.inf, np.nan, down[2]
    file = import_channels(down, up, out=out, keep_duplicates=keep, **BASIC)
    rows = [2, 6, 7, 8] if keep else [2, 6, 8]
    assert f"{len(rows)} kept of 9: 2 all-zero, 3 NaN, 1 duplicate" in capsys.readouterr().out
    assert_holds(file, down[rows, None])
    assert_holds(file, up[rows, None], "uplink")
    with h5py.File(out) as stored:
        assert stored["source_rows"][()].tolist() == rows


def test_sionnas_paths_give_sionnas_response(out, gaussian, assert_holds):
    load_keras()
    import tensorflow as tf
    from sionna.phy.channel import cir_to_ofdm_channel, subcarrier_frequencies

    a, tau = 1e-6 * gaussian(3, 2, 2, 1, 4, 5, 2), np.random.default_rng(0).uniform(0, 3e-6, (3, 2, 1, 5))
    a[..., 3:, :], tau[..., 3:] = 0, 1.6
    a, tau = tf.constant(a, tf.complex64), tf.constant(tau, tf.float32)
    response = cir_to_ofdm_channel(subcarrier_frequencies(25, 30e3), a, tau).numpy()
    file = import_channels((a, tau), out=out, panel=Panel(2, 2), spacing_khz=30, subcarriers=25)
    assert_holds(file, response.reshape(6, 2, 4, 2, 25).transpose(0, 3, 1, 2, 4))
    assert file.holds_paths and file[:].downlink.delays_s.max() < 3e-6 and file[:].delay_spread_s.max() < 1.5e-6


@pytest.mark.parametrize("form", ["mat5", "mat73"])
@pytest.mark.parametrize("per_antenna", [False, True])
def test_quadrigas_paths_vary_in_count(save, out, gaussian, assert_holds, cells, form, per_antenna):
    rng = np.random.default_rng(0)
    coeff = [gaussian(2, 4, count) for count in (3, 1, 6)]
    delay = [rng.uniform(0, 2e-6, gains.shape if per_antenna else (gains.shape[2], 1)) for gains in coeff]
    path = save(form, coeff=cells(coeff), delay=cells(delay))
    file = import_file(path, out=out, preset="quadriga-paths", panel="2x2", spacing_khz=15, subcarriers=24)
    pairs = zip(coeff, delay, strict=True)
    assert_holds(file, np.array([expanded(gains, tau if per_antenna else tau[:, 0]) for gains, tau in pairs])[:, None])
    assert file.holds_paths != per_antenna


@pytest.mark.parametrize("form", ["mat5", "mat73"])
def test_quadrigas_responses_in_a_struct(save, out, gaussian, assert_holds, cells, form):
    responses = [gaussian(2, 4, 12, 3) for _ in range(2)]
    path = save(form, drop={"fr": cells(responses)})
    file = import_file(path, out=out, preset="QuaDRiGa", downlink="drop.fr", panel="2x2", spacing_khz=15)
    assert_holds(file, np.moveaxis(responses, -1, 1))


def test_paths_padded_with_nan_in_other_units_and_with_a_time_of_flight(tmp_path, gaussian, assert_holds, capsys):
    down, up, delays_ns = gaussian(2, 4, 3), gaussian(2, 4, 3), np.array([[1500, 900, np.nan], [1000, 2000, 1200]])
    down[0, :, 2] = up[0, :, 2] = np.nan
    options = BASIC | {"axes": "user,port,path", "subcarriers": 24}
    with pytest.raises(CsiloopError, match="delay-unit"):
        import_channels((down, delays_ns), out=tmp_path / "0.h5", **options)
    import_channels((down, delays_ns), out=tmp_path / "1.h5", delay_unit="ns", accept="late", **options)
    assert "--align-delays" in capsys.readouterr().out
    links = (down, delays_ns), (up, delays_ns + 100)
    file = import_channels(*links, out=tmp_path / "2.h5", delay_unit="ns", align_delays=True, **options)
    aligned_s = 1e-9 * np.array([[600, 0, 0], [0, 1000, 200]])[:, None]
    assert_holds(file, expanded(np.nan_to_num(down), aligned_s)[:, None, None])
    assert_holds(file, expanded(np.nan_to_num(up), aligned_s + 100e-9)[:, None, None], "uplink")


def test_deepmimo_numbers_its_ports_along_the_rows(save, out, gaussian, assert_holds):
    by_row_and_column = gaussian(3, 1, 2, 3, 12)
    by_row_and_column[1] = 0
    path = save("npz", channels=by_row_and_column.reshape(3, 1, 6, 12))
    file = import_file(path, out=out, preset="deepmimo", panel="2x3", spacing_khz=15)
    assert_holds(file, by_row_and_column[::2].swapaxes(2, 3).reshape(2, 1, 1, 6, 12))


@pytest.mark.parametrize("preset", ["csinet", "dualnet"])
def test_angle_delay_sets_come_back_in_their_own_domain(save, out, capsys, preset):
    planes = 0.01 * np.random.default_rng(0).standard_normal((2, 4, 2, 32, 32))
    planes[0, 1] = 0
    down, up = planes.reshape(2, 4, 2048)
    path = save("mat5", HT=down + 0.5) if preset == "csinet" else save("mat5", Hur_down=down, Hur_up=up)
    file = import_file(path, out=out, preset=preset)
    assert "Warning" not in capsys.readouterr().out
    np.testing.assert_allclose(file[:].delay_spread_s, 32 * 50e-9 / np.sqrt(12), rtol=0.05)
    system = System(channel={"file": out}, csi_rs={"snr_db": np.inf}, srs={"snr_db": np.inf})
    sounding = sound(file[:], system, 0)
    assert (sounding.uplink is None) == (preset == "csinet")
    for held, given in zip((sounding.pilots, sounding.uplink), planes[:, [0, 2, 3]], strict=True):
        if held is not None:
            expected = given[:, 0] + 1j * given[:, 1]
            expected /= np.sqrt(np.mean(abs(expected) ** 2, axis=(1, 2), keepdims=True))
            np.testing.assert_allclose(to_beam_delay(held, file.panel)[:, 0], expected, atol=1e-4)
    assert system.file_refusal("channel", upsamples=False) is None
    assert "only codecs" in system.file_refusal("channel", upsamples=True)


def test_eigenvectors_come_back_as_the_precoders(save, tmp_path, gaussian):
    w = gaussian(3, 12, 32)
    path = save("npz", W_train=np.stack([w.real, w.imag], axis=-1).reshape(3, 768))
    file = import_file(path, out=tmp_path / "one.h5", preset="eigenvectors")
    assert sgcs(subband_precoders(file[:].response()[:, 0], np.arange(12)), w.swapaxes(1, 2)[:, None]).min() > 0.9999
    assert "only precoder codecs" in System(channel={"file": file.path}).file_refusal("channel", upsamples=False)

    layers = np.linalg.qr(gaussian(3, 5, 4, 2))[0].transpose(0, 3, 2, 1)
    options = BASIC | {"axes": "user,layer,port,subband", "content": "precoders"}
    file = import_channels(layers, out=tmp_path / "two.h5", **options)
    assert sgcs(subband_precoders(file[:].response()[:, 0], np.arange(5), 2), layers).min() > 0.9999


def test_the_wrong_fft_direction_is_pointed_out(tmp_path, gaussian, assert_holds, capsys):
    response = expanded(gaussian(2, 1, 4, 3), np.array([0, 1e-6, 2e-6]), 624)
    with pytest.raises(CsiloopError, match="give --conjugate"):
        import_channels(response.conj(), out=tmp_path / "1.h5", **BASIC)
    file = import_channels(response.conj(), out=tmp_path / "2.h5", conjugate=True, **BASIC)
    printed = capsys.readouterr().out
    assert "100.0% in the first 32 of 624" in printed and "Warning" not in printed
    assert_holds(file, response[:, None])
    import_channels(response, response, out=tmp_path / "3.h5", **BASIC)
    assert "The uplink equals the downlink for 2 users" in capsys.readouterr().out


def test_delay_taps_are_expanded_to_the_band(out, gaussian, assert_holds):
    taps = gaussian(2, 4, 5)
    file = import_channels(taps, out=out, subcarriers=24, **BASIC | {"axes": "user,port,delay"})
    assert_holds(file, expanded(taps, np.arange(5) / (24 * 15e3))[:, None, None])


@pytest.mark.parametrize("spacing_khz", [15, 195.3125])
@pytest.mark.parametrize(
    ("shape", "step"),
    [(None, None), ((2, 1, 4, 257), None), ((2, 2, 4, 100), None), ((2, 3, 4, 300), None), ((2, 2, 4, 65), 4)],
)
def test_odd_bands_and_uplinks_of_another_shape_are_sounded(out, gaussian, spacing_khz, shape, step):
    down, up = gaussian(2, 2, 4, 257), shape and gaussian(*shape)
    file = import_channels(down, up, out=out, uplink_step=step, **BASIC | {"spacing_khz": spacing_khz})
    system = System(channel={"file": out}, csi_rs={"snr_db": np.inf}, srs={"snr_db": np.inf})
    sounding, grid = sound(file[:], system, 0), system.grid
    assert system.is_nr == (spacing_khz == 15)
    np.testing.assert_allclose(sounding.pilots, grid.measure(sounding.truth), atol=1e-5)
    if up is None:
        assert sounding.uplink is None and not grid.uplink
    else:
        ratio = sounding.uplink / up[:, : 2 if shape[1] == 2 else 1, :, np.array(grid.uplink) // (step or 1)]
        np.testing.assert_allclose(ratio / ratio[:, :1, :1, :1], 1, atol=1e-4)
        assert len(grid.uplink) >= 48
