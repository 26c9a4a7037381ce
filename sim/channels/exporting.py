"""Copying a channel file to MAT or npz, for use outside csiloop, a block of users at a time."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .base import LinkBudget
from .hdf5 import create_hdf5
from .store import EXPORT_VERSION, FORMAT, ChannelFile
from .writing import datasets, user_runs

_NAMES = {
    "downlink/response": "H_dl",
    "uplink/response": "H_ul",
    "downlink/gains": "gains_dl",
    "uplink/gains": "gains_ul",
    "downlink/delays_s": "delays_dl",
    "uplink/delays_s": "delays_ul",
    **{name: name for name in ("delay_spread_s", *LinkBudget._fields)},
}
# Every program reads MAT v5, but it is written from memory and ends at 2 GB. Larger files are v7.3.
LARGEST_MAT5_BYTES = 2**28
_MAT73_HEADER = b"MATLAB 7.3 MAT-file, written by csiloop, HDF5 schema 1.00 .".ljust(116) + bytes(9) + b"\x02IM"


class Column(NamedTuple):
    """An array [user, ...] that comes in blocks of users."""

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Iterator[np.ndarray]


def export(file: ChannelFile, out: Path, suffix: str, responses: bool, bytes_per_user: int) -> None:
    """Writes the users, and the options that `csiloop import` needs to read them back."""

    def blocks(name: str) -> Iterator[np.ndarray]:
        for run in user_runs(0, len(file), bytes_per_user, f"Exporting {_NAMES[name]}"):
            yield datasets(file[run], responses)[name]()

    first = {name: read() for name, read in datasets(file[:1], responses).items()}
    columns = {
        _NAMES[name]: Column((len(file), *values.shape[1:]), values.dtype, blocks(name))
        for name, values in first.items()
    }
    axes = "user,time,rx,port," + ("subcarrier" if "H_dl" in columns else "path")
    facts = {"format": FORMAT, "version": EXPORT_VERSION, "axes": axes, "panel": str(file.panel)}
    facts |= file.header.model_dump(exclude={"rows", "columns", "polarizations"})
    EXPORTERS[suffix](out, columns, facts)


def _write_npz(path: Path, columns: dict[str, Column], facts: dict[str, Any]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in facts.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, value)
        for name, (shape, dtype, blocks) in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(
                    member, {"descr": dtype.str, "fortran_order": False, "shape": shape}
                )
                for block in blocks:
                    member.write(np.ascontiguousarray(block).view(np.uint8).data)


def _write_mat(path: Path, columns: dict[str, Column], facts: dict[str, Any]) -> None:
    facts = {name: value if isinstance(value, str) else float(value) for name, value in facts.items()}
    if sum(np.prod(shape) * dtype.itemsize for shape, dtype, _ in columns.values()) > LARGEST_MAT5_BYTES:
        return _write_mat73(path, columns, facts)
    from scipy.io import savemat

    arrays = {name: np.concatenate(list(column.blocks)) for name, column in columns.items()}
    savemat(path, facts | arrays, appendmat=False, oned_as="column")


def _write_mat73(path: Path, columns: dict[str, Column], facts: dict[str, Any]) -> None:
    """MAT v7.3 is HDF5 with the axes reversed, behind a header of 512 bytes."""
    with create_hdf5(path, userblock_size=512) as (file, check_writes):
        for name, value in facts.items():
            if isinstance(value, str):
                file[name] = np.frombuffer((value or " ").encode("utf-16-le"), "<u2")[:, None]
                file[name].attrs.update(MATLAB_class=np.bytes_("char"), MATLAB_int_decode=np.int32(2))
            else:
                file[name] = [[value]]
                file[name].attrs["MATLAB_class"] = np.bytes_("double")
        for name, (shape, dtype, blocks) in columns.items():
            stored = np.dtype([("real", "<f4"), ("imag", "<f4")]) if dtype.kind == "c" else dtype
            inner, start = shape[:0:-1] or (1,), 0
            chunk_users = int(np.clip(2**18 // (np.prod(inner) * dtype.itemsize), 1, shape[0]))
            dataset = file.create_dataset(name, (*inner, shape[0]), stored, chunks=(*inner, chunk_users))
            dataset.attrs["MATLAB_class"] = np.bytes_("single" if dtype.kind == "c" else "double")
            for block in blocks:
                dataset[..., start : start + len(block)] = np.ascontiguousarray(block.T).view(stored)
                start += len(block)
                check_writes()
    with open(path, "r+b") as raw:
        raw.write(_MAT73_HEADER)


EXPORTERS = {".mat": _write_mat, ".npz": _write_npz}
