"""The import itself: screening all users, checking a sample of them, and writing the usable ones."""

import hashlib
import math
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import delay_phasors, power
from csiloop.components.core.errors import unknown_name
from csiloop.components.core.transforms import to_delays

from ...core.documents import validate
from ...core.memory import require_memory
from ..paths import rms_delay_spread
from ..responses import delay_profile, profile_delay_spread
from ..settings import CarrierSettings, Deployment
from ..store import BLOCK_BYTES, ChannelFile, Header
from ..writing import Block, claimed_file, fill_channel_file, user_runs
from . import checks, picture
from .links import RawLink, path_powers, single_precision
from .options import ImportOptions
from .summary import Findings, summarize

# Radio paths arrive within these, so anything else was given in another unit.
_PLAUSIBLE_DELAY_S = (1e-12, 2e-4)
# The checks see at most this many users, and at least 8 however many entries of a link that is.
_SAMPLE_USERS, _SAMPLE_ENTRIES = 64, 2**21


class Conversion:
    """Both links of the user's data on their way to a channel file.

    `hints` go to the checks. `budget` has the users' SINRs, if they were given, under the names of their datasets.
    """

    def __init__(self, links: list[RawLink], options: ImportOptions, hints: dict[str, str], budget: Block) -> None:
        self.links, self.downlink, self.options, self.hints = links, links[0], options, hints
        self.uplink, self.budget = links[1] if len(links) > 1 else None, budget
        self.users, self.snapshots, self.rx, ports, count = self.downlink.values.shape
        self.findings = Findings(self.users)
        self._check_options()
        band = options.subcarriers or (CarrierSettings().width if self.downlink.delays else count)
        for link in links:
            if link.values.has("delay") and band < link.values.shape[4]:
                raise CsiloopError(f"{link.values} has more taps than a band of {band} subcarriers")
            if not link.values.has("subcarrier"):
                link.expanded = band
        self.as_paths = options.content == "band" and all(link.shares_delays for link in links)
        widest = max(link.values.shape[4] if self.as_paths else max(link.values.shape[4], band) for link in links)
        self.bytes_per_user = 8 * len(links) * math.prod((self.snapshots, self.rx, ports, widest))
        require_memory("importing one user", 8 * self.bytes_per_user, "snapshots, antennas or subcarriers")
        if not options.drop_guards:
            self._header()

    def write(self, out: Path, picture_path: Path | None) -> tuple[ChannelFile, str]:
        """The channel file, and a summary of what was understood."""
        if picture_path:
            picture.require_free(picture_path)
        with claimed_file(out) as path:
            kept = self._screen()
            self._inspect(np.flatnonzero(kept), picture_path)
            fill_channel_file(path, self._header(), int(kept.sum()), lambda _: self._blocks(kept))
        file = ChannelFile(out)
        return file, summarize(file, self.links, self.findings)

    @property
    def subcarriers(self) -> int:
        """The width of the band that is imported."""
        if self.downlink.values.has("subcarrier"):
            return self.options.subcarriers or self.downlink.width
        return self.downlink.width

    def _width(self, link: RawLink) -> int:
        """How many of a link's subcarriers lie in that band."""
        return min(link.width, -(-self.subcarriers // link.step))

    def _check_options(self) -> None:
        options, down = self.options, self.downlink.values
        for name in set(options.accept) - set(checks.ACCEPTABLE):
            raise unknown_name("check", name, checks.ACCEPTABLE)
        if options.delay_unit != "s" and not self.downlink.delays:
            raise CsiloopError(f"--delay-unit is for paths, and {down} has none")
        if options.centered and all(link.values.has("subcarrier") for link in self.links):
            raise CsiloopError(
                f"--centered is for paths and taps, and {down} has none; for a response, see --fft-order"
            )
        if self.downlink.delays and (options.fft_order or options.drop_guards):
            raise CsiloopError(f"--fft-order and --drop-guards are for responses, and {down} holds paths")
        if not self.uplink:
            if options.conjugate_uplink or options.align_uplink or options.uplink_fft_order:
                raise CsiloopError("an option is for the uplink, and there is none; give --uplink")
            return
        up = self.uplink.values
        users, snapshots, rx, _, _ = up.shape
        if options.content == "precoders":
            raise CsiloopError("eigenvectors are imported without an uplink")
        if users != self.users:
            raise CsiloopError(f"the links hold different users: {down} and {up}; check --uplink and --uplink-axes")
        if snapshots not in (1, self.snapshots):
            raise CsiloopError(f"the uplink needs one snapshot or as many as the downlink: {down} and {up}")
        if snapshots < self.snapshots:
            self.findings.notes.append("The uplink has one snapshot, which serves for all.")
        if rx not in (1, self.rx):
            self.findings.notes.append(f"The uplink has {rx} UE antennas, not {self.rx}; only its first is kept.")

    def _header(self) -> Header:
        """The file's header, if the bands of the links agree with each other and with the options."""
        options, down, up = self.options, self.downlink, self.uplink
        if self.subcarriers > down.width:
            raise CsiloopError(f"{down.values} has fewer than the {self.subcarriers} subcarriers asked for")
        if up and options.uplink_step is None and up.values.has("subcarrier") and down.values.has("subcarrier"):
            for comb in (2, 4):
                if abs(up.width * comb - down.width) < comb and up.width != down.width:
                    raise CsiloopError(
                        f"{up.values} may be a comb over the band of {down.values}, or a narrower band;"
                        f" give --uplink-step {comb} or --uplink-step 1"
                    )
        header = Header(
            **vars(options.panel),
            **options.model_dump(include={"spacing_khz", "downlink_ghz", "uplink_ghz", "slot_ms", "content"}),
            subcarriers=self.subcarriers,
            uplink_step=up.step if up else 1,
            origin=f"Imported by csiloop {version('csiloop')} from {' and '.join(map(str, self.links))}",
        )
        validate(Deployment, header.tables(self.users, self.snapshots, self.rx))
        return header

    def _read(self, link: RawLink, run: slice, chosen: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The chosen users of a run as they are stored, with the snapshots and UE antennas that the file will hold."""
        values, delays_s = link.read(run)
        rx = self.rx if values.shape[2] == self.rx else 1
        part = slice(None), slice(self.snapshots), slice(rx)
        chosen = slice(None) if isinstance(chosen, np.ndarray) and chosen.all() else chosen
        return values[part][chosen], None if delays_s is None else delays_s[part][chosen]

    def _screen(self) -> np.ndarray:
        """Which users to keep, [user]. A user that is unusable on either link is left out of both."""
        kept, seen, findings = np.zeros(self.users, bool), set(), self.findings
        mean_delays_s: dict[RawLink, list[np.ndarray]] = {link: [] for link in self.links if link.delays}
        frozen = [link for link in self.links if link.values.shape[1] > 1]
        for run in user_runs(0, self.users, self.bytes_per_user, "Checking users"):
            read = [self._read(link, run, slice(None)) for link in self.links]
            read = [(single_precision(values), delays_s) for values, delays_s in read]
            # The parts are at most 1, so a snapshot's energy is finite unless one of them is not.
            energies = np.concatenate([_energy(values) for values, _ in read], axis=1)
            nan = ~np.isfinite(energies).all(axis=1)
            for values in self.budget.values():
                nan |= ~np.isfinite(values[run])
            usable = ~nan & energies.all(axis=1)
            findings.nan += int(nan.sum())
            findings.zero += int((~usable & ~nan).sum())
            for link, (values, delays_s) in zip(self.links, read, strict=True):
                if delays_s is not None:
                    mean_delays_s[link].append(_mean_delay(values[usable], delays_s[usable]))
                if link in frozen and _changes(values[usable], None if delays_s is None else delays_s[usable]):
                    frozen.remove(link)
            for user in np.flatnonzero(usable):
                findings.reciprocal += len(read) > 1 and _equal(read[0][0][user], read[1][0][user])
                digest = b"".join(
                    hashlib.sha256(part[user].ravel()).digest()[:16] for part in read[0] if part is not None
                )
                findings.duplicates += digest in seen
                kept[run.start + user] = self.options.keep_duplicates or digest not in seen
                seen.add(digest)
        if not kept.any():
            raise CsiloopError(f"none of the users is usable: {findings.zero} all zero, {findings.nan} with NaN")
        for link, means in mean_delays_s.items():
            typical = np.median(np.concatenate(means))
            if typical and not _PLAUSIBLE_DELAY_S[0] < typical < _PLAUSIBLE_DELAY_S[1]:
                raise CsiloopError(f"the {link.name}'s paths arrive after about {typical:.3g} s; check --delay-unit")
        if frozen and "frozen" not in self.options.accept:
            self._drop_repeated_snapshots(frozen)
        return kept

    def _drop_repeated_snapshots(self, frozen: list[RawLink]) -> None:
        """Keeps one snapshot of links that never change, since feedback would never age on them."""
        if any(link.values.shape[1] > 1 and link not in frozen for link in self.links):
            name = frozen[0].name
            raise checks.stop("frozen", f"the {name}'s snapshots never change, but the other link's do; check --{name}")
        self.findings.notes.append(
            f"The {self.snapshots} snapshots never change, so they are read as one snapshot; --accept frozen keeps all."
        )
        self.snapshots = 1

    def _inspect(self, rows: np.ndarray, picture_path: Path | None) -> None:
        """Runs the checks on a sample of these users, and draws it whether or not they stop the import."""
        entries = self.rx * self.options.panel.ports * max(link.width for link in self.links)
        size = int(np.clip(_SAMPLE_ENTRIES // entries, 8, _SAMPLE_USERS))
        # Four runs of neighbours show both the whole file and how one user differs from the next.
        starts = np.linspace(0, max(0, len(rows) - size // 4), 4).astype(int)
        picked = np.isin(np.arange(len(rows)), starts[:, None] + np.arange(size // 4)) | (len(rows) <= size)
        samples: list[checks.Sample] = []
        for link in self.links:
            samples.append(self._sample(link, rows[picked], samples[0] if samples else None))
        self.findings.first_arrival_s = float(np.median(samples[0].first_s))
        title = "No check stopped this import."
        try:
            checks.run_checks(samples)
        except CsiloopError as fault:
            title = f"Stopped. {fault}"
            raise
        finally:
            if picture_path:
                picture.draw(picture_path, samples, title)

    def _sample(self, link: RawLink, rows: np.ndarray, downlink: checks.Sample | None) -> checks.Sample:
        parts = []
        runs = rows // max(1, BLOCK_BYTES // self.bytes_per_user)
        for some in np.split(rows, np.flatnonzero(np.diff(runs)) + 1):
            run = range(some[0], some[-1] + 1)
            read = self._read(link, slice(run.start, run.stop), np.isin(run, some))
            parts.append([None if part is None else part[:, :1].copy() for part in read])
        stored = np.concatenate([values for values, _ in parts])
        delays_s = np.concatenate([delays_s for _, delays_s in parts]) if link.delays else None
        values = single_precision(stored)
        if self.options.drop_guards and not link.delays:
            link.drop_guards(link.response(values, None)[:, 0])
        band, first_s = _unit_power(link.response(values, delays_s))[:, 0], link.first_arrival_s(values, delays_s)
        return checks.Sample(link, stored[:, 0], band, self._width(link), first_s, self.hints, downlink)

    def _blocks(self, kept: np.ndarray) -> Iterator[Block]:
        for run in user_runs(0, self.users, self.bytes_per_user, "Writing channels"):
            if kept[run].any():
                rows = run.start + np.flatnonzero(kept[run])
                budget = {name: values[rows] for name, values in self.budget.items()}
                yield self._block(run, kept[run]) | budget | {"source_rows": rows}

    def _block(self, run: slice, kept: np.ndarray) -> Block:
        block, shift_s = {}, np.zeros(kept.sum())
        for link in self.links:
            values, delays_s = self._read(link, run, kept)
            values = single_precision(values)
            # The uplink moves by as much as the downlink, unless it is aligned by itself.
            if self.options.align_delays if link is self.downlink else self.options.align_uplink:
                shift_s = link.first_arrival_s(values, delays_s)
            if delays_s is not None:
                if link is self.downlink:
                    block["delay_spread_s"] = rms_delay_spread(*path_powers(values[:, :1], delays_s[:, :1]))
                delays_s = delays_s - shift_s[:, None, None, None, None]
            if self.as_paths and delays_s is not None:
                key, paths = "gains", link.paths(values, delays_s)
                values, block[f"{link.name}/delays_s"] = paths.normalized(link.spacing_hz, self.subcarriers)
            else:
                key, values = "response", _unit_power(link.response(values, delays_s)[..., : self._width(link)])
                if delays_s is None and shift_s.any():
                    values *= delay_phasors(-shift_s * link.spacing_hz, np.arange(values.shape[4]))[:, None, None, None]
            block[f"{link.name}/{key}"] = np.broadcast_to(values, (len(values), self.snapshots, *values.shape[2:]))
        if "delay_spread_s" not in block:
            block["delay_spread_s"] = self._estimated_spread_s(block["downlink/response"][:, 0])
        self.findings.delay_spreads_s.append(block["delay_spread_s"])
        return block

    def _estimated_spread_s(self, response: np.ndarray) -> np.ndarray:
        """The RMS delay spread of [user, rx, port, subcarrier]. Its delay profile goes to the summary."""
        spacing_hz, taps = self.downlink.spacing_hz, self.subcarriers
        if self.options.content == "precoders":
            return np.zeros(len(response))
        if self.options.content == "taps":
            profile = power(to_delays(response)).mean(axis=(1, 2))
            spread_s = rms_delay_spread(np.arange(taps) / (taps * spacing_hz), profile)
        else:
            profile = delay_profile(response)
            spread_s = profile_delay_spread(profile, spacing_hz)
        self.findings.profile = self.findings.profile + profile.sum(axis=0)
        return spread_s


def _energy(values: np.ndarray) -> np.ndarray:
    """[user, time, ...] -> [user, time]."""
    flat = values.reshape(*values.shape[:2], -1)
    with np.errstate(invalid="ignore"):
        return np.vecdot(flat, flat).real


def _unit_power(response: np.ndarray) -> np.ndarray:
    """Each user at unit mean power: complex64 [user, time, rx, port, subcarrier] of moderate size."""
    mean_power = _energy(response).sum(axis=1) / response[0].size
    return response * (np.where(mean_power > 0, mean_power, 1) ** -0.5)[:, None, None, None, None]


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays are equal. Their first entries usually settle it."""
    return bool(first.flat[0] == second.flat[0]) and np.array_equal(first, second)


def _changes(values: np.ndarray, delays_s: np.ndarray | None) -> bool:
    """Whether any user's snapshots differ by more than rounding."""
    moved = delays_s is not None and (delays_s != delays_s[:, :1]).any()
    return bool(moved or (np.abs(values - values[:, :1]) > 1e-6).any())


def _mean_delay(gains: np.ndarray, delays_s: np.ndarray) -> np.ndarray:
    delays_s, powers = path_powers(gains, delays_s)
    return (np.abs(delays_s) * powers).sum(axis=1) / powers.sum(axis=1)
