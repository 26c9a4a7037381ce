"""Channels held as paths, and expanded to subcarriers on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from csiloop.components.core.arrays import delay_phasors, pad, phasor, power, rms
from csiloop.components.core.chunks import CHUNK_ENTRIES, chunk_slices, in_chunks
from csiloop.components.core.grid import PREFIX_FRACTION

from .base import Channels, Index, Link, LinkBudget

# Up to this many paths, a matrix over all pairs of them is cheap.
_FEW_PATHS = 256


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
        """The frequency response on the given subcarrier indices, complex64 [user, time, rx, port, subcarrier]."""
        users, *inner, paths = self.gains.shape
        gains = self.gains.reshape(users, int(np.prod(inner)), paths)
        out = np.empty((*gains.shape[:2], len(subcarriers)), np.complex64)
        for some in chunk_slices(users, 2 * CHUNK_ENTRIES // max(1, paths * len(subcarriers))):
            np.matmul(gains[some], delay_phasors(self.delays_s[some] * spacing_hz, subcarriers), out=out[some])
        return out.reshape(users, *inner, len(subcarriers))

    def normalized(self, spacing_hz: float, subcarriers: int) -> "Paths":
        """Scaled to unit mean power over the band and all snapshots, once per user."""
        gains, paths = self.gains * (1 / rms(self.gains)), self.gains.shape[-1]

        def band_power(gains: np.ndarray, delays_s: np.ndarray) -> np.ndarray:
            if paths > max(subcarriers, _FEW_PATHS):
                return power(Paths(gains, delays_s).response(spacing_hz, np.arange(subcarriers))).mean((1, 2, 3, 4))
            # The band's mean of exp(−j2πk·lag) is a Dirichlet kernel, so few paths need no response to be formed.
            flat, turns = gains.reshape(len(gains), -1, paths), delays_s * spacing_hz
            lag = turns[:, :, None] - turns[:, None, :]
            angle = (np.pi * (lag - np.round(lag))).astype(np.float32) + np.float32(1e-20)
            overlap = phasor(-(subcarriers - 1) * angle) * (np.sin(subcarriers * angle) / (subcarriers * np.sin(angle)))
            return (overlap * (flat.swapaxes(1, 2) @ flat.conj())).real.sum(axis=(1, 2)) / flat.shape[1]

        mean_power = in_chunks(band_power, CHUNK_ENTRIES // paths**2, gains, self.delays_s)
        gains *= (np.where(mean_power > 0, mean_power, 1) ** -0.5)[:, None, None, None, None]
        return Paths(gains, self.delays_s)


def rms_delay_spread(delays_s: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """The power-weighted standard deviation of the delays: [..., path] -> [...]."""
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

    def paths(self, link: Link) -> Paths:
        return self._link(link)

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
    """The users of all parts, in order. Parts with fewer paths are padded with unused ones."""

    def joined(link: Link) -> Paths:
        most = max(part.paths(link).delays_s.shape[1] for part in parts)
        fields = zip(*(part.paths(link) for part in parts), strict=True)
        return Paths(*(np.concatenate([x if x.shape[-1] == most else pad(x, most) for x in field]) for field in fields))

    if len(parts) == 1:
        return parts[0]
    budgets = [part.budget for part in parts if part.budget]
    return replace(
        parts[0],
        user_ids=np.concatenate([part.user_ids for part in parts]),
        delay_spread_s=np.concatenate([part.delay_spread_s for part in parts]),
        downlink=joined("downlink"),
        uplink=joined("uplink") if parts[0].has_uplink else None,
        budget=LinkBudget(*map(np.concatenate, zip(*budgets, strict=True))) if budgets else None,
    )
