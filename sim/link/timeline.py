"""When reports are made, which slots they serve and which of those are scored, and how much of a slot carries data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from csiloop.components import CsiloopError

from ..loop.prediction import TimeOfUse
from ..loop.settings import rounded_up
from ..signals.settings import System
from .settings import SUBCARRIERS_PER_RB, LinkSettings

# The gNB needs the ACKs of this many slots, and this many reports, before it can be scored at all.
LEARNING_SLOTS, _LEARNING_REPORTS = 12, 3
# After the ACKs of this many slots it does as well as it will later.
_SETTLING_SLOTS = 52
# A prediction improves over its first reports, and the gNB then has to learn that more layers pay.
_PREDICTING_REPORTS = 20
_FEWEST_SCORED_SLOTS = 20


class TooFewSnapshotsError(CsiloopError):
    """The channel is shorter than the `needed` number of snapshots."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


@dataclass(frozen=True)
class Timeline:
    """One PDSCH slot is simulated at each snapshot. `reports`, `warm_up` and `round_trip` count snapshots.

    `use` says which snapshots each report serves. `subcarriers` counts those in whole resource blocks.
    `data_elements` is the data resource elements of one layer in one slot. `slots_per_s` is the carrier's slot rate,
    less the share of the data elements that CSI-RS takes. A user has blocks in flight at no more than `processes`
    snapshots.
    """

    reports: range
    use: TimeOfUse
    subcarriers: int
    data_elements: int
    slots_per_s: float
    warm_up: int = 0
    round_trip: int = 1
    processes: int = 1

    @property
    def snapshots(self) -> np.ndarray:
        """The snapshots that use each report, [report, slot]."""
        return np.add.outer(self.reports, self.use.snapshots)

    @property
    def scored_reports(self) -> slice:
        return slice(self.warm_up // self.use.slots, None)

    @classmethod
    def plan(cls, system: System, link: LinkSettings, adaptive: bool = False, predicts: bool = False) -> Self:
        """The timeline of a fixed MCS, or of an `adaptive` gNB, which needs a warm-up and enough slots after it.

        It needs longer behind a chain that `predicts`.
        """
        period = system.in_snapshots("link.report_period_ms", link.report_period_ms)
        delay = system.in_snapshots("link.report_delay_ms", link.report_delay_ms)
        slot_ms = system.channel.slot_ms
        round_trip = rounded_up(link.round_trip_ms / slot_ms)
        settling = _PREDICTING_REPORTS if predicts else _LEARNING_REPORTS
        least = max(rounded_up((round_trip + LEARNING_SLOTS) / period), settling) if adaptive else 0
        usual = max(least, rounded_up((round_trip + _SETTLING_SLOTS) / period)) if adaptive else 0
        warm_up = usual if link.warm_up_ms is None else rounded_up(link.warm_up_ms / link.report_period_ms)
        if warm_up < least:
            raise CsiloopError(
                f"link.warm_up_ms must be at least {least * link.report_period_ms:g}, not {link.warm_up_ms:g},"
                " for the gNB to have learned from enough ACKs and reports"
            )
        fewest = warm_up + (rounded_up(_FEWEST_SCORED_SLOTS / period) if adaptive else 1)
        first, width = system.report_snapshots.start, system.carrier.width
        reports = range(first, system.channel.slots - delay - period + 1, period)
        if len(reports) < fewest:
            needed, warming = first + delay + fewest * period, f", of which {warm_up} warm up" if warm_up else ""
            raise TooFewSnapshotsError(
                f"channel.slots must be at least {needed}, not {system.channel.slots},"
                f" to hold {fewest} × link.report_period_ms after link.report_delay_ms{warming}",
                needed,
            )
        band = width - width % SUBCARRIERS_PER_RB
        if not band:
            raise CsiloopError(f"the PDSCH needs a whole resource block, not {width} subcarriers")
        elements, slots_per_s = band * link.data_symbols, system.carrier.spacing_hz / 15
        pilots = system.pilot_elements(link.users)
        pilot_slots_per_s = pilots / elements * 1e3 / link.report_period_ms
        if pilot_slots_per_s >= slots_per_s:
            raise CsiloopError(f"pilots every {link.report_period_ms:g} ms would leave no room for data")
        processes = _processes(link, slots_per_s * slot_ms / 1e3, round_trip) if adaptive else 1
        use, slots_per_s = TimeOfUse(delay, period), slots_per_s - pilot_slots_per_s
        return cls(reports, use, band, elements, slots_per_s, warm_up * period, round_trip, processes)


def _processes(link: LinkSettings, slots_per_snapshot: float, round_trip: int) -> int:
    """A snapshot's block stands for one in each of the carrier's slots up to the next snapshot."""
    if link.harq_processes is None:
        return round_trip
    snapshots = link.harq_processes / slots_per_snapshot
    if snapshots < round_trip and not np.isclose(snapshots, round(snapshots)):
        raise CsiloopError(
            f"link.harq_processes = {link.harq_processes} is not a multiple of the {slots_per_snapshot:g} slots in"
            " channel.slot_ms; leave it out, or shorten channel.slot_ms"
        )
    return min(round(snapshots), round_trip)
