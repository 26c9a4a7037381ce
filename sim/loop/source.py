"""What a UE gives its codec: its estimates at the pilots, or the eigenvectors of each subband."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from csiloop.components import Panel, PilotGrid
from csiloop.components.core.arrays import phasor
from csiloop.components.core.chunks import CHUNK_ENTRIES, in_chunks
from csiloop.components.precoders import subband_precoders

from .settings import FeedbackSettings

if TYPE_CHECKING:
    from csiloop.components.upsamplers.lmmse import LMMSEFilter


@dataclass(frozen=True)
class ReportSource:
    """Turns pilots into a codec's input. `rank` is None for a codec that reports the channel.

    `noise_var` is the noise left in the pilots, a number or [user]. It matters only where they are interpolated.
    """

    grid: PilotGrid
    feedback: FeedbackSettings
    rank: int | None = None

    def __call__(self, pilots: np.ndarray, noise_var: np.ndarray | float = 0) -> np.ndarray:
        """[user, rx, port, pilot] -> the same, or precoders [user, layer, port, subband]."""
        return pilots if self.rank is None else self.precoders(pilots, self.rank, noise_var)

    def precoders(self, pilots: np.ndarray, rank: int, noise_var: np.ndarray | float = 0) -> np.ndarray:
        """[user, rx, port, pilot] -> [user, layer, port, subband]."""
        return subband_precoders(self.at_tones(pilots, noise_var), self.tone_subbands, rank, self.feedback.average)

    def at_tones(self, pilots: np.ndarray, noise_var: np.ndarray | float = 0) -> np.ndarray:
        """[user, rx, port, pilot] -> the channel as the UE takes it to be, [user, rx, port, tone]."""
        if (wanted := self.feedback.interpolated(self.grid)) is None:
            return align_ports(pilots, self.grid)
        return interpolate(pilots, np.broadcast_to(noise_var, len(pilots)), self.grid, wanted)

    @cached_property
    def tones(self) -> np.ndarray:
        """The subcarriers on which the UE judges the channel."""
        return self.feedback.tones(self.grid)

    @cached_property
    def tone_subbands(self) -> np.ndarray:
        """The subband of each tone."""
        return self.feedback.subbands(self.grid)[0]

    @cached_property
    def subbands(self) -> np.ndarray:
        """The subband of each subcarrier."""
        return self.feedback.subbands(self.grid)[1]


def interpolate(pilots: np.ndarray, noise_var: np.ndarray, grid: PilotGrid, wanted: slice) -> np.ndarray:
    """What `lmmse` gives on the `wanted` subcarriers: [user, rx, port, pilot] -> [user, rx, port, subcarrier]."""
    from csiloop.components.upsamplers.base import normalize

    _, rx, ports, _ = pilots.shape

    def some_users(pilots: np.ndarray, noise_var: np.ndarray) -> np.ndarray:
        observation, scale = normalize(pilots, None, noise_var, 0)
        return _band_filter(ports, grid).upsample(observation, wanted) * scale

    return in_chunks(some_users, CHUNK_ENTRIES // (rx * ports * grid.subcarriers), pilots, noise_var)


@lru_cache(maxsize=4)
def _band_filter(ports: int, grid: PilotGrid) -> "LMMSEFilter":
    from csiloop.components.upsamplers.lmmse import LMMSEFilter

    return LMMSEFilter(Panel(1, ports), grid)


def align_ports(pilots: np.ndarray, grid: PilotGrid) -> np.ndarray:
    """Removes the phase between ports that comes from a user's mean delay, as a receiver's timing loop does.

    On an NR grid the ports sit on different subcarriers, so a delay shifts each port's phase by a different angle.
    """
    if not any(grid.port_offsets) or grid.pilots < 2:
        return pilots
    phase_step = np.angle((pilots[..., 1:] * pilots[..., :-1].conj()).sum(axis=(1, 2, 3), dtype=complex))
    # A delay makes the phase fall. A small rise is estimation error, and a large one is a long delay that wrapped.
    phase_step = np.where(phase_step > np.pi / 2, phase_step - 2 * np.pi, phase_step)
    offsets = np.array(grid.port_offsets) - np.mean(grid.port_offsets)
    return pilots * phasor(-np.outer(phase_step / grid.pilot_step, offsets))[:, None, :, None]


def nearest_pilot(pilots: np.ndarray, grid: PilotGrid) -> np.ndarray:
    """Gives each subcarrier its nearest pilot's value: [user, rx, port, pilot] -> [user, rx, port, subcarrier]."""
    centres = np.array(grid.downlink) + np.mean(grid.port_offsets or 0) + grid.paired / 2
    nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, np.arange(grid.subcarriers))
    return align_ports(pilots, grid)[..., nearest]
