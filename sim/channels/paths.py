"""Channels held as paths, and expanded to subcarriers on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import delay_phasors, phasor, power, rms
from csiloop.components.core.grid import PREFIX_FRACTION

from .base import Channels, Index, Link

_USERS_PER_PASS = 32


class Paths(NamedTuple):
    """One link: H[k] = Σ gain·exp(−j2π·k·spacing·delay), with k counted from the lowest subcarrier.

    `gains` is complex64 [user, time, rx, port, path] and `delays_s` float64 [user, path]. Unused paths have no gain.
    """

    gains: np.ndarray
    delays_s: np.ndarray

    def powers(self) -> np.ndarray:
        """The mean power of each path, [user, path]."""
        return power(self.gains).mean(axis=(1, 2, 3))

    def response(self, spacing_hz: float, subcarriers: np.ndarray) -> np.ndarray:
        """complex64 [user, time, rx, port, subcarrier]."""
        users, *inner, paths = self.gains.shape
        gains = self.gains.reshape(users, int(np.prod(inner)), paths)
        out = np.empty((*gains.shape[:2], len(subcarriers)), np.complex64)
        for start in range(0, users, _USERS_PER_PASS):
            some = slice(start, start + _USERS_PER_PASS)
            np.matmul(gains[some], delay_phasors(self.delays_s[some] * spacing_hz, subcarriers), out=out[some])
        return out.reshape(users, *inner, len(subcarriers))

    def normalized(self, spacing_hz: float, subcarriers: int) -> "Paths":
        """Scaled to unit mean power over the band and all snapshots, once per user."""
        gains = self.gains * (1 / rms(self.gains))
        flat = gains.reshape(len(gains), -1, gains.shape[-1])
        # The band's mean of exp(−j2πk·lag) is a Dirichlet kernel, so no response needs expanding.
        turns = self.delays_s * spacing_hz
        lag = turns[:, :, None] - turns[:, None, :]
        lag -= np.round(lag)
        angle = (np.pi * lag).astype(np.float32) + np.float32(1e-20)
        overlap = phasor(-(subcarriers - 1) * angle) * (np.sin(subcarriers * angle) / (subcarriers * np.sin(angle)))
        mean_power = (overlap * (flat.swapaxes(1, 2) @ flat.conj())).real.sum(axis=(1, 2)) / flat.shape[1]
        gains *= (np.where(mean_power > 0, mean_power, 1) ** -0.5)[:, None, None, None, None]
        return Paths(gains, self.delays_s)


def rms_delay_spread(delays_s: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """[..., path] -> [...]."""
    weights = powers / powers.sum(axis=-1, keepdims=True, dtype=float)
    mean = (weights * delays_s).sum(axis=-1, keepdims=True)
    return np.sqrt((weights * (delays_s - mean) ** 2).sum(axis=-1))


def prefix_gain(delays_s: np.ndarray, spacing_hz: float) -> np.ndarray:
    """c = 1 − (τ − T_cp)/T_u: the amplitude that a late path keeps. 1 − c² of its power becomes interference."""
    return np.clip(1 + PREFIX_FRACTION - delays_s * spacing_hz, 0, 1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class PathChannels(Channels):
    """Channels as `Paths`, which take about a thirtieth of the memory of their responses."""

    downlink: Paths
    uplink: Paths | None

    @property
    def rx_antennas(self) -> int:
        return self.downlink.gains.shape[2]

    @property
    def has_uplink(self) -> bool:
        return self.uplink is not None

    def paths(self, link: Link) -> Paths:
        if link not in ("downlink", "uplink"):
            raise CsiloopError(f"the link is 'downlink' or 'uplink', not {link!r}")
        paths = self.downlink if link == "downlink" else self.uplink
        if paths is None:
            raise CsiloopError("these channels have no uplink")
        return paths

    def __getitem__(self, users: int | Index) -> Self:
        some = users if isinstance(users, slice) else np.atleast_1d(users)
        return replace(
            self,
            user_ids=self.user_ids[some],
            delay_spread_s=self.delay_spread_s[some],
            downlink=Paths(*(part[some] for part in self.downlink)),
            uplink=self.uplink and Paths(*(part[some] for part in self.uplink)),
        )

    def response(
        self, link: Link = "downlink", subcarriers: Index = slice(None), times: Index = slice(None)
    ) -> np.ndarray:
        gains, delays_s = self.paths(link)
        tones = (
            np.arange(self.carrier.width)[subcarriers] if isinstance(subcarriers, slice) else np.asarray(subcarriers)
        )
        gains = gains[:, times if isinstance(times, slice) else np.asarray(times)]
        return Paths(gains, delays_s).response(self.carrier.spacing_hz, tones)

    def through_prefix(self) -> Self:
        def kept(paths: Paths) -> Paths:
            gain = prefix_gain(paths.delays_s, self.carrier.spacing_hz)
            return Paths(paths.gains * gain[:, None, None, None], paths.delays_s)

        return replace(self, downlink=kept(self.downlink), uplink=self.uplink and kept(self.uplink))

    def prefix_interference(self, link: Link) -> np.ndarray:
        paths = self.paths(link)
        return (paths.powers() * (1 - prefix_gain(paths.delays_s, self.carrier.spacing_hz) ** 2)).sum(axis=1)


def join(parts: Sequence[PathChannels]) -> PathChannels:
    """The users of all parts, in order."""

    def joined(link: Link) -> Paths:
        return Paths(*map(np.concatenate, zip(*(part.paths(link) for part in parts), strict=True)))

    if len(parts) == 1:
        return parts[0]
    return replace(
        parts[0],
        user_ids=np.concatenate([part.user_ids for part in parts]),
        delay_spread_s=np.concatenate([part.delay_spread_s for part in parts]),
        downlink=joined("downlink"),
        uplink=joined("uplink") if parts[0].has_uplink else None,
    )
