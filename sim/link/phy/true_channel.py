"""The true downlink at the time of transmission. Nothing at the gNB reads it."""

import math

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import adjoint
from csiloop.components.core.compiled import squared_size

from ...channels.base import Channels
from ...channels.paths import PathChannels, prefix_gain
from ..kernels import kernel, subroutine
from ..timeline import Timeline
from .modes import in_blocks
from .pdsch import TABLE_TONES, TONE_STEP

# Forming a slot's channel costs more than the rest of the slot, so a run that fits in this much keeps it for all chains
# and SNRs. A larger run holds only the few slots that are formed together.
_MOST_KEPT_BYTES, _SLOTS_FORMED = 640 * 2**20, 4
# A late path's direction that is this much weaker than the strongest is rounding.
_NEGLIGIBLE = 1e-6
# This many layers are formed in one pass over the ports, which is then limited by arithmetic rather than by memory.
_AT_ONCE = 4


class PrgChannel:
    """True channels [cell, user, rx, port, tone] in PRGs of `width` tones, laid out once for any precoders."""

    def __init__(self, channel: np.ndarray, width: int) -> None:
        self._blocks = np.ascontiguousarray(in_blocks(channel, width).transpose(0, 4, 5, 1, 2, 3), np.complex64)

    def through(self, precoders: np.ndarray, served: np.ndarray | None = None) -> np.ndarray:
        """Precoders [cell, prg, layer, port] -> what arrives, [cell, tone, user, rx, layer].

        It is zero where a user is not `served` [cell, prg, user], and after the end of a short last PRG.
        """
        cells, prgs, width, users, rx, ports = self._blocks.shape
        if precoders[:, :prgs, 0].shape != (cells, prgs, ports):
            raise CsiloopError(f"the precoders must cover the channel's {ports} ports and {prgs} PRGs in every cell")
        arrived = np.zeros((cells, prgs * width, users, rx, precoders.shape[2]), np.complex64)
        served = np.ones((cells, prgs, users), bool) if served is None else np.ascontiguousarray(served)
        _fill_arrived(self._blocks, np.ascontiguousarray(precoders), served, arrived)
        return arrived


class TrueChannel:
    """Channels in cells of `users`, and what each UE receives through them under given precoders.

    Precoders are [cell, prg, layer, port], and in each PRG the users served take the layers in turn. Slots count from
    the first that a report serves.
    """

    def __init__(self, channels: Channels, timeline: Timeline, users: int, prg_subcarriers: int) -> None:
        self.timeline, self.users, self.prg_subcarriers = timeline, users, prg_subcarriers
        self.user_ids, self.rx_antennas = channels.user_ids.reshape(-1, users), channels.rx_antennas
        self._channels, self._late_modes = channels.through_prefix(), _late_modes(channels)
        self._snapshots = timeline.snapshots.ravel()
        self._kept: dict[int, PrgChannel] = {}

    def on_table_tones(self, slot: int, precoders: np.ndarray, served: np.ndarray | None = None) -> np.ndarray:
        """`PrgChannel.through` on the table tones: [cell, table tone, user, rx, layer].

        A precoder per subcarrier is given on the table tones alone.
        """
        if slot not in self._kept:
            tones, slots = np.arange(self.timeline.subcarriers)[TABLE_TONES], slice(slot, slot + _SLOTS_FORMED)
            shape = *self.user_ids.shape, self.rx_antennas, self._channels.panel.ports, len(tones)
            if 8 * math.prod(shape) * len(self._snapshots) > _MOST_KEPT_BYTES:
                self._kept.clear()
            width = min(-(-self.prg_subcarriers // TONE_STEP), len(tones))
            by_slot = self._channels.response("downlink", tones, self._snapshots[slots]).swapaxes(0, 1)
            for later, response in enumerate(by_slot, slot):
                self._kept[later] = PrgChannel(response.reshape(shape), width)
        return self._kept[slot].through(precoders, served)

    def on_all_subcarriers(self, slot: int, users: np.ndarray, precoders: np.ndarray) -> np.ndarray:
        """What `users` of one cell receive under its `precoders` [prg, layer, port], [user, rx, layer, subcarrier]."""
        band = self.timeline.subcarriers
        channel = self._channels[users].response("downlink", slice(band), self._snapshots[slot : slot + 1])
        arrived = PrgChannel(channel.swapaxes(0, 1), self.prg_subcarriers).through(precoders[None])
        return np.ascontiguousarray(np.moveaxis(arrived[0, :band], 0, -1))

    def noise_vars(self, precoders: np.ndarray, sinr_db: np.ndarray) -> np.ndarray:
        """Noise, plus what the precoded paths past the cyclic prefix turn into interference, [cell, user]."""
        noise_vars = 10 ** (sinr_db.reshape(self.user_ids.shape) / -10)
        _add_late_power(*self._late_modes, np.ascontiguousarray(precoders), noise_vars)
        return noise_vars


def _late_modes(channels: Channels) -> tuple[np.ndarray, np.ndarray]:
    """The few modes [mode, port] of each user's Σ (1 − c²)·gᴴg over paths, and where each user's start [user + 1].

    That is a mean over snapshots and UE antennas. Most users have no path past the prefix, and so no mode.
    """
    modes, counts = [np.zeros((0, channels.panel.ports), np.complex64)], np.zeros(len(channels) + 1, int)
    if isinstance(channels, PathChannels):
        gains, delays_s = channels.downlink
        lost = np.sqrt(1 - prefix_gain(delays_s, channels.carrier.spacing_hz) ** 2)
        for user in np.flatnonzero(lost.any(axis=1)).tolist():
            late = lost[user] > 0
            rows = (gains[user][..., late] * lost[user, late]).swapaxes(2, 3).reshape(-1, gains.shape[3])
            powers, vectors = np.linalg.eigh(adjoint(rows) @ rows / (gains.shape[1] * gains.shape[2]))
            strong = powers > _NEGLIGIBLE * powers.max()
            modes.append(adjoint(vectors[:, strong] * np.sqrt(powers[strong])))
            counts[user + 1] = strong.sum()
    return np.ascontiguousarray(np.concatenate(modes)), counts.cumsum()


@kernel
def _fill_arrived(blocks: np.ndarray, precoders: np.ndarray, served: np.ndarray, arrived: np.ndarray) -> None:
    cells, prgs, width, users, rx, ports = blocks.shape
    beams = np.zeros((precoders.shape[2] + _AT_ONCE, 2, ports), np.float32)
    for cell in range(cells):
        for prg in range(prgs):
            layers = _split(precoders[cell, prg], beams)
            for tone in range(width):
                for user in range(users):
                    for antenna in range(rx if served[cell, prg, user] else 0):
                        out = arrived[cell, prg * width + tone, user, antenna]
                        _beamform(blocks[cell, prg, tone, user, antenna], beams, layers, out)


@kernel
def _add_late_power(modes: np.ndarray, firsts: np.ndarray, precoders: np.ndarray, noise_vars: np.ndarray) -> None:
    (_, prgs, most, ports), users = precoders.shape, noise_vars.shape[1]
    beams, arrived = np.zeros((most + _AT_ONCE, 2, ports), np.float32), np.empty(most, np.complex64)
    for cell in range(len(precoders)):
        start, stop = firsts[cell * users], firsts[(cell + 1) * users]
        for prg in range(prgs if stop > start else 0):
            layers = _split(precoders[cell, prg], beams)
            for user in range(users):
                total = 0.0
                for mode in range(firsts[cell * users + user], firsts[cell * users + user + 1]):
                    _beamform(modes[mode], beams, layers, arrived)
                    for layer in range(layers):
                        total += squared_size(arrived[layer])
                noise_vars[cell, user] += total / prgs


@subroutine
def _split(precoders: np.ndarray, beams: np.ndarray) -> int:
    """Copies `precoders` [layer, port] to `beams` [layer, real or imaginary, port], and counts the layers in use."""
    layers = 0
    for layer in range(len(precoders)):
        sent = np.float32(0)
        for port in range(precoders.shape[1]):
            entry = precoders[layer, port]
            beams[layer, 0, port], beams[layer, 1, port] = entry.real, entry.imag
            sent += squared_size(entry)
        if sent != 0:
            layers = layer + 1
    return layers


@subroutine
def _beamform(channel: np.ndarray, beams: np.ndarray, layers: int, arrived: np.ndarray) -> None:
    """Fills `arrived` [layer] with `channel` [port] times the first `layers` of `_split`'s `beams`."""
    for first in range(0, layers, _AT_ONCE):
        some = beams[first:]
        a = b = c = d = np.complex64(0)
        for port in range(len(channel)):
            a += channel[port] * complex(some[0, 0, port], some[0, 1, port])
            b += channel[port] * complex(some[1, 0, port], some[1, 1, port])
            c += channel[port] * complex(some[2, 0, port], some[2, 1, port])
            d += channel[port] * complex(some[3, 0, port], some[3, 1, port])
        totals = a, b, c, d
        for offset in range(_AT_ONCE):
            if first + offset < layers:
                arrived[first + offset] = totals[offset]
