"""The interface of a set of channels, whether they are held as paths or as frequency responses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from csiloop.components import CsiloopError, Panel

from .settings import CarrierSettings

Link = Literal["downlink", "uplink"]
Index = slice | Sequence[int] | np.ndarray

# The anti-aliasing paper's CL1, CL2 and CL3, by RMS delay spread.
CLASS_NAMES = ("low", "medium", "high")
CLASS_EDGES_S = (500e-9, 1000e-9)


class LinkBudget(NamedTuple):
    """What scaling to unit power takes out of the channels, each [user]. Without an uplink its fields are None.

    A SINR is that of one resource element between one port and one UE antenna, when the transmitter spreads its power
    evenly over the band. `uplink_headroom_db` is the UE's highest power over what power control then asks of it.
    """

    downlink_sinr_db: np.ndarray
    uplink_sinr_db: Any = None
    uplink_headroom_db: Any = None


@dataclass(frozen=True, eq=False)
class Channels(ABC):
    """Some users' channels, each link at unit mean power per user.

    `times_s` [time] are the snapshots. `user_ids` [user] number the users within their source, and seed their noise.
    `delay_spread_s` [user] is the RMS delay spread of the downlink. Users of a layout have a `budget`.
    """

    panel: Panel
    carrier: CarrierSettings
    times_s: np.ndarray
    user_ids: np.ndarray
    delay_spread_s: np.ndarray
    downlink: Any
    uplink: Any
    budget: LinkBudget | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.user_ids)

    def __getitem__(self, users: int | Index) -> Self:
        """Some of the users."""
        rows = users if isinstance(users, slice) else np.atleast_1d(users)

        def take(values: Any) -> Any:
            if isinstance(values, tuple):
                return type(values)(*map(take, values))
            return None if values is None else values[rows]

        per_user = ("user_ids", "delay_spread_s", "downlink", "uplink", "budget")
        return replace(self, **{name: take(getattr(self, name)) for name in per_user})

    @property
    def classes(self) -> np.ndarray:
        """Each user's index into `CLASS_NAMES`, [user]."""
        return np.digitize(self.delay_spread_s, CLASS_EDGES_S)

    @property
    @abstractmethod
    def rx_antennas(self) -> int: ...

    @property
    def has_uplink(self) -> bool:
        return self.uplink is not None

    @abstractmethod
    def response(
        self, link: Link = "downlink", subcarriers: Index = slice(None), times: Index = slice(None)
    ) -> np.ndarray:
        """The frequency response, complex64 [user, time, rx, port, subcarrier]. The uplink's is not conjugated."""

    def through_prefix(self) -> Self:
        """The channels as an OFDM receiver sees them: a path past the cyclic prefix keeps only part of its gain."""
        return self

    def prefix_interference(self, link: Link) -> np.ndarray:
        """The power that paths past the prefix turn into interference, per unit of transmit power, [user]."""
        return np.zeros(len(self), np.float32)

    def _link(self, link: Link) -> Any:
        if link not in ("downlink", "uplink"):
            raise CsiloopError(f"the link is 'downlink' or 'uplink', not {link!r}")
        if getattr(self, link) is None:
            raise CsiloopError("these channels have no uplink")
        return getattr(self, link)


class ChannelSource(Protocol):
    """Users that are drawn or read only when a slice is asked for, so memory does not grow with their number."""

    def __len__(self) -> int: ...

    def __getitem__(self, users: slice) -> Channels: ...
