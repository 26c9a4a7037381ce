"""The scenario tables that decide the channels."""

import math
import operator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, WrapValidator, model_validator

from csiloop.components import Panel

from ..core.settings import AnyCase, Settings
from .sionna_model import SionnaModel

Share = Annotated[float, Field(ge=0)]
Wavelengths = Annotated[float, Field(ge=0.05, le=20)]

MOST_USERS = 10_000_000
MOST_SNAPSHOTS = 100_000
MOST_SUBCARRIERS = 16_384
MOST_PORTS = 4096
# Snapshots times UE antennas times ports. One user's paths then take 1.6 GB.
MOST_USER_ENTRIES = 2**22
MOST_PATHS = 100_000
LONGEST_MS = 10_000_000

ModelName = Literal["uma", "umi", "rma", "cdl-a", "cdl-b", "cdl-c", "cdl-d", "cdl-e", "random-paths"]
SYSTEM_LEVEL = ("uma", "umi", "rma")

# The models that read each key, by the start of their names.
_READ_BY = {
    **dict.fromkeys(("line_of_sight", "indoor_fraction", "site_distance_m"), SYSTEM_LEVEL),
    **dict.fromkeys(("gnb_height_m", "indoor_speed_kmh"), SYSTEM_LEVEL),
    "class_mix": ("uma",),
    **dict.fromkeys(("delay_spread_ns", "bearing_deg"), ("cdl",)),
}
_RAY_MISMATCH_KEYS = ("delay_mismatch_ns", "angle_mismatch_deg", "unshared_path_fraction")
# The keys that shape the antennas of drawn channels, and leave their number alone.
_SHAPE_KEYS = {
    "gnb": ("subarray_rows", "spacing_wavelengths", "mechanical_tilt_deg"),
    "ue": ("rows", "columns", "polarizations", "spacing_wavelengths"),
}


def is_default(table: Settings, key: str) -> bool:
    return getattr(table, key) == type(table).model_fields[key].default


def unread_keys(model: Any) -> list[str]:
    """The keys of the `channel` table that have no effect on this model: a name, or a Sionna model object."""
    if not isinstance(model, str):
        # A model object decides its own motion, and has no uplink.
        return [*_READ_BY, "speed_kmh", "max_speed_kmh", *ReciprocitySettings.model_fields]
    return [key for key, readers in _READ_BY.items() if not model.lower().startswith(readers)]


def _name_or_object(model: Any, check_name: Any) -> Any:
    if isinstance(model, str) and model.startswith("Python object"):
        raise ValueError(f"this study ran on the {model}; give the object again from Python")
    if callable(model):
        return SionnaModel(model)
    return model if isinstance(model, SionnaModel) else check_name(model)


def _dumped(model: Any, context: Any) -> Any:
    return str(model) if context.mode == "json" else model


class RaySettings(Settings):
    """The keys of the `channel` table that decide the rays."""

    model: Annotated[ModelName, AnyCase, WrapValidator(_name_or_object), PlainSerializer(_dumped)] = "uma"
    """A TR 38.901 model, or `random-paths`: a deliberately wide mix for training. From Python, also a Sionna
    channel model object, which gives the downlink alone."""
    line_of_sight: bool | None = None
    """UMa, UMi, RMa: forces outdoor users into LOS or NLOS. Left out, TR 38.901's probability decides."""
    indoor_fraction: float = Field(0, ge=0, le=1)
    """UMa, UMi, RMa: the share of users indoors."""
    site_distance_m: float | None = Field(None, ge=100, le=5000)
    """UMa, UMi, RMa: the distance between sites. Left out, 500, 200 and 5000."""
    gnb_height_m: float | None = Field(None, ge=5, le=150)
    """UMa, UMi, RMa: the height of the gNB's panel. Left out, 25, 10 and 35."""
    class_mix: tuple[Share, Share, Share] | None = None
    """UMa: shares of the low, medium and high delay-spread classes. Left out, they fall as drawn."""
    delay_spread_ns: float = Field(300, ge=1, le=20_000)
    """CDL: the RMS delay spread."""
    bearing_deg: float | None = Field(None, ge=-180, le=180)
    """CDL: turns the panel by this angle for all users. Left out, each user gets one within ±60°."""


class ReciprocitySettings(Settings):
    """The keys of the `channel` table that change only the uplink."""

    timing_offset_ns: float = Field(260, ge=0, le=2000)
    """Each user's uplink is early or late by up to this much."""
    calibration_error_db: float = Field(0, ge=0, le=20)
    """Standard deviation of each port's uplink gain."""
    calibration_error_deg: float = Field(0, ge=0, le=180)
    """Standard deviation of each port's uplink phase."""
    cluster_mismatch_db: float = Field(0, ge=0, le=20)
    """Standard deviation of each cluster's uplink power about its downlink power."""
    delay_mismatch_ns: float = Field(0, ge=0, le=1000)
    """Standard deviation of each path's uplink delay about its downlink delay."""
    angle_mismatch_deg: float = Field(0, ge=0, le=45)
    """Standard deviation of each path's uplink azimuths and zeniths about its downlink's, at both ends."""
    unshared_path_fraction: float = Field(0, ge=0, le=1)
    """The share of each link's scattered paths that the other link lacks."""


class ChannelSettings(ReciprocitySettings, RaySettings):
    file: Path | None = None
    """A channel file to use in place of a model. Its panel, band and carriers replace the scenario's."""
    users: int = Field(200, ge=1, le=MOST_USERS)
    """How many users to draw, up to 10 million."""
    speed_kmh: float = Field(3, ge=0, le=500)
    """Every user's speed, in a random horizontal direction."""
    max_speed_kmh: float | None = Field(None, ge=0, le=500)
    """Gives each user a speed of its own, uniform between `speed_kmh` and this."""
    indoor_speed_kmh: float | None = Field(None, ge=0, le=500)
    """UMa, UMi, RMa: the speed of users indoors. Left out, they move like the others."""
    slots: int = Field(1, ge=1, le=MOST_SNAPSHOTS)
    """Snapshots of each user's channel, up to 100,000."""
    slot_ms: float = Field(1, ge=1e-6, le=LONGEST_MS)
    """The time between snapshots."""

    @model_validator(mode="after")
    def _keys_suit_the_model(self) -> Self:
        if self.class_mix is not None and not sum(self.class_mix):
            raise ValueError("class_mix needs at least one share above 0")
        if self.max_speed_kmh is not None and self.max_speed_kmh < self.speed_kmh:
            raise ValueError(f"max_speed_kmh = {self.max_speed_kmh:g} is below speed_kmh = {self.speed_kmh:g}")
        for key in _RAY_MISMATCH_KEYS:
            if self.file and getattr(self, key):
                raise ValueError(f"{key} needs drawn rays, and a channel file has none; set it in `csiloop generate`")
        for key in unread_keys(self.model):
            # Version 1 of the results format saves UMa's site distance with every model.
            if not is_default(self, key) and (key, getattr(self, key)) != ("site_distance_m", 500):
                readers = ", ".join(_READ_BY.get(key, ["built-in"])).upper()
                raise ValueError(f"{key} belongs to {readers} channels, and the model is {self.model}")
        return self


class CarrierSettings(Settings):
    downlink_ghz: float = Field(2.14, ge=0.4, le=100)
    """The downlink carrier. Antenna spacings are in its wavelengths."""
    uplink_ghz: float = Field(1.95, ge=0.4, le=100)
    """The uplink carrier."""
    resource_blocks: int = Field(52, ge=1, le=275)
    """The bandwidth of each link, in blocks of 12 subcarriers."""
    spacing_khz: float = Field(15, ge=1, le=10_000)
    """The subcarrier spacing. NR grids need 15, 30, 60 or 120."""
    subcarriers: int | None = Field(None, ge=1, le=MOST_SUBCARRIERS)
    """The bandwidth in subcarriers, up to 16,384, if it is not whole resource blocks. It replaces `resource_blocks`."""

    @property
    def width(self) -> int:
        """The number of subcarriers."""
        return self.subcarriers or 12 * self.resource_blocks

    @property
    def spacing_hz(self) -> float:
        return 1e3 * self.spacing_khz


class GnbSettings(Settings):
    rows: int = Field(2, ge=1, le=64)
    """Rows of ports (N2)."""
    columns: int = Field(8, ge=1, le=256)
    """Columns of ports (N1)."""
    polarizations: Literal[1, 2] = 2
    """1 is vertical; 2 is crossed at ±45°."""
    pattern: Annotated[Literal["38.901", "omni"], AnyCase] = "38.901"
    """The element pattern."""
    subarray_rows: int = Field(1, ge=1, le=32)
    """The elements of a column that each port feeds."""
    spacing_wavelengths: tuple[Wavelengths, Wavelengths] = (0.5, 0.5)
    """The horizontal and the vertical distance between elements."""
    electrical_tilt_deg: float | None = Field(None, ge=45, le=135)
    """Where each sub-array is steered, from the zenith: 102 is 12° down. Left out, broadside."""
    mechanical_tilt_deg: float | None = Field(None, ge=45, le=180)
    """Where the panel faces, from the zenith. Left out, 90 if there is an electrical tilt, and else the model's."""

    @property
    def panel(self) -> Panel:
        return Panel(self.rows, self.columns, self.polarizations)

    @property
    def downtilt(self) -> float | None:
        """The panel's mechanical downtilt in radians, unless the channel model decides it."""
        if self.mechanical_tilt_deg is None:
            return None if self.electrical_tilt_deg is None else 0
        return math.radians(self.mechanical_tilt_deg - 90)

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.electrical_tilt_deg is not None and self.subarray_rows == 1:
            raise ValueError("electrical_tilt_deg steers sub-arrays, so it needs subarray_rows above 1")
        if self.panel.ports > MOST_PORTS:
            raise ValueError(f"rows × columns × polarizations is {self.panel.ports} ports; the limit is {MOST_PORTS}")
        return self


class UeSettings(Settings):
    antennas: int = Field(1, ge=1, le=8)
    """Omnidirectional UE antennas: rows × columns × polarizations."""
    rows: int = Field(1, ge=1, le=8)
    """Rows of the UE's panel."""
    columns: int | None = Field(None, ge=1, le=8)
    """Columns of the UE's panel. Left out, as many as `antennas` fill."""
    polarizations: Literal[1, 2] | None = None
    """1 is vertical; 2 is V/H pairs. Left out, pairs if the gNB is cross-polarised and the antennas allow it."""
    spacing_wavelengths: tuple[Wavelengths, Wavelengths] = (0.5, 0.5)
    """The horizontal and the vertical distance between elements."""

    def panel(self, gnb: GnbSettings) -> Panel:
        """The UE's antennas, which are numbered like a gNB's ports."""
        in_row = self.antennas // self.rows
        usual = in_row // self.columns if self.columns else 1 if in_row % 2 else gnb.polarizations
        polarizations = self.polarizations or usual
        return Panel(self.rows, in_row // polarizations, polarizations)

    @model_validator(mode="after")
    def _antennas_fill_the_panel(self) -> Self:
        columns = [self.columns] if self.columns else range(1, 9)
        polarizations = [self.polarizations] if self.polarizations else [1, 2]
        if self.antennas not in (self.rows * across * each for across in columns for each in polarizations):
            panel = f"{self.rows} × {self.columns or 'columns'} × {self.polarizations or 'polarizations'}"
            raise ValueError(f"antennas = {self.antennas} is not rows × columns × polarizations, {panel}")
        return self


class SiteSettings(Settings):
    """The keys of the `layout` table that decide where users are, and which sector serves them."""

    enabled: bool = False
    """Gives each user its own SINRs, from a hexagonal layout of three-sector sites, in place of the `snr_db` keys."""
    rings: int = Field(2, ge=1, le=4)
    """The rings of sites around the one nearest to a user: 2 makes 19 sites."""
    high_loss_fraction: float | None = Field(None, ge=0, le=1)
    """The share of indoor users behind high-loss walls; the others' are low-loss. Left out, 0, except that UMa and UMi
    have TR 38.901's 20 dB wall below 6 GHz."""
    in_car_fraction: float = Field(0, ge=0, le=1)
    """The share of outdoor users in cars, who lose 9 dB more, with a deviation of 5 dB."""


class LayoutSettings(SiteSettings):
    load: float = Field(1, ge=0, le=1)
    """The share of their resources that the other cells use, on both links."""
    gnb_power_dbm: float = Field(46, ge=0, le=80)
    """Each sector's transmit power over the whole band."""
    ue_power_dbm: float = Field(23, ge=-20, le=50)
    """A UE's highest transmit power."""
    gnb_noise_figure_db: float = Field(5, ge=0, le=30)
    """The noise figure on the uplink."""
    ue_noise_figure_db: float = Field(9, ge=0, le=30)
    """The noise figure on the downlink."""
    uplink_p0_dbm: float = Field(-80, ge=-202, le=24)
    """P0 of the uplink's power control, in 180 kHz."""
    uplink_alpha: float = Field(0.8, ge=0, le=1)
    """The share of the coupling loss, in dB, that the uplink's power control makes up for."""

    @model_validator(mode="after")
    def _is_not_left_off_by_mistake(self) -> Self:
        if self.model_fields_set and "enabled" not in self.model_fields_set:
            raise ValueError(f"{min(self.model_fields_set)} has no effect without enabled = true")
        return self


class Deployment(Settings):
    """Everything that decides the channels."""

    seed: int = Field(1, ge=0)
    """Decides every channel and all noise."""
    channel: ChannelSettings = ChannelSettings()
    carrier: CarrierSettings = CarrierSettings()
    gnb: GnbSettings = GnbSettings()
    ue: UeSettings = UeSettings()
    layout: LayoutSettings = LayoutSettings()

    @property
    def user_entries(self) -> int:
        """The complex numbers that one path, or one subcarrier, of one user's link holds."""
        return self.channel.slots * self.ue.antennas * self.gnb.panel.ports

    @model_validator(mode="after")
    def _one_user_is_limited(self) -> Self:
        if (entries := self.user_entries) > MOST_USER_ENTRIES:
            raise ValueError(
                f"channel.slots × ue.antennas × gnb ports is {entries:,}; the limit is {MOST_USER_ENTRIES:,}"
            )
        return self

    @model_validator(mode="after")
    def _the_model_has_a_layout(self) -> Self:
        if self.layout.enabled and not self.channel.file and self.channel.model not in SYSTEM_LEVEL:
            raise ValueError(f"layout.enabled needs the path loss of UMa, UMi or RMa, not {self.channel.model}")
        return self

    @model_validator(mode="after")
    def _tables_describe_the_model_object(self) -> Self:
        model: Any = self.channel.model
        if not isinstance(model, SionnaModel) or self.channel.file:
            return self
        for name, keys in _SHAPE_KEYS.items():
            for key in keys:
                if not is_default(getattr(self, name), key):
                    raise ValueError(f"{name}.{key} has no effect on a Sionna model object, which has its own arrays")
        wrong = [
            f"{key} = {value:g}".replace("gnb.panel.ports", "gnb.rows × gnb.columns × gnb.polarizations")
            for key, value in model.keys.items()
            if not math.isclose(operator.attrgetter(key)(self), value, rel_tol=1e-4)
        ]
        if model.most_users and self.channel.users > model.most_users:
            wrong.append(f"channel.users = {model.most_users} at most")
        if wrong:
            raise ValueError(f"the scenario does not describe its channel.model; set {', '.join(wrong)}")
        return self
