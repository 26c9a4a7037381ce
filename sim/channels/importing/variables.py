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
_SPARSE = "a sparse matrix: save full() of it instead"
_PICKLE = "pickled Python objects, which csiloop never loads: save numeric arrays instead"
# The field names of a compound that holds complex numbers, the real part first.
PART_NAMES = (("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q"))


@dataclass(frozen=True)
class Variable:
    """An array of "complex", "real" or "text" `kind`. Any other kind says what it is, and cannot be read.

    `read` takes slices for the leading axes, all but the last of them whole. If `matlab`, trailing axes of length 1 may
    have been dropped. A variable with `cells` stacks them along its first axis, and pads its `ragged` axes with zeros.
    """

    shape: tuple[int, ...]
    kind: str
    read: Callable[[Selection], np.ndarray] = lambda _: np.zeros(0)
    matlab: bool = False
    cells: tuple["Variable", ...] = ()
    ragged: tuple[int, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("complex", "real")


Variables = dict[str, Variable]
_EMPTY = Variable((0,), "real")


def from_array(values: Any, matlab: bool = False) -> Variable:
    """An array or tensor; or a list of them, one for each user."""
    if isinstance(values, list | tuple) and values and not np.isscalar(values[0]):
        return stack([from_array(item) for item in values])
    array = np.asarray(values)
    return Variable(array.shape, _kind(array.dtype), lambda selection: _as_complex(array[selection]), matlab)


def stack(items: Sequence[Variable]) -> Variable:
    """Arrays as the cells of one variable. Cells within cells are flattened, the outer ones running slowest."""
    cells = tuple(cell for item in items for cell in item.cells or (item,))
    filled = [cell for cell in cells if 0 not in cell.shape]
    if not filled or not all(cell.is_numeric for cell in filled):
        unreadable = (cell.kind for cell in filled if cell.kind in (_OBJECT, _PICKLE))
        return Variable((len(cells),), next(unreadable, "cells that are not all arrays of numbers"))
    axes = max(len(cell.shape) for cell in filled)
    shapes = np.array([(*cell.shape, *[1] * (axes - len(cell.shape))) for cell in filled])
    shape, kind = shapes.max(axis=0).tolist(), "complex" if any(cell.kind == "complex" for cell in filled) else "real"

    def read(selection: Selection) -> np.ndarray:
        some = cells[selection[0]] if selection else cells
        out = np.zeros((len(some), *shape), complex if kind == "complex" else float)
        for index, cell in enumerate(some):
            if 0 not in cell.shape:
                sizes = (*cell.shape, *[1] * (axes - len(cell.shape)))
                out[index][tuple(slice(size) for size in sizes)] = cell.read(()).reshape(sizes)
        return out[(slice(None), *selection[1:])]

    ragged = {int(axis) + 1 for axis in np.flatnonzero(np.ptp(shapes, axis=0))}
    ragged |= {axis + 1 for cell in filled for axis in cell.ragged}
    return Variable((len(cells), *shape), kind, read, filled[0].matlab, cells, tuple(ragged))


def combine(first: Variable, second: Variable, join: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Variable:
    """One complex variable from two real ones of the same shape."""
    if first.cells and second.cells:
        return stack([combine(*pair, join) for pair in zip(first.cells, second.cells, strict=True)])
    return replace(first, kind="complex", read=lambda part: join(first.read(part), second.read(part)), cells=())


@contextmanager
def open_variables(path: Path) -> Iterator[Variables]:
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
                variables = _mat73("", file) if start.startswith(b"MATLAB") else _hdf5(file)
            elif start.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
                variables = _mat5(path)
            else:
                pickled = start.startswith(b"\x80") or path.suffix.lower() in (".pkl", ".pickle")
                what = "a pickle, which csiloop never loads" if pickled else "something else" if start else "empty"
                raise CsiloopError(f"csiloop imports MAT, HDF5, npz and npy files, and {path} is {what}")

        def guarded(found: Variable) -> Variable:
            return replace(found, read=_reading(path)(found.read), cells=tuple(map(guarded, found.cells)))

        yield {name: guarded(found) for name, found in variables.items()}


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
    if _part_fields(dtype):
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


def _npz(path: Path, opened: ExitStack) -> Variables:
    archive = opened.enter_context(zipfile.ZipFile(path))
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    if not members:
        raise CsiloopError(f"{path} is a zip archive without NumPy arrays (PyTorch's files are pickles: save as npz)")
    # A member cannot be sliced inside the archive, so it is unpacked when it is first read.
    folder = opened.enter_context(tempfile.TemporaryDirectory(prefix="csiloop-"))
    unpack = functools.cache(lambda name: archive.extract(name, folder))
    return {name[:-4]: _npy(functools.partial(archive.open, name), functools.partial(unpack, name)) for name in members}


def _mat5(path: Path) -> Variables:
    from scipy.io import loadmat, matlab

    def unfold(name: str, value: Any) -> Variables:
        if isinstance(value, matlab.MatlabOpaque | matlab.MatlabObject | matlab.MatlabFunction):
            return {name: Variable((), _OBJECT)}
        if not isinstance(value, np.ndarray):
            return {name: Variable((), _SPARSE)}
        if value.dtype.names:
            fields = ((field, value[field].item() if value.size == 1 else value[field]) for field in value.dtype.names)
            return {key: found for field, item in fields for key, found in unfold(f"{name}.{field}", item).items()}
        if value.dtype.hasobject:
            return _stack_fields([unfold(name, item) for item in value.ravel("F")])
        return {name: from_array(value, matlab=True)}

    with warnings.catch_warnings(action="ignore"):
        loaded = {name: value for name, value in loadmat(path, appendmat=False).items() if not name.startswith("__")}
    return {key: found for name, value in loaded.items() for key, found in unfold(name, value).items()}


def _mat73(name: str, node: h5py.Dataset | h5py.Group) -> Variables:
    """A MATLAB v7.3 array, cell array or struct. The file reverses the axes; they are given as MATLAB shows them."""
    if "MATLAB_object_decode" in node.attrs:
        return {name: Variable((), _OBJECT)}
    if "MATLAB_sparse" in node.attrs:
        return {name: Variable((), _SPARSE)}
    if isinstance(node, h5py.Group):
        fields = (_mat73(f"{name}.{field}".lstrip("."), node[field]) for field in node if not field.startswith("#"))
        return {key: found for field in fields for key, found in field.items()}
    if node.attrs.get("MATLAB_empty"):
        return {name: _EMPTY}
    if h5py.check_ref_dtype(node.dtype):
        return _stack_fields([_mat73(name, node.file[reference]) for reference in node[()].ravel()])
    if node.attrs.get("MATLAB_class") == b"char":
        return {name: Variable((), "text", lambda _: np.array("".join(map(chr, node[()].ravel()))))}
    return {name: Variable(node.shape[::-1], _kind(node.dtype), _dataset_reader(node, reverse=True), matlab=True)}


def _stack_fields(cells: list[Variables]) -> Variables:
    """One variable for each field of the cells. A cell that lacks the field counts as a user with no channel."""
    names = dict.fromkeys(name for cell in cells for name, found in cell.items() if 0 not in found.shape)
    return {name: stack([cell.get(name, _EMPTY) for cell in cells]) for name in names}


def _hdf5(file: h5py.File) -> Variables:
    variables = {}

    def visit(name: str, node: h5py.Dataset | h5py.Group) -> None:
        if isinstance(node, h5py.Dataset):
            kind = "variable-length data" if node.dtype.hasobject else _kind(node.dtype)
            variables[name] = Variable(node.shape or (), kind, _dataset_reader(node, reverse=False))

    file.visititems(visit)
    return variables


def _dataset_reader(dataset: h5py.Dataset, reverse: bool) -> Callable[[Selection], np.ndarray]:
    reader = SliceReader(dataset)

    def read(selection: Selection) -> np.ndarray:
        axis = dataset.ndim - len(selection) if reverse else len(selection) - 1
        values = _as_complex(reader.read(axis, selection[-1] if selection else None))
        return values.T if reverse else values

    return read


def _part_fields(dtype: np.dtype) -> list[str]:
    """The names of a compound's real and imaginary fields, or none if it is not such a pair."""
    fields = {name.lower(): name for name in dtype.names or () if dtype[name].kind in "fiu"}
    pairs = (pair for pair in PART_NAMES if set(pair) == set(fields) and len(dtype.names or ()) == 2)
    return [fields[part] for part in next(pairs, ())]


def _as_complex(values: np.ndarray) -> np.ndarray:
    """Joins a compound of real and imaginary parts."""
    values = np.asarray(values)
    if not values.dtype.names:
        return values
    return join_parts(*(values[field] for field in _part_fields(values.dtype)))


def join_parts(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    """Complex numbers at the precision of their parts."""
    out = np.empty(real.shape, np.result_type(real.dtype, imag.dtype, np.complex64))
    out.real, out.imag = real, imag
    return out


def polar(label: str, gain_unit: str, phase_unit: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The function that joins gains and phases in these units."""

    def join(gains: np.ndarray, phases: np.ndarray) -> np.ndarray:
        gains, phases = gains.astype(float), phases.astype(float)
        if gain_unit != "db" and (gains < 0).any():
            raise CsiloopError(f"{label} has negative values, so its unit is not {gain_unit}; try --gain-unit db")
        with np.errstate(all="ignore"):
            amplitudes = 10 ** (gains / 20) if gain_unit == "db" else np.sqrt(gains) if gain_unit == "power" else gains
            return amplitudes * np.exp(1j * (np.radians(phases) if phase_unit == "deg" else phases))

    return join
