"""Writing the channel file so that it can be killed at any moment and go on.

HDF5's own writes do not survive a kill. So the file is laid out once, whole and empty, and the users' bytes then go
straight to their places, followed by a count. The fingerprint goes in last, and only then does the file get its name.
"""

import functools
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
from rich.console import Console
from rich.progress import Progress

from csiloop.components import CsiloopError

from ..core.files import atomic_path
from .base import Channels, Link
from .hdf5 import create_hdf5
from .paths import PathChannels
from .store import FORMAT, VERSION, Header

# Dataset name -> [user, ...], for a run of users.
Block = dict[str, np.ndarray]

BLOCK_BYTES = 2**25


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
    return made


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
    """The users from `start` on, in runs that keep memory flat, with a progress bar on a terminal."""
    step, console = max(1, BLOCK_BYTES // bytes_per_user), Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(doing, total=users, completed=start)
        for first in range(start, users, step):
            yield slice(first, min(first + step, users))
            progress.advance(bar, step)


def partial_path(path: Path, job: str) -> Path:
    return path.with_name(f"{path.name}.{job}.partial")


def users_written(partial: Path) -> int:
    if not partial.exists():
        return 0
    with h5py.File(partial, locking=False) as file:
        return int(file["users_written"][()])


def fill_channel_file(partial: Path, header: Header, users: int, blocks: Callable[[int], Iterator[Block]]) -> None:
    """Makes `partial` a whole channel file, going on from what it holds. `blocks(n)` gives the users from n on."""
    done = users_written(partial)
    pending = blocks(done)
    if not partial.exists():
        first = next(pending)
        require_room(partial, users * sum(values[0].nbytes for values in first.values()))
        _lay_out(partial, header, users, first)
        pending = itertools.chain([first], pending)
    with h5py.File(partial, locking=False) as layout:
        names: list[str] = []
        layout.visit(names.append)
        datasets = [layout[name] for name in names if isinstance(layout[name], h5py.Dataset)]
        places = {data.name[1:]: (data.id.get_offset(), data.nbytes, data.dtype) for data in datasets}

    with open(partial, "r+b") as file:

        def put(name: str, values: np.ndarray | int | str, row: int = 0) -> None:
            offset, size, dtype = places[name]
            file.seek(offset + row * (size // users))
            file.write(np.ascontiguousarray(values, dtype).view(np.uint8).data)

        for block in pending:
            for name, values in block.items():
                put(name, values, done)
            _sync(file)
            done += len(block["delay_spread_s"])
            put("users_written", done)

        digest = hashlib.sha256(header.model_dump_json(exclude={"origin"}).encode())
        for name in sorted(places.keys() - {"fingerprint", "users_written"}):
            offset, size, _ = places[name]
            file.seek(offset)
            for start in range(0, size, BLOCK_BYTES):
                digest.update(file.read(min(BLOCK_BYTES, size - start)))
        put("fingerprint", digest.hexdigest())
        _sync(file)


def publish(partial: Path, path: Path) -> None:
    """Gives a whole file its name, unless that was taken in the meantime."""
    require_room(path, 0)
    partial.rename(path)


def _lay_out(partial: Path, header: Header, users: int, sample: Block) -> None:
    partial.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(partial) as empty, create_hdf5(empty) as (file, _):
        file.attrs.update({"format": FORMAT, "version": VERSION} | header.model_dump())
        file["fingerprint"], file["users_written"] = np.zeros((), "S64"), np.int64(0)
        for name, values in sample.items():
            reserved = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            reserved.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            file.create_dataset(name, (users, *values.shape[1:]), values.dtype, dcpl=reserved, fill_time="never")


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
