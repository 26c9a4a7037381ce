"""Reading the channel file, whose format docs/channel-file.md describes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import rms

from ..core.documents import Document, validate
from ..core.settings import Settings
from .base import Channels, Link
from .paths import PathChannels, Paths
from .responses import ResponseChannels
from .settings import Deployment

FORMAT, VERSION = "csiloop-channels", 1

Content = Literal["band", "taps", "precoders"]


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


class ChannelFile:
    """A `ChannelSource` that reads its users when a slice is asked for, and scales each to unit mean power."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        with self._open() as file:
            attributes = {name: _plain(value) for name, value in file.attrs.items()}
            if attributes.get("format") != FORMAT:
                raise CsiloopError("it is not a csiloop channel file; convert it with `csiloop import`")
            if attributes.get("version") != VERSION:
                version = attributes.get("version")
                raise CsiloopError(
                    f"it has format version {version}, and this csiloop reads {VERSION}; upgrade csiloop"
                )
            self.fingerprint: str = _plain(file["fingerprint"][()])
            if not self.fingerprint:
                raise CsiloopError("it is unfinished; run the command that writes it again")
            self.header = validate(Header, {key: attributes[key] for key in Header.model_fields if key in attributes})
            self.holds_paths = "downlink/gains" in file
            self.has_uplink = "uplink" in file
            self._shapes = {link: self._checked_shape(file, link) for link in self._links}
            self.tables = self.header.tables(*self._shapes["downlink"][:3])
            deployment = validate(Deployment, self.tables)
        self.panel, self.carrier, self.rx_antennas = deployment.gnb.panel, deployment.carrier, deployment.ue.antennas
        self.times_s = 1e-3 * self.header.slot_ms * np.arange(deployment.channel.slots)
        self.content = self.header.content

    def __len__(self) -> int:
        return self._shapes["downlink"][0]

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

    def __getitem__(self, users: slice) -> Channels:
        rows = range(len(self))[users]
        users = slice(rows.start, max(rows.start, rows.stop), rows.step)
        with self._open() as file:
            if _plain(file["fingerprint"][()]) != self.fingerprint:
                raise CsiloopError("it was replaced while in use")
            shared = (self.panel, self.carrier, self.times_s, np.array(rows, int), file["delay_spread_s"][users])
            if self.holds_paths:
                paths = {link: self._read_paths(file[link], users) for link in self._links}
                return PathChannels(*shared, paths["downlink"], paths.get("uplink"))
            held = {link: _read_unit_power(file[link]["response"], users) for link in self._links}
            return ResponseChannels(*shared, held["downlink"], held.get("uplink"), self.header.uplink_step)

    @property
    def _links(self) -> tuple[Link, ...]:
        return ("downlink", "uplink") if self.has_uplink else ("downlink",)

    def _read_paths(self, link: h5py.Group, users: slice) -> Paths:
        paths = Paths(_read_unit_power(link["gains"], users), link["delays_s"][users].astype(float))
        if not np.isfinite(paths.delays_s).all():
            raise CsiloopError(f"{link.name}/delays_s holds NaN or infinite values")
        return paths.normalized(self.carrier.spacing_hz, self.carrier.width) if len(paths.gains) else paths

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
        return shape

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        if not self.path.is_file():
            raise CsiloopError(f"there is no channel file {self.path}")
        try:
            if not h5py.is_hdf5(self.path):
                raise CsiloopError("it is not a csiloop channel file; convert it with `csiloop import`")
            # Whole files are never written to, and some cluster file systems have no locks.
            with h5py.File(self.path, locking=False) as file:
                yield file
        except CsiloopError as error:
            raise CsiloopError(f"cannot use {self.path}: {error}") from error
        except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise CsiloopError(f"cannot use {self.path}: it is truncated or damaged ({error})") from error


def open_channel_file(path: str | Path) -> ChannelFile:
    """Opens a file from `csiloop generate` or `csiloop import`, and reads only its description."""
    return ChannelFile(Path(path))


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    return value.decode() if isinstance(value, bytes) else value


def _read_unit_power(dataset: h5py.Dataset, users: slice) -> np.ndarray:
    values = dataset[users].astype(np.complex64, copy=False)
    scale = rms(values)
    if not (np.isfinite(scale).all() and values.any(axis=(1, 2, 3, 4)).all()):
        raise CsiloopError(f"{dataset.name} has an all-zero or NaN user; `csiloop import` leaves those out")
    values *= 1 / scale
    return values
