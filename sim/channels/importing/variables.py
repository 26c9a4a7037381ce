"""The variables of a MAT, HDF5, npz or npy file, read a slice at a time. Nothing is ever unpickled."""

import functools
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from csiloop.components import CsiloopError

from ..hdf5 import SliceReader

Selection = tuple[slice, ...]

_OBJECT = "a saved MATLAB object: save its arrays instead"
_PICKLE = "pickled Python objects, which csiloop never loads: save numeric arrays instead"


@dataclass(frozen=True)
class Variable:
    """An array of "complex", "real" or "text" `kind`. Any other kind says what it is, and cannot be read.

    `read` takes slices for the leading axes, all but the last of them whole. MATLAB drops trailing axes of length 1.
    A `cell` variable stacks arrays along a new first axis, and pads its `ragged` axes with zeros.
    """

    shape: tuple[int, ...]
    kind: str
    read: Callable[[Selection], np.ndarray] = lambda _: np.zeros(0)
    matlab: bool = False
    cell: bool = False
    ragged: tuple[int, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("complex", "real")


def from_array(values: Any, matlab: bool = False) -> Variable:
    """An array or tensor; or a list of them, one for each user."""
    if isinstance(values, list | tuple) and values and np.ndim(values[0]):
        return stack([from_array(item) for item in values])
    array = np.asarray(values)
    return Variable(array.shape, _kind(array.dtype), lambda selection: array[selection], matlab)


def stack(items: Sequence[Variable], matlab: bool = False) -> Variable:
    """The cells of a cell array, or one field of a struct array."""
    filled = [item for item in items if 0 not in item.shape]
    if not filled or not all(item.is_numeric for item in filled):
        return Variable((len(items),), "cells that are not all arrays of numbers")
    axes = max(len(item.shape) for item in filled)
    shapes = np.array([(*item.shape, *[1] * (axes - len(item.shape))) for item in filled])
    shape, is_complex = shapes.max(axis=0).tolist(), any(item.kind == "complex" for item in filled)

    def read(selection: Selection) -> np.ndarray:
        some = items[selection[0]] if selection else items
        out = np.zeros((len(some), *shape), complex if is_complex else float)
        for row, item in zip(out, some, strict=True):
            if 0 not in item.shape:
                sizes = (*item.shape, *[1] * (axes - len(item.shape)))
                row[tuple(map(slice, sizes))] = item.read(()).reshape(sizes)
        return out[(slice(None), *selection[1:])]

    ragged = tuple(int(axis) + 1 for axis in np.flatnonzero(np.ptp(shapes, axis=0)))
    return Variable((len(items), *shape), "complex" if is_complex else "real", read, matlab, True, ragged)


@contextmanager
def open_variables(path: Path) -> Iterator[dict[str, Variable]]:
    """A file's variables by name. Its first bytes tell its format, whatever its name ends in."""
    if not path.is_file():
        raise CsiloopError(f"there is no file {path}")
    with open(path, "rb") as file:
        start = file.read(128)
    with ExitStack() as opened:
        with _reading(path):
            if start.startswith(b"\x93NUMPY"):
                variables = {path.stem: _npy(functools.partial(open, path, "rb"), lambda: path)}
            elif start.startswith(b"PK"):
                variables = _npz(path, opened)
            elif start.startswith(b"MATLAB 7.3") or h5py.is_hdf5(path):
                file = opened.enter_context(h5py.File(path, locking=False))
                variables = _hdf5(file, start.startswith(b"MATLAB"))
            elif start.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
                variables = _mat5(path)
            else:
                pickled = start.startswith(b"\x80") or path.suffix.lower() in (".pkl", ".pickle")
                what = "a pickle, which csiloop never loads" if pickled else "something else" if start else "empty"
                raise CsiloopError(f"csiloop imports MAT, HDF5, npz and npy files, and {path} is {what}")
        yield {name: replace(found, read=_reading(path)(found.read)) for name, found in variables.items()}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (CsiloopError, MemoryError):
        raise
    except Exception as error:  # Each library has its own ways of failing on a damaged file.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise CsiloopError(f"cannot read {path}: it is truncated, damaged or of another format ({cause})") from error


def _kind(dtype: np.dtype) -> str:
    if dtype.hasobject:
        return _PICKLE
    if dtype.names in (("real", "imag"), ("re", "im")):
        return "complex"
    return {"c": "complex", "f": "real", "i": "real", "u": "real", "U": "text", "S": "text"}.get(dtype.kind, str(dtype))


def _npy(opener: Callable[[], Any], on_disk: Callable[[], str | Path]) -> Variable:
    with opener() as file:
        header = np.lib.format
        read_header = header.read_array_header_1_0 if header.read_magic(file)[0] == 1 else header.read_array_header_2_0
        shape, _, dtype = read_header(file)

    def read(selection: Selection) -> np.ndarray:
        # Mapping the file anew each time lets go of the pages already read.
        return _as_complex(np.array(np.load(on_disk(), mmap_mode="r", allow_pickle=False)[selection]))

    return Variable(shape, _kind(dtype), read)


def _npz(path: Path, opened: ExitStack) -> dict[str, Variable]:
    archive = opened.enter_context(zipfile.ZipFile(path))
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    if not members:
        raise CsiloopError(f"{path} is a zip archive without NumPy arrays (PyTorch's files are pickles: save as npz)")
    # A member cannot be sliced inside the archive, so it is unpacked when it is first read.
    folder = opened.enter_context(tempfile.TemporaryDirectory(prefix="csiloop-"))
    unpack = functools.cache(lambda name: archive.extract(name, folder))
    return {name[:-4]: _npy(functools.partial(archive.open, name), functools.partial(unpack, name)) for name in members}


def _mat5(path: Path) -> dict[str, Variable]:
    from scipy.io import loadmat, matlab

    def unfold(name: str, value: Any) -> dict[str, Variable]:
        if isinstance(value, matlab.MatlabOpaque | matlab.MatlabObject | matlab.MatlabFunction):
            return {name: Variable((), _OBJECT)}
        if not isinstance(value, np.ndarray):
            return {name: Variable((), "a sparse matrix: save full() of it instead")}
        if value.dtype.names:
            fields = ((field, value[field].item() if value.size == 1 else value[field]) for field in value.dtype.names)
            return {key: found for field, item in fields for key, found in unfold(f"{name}.{field}", item).items()}
        if value.dtype.hasobject:
            return {name: stack([from_array(item, True) for item in value.ravel("F")], True)}
        return {name: from_array(value, True)}

    with warnings.catch_warnings(action="ignore"):
        loaded = {name: value for name, value in loadmat(path, appendmat=False).items() if not name.startswith("__")}
    return {key: found for name, value in loaded.items() for key, found in unfold(name, value).items()}


def _hdf5(file: h5py.File, matlab: bool) -> dict[str, Variable]:
    variables = {}

    def visit(name: str, node: h5py.Dataset | h5py.Group) -> None:
        is_array = isinstance(node, h5py.Dataset) or "MATLAB_sparse" in node.attrs
        if is_array and not matlab:
            kind = "variable-length data" if node.dtype.hasobject else _kind(node.dtype)
            variables[name] = Variable(node.shape or (), kind, _dataset_reader(node, reverse=False))
        elif matlab and not name.startswith("#") and "MATLAB_sparse" not in node.parent.attrs and is_array:
            variables[name.replace("/", ".")] = _mat73(node)

    file.visititems(visit)
    return variables


def _mat73(node: h5py.Dataset | h5py.Group) -> Variable:
    """MATLAB v7.3 stores the axes in reverse; they are given here as MATLAB shows them."""
    if "MATLAB_object_decode" in node.attrs:
        return Variable((), _OBJECT)
    if isinstance(node, h5py.Group):
        return Variable((), "a sparse matrix or a nested struct: save a full array instead")
    if node.attrs.get("MATLAB_empty"):
        return Variable((0, 0), "real")
    if h5py.check_ref_dtype(node.dtype):
        return stack([_mat73(node.file[reference]) for reference in node[()].ravel()], True)
    if node.attrs.get("MATLAB_class") == b"char":
        return Variable((), "text", lambda _: np.array("".join(map(chr, node[()].ravel()))))
    return Variable(node.shape[::-1], _kind(node.dtype), _dataset_reader(node, reverse=True), matlab=True)


def _dataset_reader(dataset: h5py.Dataset, reverse: bool) -> Callable[[Selection], np.ndarray]:
    reader = SliceReader(dataset)

    def read(selection: Selection) -> np.ndarray:
        axis = dataset.ndim - len(selection) if reverse else len(selection) - 1
        values = _as_complex(reader.read(axis, selection[-1] if selection else None))
        return values.T if reverse else values

    return read


def _as_complex(values: np.ndarray) -> np.ndarray:
    """Joins a compound of real and imaginary parts."""
    values = np.asarray(values)
    if not values.dtype.names:
        return values
    out = np.empty(values.shape, np.result_type(values.dtype[0], np.complex64))
    out.real, out.imag = (values[part] for part in values.dtype.names)
    return out
