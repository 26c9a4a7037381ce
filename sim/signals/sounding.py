"""What the UE and the gNB measure of some users' channels at one moment."""

import functools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from csiloop.components import CsiloopError

from ..channels.base import Channels, Link
from ..core.seeding import complex_normal, stream
from .beams import Beams
from .csi_rs import CsiRs, comb_blocks, csi_rs_signal
from .link_budget import csi_rs_snr_db, srs_snr_db
from .reference import ReferenceSignal
from .settings import System
from .srs import srs_signal
from .ssb import ssb_signal


@dataclass(frozen=True, eq=False)
class Sounding:
    """The estimates for a report at `snapshot`, and the truth behind them.

    Each array is computed when it is first read, then shared by all readers: do not write into it.
    """

    channels: Channels
    system: System
    snapshot: int

    def __len__(self) -> int:
        return len(self.channels)

    @cached_property
    def truth(self) -> np.ndarray:
        """The downlink, [user, rx, port, subcarrier]."""
        return self._response("downlink", slice(None))

    @cached_property
    def clean_pilots(self) -> np.ndarray:
        """`grid.measure(truth)`: the estimates without noise, ageing or impairments, [user, rx, port, pilot]."""
        if self.system.is_nr:
            return self._csi_rs.estimate(self._csi_rs.transmit(self._csi_rs_channel))
        return self._response("downlink", np.array(self.system.grid.downlink))

    @cached_property
    def pilots(self) -> np.ndarray:
        """The UE's estimates, [user, rx, port, pilot]."""
        if self.system.csi_rs.comb_period > 1:
            raise CsiloopError("one occasion of csi_rs.moving_comb has only some pilots; read comb_pilots(occasion)")
        return self._all_pilots

    def comb_pilots(self, occasion: int) -> np.ndarray:
        """The UE's estimates if this is the comb's `occasion`, counted from 0: [user, rx, port, pilot of this comb]."""
        return self._all_pilots[..., comb_blocks(self.system.csi_rs.comb_period, occasion)]

    @cached_property
    def _all_pilots(self) -> np.ndarray:
        if self.system.is_nr:
            return self._despread(self._csi_rs, self._csi_rs_channel)
        pilots, tones = self.impaired(self.clean_pilots).copy(), np.array(self.system.grid.downlink)
        virtual = ~np.isin(tones, self.system.comb)
        if self.system.ssb_lag and virtual.any():
            pilots[..., virtual] = self._at_ssb(tones[virtual])
        return self._add_noise(pilots, self.noise_var, "csi-rs")

    def beamformed_pilots(self, beams: Beams) -> np.ndarray:
        """The UE's estimates of a CSI-RS that is sent through `beams`, [user, rx, beamformed port, pilot].

        A beamformed port has the power of one of the panel's ports, so its estimates have the same `noise_var`.
        """
        own = self.system.beamformed(beams.ports)
        signal = self._signal(own.nr_csi_rs) if own.is_nr else None
        tones = np.array(own.comb) if signal is None else signal.subcarriers.ravel()
        channel = beams.port_channel(self._response("downlink", tones), tones)
        if signal is None:
            return self._add_noise(self._impair(channel, tones), self.noise_var, "csi-rs")
        return self._despread(signal, channel)

    @cached_property
    def uplink(self) -> np.ndarray | None:
        """The gNB's estimates from the SRS, [user, 1 or rx, port, srs tone]."""
        system = self.system
        if not (self.channels.has_uplink and system.grid.uplink):
            return None
        signal = srs_signal(system.srs_comb, system.srs.ports) if system.is_nr else None
        tones = np.array(system.srs_comb) if signal is None else signal.subcarriers
        channel = self._response("uplink", tones, system.srs_lag)
        if system.srs.antennas == "first":
            channel = channel[:, :1].copy()
        if signal is None:
            return self._add_noise(channel, self.uplink_noise_var, "srs")
        # Each group of antennas has a symbol of its own, and every gNB port receives it.
        users, antennas, ports, _ = channel.shape
        groups = channel.reshape(users, antennas // system.srs.ports, system.srs.ports, ports, tones.size)
        received = self._add_noise(signal.transmit(groups.swapaxes(2, 3)), self.uplink_noise_var, "srs")
        return signal.estimate(received).swapaxes(2, 3).reshape(users, antennas, ports, tones.shape[1])

    @cached_property
    def ssb(self) -> np.ndarray | None:
        """The UE's estimates of the one-port SSB, [user, rx, ssb tone]. Their noise is at most `noise_var`."""
        if not self.system.ssb.enabled:
            return None
        signal = ssb_signal(self.system.carrier.width)
        beam = np.array([self.system.grid.ssb_beam], np.complex64)
        received = signal.transmit(beam @ self._at_ssb(signal.subcarriers))
        return signal.estimate(self._add_noise(received, self.noise_var, "ssb"))[:, :, 0]

    @cached_property
    def noise_var(self) -> np.ndarray:
        """The variance of the noise and interference in each of `pilots`, [user]."""
        return self._variance("downlink", csi_rs_snr_db(self.channels, self.system))

    @cached_property
    def uplink_noise_var(self) -> np.ndarray:
        """The same for `uplink`, [user]."""
        if not self.channels.has_uplink:
            return np.zeros(len(self), np.float32)
        return self._variance("uplink", srs_snr_db(self.channels, self.system))

    def impaired(self, values: np.ndarray) -> np.ndarray:
        """`values` [user, rx, port, subcarrier or pilot] with this occasion's phase and timing, as `pilots` have them.

        Without `csi_rs.impairments` they are returned as they are.
        """
        grid = self.system.grid
        if not self.system.csi_rs.impairments:
            return values
        if values.shape[-1] == grid.subcarriers:
            return self._impair(values, np.arange(grid.subcarriers))
        if values.shape[-1] != grid.pilots:
            sizes = f"{grid.subcarriers} subcarriers or {grid.pilots} pilots"
            raise CsiloopError(f"the last axis holds {sizes}, not {values.shape[-1]} entries")
        # Ports sit on different subcarriers, and those of a CDM pair share two.
        mix, offsets = grid.port_sampling(values.shape[-2])
        turns = self._turns(np.add.outer(offsets, grid.downlink))[:, None]
        return mix @ (turns * (mix @ values)) if grid.paired else turns * values

    def _impair(self, values: np.ndarray, subcarriers: np.ndarray, lag: int = 0) -> np.ndarray:
        if not self.system.csi_rs.impairments:
            return values
        return values * self._turns(subcarriers.ravel(), lag)[:, None, None]

    def _turns(self, subcarriers: np.ndarray, lag: int = 0) -> np.ndarray:
        """What the UE's phase and timing of `lag` snapshots ago multiply these subcarriers by, [user, ...]."""
        streams = (
            stream(self.system.seed, "impairments", user, self.snapshot - lag) for user in self.channels.user_ids
        )
        phase, timing = np.array([rng.uniform(-1, 1, 2) for rng in streams]).reshape(-1, 2).T
        cycles = 1e-9 * self.system.csi_rs.timing_jitter_ns * self.system.carrier.spacing_hz * timing
        angles = np.pi * (phase[:, None] - 2 * np.outer(cycles, subcarriers))
        return np.exp(1j * angles).astype(np.complex64).reshape(len(self), *subcarriers.shape)

    def _at_ssb(self, subcarriers: np.ndarray) -> np.ndarray:
        """The downlink as the UE met it at the SSB's occasion, [user, rx, port, subcarrier]."""
        lag = self.system.ssb_lag
        return self._impair(self._response("downlink", subcarriers, lag), subcarriers, lag)

    def _despread(self, signal: ReferenceSignal, channel: np.ndarray) -> np.ndarray:
        """The UE's estimates of a CSI-RS that meets `channel` [user, rx, port, the signal's subcarriers]."""
        received = signal.transmit(self._impair(channel, signal.subcarriers))
        return signal.estimate(self._add_noise(received, self.noise_var, "csi-rs"))

    @cached_property
    def _csi_rs(self) -> ReferenceSignal:
        return self._signal(self.system.nr_csi_rs)

    def _signal(self, csi_rs: CsiRs) -> ReferenceSignal:
        slots_per_ms = round(self.system.carrier.spacing_khz / 15)
        slot_in_frame = round(self.snapshot * self.system.channel.slot_ms * slots_per_ms) % (10 * slots_per_ms)
        return csi_rs_signal(csi_rs, slot_in_frame)

    @cached_property
    def _csi_rs_channel(self) -> np.ndarray:
        return self._response("downlink", self._csi_rs.subcarriers)

    def _response(self, link: Link, subcarriers: slice | np.ndarray, lag: int = 0) -> np.ndarray:
        channels = _through_prefix(self.channels) if self.system.is_nr else self.channels
        subcarriers = subcarriers if isinstance(subcarriers, slice) else subcarriers.ravel()
        return channels.response(link, subcarriers, slice(self.snapshot - lag, self.snapshot - lag + 1))[:, 0]

    def _variance(self, link: Link, snr_db: np.ndarray) -> np.ndarray:
        noise = (10 ** (-snr_db / 10)).astype(np.float32)
        return noise + _prefix_interference(self.channels, link) if self.system.is_nr else noise

    def _add_noise(self, values: np.ndarray, variances: np.ndarray, signal: str) -> np.ndarray:
        """Adds noise to `values` [user, ...] in place. It depends only on the seed, the user and the snapshot."""
        for user, user_id, variance in zip(values, self.channels.user_ids, variances, strict=True):
            if variance:
                noise = complex_normal(stream(self.system.seed, signal, user_id, self.snapshot), user.shape)
                noise *= np.sqrt(variance)
                user += noise
        return values


def sound(channels: Channels, system: System, slot: int) -> Sounding:
    """Sounds `channels` for a report at snapshot `slot`, one of `system.report_snapshots`."""
    have = (channels.panel.ports, channels.carrier.width, channels.carrier.spacing_khz)
    want = (system.gnb.panel.ports, system.carrier.width, system.carrier.spacing_khz)
    if have != want:
        band = "{} ports and {} subcarriers at {:g} kHz".format
        raise CsiloopError(f"the channels have {band(*have)}, but the system has {band(*want)}")
    usable = range(system.report_snapshots.start, len(channels.times_s))
    if slot not in usable:
        raise CsiloopError(f"a report can be made at snapshots {usable.start} to {usable.stop - 1}, not at {slot}")
    return Sounding(channels, system, slot)


# These two work on all snapshots at once, so they are cached while the same users are sounded again and again.
@functools.lru_cache(maxsize=1)
def _through_prefix(channels: Channels) -> Channels:
    return channels.through_prefix()


@functools.lru_cache(maxsize=2)
def _prefix_interference(channels: Channels, link: Link) -> np.ndarray:
    return channels.prefix_interference(link).astype(np.float32)
