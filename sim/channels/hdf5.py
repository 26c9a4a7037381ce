"""Guards for HDF5 on a full disk and on a damaged file, and a reader for other programs' datasets."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_READ_AHEAD_BYTES = 2**27


class _QuietFile(io.FileIO):
    """Records a failed write and hides it from HDF5, which would crash the process on closing the file."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.failure = error
        return size or 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def create_hdf5(path: Path, **options: Any) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Yields a new file, and a function that raises the `OSError` of any write that has failed so far."""
    with _QuietFile(path, "w+") as raw:
        with h5py.File(raw, "w", **options) as file:
            yield file, raw.check
        raw.check()


def check_text_heap(path: Path) -> None:
    """Raises `OSError` if the heap of a channel file's text attributes is damaged so that HDF5 would loop for ever."""
    with open(path, "rb") as file:
        heap = file.read(2**16).partition(b"GCOL")[2]
    end, position = min(int.from_bytes(heap[4:12], "little") - 4, len(heap)), 12
    while position + 16 <= end:
        # Each object has a header of 16 bytes. Number 0 is the free space, whose size includes its header.
        number, size = struct.unpack_from("<H6xQ", heap, position)
        if not (number or size) or size > 2**32:
            raise OSError("its text attributes cannot be read")
        position += 16 + -(-size // 8) * 8 if number else size


class SliceReader:
    """Reads a dataset in ascending slices. Where its layout favours longer ones, it reads ahead and keeps the rest."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset = dataset
        self._axis, self._rows, self._held = 0, range(0), np.zeros(0)

    def read(self, axis: int, rows: slice | None) -> np.ndarray:
        """`rows` of one axis, or everything."""
        dataset, before = self.dataset, (slice(None),) * axis
        if rows is None:
            return dataset[()]
        length = dataset.shape[axis]
        # HDF5 unpacks a chunk whole, and a strided read costs about as much as reading the whole axis.
        natural = dataset.chunks[axis] if dataset.chunks else length if axis else 1
        ahead = max(1, min(natural, _READ_AHEAD_BYTES * length // dataset.nbytes))
        if axis != self._axis or rows.start < self._rows.start or rows.stop > self._rows.stop:
            self._axis, self._rows = axis, range(rows.start, min(length, -(-rows.stop // ahead) * ahead))
            self._held = np.zeros(0)
            self._held = dataset[(*before, slice(self._rows.start, self._rows.stop))]
        return self._held[(*before, slice(rows.start - self._rows.start, rows.stop - self._rows.start))]
