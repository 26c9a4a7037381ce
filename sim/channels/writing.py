"""Writing the channel file, so that the writer can be killed at any moment and go on.

HDF5's own writes do not survive a kill. So the file is laid out once at its full size, and each run of users is then
written straight to its byte offsets, followed by the count of users written. The fingerprint goes in last.
"""

import functools
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
from rich.console import Console
from rich.progress import track

from csiloop.components import CsiloopError
from csiloop.components.core.chunks import chunk_slices

from ..core.files import atomic_path, claim_output
from .base import Channels, Link
from .hdf5 import create_hdf5
from .paths import PathChannels
from .store import BLOCK_BYTES, FORMAT, VERSION, Block, Header, checksums, content_digest, read_header, user_datasets


def datasets(channels: Channels, responses: bool) -> dict[str, Callable[[], np.ndarray]]:
    """The datasets that hold these users, by name. Each is computed when it is called."""
    links: tuple[Link, ...] = ("downlink", "uplink") if channels.has_uplink else ("downlink",)
    made: dict[str, Callable[[], np.ndarray]] = {"delay_spread_s": lambda: channels.delay_spread_s.astype(float)}
    for link in links:
        if isinstance(channels, PathChannels) and not responses:
            gains, delays_s = channels.paths(link)
            made |= {f"{link}/gains": gains.copy, f"{link}/delays_s": delays_s.copy}
        else:
            made[f"{link}/response"] = functools.partial(channels.response, link)
    budget = channels.budget._asdict() if channels.budget else {}
    return made | {name: values.copy for name, values in budget.items() if values is not None}


def format_size(size_bytes: float) -> str:
    power = min(int(np.log10(max(size_bytes, 1))) // 3, 5)
    return f"{size_bytes / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def require_room(path: Path, size_bytes: float) -> None:
    """Refuses to write `path` if it exists, or if the disk has no room for it."""
    if os.path.lexists(path):
        raise CsiloopError(f"{path} exists, and csiloop never overwrites; choose another name or remove it")
    free = shutil.disk_usage(next(folder for folder in path.resolve().parents if folder.exists())).free
    if size_bytes > free:
        raise CsiloopError(f"{path} needs about {format_size(size_bytes)}, and the disk has {format_size(free)} free")


def user_runs(start: int, users: int, bytes_per_user: int, doing: str) -> Iterator[slice]:
    """The users from `start` on, in runs of bounded size, with a progress bar on a terminal."""
    runs, console = list(chunk_slices(users, BLOCK_BYTES // bytes_per_user, start)), Console(stderr=True)
    yield from track(runs, doing, console=console, transient=True) if console.is_terminal else runs


@contextmanager
def claimed_file(out: Path, identity: str | None = None) -> Iterator[Path]:
    """Claims the new file `out`, and yields the path to write it at. It is renamed to `out` when the block ends.

    With an `identity`, as in `claim_output`, what was written survives a failure for the same job to go on from.
    """
    require_room(out, 0)
    try:
        with claim_output(out, identity) as work:
            require_room(out, 0)
            yield work / out.name
            require_room(out, 0)
            (work / out.name).rename(out)
    except OSError as error:
        advice = "; the same command will go on" if identity else ""
        raise CsiloopError(f"cannot write {out}: {error.strerror or error}{advice}") from error


def users_written(path: Path) -> int:
    if not path.exists():
        return 0
    with h5py.File(path, locking=False) as file:
        return int(file["users_written"][()])


def fill_channel_file(path: Path, header: Header, users: int, blocks: Callable[[int], Iterator[Block]]) -> None:
    """Makes `path` a whole channel file, going on from what it holds. `blocks(n)` gives the users from n on."""
    done = users_written(path)
    pending = blocks(done)
    if not path.exists():
        first = next(pending)
        require_room(path, users * sum(values[0].nbytes for values in first.values()))
        _lay_out(path, header, users, first)
        pending = itertools.chain([first], pending)
    with h5py.File(path, locking=False) as layout:
        names = (*user_datasets(layout), "checksums", "users_written", "fingerprint")
        places = {name: (layout[name].id.get_offset(), layout[name].nbytes // users) for name in names}
        dtypes = {name: layout[name].dtype for name in names}

    with open(path, "r+b") as file:

        def put(name: str, values: np.ndarray | int | str, row: int = 0) -> None:
            offset, row_bytes = places[name]
            file.seek(offset + row * row_bytes)
            file.write(np.ascontiguousarray(values, dtypes[name]).view(np.uint8).data)

        for block in pending:
            block = {name: np.ascontiguousarray(values, dtypes[name]) for name, values in block.items()}
            for name, values in (block | {"checksums": checksums(block)}).items():
                put(name, values, done)
            # The users must be on disk before the count that vouches for them.
            _sync(file)
            done += len(block["delay_spread_s"])
            put("users_written", done)
        with h5py.File(path, locking=False) as written:
            fingerprint = content_digest(written, header)
        put("fingerprint", fingerprint)
        _sync(file)


def seal_channel_file(path: str | Path) -> None:
    """Gives a channel file that was edited or written by hand the checksums and fingerprint of what it now holds."""
    try:
        with claim_output(Path(path)), h5py.File(path, "r+", locking=False) as file:
            (header, _), data = read_header(file), user_datasets(file)
            users = len(data["delay_spread_s"])
            runs = user_runs(0, users, sum(values.nbytes for values in data.values()) // max(1, users), "Sealing")
            sums = np.concatenate([checksums({name: values[run] for name, values in data.items()}) for run in runs])
            for name in file.keys() & {"checksums", "fingerprint"}:
                del file[name]
            file["checksums"], file.attrs["version"] = sums, VERSION
            file["fingerprint"] = np.bytes_(content_digest(file, header))
    except (OSError, KeyError, ValueError) as error:
        raise CsiloopError(f"cannot seal {path}: {error}") from error


def _lay_out(path: Path, header: Header, users: int, sample: Block) -> None:
    # This version of HDF5's format has checksums on the file's own index.
    with atomic_path(path) as empty, create_hdf5(empty, libver=("v108", "v108")) as (file, _):
        file.attrs.update({"format": FORMAT, "version": VERSION} | header.model_dump(exclude={"origin"}))
        # Text of a fixed length is stored in the index, and so under those checksums.
        file.attrs["origin"] = np.bytes_(header.origin.encode(errors="replace"))
        file["fingerprint"], file["users_written"] = np.zeros((), "S64"), np.int64(0)
        for name, values in (sample | {"checksums": np.zeros(1, "<u4")}).items():
            reserved = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            reserved.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            file.create_dataset(name, (users, *values.shape[1:]), values.dtype, dcpl=reserved, fill_time="never")


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
