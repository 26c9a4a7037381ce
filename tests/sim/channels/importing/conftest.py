import h5py
import numpy as np
import pytest
import scipy.io


def _write_mat73(path, variables):
    """As MATLAB does: axes reversed, trailing ones dropped, a compound for complex, references for cells."""

    def put(group, name, value):
        if isinstance(value, dict):
            struct = group.create_group(name)
            for field, item in value.items():
                put(struct, field, item)
            return struct
        if value.dtype == object:
            cells = [put(group.file.require_group("#refs#"), f"{name}{n}", item).ref for n, item in enumerate(value)]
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
