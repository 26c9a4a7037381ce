"""Where the pilots sit, and the linear operator that takes a channel to its pilot estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array, gather, like, namespace
from .errors import CsiloopError

# The normal cyclic prefix is 144 of every 2048 samples (TS 38.211 5.3.1).
PREFIX_FRACTION = 144 / 2048


@dataclass(frozen=True)
class PilotGrid:
    """The pilots of both links on a band of `subcarriers`, given as ascending subcarrier indices.

    On an ideal grid every port is sampled at `downlink`. On an NR grid port p sits `port_offsets[p]` subcarriers
    higher, and with `paired` two ports share that subcarrier and the next under a ± cover (FD-CDM2). Their numbers are
    `pair_stride` apart.
    `ssb` lists subcarriers on which the UE also hears the one-port SSB, as Σ h[port]·`ssb_beam`[port].
    """

    subcarriers: int
    spacing_hz: float
    downlink: Sequence[int]
    uplink: Sequence[int] = ()
    port_offsets: Sequence[int] = ()
    paired: bool = False
    ssb: Sequence[int] = ()
    ssb_beam: Sequence[complex] = ()
    pair_stride: int = 1

    def __post_init__(self) -> None:
        for field in ("downlink", "uplink", "port_offsets", "ssb"):
            object.__setattr__(self, field, tuple(int(index) for index in getattr(self, field)))
        object.__setattr__(self, "ssb_beam", tuple(complex(weight) for weight in self.ssb_beam))
        if not self.spacing_hz >= 100:
            raise CsiloopError(f"spacing_hz is in hertz, such as 15e3, not {self.spacing_hz}")
        if not self.downlink:
            raise CsiloopError("the grid has no downlink pilots")
        for field, reach in (("downlink", max(self.port_offsets, default=0) + self.paired), ("uplink", 0), ("ssb", 0)):
            tones = getattr(self, field)
            if tones and (tones[0] < 0 or tones[-1] + reach >= self.subcarriers or np.any(np.diff(tones) <= 0)):
                raise CsiloopError(f"{field} pilots must ascend and lie within subcarriers 0 to {self.subcarriers - 1}")
        if self.pair_stride < 1:
            raise CsiloopError(f"pair_stride is at least 1, not {self.pair_stride}")
        if bool(self.ssb) != bool(self.ssb_beam):
            raise CsiloopError("ssb and ssb_beam go together")

    @property
    def pilots(self) -> int:
        return len(self.downlink)

    @cached_property
    def pilot_step(self) -> int:
        """D: the widest gap between downlink pilots, in subcarriers. Virtual pilots leave it unchanged."""
        return int(np.diff(self.downlink).max()) if self.pilots > 1 else self.subcarriers

    @property
    def is_uniform(self) -> bool:
        """Whether the downlink pilots form one comb."""
        return bool(np.all(np.diff(self.downlink) == self.pilot_step))

    @cached_property
    def comb(self) -> np.ndarray:
        """The indices into `downlink` of the CSI-RS comb, without the virtual pilots. With no comb, all indices."""
        tones = np.array(self.downlink)
        phases = tones % self.pilot_step
        on_comb = phases == np.bincount(phases).argmax()
        # Virtual pilots come in a block of neighbouring subcarriers.
        in_block = np.isin(tones + 1, tones) | np.isin(tones - 1, tones)
        found = np.all(on_comb | in_block) and set(np.diff(tones[on_comb])) == {self.pilot_step}
        return np.flatnonzero(on_comb) if found else np.arange(len(tones))

    @property
    def prefix_s(self) -> float:
        return PREFIX_FRACTION / self.spacing_hz

    def port_sampling(self, ports: int) -> tuple[np.ndarray, np.ndarray]:
        """The operator's factors: `mix` [port, port], its own inverse, and `offsets` [port].

        Row p of `mix @ h` is sampled at `downlink + offsets[p]`, and `mix` is applied again. A CDM pair sends its sum
        on one subcarrier and its difference on the next, so this is exact, leakage included.
        """
        stride, unpaired = self.pair_stride, self.paired and ports % (2 * self.pair_stride)
        if len(self.port_offsets) not in (0, ports) or len(self.ssb_beam) not in (0, ports) or unpaired:
            raise CsiloopError(f"the grid's port offsets, CDM pairs or SSB beam do not fit {ports} ports")
        offsets = np.array(self.port_offsets or [0] * ports)
        if not self.paired:
            return np.eye(ports, dtype=np.complex64), offsets
        mix = np.kron(np.eye(ports // (2 * stride)), np.kron([[1, 1], [1, -1]], np.eye(stride))) / np.sqrt(2)
        return mix.astype(np.complex64), offsets + np.arange(ports) // stride % 2

    def measure(self, channel: Array) -> Array:
        """Noiseless pilot estimates: [..., port, subcarrier] -> [..., port, pilot]."""
        xp, ports = namespace(channel), channel.shape[-2]
        mix, offsets = self.port_sampling(ports)
        if not offsets.any():
            return xp.take(channel, np.array(self.downlink), axis=-1)
        mix = like(mix, channel)
        flat = xp.reshape(xp.matmul(mix, channel), (-1, ports * self.subcarriers))
        sampled = xp.take(flat, self._flat_positions(offsets), axis=1)
        return xp.matmul(mix, xp.reshape(sampled, (-1, *channel.shape[1:-1], self.pilots)))

    def adjoint(self, pilots: Array) -> Array:
        """The adjoint of `measure`, zero between pilots: [..., port, pilot] -> [..., port, subcarrier]."""
        xp, ports = namespace(pilots), pilots.shape[-2]
        mix, offsets = self.port_sampling(ports)
        mix = like(mix, pilots)
        flat = xp.reshape(xp.matmul(mix, pilots) if self.paired else pilots, (-1, ports * self.pilots))
        spread = scatter(flat, self._flat_positions(offsets), ports * self.subcarriers)
        spread = xp.reshape(spread, (-1, *pilots.shape[1:-1], self.subcarriers))
        return xp.matmul(mix, spread) if self.paired else spread

    def _flat_positions(self, offsets: np.ndarray) -> np.ndarray:
        return np.add.outer(np.arange(len(offsets)) * self.subcarriers + offsets, self.downlink).ravel()


def scatter(x: Array, positions: np.ndarray, length: int) -> Array:
    """Puts the entries of the last axis at `positions` on an axis of `length`, with zeros between them."""
    source = np.full(length, len(positions))
    source[positions] = np.arange(len(positions))
    return gather(x, source)
