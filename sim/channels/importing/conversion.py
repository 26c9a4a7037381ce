"""The import itself: one pass that screens the users, and one that writes the usable ones."""

import hashlib
import math
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import power
from csiloop.components.core.transforms import to_delays

from ...core.documents import validate
from ...core.memory import require_memory
from ..paths import rms_delay_spread
from ..responses import delay_profile, profile_delay_spread
from ..settings import CarrierSettings, Deployment
from ..store import ChannelFile, Header
from ..writing import Block, claimed_file, fill_channel_file, user_runs
from .links import RawLink
from .options import ImportOptions
from .summary import Findings, summarize

# Radio paths arrive within these, so anything else was given in another unit.
_PLAUSIBLE_DELAY_S = (1e-12, 2e-4)


class Conversion:
    """Both links of the user's data, checked against each other."""

    def __init__(self, downlink: RawLink, uplink: RawLink | None, options: ImportOptions) -> None:
        self.downlink, self.uplink, self.options = downlink, uplink, options
        self.links = {"downlink": downlink} | ({"uplink": uplink} if uplink else {})
        self.users, self.slots, self.rx, ports, count = downlink.values.shape
        self.findings = Findings(self.users)
        self.subcarriers = options.subcarriers or (CarrierSettings().width if downlink.delays else count)
        if downlink.values.has("subcarrier") and self.subcarriers > count:
            raise CsiloopError(f"{downlink.values} has fewer than the {self.subcarriers} subcarriers asked for")
        for link in self.links.values():
            if link.values.has("delay") and self.subcarriers < link.values.shape[4]:
                raise CsiloopError(f"{link.values} has more taps than a band of {self.subcarriers} subcarriers")
        if (options.align_delays or options.centered or options.delay_unit != "s") and not downlink.delays:
            raise CsiloopError(f"align_delays, centered and delay_unit are for paths, and {downlink.values} has none")
        self.as_paths = options.content == "band" and all(link.shares_delays for link in self.links.values())
        if options.content == "precoders" and uplink:
            raise CsiloopError("eigenvectors are imported without an uplink")
        self.header = Header(
            **vars(options.panel),
            **options.model_dump(include={"spacing_khz", "downlink_ghz", "uplink_ghz", "slot_ms", "content"}),
            subcarriers=self.subcarriers,
            uplink_step=self._checked_uplink_step(uplink) if uplink else 1,
            origin=f"Imported by csiloop {version('csiloop')} from {' and '.join(self._names())}",
        )
        validate(Deployment, self.header.tables(self.users, self.slots, self.rx))
        widest = max(1 if self.as_paths else self.subcarriers, *(link.values.shape[4] for link in self.links.values()))
        self.bytes_per_user = 8 * len(self.links) * math.prod((self.slots, self.rx, ports, widest))

    def write(self, out: Path) -> tuple[ChannelFile, str]:
        """The channel file, and a summary of what was understood."""
        require_memory("importing one user", 8 * self.bytes_per_user, "snapshots, antennas or subcarriers")
        with claimed_file(out) as path:
            kept = self._screen()
            fill_channel_file(path, self.header, int(kept.sum()), lambda _: self._blocks(kept))
        file = ChannelFile(out)
        return file, summarize(file, self._names(), self.options, self.findings)

    def _names(self) -> list[str]:
        return [
            f"{name} " * (link.values.label != name)
            + str(link.values)
            + (f" with delays {link.delays}" if link.delays else "")
            for name, link in self.links.items()
        ]

    def _checked_uplink_step(self, uplink: RawLink) -> Literal[1, 2, 4]:
        down, up, step = self.downlink.values, uplink.values, self.options.uplink_step
        users, slots, rx, _, count = up.shape
        if users != self.users:
            raise CsiloopError(f"the links hold different users: {down} and {up}")
        if slots not in (1, self.slots):
            raise CsiloopError(f"the uplink needs one snapshot or as many as the downlink: {down} and {up}")
        if slots < self.slots:
            self.findings.notes.append("The uplink has one snapshot, which serves for all.")
        if rx not in (1, self.rx):
            self.findings.notes.append(f"The uplink has {rx} UE antennas, not {self.rx}; only its first is kept.")
        if not up.has("subcarrier"):
            return 1
        if step is None and down.has("subcarrier"):
            for comb in (2, 4):
                if abs(count * comb - down.shape[4]) < comb and count != down.shape[4]:
                    raise CsiloopError(
                        f"{up} may be a comb over the band of {down}, or a narrower band;"
                        f" give --uplink-step {comb} or --uplink-step 1"
                    )
        if count != self.subcarriers and step is None:
            self.findings.notes.append(f"The uplink's {count} subcarriers are taken to have the downlink's spacing.")
        return step or 1

    def _screen(self) -> np.ndarray:
        """Which users to keep, [user]. A user that is unusable on either link is left out of both."""
        kept, seen, findings = np.zeros(self.users, bool), set(), self.findings
        mean_delays: dict[str, list[np.ndarray]] = {name: [] for name, link in self.links.items() if link.delays}
        for run in user_runs(0, self.users, self.bytes_per_user, "Checking users"):
            read = {name: link.read(run) for name, link in self.links.items()}
            nan = np.any([~np.isfinite(values).all(axis=(1, 2, 3, 4)) for values, _ in read.values()], axis=0)
            silent = [~self._stored(name, values).any(axis=(2, 3, 4)) for name, (values, _) in read.items()]
            zero = np.any([np.any(snapshots, axis=1) for snapshots in silent], axis=0) & ~nan
            usable = ~(nan | zero)
            findings.nan += int(nan.sum())
            findings.zero += int(zero.sum())
            if self.uplink and read["uplink"][0].shape == read["downlink"][0].shape:
                same = (read["uplink"][0] == read["downlink"][0]).all(axis=(1, 2, 3, 4))
                findings.reciprocal += int((same & usable).sum())
            for name, means in mean_delays.items():
                means.append(_mean_delay(*(np.asarray(part)[usable] for part in read[name])))
            for user in np.flatnonzero(usable):
                parts = (part[user].tobytes() for part in read["downlink"] if part is not None)
                digest = hashlib.sha256(b"".join(parts)).digest()[:16]
                findings.duplicates += digest in seen
                kept[run.start + user] = self.options.keep_duplicates or digest not in seen
                seen.add(digest)
        if not kept.any():
            raise CsiloopError(f"none of the users is usable: {findings.zero} all zero, {findings.nan} with NaN")
        for name, means in mean_delays.items():
            typical = np.median(np.concatenate(means))
            if typical and not _PLAUSIBLE_DELAY_S[0] < typical < _PLAUSIBLE_DELAY_S[1]:
                raise CsiloopError(f"the {name}'s paths arrive after about {typical:.3g} s; check --delay-unit")
        return kept

    def _stored(self, name: str, values: np.ndarray) -> np.ndarray:
        """The UE antennas that the file will hold."""
        return values if name == "downlink" or values.shape[2] == self.rx else values[:, :, :1]

    def _blocks(self, kept: np.ndarray) -> Iterator[Block]:
        for run in user_runs(0, self.users, self.bytes_per_user, "Writing channels"):
            if kept[run].any():
                yield self._block(run, kept[run]) | {"source_rows": run.start + np.flatnonzero(kept[run])}

    def _block(self, run: slice, kept: np.ndarray) -> Block:
        block, spacing_hz, shift_s = {}, 1e3 * self.options.spacing_khz, np.zeros(())
        for name, link in self.links.items():
            values, delays_s = link.read(run)
            values = self._stored(name, values[kept])
            if delays_s is not None:
                delays_s = delays_s[kept, :, : values.shape[2]]
                if name == "downlink":
                    block["delay_spread_s"], first_s = _delay_statistics(values, delays_s)
                    shift_s = first_s[:, None, None, None, None] * self.options.align_delays
                    self.findings.first_arrivals_s.append(first_s - shift_s.ravel())
                delays_s = delays_s - shift_s
            if self.as_paths and delays_s is not None:
                values, delays_s = link.paths(values, delays_s, self.subcarriers).normalized(
                    spacing_hz, self.subcarriers
                )
                key, block[f"{name}/delays_s"] = "gains", delays_s
            else:
                step = self.header.uplink_step if name == "uplink" else 1
                key, values = "response", link.response(values, delays_s, -(-self.subcarriers // step))
            block[f"{name}/{key}"] = np.broadcast_to(values, (len(values), self.slots, *values.shape[2:]))
        if self.options.content == "precoders":
            block["delay_spread_s"] = np.zeros(kept.sum())
        elif self.options.content == "taps":
            profile = power(to_delays(block["downlink/response"][:, 0])).mean(axis=(1, 2))
            tap_delays_s = np.arange(self.subcarriers) / (self.subcarriers * spacing_hz)
            block["delay_spread_s"] = rms_delay_spread(tap_delays_s, profile)
            self.findings.profile = self.findings.profile + profile.sum(axis=0)
        elif "delay_spread_s" not in block:
            profile = delay_profile(block["downlink/response"][:, 0])
            block["delay_spread_s"] = profile_delay_spread(profile, spacing_hz)
            self.findings.profile = self.findings.profile + profile.sum(axis=0)
        self.findings.delay_spreads_s.append(block["delay_spread_s"])
        return block


def _path_powers(gains: np.ndarray, delays_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The delays and the powers of everything that a user receives, each [user, n]."""
    shared = tuple(axis for axis in (1, 2, 3) if delays_s.shape[axis] == 1)
    powers = power(gains).sum(axis=shared, keepdims=True, dtype=float)
    shape = (len(gains), math.prod(powers.shape[1:]))
    return delays_s.reshape(shape), powers.reshape(shape)


def _mean_delay(gains: np.ndarray, delays_s: np.ndarray) -> np.ndarray:
    delays_s, powers = _path_powers(gains, delays_s)
    return (np.abs(delays_s) * powers).sum(axis=1) / powers.sum(axis=1)


def _delay_statistics(gains: np.ndarray, delays_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The RMS delay spread and the first arrival at the first snapshot, each [user]."""
    delays_s, powers = _path_powers(gains[:, :1], delays_s[:, :1])
    return rms_delay_spread(delays_s, powers), np.where(powers > 0, delays_s, np.inf).min(axis=1)
