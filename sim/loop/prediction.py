"""The times that a report is for, and the UE's estimates of the channel at those times.

Times count report periods from the CSI-RS. A report is used in one or more slots, which its intervals share equally.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .source import ReportSource

if TYPE_CHECKING:
    from csiloop.components import Predictor, Upsampler


@dataclass(frozen=True)
class TimeOfUse:
    """A report is used from `delay` snapshots after its CSI-RS, for `slots` snapshots. Reports are `slots` apart.

    The default is a report that is used at once, at the snapshot of its CSI-RS.
    """

    delay: int = 0
    slots: int = 1

    @property
    def snapshots(self) -> range:
        """The snapshots that use a report, counted from its CSI-RS."""
        return range(self.delay, self.delay + self.slots)

    @property
    def ahead(self) -> float:
        """The middle of those snapshots, in report periods."""
        return (self.delay + (self.slots - 1) / 2) / self.slots

    def interval_of_slots(self, intervals: int) -> np.ndarray:
        """The interval that each snapshot falls in, [slot]."""
        return (2 * np.arange(self.slots) + 1) * intervals // (2 * self.slots)


AT_ONCE = TimeOfUse()


def interval_times(middle: float, intervals: int) -> tuple[float, ...]:
    """The middle of each of the equal `intervals` of one report period. None lies before the CSI-RS."""
    return tuple(max(0.0, middle + (2 * index + 1 - intervals) / (2 * intervals)) for index in range(intervals))


@dataclass(frozen=True)
class Forecast:
    """The predictor's stage: the channel at each of `times`."""

    predictor: "Predictor"
    times: tuple[float, ...]

    def __call__(self, pilots: np.ndarray, state: Any, noise_var: np.ndarray) -> tuple[np.ndarray, Any]:
        """[user, rx, port, pilot] -> [user, time, rx, port, pilot], and the predictor's next state."""
        predictor = self.predictor
        later, state = predictor.step(pilots, state, noise_var)
        return np.stack([later if t == predictor.ahead else predictor.at(state, t) for t in self.times], axis=1), state


@dataclass(frozen=True)
class Smoothing:
    """What stands in a predictor's place at a UE that only removes noise, with a filter across the band."""

    band_filter: "Upsampler"

    def __call__(self, pilots: np.ndarray, state: None, noise_var: np.ndarray) -> tuple[np.ndarray, None]:
        """[user, rx, port, pilot] -> [user, 1, rx, port, pilot]."""
        return self.band_filter.grid.measure(self.band_filter.estimate(pilots, None, noise_var))[:, None], None


@dataclass(frozen=True)
class IntervalPrecoders:
    """The eigenvectors of each of a report's `intervals`, from the covariance over the slots that will use them."""

    source: ReportSource
    intervals: int

    def __call__(self, estimates: np.ndarray, noise_var: np.ndarray | float = 0) -> np.ndarray:
        """[user, slot, rx, port, pilot] -> [user, interval, layer, port, subband]."""
        users, slots, _, ports, pilots = estimates.shape
        of_slot, precoders = TimeOfUse(slots=slots).interval_of_slots(self.intervals), []
        for interval in range(self.intervals):
            # An interval that no slot uses takes the nearest slot's channel.
            distances = abs(of_slot - interval)
            in_interval = estimates[:, distances == distances.min()].reshape(users, -1, ports, pilots)
            precoders.append(self.source(in_interval, noise_var))
        return np.stack(precoders, axis=1)
