"""The scenario tables that decide the pilots."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from csiloop.components import CsiloopError, PilotGrid

from ..channels.settings import LONGEST_MS, MOST_SUBCARRIERS, CarrierSettings, Deployment, GnbSettings, is_default
from ..core.settings import AnyCase, Settings, SnrDb, part_of
from .csi_rs import CsiRs, is_nr_band, read_density
from .from_file import adopt_file, file_refusal
from .srs import srs_subcarriers
from .ssb import SSB_WIDTH, ssb_subcarriers


class CsiRsSettings(Settings):
    mode: Annotated[Literal["nr", "ideal"], AnyCase] = "nr"
    """`nr` sends real CSI-RS and SRS grids. `ideal` samples every port on the same comb, as the papers do."""
    density: Annotated[float, BeforeValidator(read_density)] = 1
    """Pilots per port and resource block: 1 or 0.5, or 3 for one port.
    Beyond today's standard: `"1/3"`, `"1/4"`, `"1/6"` and `"1/8"`, also as decimals such as 0.333."""
    moving_comb: bool = False
    """Beyond today's standard: below density 1, each occasion takes other resource blocks, and the UE joins them."""
    row: int | None = Field(None, ge=1, le=18)
    """NR: the row of TS 38.211 Table 7.4.1.5.3-1. Left out, the smallest that holds the ports."""
    port_mapping: Annotated[Literal["method1", "method2"], AnyCase] = "method1"
    """NR, above 32 ports: whether each joined resource serves a block of the panel's columns or of its rows."""
    step: int | None = Field(None, ge=1, le=MOST_SUBCARRIERS)
    """Ideal: D, the subcarriers from one pilot to the next. Left out, 12 / `density`."""
    virtual_pilots: int = Field(0, ge=0)
    """Ideal: adjacent subcarriers at mid-band on which all ports are sampled too. An idealisation of the SSB."""
    snr_db: SnrDb = 20
    """The SNR of each port's estimate; `inf` for no noise."""
    boost_db: float = Field(0, ge=-20, le=20)
    """Raises that SNR, or a layout's: the power on a CSI-RS element over that on a data element."""
    impairments: bool | None = None
    """Whether the UE measures each occasion with a new common phase and timing. Left out, chains with memory do."""
    timing_jitter_ns: float = Field(40, ge=0, le=2000)
    """With `impairments`: each occasion's timing is early or late by up to this much."""

    @property
    def comb_period(self) -> int:
        """The occasions after which the comb repeats: 1 unless it moves."""
        return math.ceil(round(1 / self.density, 6)) if self.moving_comb else 1

    @model_validator(mode="after")
    def _keys_suit_the_mode(self) -> Self:
        if self.mode == "nr" and (self.step or self.virtual_pilots):
            key = "step" if self.step else "virtual_pilots"
            raise ValueError(f'{key} is an idealisation that NR cannot send; it needs mode = "ideal"')
        if self.mode == "ideal" and self.row:
            raise ValueError('row needs mode = "nr"')
        if self.mode == "ideal" and self.port_mapping != "method1":
            raise ValueError('port_mapping needs mode = "nr"')
        if self.moving_comb and (self.step or self.virtual_pilots):
            raise ValueError("moving_comb moves the resource blocks of a density; it takes no step or virtual_pilots")
        return self


class SrsSettings(Settings):
    enabled: bool = True
    """Whether the gNB sounds the uplink."""
    comb: Literal[1, 2, 4] = 2
    """The subcarriers from one SRS tone to the next: 2 or 4, or 1 in ideal mode."""
    antennas: Annotated[Literal["all", "first"], AnyCase] = "all"
    """Which UE antennas sound."""
    ports: Literal[1, 2, 4] = 1
    """NR: the UE antennas that sound in one symbol, on cyclic shifts. The others take their turn in later symbols."""
    subcarriers: int | None = Field(None, ge=1, le=MOST_SUBCARRIERS)
    """Sounds only this many of the lowest subcarriers. Left out, the whole band."""
    snr_db: SnrDb = 10
    """The SNR of each estimate, per gNB port and UE antenna; `inf` for no noise."""
    age_ms: float = Field(0, ge=0, le=LONGEST_MS)
    """How long before the CSI-RS the SRS was sent: a multiple of `channel.slot_ms`."""


class SsbSettings(Settings):
    enabled: bool = False
    """Whether the upsampler also gets the UE's estimates of the one-port SSB."""
    gap_ms: float = Field(0, ge=0, le=LONGEST_MS)
    """How long before the CSI-RS the SSB and the virtual pilots were sent: a multiple of `channel.slot_ms`."""


class PilotSettings(Settings):
    """Everything that decides where the pilots sit."""

    carrier: CarrierSettings = CarrierSettings()
    gnb: GnbSettings = GnbSettings()
    csi_rs: CsiRsSettings = CsiRsSettings()
    srs: SrsSettings = SrsSettings()
    ssb: SsbSettings = SsbSettings()

    @property
    def is_nr(self) -> bool:
        return self.csi_rs.mode == "nr"

    @property
    def nr_csi_rs(self) -> CsiRs:
        chosen = CsiRs.choose(self.gnb.panel.ports, self.carrier.width // 12, self.csi_rs.density, self.csi_rs.row)
        chosen = replace(chosen, moves=self.csi_rs.comb_period > 1)
        return chosen.split_by_rows(self.gnb.panel.rows) if self.csi_rs.port_mapping == "method2" else chosen

    @property
    def comb(self) -> range:
        """The CSI-RS pilots, without the virtual ones. For a moving comb, those of all its occasions."""
        if self.is_nr:
            return self.nr_csi_rs.positions
        return range(
            0, self.carrier.width, self.csi_rs.step or round(12 / self.csi_rs.density) // self.csi_rs.comb_period
        )

    @property
    def csi_rs_elements(self) -> float:
        """The resource elements that one CSI-RS transmission takes from the data, as a mean if the comb moves."""
        elements = self.nr_csi_rs.elements if self.is_nr else self.gnb.panel.ports * len(self.comb)
        return elements / self.csi_rs.comb_period

    def pilot_elements(self, users: int) -> float:
        """The resource elements that one report's pilots take from a cell of so many `users`, who share them."""
        return self.csi_rs_elements + self.gnb.panel.ports * (self.grid.pilots - len(self.comb))

    def beamformed(self, ports: int) -> "PilotSettings":
        """The pilots of one user's own CSI-RS of so many `ports`, at the same density."""
        csi_rs = self.csi_rs.model_copy(update={"row": None, "port_mapping": "method1", "virtual_pilots": 0})
        return PilotSettings(
            carrier=self.carrier, gnb=GnbSettings(rows=1, columns=ports // 2), csi_rs=csi_rs, srs=self.srs
        )

    @property
    def srs_comb(self) -> range:
        """The subcarriers on which the SRS is sent."""
        width = min(self.carrier.width, self.srs.subcarriers or self.carrier.width) if self.srs.enabled else 0
        return srs_subcarriers(width // 12, self.srs.comb) if self.is_nr else range(0, width, self.srs.comb)

    @property
    def grid(self) -> PilotGrid:
        """Where the estimates sit, as upsamplers are told."""
        return _grid(part_of(self, PilotSettings))


class System(PilotSettings, Deployment):
    """A deployment and its pilots: everything that decides what the UE and the gNB measure."""

    @property
    def srs_lag(self) -> int:
        """The age of the SRS, in snapshots."""
        return self._lag("srs.age_ms", self.srs.age_ms) if self.srs.enabled else 0

    @property
    def ssb_lag(self) -> int:
        """The age of the SSB and the virtual pilots, in snapshots."""
        return self._lag("ssb.gap_ms", self.ssb.gap_ms)

    @property
    def report_snapshots(self) -> range:
        """The snapshots at which a report can be made: those late enough to have an SRS and an SSB before them."""
        return range(max(self.srs_lag, self.ssb_lag), self.channel.slots)

    def file_refusal(self, reports: str, upsamples: bool) -> str | None:
        """Why a chain whose codec reports the "channel" or "precoders" cannot run on `channel.file`, if it cannot."""
        return file_refusal(self.channel.file, reports, upsamples)

    def refuse_unused_snr(self, table: str) -> None:
        """A layout replaces the table's `snr_db`, unless that turns the noise off."""
        settings = getattr(self, table)
        if self.layout.enabled and not is_default(settings, "snr_db") and settings.snr_db != math.inf:
            raise ValueError(
                f"{table}.snr_db = {settings.snr_db:g} has no effect, since the layout gives each user its own SINR;"
                " leave it out, or set layout.enabled = false"
            )

    def in_snapshots(self, key: str, time_ms: float) -> int:
        """The time that this `key` gives, which must be a whole number of snapshots."""
        count = round(time_ms / self.channel.slot_ms)
        if not math.isclose(count * self.channel.slot_ms, time_ms, rel_tol=1e-5):
            raise CsiloopError(f"{key} = {time_ms:g} is not a multiple of channel.slot_ms = {self.channel.slot_ms:g}")
        return count

    def _lag(self, key: str, time_ms: float) -> int:
        count = self.in_snapshots(key, time_ms)
        if count >= self.channel.slots:
            raise CsiloopError(f"{key} = {time_ms:g} needs channel.slots of {count + 1}, not {self.channel.slots}")
        return count

    @model_validator(mode="before")
    @classmethod
    def _the_file_decides(cls, document: Any) -> Any:
        if not isinstance(document, Mapping):
            return document
        return {key: value for key, value in adopt_file(document).items() if key in document or key in cls.model_fields}

    @model_validator(mode="after")
    def _signals_fit(self) -> Self:
        width, spacing = self.carrier.width, self.carrier.spacing_khz
        if self.is_nr and not is_nr_band(width, spacing):
            raise ValueError(
                f"NR grids need a resource block at 15, 30, 60 or 120 kHz, not {width} subcarriers at {spacing:g} kHz;"
                ' set csi_rs.mode = "ideal"'
            )
        if self.csi_rs.virtual_pilots > width:
            raise ValueError(f"csi_rs.virtual_pilots = {self.csi_rs.virtual_pilots} exceeds the {width} subcarriers")
        if len(self.comb) < (period := self.csi_rs.comb_period):
            raise ValueError(f"csi_rs.moving_comb needs {period} resource blocks at this density, not {len(self.comb)}")
        if self.ssb.enabled and width < SSB_WIDTH:
            raise ValueError(f"ssb.enabled needs a band of {SSB_WIDTH} subcarriers or more, not {width}")
        if self.srs.ports > 1 and not self.is_nr:
            raise ValueError('srs.ports needs csi_rs.mode = "nr"')
        if self.srs.comb == 1 and self.is_nr:
            raise ValueError('srs.comb = 1 needs csi_rs.mode = "ideal"')
        sounding = self.ue.antennas if self.srs.antennas == "all" else 1
        if sounding % self.srs.ports:
            raise ValueError(f"srs.ports = {self.srs.ports} does not divide the {sounding} sounding UE antennas")
        self.refuse_unused_snr("csi_rs")
        self.refuse_unused_snr("srs")
        # Reading these raises an error for pilots that cannot be sent, before any work starts.
        _ = self.grid, self.report_snapshots
        return self


@functools.lru_cache(maxsize=64)
def _grid(system: PilotSettings) -> PilotGrid:
    """Cached, because training asks for the grid at every step."""
    width, ports, virtual = system.carrier.width, system.gnb.panel.ports, system.csi_rs.virtual_pilots
    first_virtual, shifts = (width - virtual) // 2, system.srs.ports
    return PilotGrid(
        subcarriers=width,
        spacing_hz=system.carrier.spacing_hz,
        downlink=sorted({*system.comb, *range(first_virtual, first_virtual + virtual)}),
        uplink=system.srs_comb[: len(system.srs_comb) // shifts * shifts][shifts // 2 :: shifts],
        port_offsets=[place.subcarrier for place in system.nr_csi_rs.placements()] if system.is_nr else (),
        paired=system.is_nr and system.nr_csi_rs.paired,
        pair_stride=system.nr_csi_rs.pair_stride if system.is_nr else 1,
        ssb=ssb_subcarriers(width) if system.ssb.enabled else (),
        # One element's own pattern: a beam that covers the sector and needs no knowledge of the user.
        ssb_beam=[1] + [0] * (ports - 1) if system.ssb.enabled else (),
    )
