import itertools
import shlex

import h5py
import numpy as np
import pytest
import scipy.io

from csiloop.components import CsiloopError
from csiloop.sim.cli import main


def _write_mat73(path, variables):
    """As MATLAB does: axes reversed, trailing ones dropped, a compound for complex, references for cells."""
    numbers = itertools.count()

    def put(group, name, value):
        if isinstance(value, dict):
            struct = group.create_group(name)
            for field, item in value.items():
                put(struct, field, item)
            return struct
        if value.dtype == object:
            refs = group.file.require_group("#refs#")
            cells = [put(refs, str(next(numbers)), item).ref for item in value]
            return group.create_dataset(name, data=np.array(cells, h5py.ref_dtype)[:, None])
        value = _as_matlab(value).T
        stored = np.rec.fromarrays([value.real, value.imag], names="real,imag") if np.iscomplexobj(value) else value
        return group.create_dataset(name, data=stored, compression="gzip")

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def _as_matlab(value):
    while isinstance(value, np.ndarray) and value.ndim > 2 and value.shape[-1] == 1:
        value = value[..., 0]
    return value


@pytest.fixture
def save(tmp_path):
    """Writes variables as "mat5", "mat73", "h5", "npz" or "npz-compressed", and gives the path."""

    def write(form, **variables):
        path = tmp_path / f"data{len(list(tmp_path.iterdir()))}.{form[:3]}"
        if form == "mat5":
            scipy.io.savemat(path, {name: _as_matlab(value) for name, value in variables.items()}, do_compression=True)
        elif form == "mat73":
            _write_mat73(path, variables)
        elif form == "h5":
            with h5py.File(path, "w") as file:
                file.update(variables)
        else:
            (np.savez if form == "npz" else np.savez_compressed)(path, **variables)
        return path

    return write


@pytest.fixture
def csiloop(tmp_path, monkeypatch, capsys):
    """Runs a command, and gives what it printed, or raises the line with which it failed."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        if stop.value.code:
            assert "\n" not in stop.value.code
            raise CsiloopError(stop.value.code)
        return capsys.readouterr().out

    return run


class Drop:
    """Users whose links share angles, delays and powers, but not phases. The panel is rows x columns x pols."""

    def __init__(self, seed=0, users=12, panel=(2, 4, 2), rx=2, paths=9, spread_s=300e-9, snapshots=1, speed=1):
        rng, (rows, columns, pols) = np.random.default_rng(seed), panel
        self.rng, self.panel = rng, "x".join(map(str, panel))
        self.delays_s = np.sort(rng.exponential(1.5 * spread_s * rng.uniform(0.5, 2, (users, 1)), (users, paths)))
        self.delays_s -= self.delays_s[:, :1]
        levels_db = -np.arange(paths) + rng.normal(0, 2, (users, paths)) - rng.uniform(70, 110, (users, 1))
        across, down = (
            rng.uniform(-wide, wide, (users, 1)) + rng.normal(0, wide / 6, (users, paths)) for wide in (0.8, 0.3)
        )
        pol, column, row = np.indices((pols, columns, rows)).reshape(3, -1)
        steering = (column[:, None] * across[:, None] + row[:, None] * down[:, None])[:, None, None] / 2
        doppler = speed * rng.uniform(-0.01, 0.01, (users, 1, 1, 1, paths)) * np.arange(snapshots)[:, None, None, None]

        def gains(carrier):
            turns = rng.random((users, 1, rx, pols, paths))[:, :, :, pol] + carrier * (steering + doppler)
            return 10 ** (levels_db[:, None, None, None] / 20) * np.exp(2j * np.pi * turns)

        # [user, time, rx, port, path]
        self.gains = gains(1), gains(0.9)

    def responses(self, subcarriers=240, spacing_hz=30e3, late_s=(0, 0)):
        """Both links, [user, time, rx, port, subcarrier]."""
        tones_hz = spacing_hz * np.arange(subcarriers)
        return [
            gains @ np.exp(-2j * np.pi * (self.delays_s + extra_s)[:, None, None, :, None] * tones_hz)
            for gains, extra_s in zip(self.gains, late_s, strict=True)
        ]

    def noisy(self, values, snr_db=10):
        level = np.sqrt(np.mean(abs(values) ** 2, axis=(1, 2, 3, 4), keepdims=True) / 2 / 10 ** (snr_db / 10))
        return values + level * (self.rng.standard_normal((*values.shape, 2)) @ [1, 1j])


@pytest.fixture
def drop():
    return Drop


@pytest.fixture
def cells():
    def make(items):
        array = np.empty(len(items), object)
        for index, item in enumerate(items):
            array[index] = item
        return array

    return make


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


@pytest.fixture
def gaussian():
    rng = np.random.default_rng(7)
    return lambda *shape: rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


@pytest.fixture
def assert_holds():
    """Checks a link of a channel file against [user, time, rx, port, subcarrier] at any scale."""

    def check(file, expected, link="downlink"):
        expected = expected / np.abs(expected).max(axis=(1, 2, 3, 4), keepdims=True)
        expected = expected / np.sqrt(np.mean(np.abs(expected) ** 2, axis=(1, 2, 3, 4), keepdims=True))
        np.testing.assert_allclose(file[:].response(link), expected, atol=1e-4, strict=False)
        assert file[:].response(link).shape == expected.shape

    return check
