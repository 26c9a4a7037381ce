"""What a UE gives its codec: its estimates at the pilots, or the eigenvectors of each subband."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from csiloop.components import PilotGrid
from csiloop.components.core.arrays import phasor
from csiloop.components.precoders import subband_precoders

from .settings import FeedbackSettings


@dataclass(frozen=True)
class ReportSource:
    """Turns pilots into a codec's input. `rank` is None for a codec that reports the channel."""

    grid: PilotGrid
    feedback: FeedbackSettings
    rank: int | None = None

    def __call__(self, pilots: np.ndarray) -> np.ndarray:
        """[user, rx, port, pilot] -> the same, or precoders [user, layer, port, subband]."""
        return pilots if self.rank is None else self.precoders(pilots, self.rank)

    def precoders(self, pilots: np.ndarray, rank: int) -> np.ndarray:
        """[user, rx, port, pilot] -> [user, layer, port, subband]."""
        return subband_precoders(align_ports(pilots, self.grid), self.pilot_subbands, rank, self.feedback.average)

    @cached_property
    def pilot_subbands(self) -> np.ndarray:
        """The subband of each pilot."""
        return self.feedback.subbands(self.grid)[0]

    @cached_property
    def subbands(self) -> np.ndarray:
        """The subband of each subcarrier."""
        return self.feedback.subbands(self.grid)[1]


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
