"""The scenario tables that decide the feedback: its subbands, and the methods of a chain."""

import functools
import math
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field, create_model

from csiloop.components import CsiloopError, Panel, PilotGrid
from csiloop.components.core.catalog import SELECTION_PORTS, built_in, check_values

from ..channels.settings import LONGEST_MS, ReciprocitySettings
from ..core.documents import validate
from ..core.settings import AnyCase, Settings, part_of
from ..signals.settings import SrsSettings, System
from .subbands import nr_subband_sizes

KINDS = ("predictor", "codec", "upsampler")
# The pilot step of density 0.5, the sparsest in today's standard.
_WIDEST_STANDARD_STEP = 24
# The most beamformed ports of Release 17.
_USUAL_PORTS = 32


class FeedbackSettings(Settings):
    subband_rb: int | None = Field(None, ge=1)
    """Resource blocks that share a precoder, for precoder codecs and for GCS and SGCS. The last subband may be short.
    Left out, the narrowest subband that NR allows: 4 up to 72 resource blocks, 8 up to 144, and 16 beyond."""
    subband_subcarriers: int | None = Field(None, ge=1)
    """The subband in subcarriers, for a band that is not made of resource blocks. It replaces `subband_rb`."""
    average: Annotated[Literal["covariance", "channel"], AnyCase] = "covariance"
    """What is averaged over a subband before its eigenvectors are taken: as in 3GPP, or as in the PCA paper."""
    reports: int | None = Field(None, ge=1)
    """Scores only each user's last so many reports. Left out, one report at every snapshot that allows it."""
    scored_at: Annotated[Literal["report", "use"], AnyCase] = "report"
    """GCS, SGCS and spectral efficiency are scored at the snapshot of the CSI-RS, or at those that use the report.
    With `use`, reports follow `link.report_period_ms` and `link.report_delay_ms`."""
    ue_filter: bool | None = None
    """Whether the UE smooths its estimates with `lmmse`, in a chain that has no predictor, upsampler or codec that
    predicts to remove the noise. Left out, it does so in a layout, where most users' SNRs are low."""
    lost_share: float = Field(0, ge=0, le=0.9)
    """The share of reports that never reach the gNB. A user's first report always does."""
    round_trip_ms: float = Field(8, ge=0, le=LONGEST_MS)
    """The time from a lost report's CSI-RS until the UE hears of the loss."""

    def round_trip(self, period_ms: float) -> int:
        """How many reports a UE makes, from a lost one on, before it hears of the loss."""
        return max(1, rounded_up(self.round_trip_ms / period_ms))

    def span(self, grid: PilotGrid) -> int:
        """The subcarriers that share a precoder."""
        return self.subband_subcarriers or 12 * (self.subband_rb or nr_subband_sizes(grid.subcarriers // 12)[0])

    def interpolated(self, grid: PilotGrid) -> slice | None:
        """The subcarriers to which a UE interpolates before it takes eigenvectors, or None if its pilots suffice."""
        span = self.span(grid)
        if grid.pilot_step <= _WIDEST_STANDARD_STEP and np.diff(np.array(grid.downlink) // span, prepend=0).max() <= 1:
            return None
        step = min(span, 12, grid.subcarriers)
        return slice(step // 2, None, step)

    def tones(self, grid: PilotGrid) -> np.ndarray:
        """The subcarriers from which a UE takes eigenvectors and CQI: its pilots, or those that it interpolates to."""
        interpolated = self.interpolated(grid)
        return np.arange(grid.subcarriers)[interpolated] if interpolated else np.array(grid.downlink)

    def subbands(self, grid: PilotGrid) -> tuple[np.ndarray, np.ndarray]:
        """The subband of each of `tones` and of each subcarrier. A last subband without a tone joins its neighbour."""
        tones = self.tones(grid)
        last = tones[-1] if grid.pilot_step > _WIDEST_STANDARD_STEP else grid.downlink[-1]
        of_subcarrier = np.minimum(np.arange(grid.subcarriers), last) // self.span(grid)
        return of_subcarrier[tones], of_subcarrier


class FeedbackSystem(System):
    """A system, and the subbands on which its UEs report."""

    feedback: FeedbackSettings = FeedbackSettings()

    @property
    def has_ue_filter(self) -> bool:
        return self.layout.enabled if self.feedback.ue_filter is None else self.feedback.ue_filter


class MethodSettings(Settings):
    """A predictor, a codec or an upsampler. Its other keys are the method's options."""

    model_config = ConfigDict(extra="allow")

    name: Any
    """A built-in name or `module:Class`. From Python, also a class, a function or a ready layer."""
    checkpoint: str | Path | None = None
    """A checkpoint file, or the name of a shipped one. Left out, the first shipped one that fits."""

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}

    def checked_options(self, kind: str) -> dict[str, Any]:
        """The options of a method of this `kind`. A built-in one's are given their types, and their values checked."""
        if not built_in(kind, self.name):
            return self.options
        typed = validate(_options_model(kind, self.name), self.options)
        options = {name: getattr(typed, name) for name in self.options}
        check_values(kind, self.name, options)
        return options

    @property
    def is_ready(self) -> bool:
        """Whether it is a layer, rather than a name, a class or a function that one is made from."""
        return hasattr(self.name, "panel") and not isinstance(self.name, type)

    @property
    def label(self) -> str:
        """The name as text; for an object, its import path."""
        if isinstance(self.name, str):
            return self.name
        named = self.name if hasattr(self.name, "__name__") else type(self.name)
        return f"{named.__module__}:{named.__name__}"

    @property
    def is_users_own(self) -> bool:
        return ":" in self.label

    @property
    def weights_source(self) -> str | Path | None:
        """The checkpoint that is named, or the one that a ready layer was made from."""
        source = self.checkpoint or getattr(self.name, "checkpoint", None)
        return source if isinstance(source, str | Path) else None

    def beamformed_ports(self, panel: Panel) -> int | None:
        """How many ports the gNB forms for each user, if this is a codec that selects ports."""
        if not getattr(built_in("codec", self.name) or self.name, "selects_ports", False):
            return None
        if self.is_ready:
            return self.name.panel.ports
        usual = max(count for count in SELECTION_PORTS if count <= min(max(panel.ports, 4), _USUAL_PORTS))
        ports = self.options.get("ports", usual)
        if not (isinstance(ports, int) and ports in SELECTION_PORTS):
            raise CsiloopError(f"{self.label} takes ports of {', '.join(map(str, SELECTION_PORTS))}, not {ports!r}")
        return ports

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MethodSettings) and _hashable(dict(self)) == _hashable(dict(other))

    def __hash__(self) -> int:
        return hash(_hashable(dict(self)))


class Methods(Settings):
    predictor: MethodSettings | None = None
    """What the UE predicts the channel with, given like `codec`. Left out, it reports what it last measured."""
    codec: MethodSettings | None = None
    """What the UE reports with: a name, or a table of `name`, `checkpoint` and options. Left out, `perfect`."""
    upsampler: MethodSettings | None = None
    """What fills in the band, given like `codec`. Left out, each subcarrier takes its nearest pilot."""
    genie: bool = False
    """The gNB is given the true channel, with no pilots and no feedback: an upper bound."""

    @property
    def methods(self) -> dict[str, MethodSettings]:
        """The predictor, the codec and the upsampler by kind, as far as they are given."""
        return {kind: method for kind in KINDS if (method := getattr(self, kind))}

    @property
    def predicts(self) -> bool:
        """Whether it has a predictor, or a built-in codec that predicts."""
        entry = built_in("codec", self.codec and self.codec.name)
        return self.predictor is not None or bool(entry and entry.predicts)

    @property
    def checkpoints(self) -> list[str | Path]:
        return [method.weights_source for method in self.methods.values() if method.weights_source]


class LoopSettings(Methods, FeedbackSystem):
    """A chain's methods, and the system that they work in."""

    @property
    def beamformed_ports(self) -> int | None:
        return self.codec.beamformed_ports(self.gnb.panel) if self.codec else None

    def pilot_elements(self, users: int) -> float:
        """Beamformed ports serve one user, and replace the cell's common CSI-RS."""
        ports = self.beamformed_ports
        return users * self.beamformed(ports).csi_rs_elements if ports else super().pilot_elements(users)


def rounded_up(count: float) -> int:
    """A ratio of two times as a whole number, which their rounding errors do not raise."""
    return math.ceil(count * (1 - 1e-9))


def no_uplink(subject: str, system: System) -> CsiloopError:
    cause = "the channel file has none" if system.channel.file else "srs.enabled is false"
    if not isinstance(system.channel.model, str):
        cause = "a Sionna model object gives only the downlink"
    return CsiloopError(f"{subject} needs the uplink, and {cause}")


def refuse_port_selection(system: System, predictor: MethodSettings | None, random_precoder: bool = False) -> None:
    """Raises an error if ports cannot be formed in this system, or for a UE with this predictor or precoder."""
    if random_precoder:
        raise CsiloopError('a UE on beamformed ports has no CQI for link.precoder = "random"')
    if predictor:
        raise CsiloopError("port selection takes no predictor, since the gNB forms new ports for every report")
    if system.csi_rs.comb_period > 1:
        raise CsiloopError("port selection takes no csi_rs.moving_comb, since the gNB forms new ports for every report")
    if system.file_refusal("channel", upsamples=True):
        raise CsiloopError("port selection needs a channel file with the whole band, to beamform its CSI-RS")
    if not system.grid.uplink:
        raise no_uplink("port selection", system)


def without_uplink(settings: System) -> System:
    """The system as the UE sees it. Systems that differ only in their uplink give equal results."""
    reciprocal = settings.channel.model_copy(update=dict(ReciprocitySettings()))
    return part_of(settings, System).model_copy(update={"channel": reciprocal, "srs": SrsSettings(enabled=False)})


@functools.cache
def _options_model(kind: str, name: str) -> type[Settings]:
    """Converts the options that the catalogue lists. Any other is passed on as it is."""
    method: Any = built_in(kind, name)
    listed = {**method.options, **method.sizes}
    fields: dict[str, Any] = {option: (values.kind | None, None) for option, values in listed.items()}
    return create_model("Options", __base__=_AnyKeys, **fields)


class _AnyKeys(Settings):
    model_config = ConfigDict(extra="allow")


def _hashable(value: Any) -> Hashable:
    """Plain values compare by content. Any other object, such as a layer or an array, is equal only to itself."""
    if isinstance(value, Mapping):
        return frozenset((key, _hashable(entry)) for key, entry in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return repr(value) if isinstance(value, str | int | float | Path | None) else id(value)
