"""When reports are made, which slots they serve, and how much of each slot carries data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from csiloop.components import CsiloopError

from ..signals.settings import System
from .settings import SUBCARRIERS_PER_RB, LinkSettings


@dataclass(frozen=True)
class Timeline:
    """Each snapshot stands for one PDSCH slot. `reports` and `delay` count snapshots.

    `subcarriers` counts those in whole resource blocks. `data_elements` is the data resource elements of one layer in
    one slot. `slots_per_s` is the slot rate, less the share of the data elements that CSI-RS takes.
    """

    reports: range
    delay: int
    subcarriers: int
    data_elements: int
    slots_per_s: float

    @property
    def snapshots(self) -> np.ndarray:
        """The snapshots that use each report, [report, slot]."""
        return np.add.outer(self.reports, self.delay + np.arange(self.reports.step))

    @classmethod
    def plan(cls, system: System, link: LinkSettings, fewest_reports: int = 1) -> Self:
        period, delay = (_in_snapshots(system, key, link) for key in ("report_period_ms", "report_delay_ms"))
        first, width = system.report_snapshots.start, system.carrier.width
        reports = range(first, system.channel.slots - delay - period + 1, period)
        if len(reports) < fewest_reports:
            raise CsiloopError(
                f"channel.slots must be at least {first + delay + fewest_reports * period}, not {system.channel.slots},"
                f" to hold {fewest_reports} × link.report_period_ms after link.report_delay_ms"
            )
        band = width - width % SUBCARRIERS_PER_RB
        if not band:
            raise CsiloopError(f"the PDSCH needs a whole resource block, not {width} subcarriers")
        elements, slots_per_s = band * link.data_symbols, system.carrier.spacing_hz / 15
        pilots = system.csi_rs_elements + system.gnb.panel.ports * (system.grid.pilots - len(system.comb))
        pilot_slots_per_s = pilots / elements * 1e3 / link.report_period_ms
        if pilot_slots_per_s >= slots_per_s:
            raise CsiloopError(f"pilots every {link.report_period_ms:g} ms would leave no room for data")
        return cls(reports, delay, band, elements, slots_per_s - pilot_slots_per_s)


def _in_snapshots(system: System, key: str, link: LinkSettings) -> int:
    time_ms, slot_ms = getattr(link, key), system.channel.slot_ms
    if not np.isclose(round(time_ms / slot_ms) * slot_ms, time_ms, atol=0):
        raise CsiloopError(f"link.{key} = {time_ms:g} is not a multiple of channel.slot_ms = {slot_ms:g}")
    return round(time_ms / slot_ms)
