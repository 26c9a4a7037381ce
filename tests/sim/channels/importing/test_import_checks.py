"""Data that is not what it is said to be stops the import, and the option that the stop names reads it rightly."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.sim import import_channels, import_file, open_channel_file

AXES = "user,time,rx,port,subcarrier"
SYSTEM = {"panel": "2x4x2", "spacing_khz": 30}
FLAGS = "--panel 2x4x2 --spacing-khz 30 --out out.h5"


def in_fft_order(values):
    return np.fft.ifftshift(values, -1)


def with_guards(values, below=9, above=7):
    return np.pad(values, [(0, 0)] * 4 + [(below, above)])


def by_element(values):
    return values[:, :, :, np.arange(16).reshape(2, 4, 2).transpose(1, 2, 0).ravel()]


def shifted(values):
    return values / abs(values).max(axis=(1, 2, 3, 4), keepdims=True) * 100 + 128 + 128j


def same(values):
    return values


def follow_the_stops(csiloop, command):
    """Adds the option that each stop names until the import goes through, and gives the checks that stopped it."""
    stops = []
    while len(stops) < 6:
        try:
            csiloop(command)
            return stops
        except CsiloopError as error:
            assert not Path("out.h5").exists()
            stops.append(re.search(r"--accept ([\w-]+)", str(error))[1])
            command += " " + re.search(r"give (--.*?)(?: or |, | \()", str(error))[1]
    raise AssertionError(stops)


# What happens to the downlink and to the uplink, and the checks that stop them in turn.
FAULTS = {
    "fft order": (in_fft_order, in_fft_order, ["fft-order"]),
    "fft order, uplink": (same, in_fft_order, ["fft-order"]),
    "fft order, downlink": (in_fft_order, same, ["fft-order", "fft-order"]),
    "guards": (with_guards, with_guards, ["guards"]),
    "guards, uplink": (same, with_guards, ["guards"]),
    "mostly guards": (*[lambda h: with_guards(h, 400, 384)] * 2, ["guards"]),
    "one guard": (*[lambda h: with_guards(h, 0, 1)] * 2, ["guards"]),
    "conjugated": (np.conj, np.conj, ["negative-delays"]),
    "conjugated uplink": (same, np.conj, ["conjugated-uplink"]),
    "conjugated downlink": (np.conj, same, ["negative-delays", "conjugated-uplink"]),
    "ports": (by_element, by_element, ["port-order"]),
    "ports, uplink": (same, by_element, ["port-order"]),
    "offset": (shifted, shifted, ["offset"]),
    "all at once": (
        lambda h: by_element(in_fft_order(with_guards(h, 8, 8))),
        lambda h: by_element(in_fft_order(with_guards(h, 8, 8))).conj(),
        ["fft-order", "guards", "port-order", "conjugated-uplink"],
    ),
}


@pytest.mark.parametrize("snr_db", [np.inf, 10])
@pytest.mark.parametrize(("seed", "fault"), list(enumerate(FAULTS)))
def test_the_options_that_the_stops_name_undo_the_fault(csiloop, save, drop, assert_holds, seed, fault, snr_db):
    users, (*changes, expected) = drop(seed), FAULTS[fault]
    links = [users.noisy(link, snr_db) for link in users.responses(240 if "once" in fault else 239 + seed % 2)]
    order = np.random.default_rng(seed).permutation(5)
    down, up = (change(link).transpose(order) for change, link in zip(changes, links, strict=True))
    path = save(["mat5", "mat73", "h5", "npz"][seed % 4], forward=down, back=up)
    axes = ",".join(np.array(AXES.split(","))[order])
    assert (
        follow_the_stops(csiloop, f"import {path} --downlink forward --uplink back --axes {axes} {FLAGS}") == expected
    )
    assert_holds(open_channel_file("out.h5"), links[0])
    assert_holds(open_channel_file("out.h5"), links[1], "uplink")


@pytest.mark.parametrize("fault", [fault for fault, (*_, checks) in FAULTS.items() if len(checks) == 1])
def test_data_that_really_is_so_has_a_way_in(drop, out, assert_holds, fault):
    *changes, accept = FAULTS[fault]
    down, up = (change(link) for change, link in zip(changes, drop().responses(), strict=True))
    assert_holds(import_channels(down, up, out=out, axes=AXES, accept=accept, **SYSTEM), down)


def test_accepting_one_oddity_leaves_the_other_checks_on(drop, out, assert_holds):
    down, up = (with_guards(link) for link in drop().responses())
    with pytest.raises(CsiloopError, match="--accept conjugated-uplink"):
        import_channels(down, up.conj(), out=out, axes=AXES, accept="guards", **SYSTEM)
    file = import_channels(down, up.conj(), out=out, axes=AXES, accept=["guards", "conjugated-uplink"], **SYSTEM)
    assert_holds(file, up.conj(), "uplink")


def test_noise_in_the_guards_and_an_empty_carrier(drop, out, capsys):
    users = drop()
    truth = users.responses(301)[0]
    stored = users.noisy(with_guards(truth * (np.arange(301) != 150), 106, 105), 20)
    with pytest.raises(CsiloopError, match="give --fft-order"):
        import_channels(in_fft_order(stored), out=out, axes=AXES, **SYSTEM)
    file = import_channels(in_fft_order(stored), out=out, axes=AXES, fft_order=True, drop_guards=True, **SYSTEM)
    printed = capsys.readouterr().out
    assert "106 to 406 of 512" in printed and "mean of its two neighbours" in printed
    truth /= np.sqrt(np.mean(abs(truth) ** 2, axis=(1, 2, 3, 4), keepdims=True))
    assert np.mean(abs(file[:].response() - truth) ** 2, axis=(0, 1, 2, 3)).max() < 0.02


def test_an_uplink_with_zeros_between_its_comb_is_stopped(drop, out):
    down, up = drop().responses()
    with pytest.raises(CsiloopError, match="inside the band are empty"):
        import_channels(down, up * (np.arange(240) % 2 == 0), out=out, axes=AXES, **SYSTEM)


def lag_s(file, truth, link):
    """How much later than the truth each user is, from the phase between neighbouring subcarriers."""
    product = (file[:].response(link) * truth.conj()).sum(axis=(1, 2, 3))
    return -np.angle((product[:, 8:] * product[:, :-8].conj()).sum(axis=1)) / (2 * np.pi * 8 * 30e3)


@pytest.mark.parametrize("snr_db", [np.inf, 10])
@pytest.mark.parametrize("sign", [1, -1])
def test_late_or_early_responses_are_aligned_to_within_a_tap(drop, out, snr_db, sign):
    users, tap_s = drop(3), 1 / (240 * 30e3)
    late_s = sign * users.rng.uniform(1e-6, 3e-6, (12, 1))
    links = [users.noisy(link, snr_db) for link in users.responses(late_s=(late_s, late_s))]
    with pytest.raises(CsiloopError, match="give --align-delays"):
        import_channels(*links, out=out, axes=AXES, **SYSTEM)
    file = import_channels(*links, out=out, axes=AXES, align_delays=True, **SYSTEM)
    down_s, up_s = (lag_s(file, *pair) for pair in zip(users.responses(), ("downlink", "uplink"), strict=True))
    assert abs(down_s).max() < 0.7 * tap_s and abs(up_s - down_s).max() < 0.1 * tap_s


def test_an_uplink_that_is_late_by_itself(drop, out):
    users = drop()
    links = users.responses(late_s=(0, 1.5e-6))
    with pytest.raises(CsiloopError, match=r"starts 1,\d\d\d ns after the downlink; give --align-uplink"):
        import_channels(*links, out=out, axes=AXES, **SYSTEM)
    file = import_channels(*links, out=out, axes=AXES, align_uplink=True, **SYSTEM)
    assert abs(lag_s(file, users.responses()[1], "uplink")).max() < 1e-7


def test_paths_with_a_time_of_flight_are_stopped(drop, out):
    users = drop()
    with pytest.raises(CsiloopError, match="2,000 ns late; give --align-delays"):
        import_channels((users.gains[0], users.delays_s + 2e-6), out=out, axes="user,time,rx,port,path", **SYSTEM)


@pytest.mark.parametrize(("early", "count", "snr_db"), [(6, 64, np.inf), (3, 40, 15), (10, 120, np.inf)])
def test_baseband_taps(drop, out, early, count, snr_db):
    users, options = drop(1), SYSTEM | {"axes": "user,time,rx,port,delay", "subcarriers": 120}
    mid_band = users.gains[0] * np.exp(-2j * np.pi * users.delays_s * 30e3 * 60)[:, None, None, None]
    lags = np.arange(count) - early - users.delays_s[:, None, None, :, None] * 120 * 30e3
    taps = users.noisy(mid_band @ np.sinc(lags), snr_db)
    with pytest.raises(CsiloopError, match=r"jumps in its middle.*give --centered"):
        import_channels(taps, out=out, **options)
    read = import_channels(taps, out=out, centered=True, **options)[:].response().reshape(12, -1)
    truth = users.responses(120, late_s=(early / (120 * 30e3), 0))[0].reshape(12, -1)
    assert (abs(np.vecdot(read, truth)) / np.linalg.norm(read, axis=1) / np.linalg.norm(truth, axis=1)).min() > 0.95


@pytest.mark.parametrize("form", ["mat5", "mat73"])
@pytest.mark.parametrize("unit", ["db", "power"])
def test_gains_and_phases_in_cells_of_unequal_length(csiloop, save, drop, cells, assert_holds, form, unit):
    users = drop()
    counts, gains = users.rng.integers(3, 10, 12), users.gains[0]
    gains *= (np.arange(9) < counts[:, None])[:, None, None, None]
    each = [user[0, ..., :count] for user, count in zip(gains, counts, strict=True)]
    path = save(
        form,
        power=cells([20 * np.log10(abs(user)) if unit == "db" else abs(user) ** 2 for user in each]),
        phi=cells([np.angle(user, deg=unit == "db") for user in each]),
        toa=cells([row[:count, None] for row, count in zip(users.delays_s, counts, strict=True)]),
    )
    command = f"import {path} --downlink power --downlink-delays toa --axes rx,port,path --subcarriers 240 {FLAGS}"
    assert follow_the_stops(csiloop, command) == ["real-gains"]
    assert_holds(open_channel_file("out.h5"), users.responses()[0])


def test_gains_in_db_that_are_padded_with_zeros(drop, out, assert_holds):
    users = drop()
    gains, delays_s = users.gains[0], users.delays_s
    padded = [
        np.pad(part, [(0, 0)] * (part.ndim - 1) + [(0, 2)])
        for part in (20 * np.log10(abs(gains)), np.angle(gains), delays_s)
    ]
    options = SYSTEM | {
        "axes": "user,time,rx,port,path",
        "subcarriers": 240,
        "downlink_phases": padded[1],
        "phase_unit": "rad",
    }
    with pytest.raises(CsiloopError, match="try --gain-unit db"):
        import_channels((padded[0], padded[2]), out=out, gain_unit="amplitude", **options)
    assert_holds(import_channels((padded[0], padded[2]), out=out, gain_unit="dB", **options), users.responses()[0])


def wrong_readings(drop):
    users, many, moving = drop(), drop(users=40), drop(users=1, snapshots=28)
    down, up = many.responses()
    parts = users.responses()[0][:, 0].real
    vectors = down / np.linalg.norm(down, axis=3, keepdims=True)
    return {
        "grid": ([moving.responses()[0][0].transpose(3, 0, 1, 2)], "user,subcarrier,rx,port", "check --axes"),
        "users last": ([down.swapaxes(0, 4)], AXES, "check --axes"),
        "paths": ([users.gains[0]], AXES, "--axes user,time,rx,port,path --downlink-delays"),
        "taps": ([np.fft.ifft(down)[..., :40]], AXES, "call that axis delay"),
        "response as taps": ([down], "user,time,rx,port,delay", "as subcarriers are"),
        "antennas as parts": ([parts], "user,reim,port,subcarrier", "--downlink-imag"),
        "other users": ([down, up[::-1]], AXES, "other users.*--uplink and --uplink-axes"),
        "another drop": ([down, drop(1, users=40).responses()[1]], AXES, "other users"),
        "rolled": ([np.roll(down, 50, -1)], AXES, "jumps at subcarrier 50"),
        "precoders": ([vectors], AXES, "--content precoders"),
    }


def test_wrong_readings_are_stopped_and_each_has_a_way_in(drop, tmp_path):
    for name, (links, axes, named) in wrong_readings(drop).items():
        out, accept = tmp_path / f"{name}.h5", []
        with pytest.raises(CsiloopError, match=named):
            import_channels(*links, out=out, axes=axes, **SYSTEM)
        while not out.exists():
            try:
                import_channels(*links, out=out, axes=axes, accept=accept, **SYSTEM)
            except CsiloopError as error:
                check = re.search(r"--accept ([\w-]+)", str(error))[1]
                assert check not in accept
                accept.append(check)


def test_snapshots_that_never_change_are_read_as_one(drop, tmp_path, assert_holds, capsys):
    down, up = drop(snapshots=3, speed=0).responses(48)
    assert_holds(import_channels(down, up, out=tmp_path / "1.h5", axes=AXES, **SYSTEM), down[:, :1])
    assert "3 snapshots never change" in capsys.readouterr().out
    assert_holds(import_channels(down, up, out=tmp_path / "2.h5", axes=AXES, accept="frozen", **SYSTEM), down)
    # One user who moves, however slowly, keeps the snapshots of all.
    down[-1] = drop(snapshots=3, speed=0.01).responses(48)[0][-1]
    assert_holds(import_channels(down, out=tmp_path / "3.h5", axes=AXES, **SYSTEM), down)
    with pytest.raises(CsiloopError, match="uplink's snapshots never change"):
        import_channels(down, up, out=tmp_path / "4.h5", axes=AXES, **SYSTEM)


@pytest.mark.parametrize(("paths", "spread_s"), [(1, 0), (2, 500e-9), (9, 1e-9), (9, 300e-9), (20, 1e-6)])
def test_clean_data_raises_no_alarm(drop, tmp_path, capsys, paths, spread_s):
    for seed, (count, band) in enumerate(itertools.product((1, 3, 8, 30), (12, 72, 288))):
        users = drop(
            seed, count, [(2, 4, 2), (4, 4, 1), (1, 16, 1)][seed % 3 - seed // 3 % 3], 1 + seed % 2, paths, spread_s
        )
        down, up = users.responses(band, 15e3, (0, 260e-9 * (-1) ** seed))
        uncalibrated = np.exp(2j * np.pi * users.rng.random((16, 1))) if seed % 5 == 0 else 1
        links = [users.noisy(link, 10 if seed % 4 < 2 else np.inf) for link in (down, up * uncalibrated)]
        assert (
            len(import_channels(*links, out=tmp_path / f"{seed}.h5", axes=AXES, panel=users.panel, spacing_khz=15))
            == count
        )
        assert "Warning" not in capsys.readouterr().out


def test_a_fault_is_found_among_many_empty_users(drop, out):
    down = np.zeros((3000, 1, 2, 16, 48), np.complex64)
    down[1700:1712] = in_fft_order(drop().responses(48)[0])
    with pytest.raises(CsiloopError, match="--fft-order"):
        import_channels(down, out=out, axes=AXES, **SYSTEM)


def test_the_picture_is_drawn_on_a_stop_and_replaces_only_itself(drop, save, tmp_path, out):
    from matplotlib.image import imread, imsave

    down, up = drop().responses()
    path, picture = save("npz", H_dl=down, H_ul=up.conj()), tmp_path / "look.png"
    options = SYSTEM | {"axes": AXES, "downlink": "H_dl", "uplink": "H_ul", "out": out}
    with pytest.raises(CsiloopError, match="mirrors"):
        import_file(path, picture=picture, **options)
    stopped = imread(picture)
    imsave(tmp_path / "photo.png", stopped)
    for taken in (tmp_path / "photo.png", path.rename(tmp_path / "data.png")):
        before = taken.read_bytes()
        with pytest.raises(CsiloopError, match="not a picture of an import"):
            import_file(tmp_path / "data.png", picture=taken, conjugate_uplink=True, **options)
        assert taken.read_bytes() == before and not out.exists()
    import_file(tmp_path / "data.png", picture=picture, conjugate_uplink=True, **options)
    # The uplink's delays and beams, at the lower right, have changed.
    assert np.mean(imread(picture)[400:600, 400:1000] != stopped[400:600, 400:1000]) > 0.1
