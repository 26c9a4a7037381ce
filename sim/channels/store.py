"""Reading and checking the channel file, whose format docs/reference/channel-file.md describes."""

import functools
import hashlib
import itertools
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import rms
from csiloop.components.core.chunks import chunk_slices

from ..core.documents import Document, validate
from ..core.settings import Settings
from .base import Channels, Link, LinkBudget
from .hdf5 import check_text_heap
from .paths import PathChannels, Paths
from .responses import ResponseChannels
from .settings import MOST_PATHS, Deployment

FORMAT, VERSION = "csiloop-channels", 3
# MAT and npz exports have the same format name, and a version of their own.
EXPORT_VERSION = 1
# Users are read and written in runs of about this size.
BLOCK_BYTES = 2**25

# Dataset name -> [user, ...], for a run of users.
Block = dict[str, np.ndarray]

Content = Literal["band", "taps", "precoders"]

_FOREIGN = "it is not a csiloop channel file, or its start is damaged; convert other files with `csiloop import`"
_DAMAGED = "it is damaged: {} fails its checksum. If you edited it on purpose, call csiloop.sim.seal_channel_file on it"


class Header(Settings):
    """The file's attributes, after `format` and `version`."""

    rows: int
    columns: int
    polarizations: int
    subcarriers: int
    spacing_khz: float
    downlink_ghz: float
    uplink_ghz: float
    slot_ms: float = 1
    content: Content = "band"
    uplink_step: Literal[1, 2, 4] = 1
    origin: str = ""

    def tables(self, users: int, slots: int, rx_antennas: int) -> Document:
        """The keys of a scenario that a file with this header decides."""
        return {
            "channel": {"users": users, "slots": slots, "slot_ms": self.slot_ms},
            "gnb": self.model_dump(include={"rows", "columns", "polarizations"}),
            "ue": {"antennas": rx_antennas},
            "carrier": self.model_dump(include={"spacing_khz", "downlink_ghz", "uplink_ghz"})
            | {
                "resource_blocks": min(max(self.subcarriers // 12, 1), 275),
                "subcarriers": None if self.subcarriers in range(12, 12 * 276, 12) else self.subcarriers,
            },
        }


def user_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """The datasets that describe the users, sorted by name."""
    links = (f"{link}/{name}" for link in ("downlink", "uplink") for name in ("delays_s", "gains", "response"))
    names = ("delay_spread_s", "source_rows", *links, *LinkBudget._fields)
    return {name: file[name] for name in sorted(names) if name in file}


def checksums(block: Block) -> np.ndarray:
    """Each user's CRC-32 over its rows of all datasets, in the order of their names, uint32 [user]."""
    sums = [0] * len(block["delay_spread_s"])
    for name in sorted(block):
        rows = np.ascontiguousarray(block[name])[..., None]
        sums = [zlib.crc32(row.data, crc) for row, crc in zip(rows, sums, strict=True)]
    return np.array(sums, "<u4")


def content_digest(file: h5py.File, header: Header) -> str:
    """What the file's fingerprint should be: a digest of its header, its datasets' shapes and its users' checksums."""
    layout = "".join(f"{name} {data.dtype.str} {list(data.shape)}" for name, data in user_datasets(file).items())
    text = header.model_dump_json(exclude={"origin"}) + layout
    return hashlib.sha256(text.encode() + file["checksums"][()].tobytes()).hexdigest()


def read_header(file: h5py.File) -> tuple[Header, int]:
    """The file's attributes and its format version."""
    attributes = {name: _plain(value) for name, value in file.attrs.items()}
    if attributes.get("format") != FORMAT:
        raise CsiloopError(_FOREIGN)
    if (version := attributes.get("version", 0)) not in range(1, VERSION + 1):
        raise CsiloopError(f"it has format version {version}, and this csiloop reads up to {VERSION}; upgrade csiloop")
    return validate(Header, {key: attributes[key] for key in Header.model_fields if key in attributes}), version


class ChannelFile:
    """A `ChannelSource` that reads and checks its users when a slice is asked for, and scales each to unit power."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        with self._open() as file:
            check_text_heap(self.path)
            self.header, self._version = read_header(file)
            self._fingerprint: str = _plain(file["fingerprint"][()])
            if not self._fingerprint:
                raise CsiloopError("it is unfinished or damaged; run the command that writes it again")
            self.holds_paths = "downlink/gains" in file
            self.has_uplink = "uplink" in file
            self._shapes = {link: self._checked_shape(file, link) for link in self._links}
            self.has_budget = self._checked_budget(file)
            self.tables = self.header.tables(*self._shapes["downlink"][:3])
            deployment = validate(Deployment, self.tables)
            if self._version > 1 and content_digest(file, self.header) != self._fingerprint:
                raise CsiloopError(_DAMAGED.format("its description"))
        self.panel, self.carrier, self.rx_antennas = deployment.gnb.panel, deployment.carrier, deployment.ue.antennas
        self.times_s = 1e-3 * self.header.slot_ms * np.arange(deployment.channel.slots)
        self.content = self.header.content

    def __len__(self) -> int:
        return self._shapes["downlink"][0]

    @property
    def fingerprint(self) -> str:
        """The content's identity. Reading it checks the whole file, so that no result is credited to a damaged one."""
        with self._open():
            self._check_whole()
        return self._fingerprint

    @property
    def uplink_antennas(self) -> int:
        return self._shapes["uplink"][2]

    @property
    def uplink_subcarriers(self) -> range:
        """Where the uplink is known."""
        step = self.header.uplink_step
        return range(self.carrier.width) if self.holds_paths else range(0, step * self._shapes["uplink"][-1], step)

    @property
    def bytes_per_user(self) -> int:
        return 8 * sum(int(np.prod(shape[1:])) for shape in self._shapes.values())

    def delay_spreads_s(self, users: slice) -> np.ndarray:
        """The RMS delay spreads alone, [user]."""
        with self._open() as file:
            return file["delay_spread_s"][users]

    def __getitem__(self, users: slice) -> Channels:
        rows = range(len(self))[users]
        users = slice(rows.start, max(rows.start, rows.stop), rows.step)
        with self._open() as file:
            if _plain(file["fingerprint"][()]) != self._fingerprint:
                raise CsiloopError("it was replaced while in use")
            if self._version == 1:
                # It has no checksums for its users, so all of it is checked before any is used.
                self._check_whole()
            block = _read_users(file, users, checked=self._version > 1)
            shared = (self.panel, self.carrier, self.times_s, np.array(rows, int), block["delay_spread_s"])
            links: list[Any] = [self._at_unit_power(block, link) for link in self._links] + [None]
            budget = _budget(block) if self.has_budget else None
        if self.holds_paths:
            return PathChannels(*shared, links[0], links[1], budget=budget)
        return ResponseChannels(*shared, links[0], links[1], self.header.uplink_step, budget=budget)

    @property
    def _links(self) -> tuple[Link, ...]:
        return ("downlink", "uplink") if self.has_uplink else ("downlink",)

    def _check_whole(self) -> None:
        status = self.path.stat()
        _check_whole(self.path, self._fingerprint, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))

    def _at_unit_power(self, block: Block, link: Link) -> Paths | np.ndarray:
        name = f"{link}/gains" if self.holds_paths else f"{link}/response"
        values = block[name].astype(np.complex64, copy=False)
        scale = rms(values)
        if not (np.isfinite(scale).all() and values.any(axis=(1, 2, 3, 4)).all()):
            raise CsiloopError(f"{name} has an all-zero or NaN user; `csiloop import` leaves those out")
        values *= 1 / scale
        if not self.holds_paths:
            return values
        paths = Paths(values, block[f"{link}/delays_s"].astype(float))
        if not np.isfinite(paths.delays_s).all():
            raise CsiloopError(f"{link}/delays_s holds NaN or infinite values")
        return paths.normalized(self.carrier.spacing_hz, self.carrier.width) if len(values) else paths

    def _checked_shape(self, file: h5py.File, link: Link) -> tuple[int, ...]:
        header, name = self.header, "gains" if self.holds_paths else "response"
        values, downlink = file[link][name], file["downlink"][name].shape
        shape, ports = values.shape, header.rows * header.columns * header.polarizations
        fits = len(shape) == 5 and min(shape) > 0 and values.dtype.kind == "c"
        fits = fits and shape[:2] == downlink[:2] and shape[2] in (1, downlink[2]) and shape[3] == ports
        if fits and self.holds_paths:
            fits = file[link]["delays_s"].shape == (shape[0], shape[4])
        elif fits and link == "uplink":
            fits = (shape[4] - 1) * header.uplink_step < header.subcarriers
        elif fits:
            fits = shape[4] == header.subcarriers
        if not fits or file["delay_spread_s"].shape != shape[:1]:
            raise CsiloopError(f"{link}/{name}, {values.dtype} {list(shape)}, does not agree with the rest of the file")
        if self.holds_paths and shape[4] > MOST_PATHS:
            raise CsiloopError(f"{link}/gains has {shape[4]:,} paths, and the limit is {MOST_PATHS:,}")
        return shape

    def _checked_budget(self, file: h5py.File) -> bool:
        names = [name for name in LinkBudget._fields if name in file]
        for name in [*names, *(f"{link}_sinr_db" for link in self._links if names)]:
            if name not in file or file[name].shape != (len(self),) or file[name].dtype.kind not in "fi":
                raise CsiloopError(f"{name} should hold one real number for each user")
        return bool(names)

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        if not self.path.is_file():
            raise CsiloopError(f"there is no channel file {self.path}")
        try:
            if not h5py.is_hdf5(self.path):
                raise CsiloopError(_FOREIGN)
            # No lock is taken: finished files are not written to, and some cluster file systems have no locks.
            with h5py.File(self.path, locking=False) as file:
                yield file
        except CsiloopError as error:
            raise CsiloopError(f"cannot use {self.path}: {error}") from error
        except (OSError, AttributeError, LookupError, ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            raise CsiloopError(f"cannot use {self.path}: it is truncated or damaged ({error})") from error


def open_channel_file(path: str | Path) -> ChannelFile:
    """Opens a file from `csiloop generate` or `csiloop import`, and reads only its description."""
    return ChannelFile(Path(path))


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    return value.decode() if isinstance(value, bytes) else value


def _budget(block: Block) -> LinkBudget:
    fields = {name: block[name].astype(float) for name in LinkBudget._fields if name in block}
    for name, values in fields.items():
        if not np.isfinite(values).all():
            raise CsiloopError(f"{name} holds NaN or infinite values")
    return LinkBudget(**fields)


def _read_users(file: h5py.File, users: slice, checked: bool) -> Block:
    block = {name: data[users] for name, data in user_datasets(file).items()}
    if checked and (wrong := checksums(block) != file["checksums"][users]).any():
        raise CsiloopError(_DAMAGED.format(f"user {range(len(file['checksums']))[users][wrong.argmax()]}"))
    return block


@functools.lru_cache(maxsize=64)
def _check_whole(path: Path, fingerprint: str, status: tuple[int, ...]) -> None:
    """Reads every user once. The check is repeated only if the file's `status` on disk has changed."""
    with h5py.File(path, locking=False) as file:
        (header, version), datasets = read_header(file), user_datasets(file).values()
        users = len(file["delay_spread_s"])
        runs = list(chunk_slices(users, BLOCK_BYTES * users // sum(data.nbytes for data in datasets)))
        if _plain(file["fingerprint"][()]) != fingerprint:
            raise CsiloopError("it was replaced while in use")
        if version == 1:
            digest = hashlib.sha256(header.model_dump_json(exclude={"origin"}).encode())
            for data, run in itertools.product(datasets, runs):
                digest.update(data[run].data)
            if digest.hexdigest() != fingerprint:
                raise CsiloopError(_DAMAGED.format("its content"))
        else:
            for run in runs:
                _read_users(file, run, checked=True)
