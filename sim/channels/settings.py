"""The scenario tables that decide the channels."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from csiloop.components import Panel

from ..core.settings import AnyCase, Settings

Share = Annotated[float, Field(ge=0)]

# The keys that only one family of models reads.
MODEL_KEYS = {
    "uma": ("line_of_sight", "indoor_fraction", "site_distance_m", "class_mix"),
    "cdl": ("delay_spread_ns", "bearing_deg"),
}


class ChannelSettings(Settings):
    model: Annotated[Literal["uma", "cdl-a", "cdl-b", "cdl-c", "cdl-d", "cdl-e", "random-paths"], AnyCase] = "uma"
    """A TR 38.901 model, or `random-paths`: a deliberately wide mix for training."""
    file: Path | None = None
    """A channel file to use in place of a model. Its panel, band and carriers replace the scenario's."""
    users: int = Field(200, ge=1)
    """How many users to draw."""
    line_of_sight: bool | None = None
    """UMa: forces outdoor users into LOS or NLOS. Left out, TR 38.901's probability decides."""
    indoor_fraction: float = Field(0, ge=0, le=1)
    """UMa: the share of users indoors."""
    site_distance_m: float = Field(500, ge=100, le=5000)
    """UMa: the distance between sites. Users fill one 120° sector."""
    class_mix: tuple[Share, Share, Share] | None = None
    """UMa: shares of the low, medium and high delay-spread classes. Left out, they fall as drawn."""
    delay_spread_ns: float = Field(300, ge=1, le=20_000)
    """CDL: the RMS delay spread."""
    bearing_deg: float | None = Field(None, ge=-180, le=180)
    """CDL: turns the panel by this angle for all users. Left out, each user gets one within ±60°."""
    speed_kmh: float = Field(3, ge=0, le=500)
    """Every user's speed, in a random horizontal direction."""
    slots: int = Field(1, ge=1)
    """Snapshots of each user's channel."""
    slot_ms: float = Field(1, gt=0)
    """The time between snapshots."""
    timing_offset_ns: float = Field(260, ge=0, le=2000)
    """Each user's uplink is early or late by up to this much."""
    calibration_error_db: float = Field(0, ge=0, le=20)
    """Standard deviation of each port's uplink gain."""
    calibration_error_deg: float = Field(0, ge=0, le=180)
    """Standard deviation of each port's uplink phase."""
    cluster_mismatch_db: float = Field(0, ge=0, le=20)
    """Standard deviation of each cluster's uplink power about its downlink power."""

    @model_validator(mode="after")
    def _keys_suit_the_model(self) -> Self:
        if self.class_mix is not None and not sum(self.class_mix):
            raise ValueError("class_mix needs at least one share above 0")
        for family, keys in MODEL_KEYS.items():
            for key in keys:
                if not self.model.startswith(family) and getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"{key} belongs to {family.upper()} channels, and the model is {self.model}")
        return self


class CarrierSettings(Settings):
    downlink_ghz: float = Field(2.14, ge=0.4, le=100)
    """The downlink carrier. Elements are half its wavelength apart."""
    uplink_ghz: float = Field(1.95, ge=0.4, le=100)
    """The uplink carrier."""
    resource_blocks: int = Field(52, ge=1, le=275)
    """The bandwidth of each link, in blocks of 12 subcarriers."""
    spacing_khz: float = Field(15, ge=1, le=10_000)
    """The subcarrier spacing. NR grids need 15 or 30."""
    subcarriers: int | None = Field(None, ge=1)
    """The bandwidth in subcarriers, for a band that is not whole resource blocks. It replaces `resource_blocks`."""

    @property
    def width(self) -> int:
        """The number of subcarriers."""
        return self.subcarriers or 12 * self.resource_blocks

    @property
    def spacing_hz(self) -> float:
        return 1e3 * self.spacing_khz


class GnbSettings(Settings):
    rows: int = Field(2, ge=1, le=64)
    """Rows of the panel (N2)."""
    columns: int = Field(8, ge=1, le=256)
    """Columns of the panel (N1)."""
    polarizations: Literal[1, 2] = 2
    """1 is vertical; 2 is crossed at ±45°."""
    pattern: Annotated[Literal["38.901", "omni"], AnyCase] = "38.901"
    """The element pattern."""

    @property
    def panel(self) -> Panel:
        return Panel(self.rows, self.columns, self.polarizations)


class UeSettings(Settings):
    antennas: int = Field(1, ge=1, le=8)
    """Omnidirectional UE antennas, half a wavelength apart: in V/H pairs if the gNB is cross-polarised."""


class Deployment(Settings):
    """Everything that decides the channels."""

    seed: int = Field(1, ge=0)
    """Decides every channel and all noise."""
    channel: ChannelSettings = ChannelSettings()
    carrier: CarrierSettings = CarrierSettings()
    gnb: GnbSettings = GnbSettings()
    ue: UeSettings = UeSettings()
