"""The scenario: a system, the chains to compare, what to sweep and what to draw."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, PrivateAttr, model_validator

from csiloop.components import CODECS, UPSAMPLERS, PilotGrid
from csiloop.components.core.catalog import Method

from ..core.settings import AnyCase, Settings
from ..link.settings import SUBCARRIERS_PER_RB, LinkSettings
from ..signals.settings import System

KINDS = ("codec", "upsampler")

Name = Annotated[str, AnyCase]
# For each swept key its values, or for each named dimension its variants and the keys that they set.
Sweep = dict[str, Any]


class FeedbackSettings(Settings):
    subband_rb: int = Field(4, ge=1)
    """Resource blocks per subband, for precoder codecs and for GCS and SGCS. The last subband may be short."""
    subband_subcarriers: int | None = Field(None, ge=1)
    """The subband in subcarriers, for a band that is not made of resource blocks. It replaces `subband_rb`."""
    average: Annotated[Literal["covariance", "channel"], AnyCase] = "covariance"
    """What is averaged over a subband before its eigenvectors are taken: as in 3GPP, or as in the PCA paper."""
    reports: int | None = Field(None, ge=1)
    """Scores only each user's last so many reports. Left out, one report at every snapshot that allows it."""

    def subbands(self, grid: PilotGrid) -> tuple[np.ndarray, np.ndarray]:
        """The subband of each pilot and of each subcarrier. A last subband without a pilot joins its neighbour."""
        of_subcarrier = np.arange(grid.subcarriers) // (
            self.subband_subcarriers or SUBCARRIERS_PER_RB * self.subband_rb
        )
        of_pilot = of_subcarrier[list(grid.downlink)]
        return of_pilot, np.minimum(of_subcarrier, of_pilot[-1])


class MethodSettings(Settings):
    """A codec or an upsampler. Its other keys are the method's options."""

    model_config = ConfigDict(extra="allow")

    name: Any
    """A built-in name or `module:Class`. From Python, also a class, a function or a ready layer."""
    checkpoint: str | Path | None = None
    """A checkpoint file, or the name of a shipped one. Left out, the first shipped one that fits."""

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}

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

    def __repr__(self) -> str:
        """Equal only for equal methods, so that it can key a cache."""
        identity = self.name if isinstance(self.name, str) else id(self.name)
        return repr((identity, self.checkpoint, sorted(self.options.items())))


def built_in(kind: str, name: Any) -> Method | None:
    """The catalogue's entry for a "codec" or "upsampler", if it has one."""
    return (CODECS if kind == "codec" else UPSAMPLERS).get(name.lower()) if isinstance(name, str) else None


class Methods(Settings):
    codec: MethodSettings | None = None
    """What the UE reports with: a name, or a table of `name`, `checkpoint` and options. Left out, `perfect`."""
    upsampler: MethodSettings | None = None
    """What fills in the band, given like `codec`. Left out, each subcarrier takes its nearest pilot."""
    genie: bool = False
    """The gNB is given the true channel, with no pilots and no feedback: an upper bound."""

    @property
    def methods(self) -> dict[str, MethodSettings]:
        """Those that are there, by kind."""
        return {kind: method for kind in KINDS if (method := getattr(self, kind))}

    @property
    def checkpoints(self) -> list[str | Path]:
        """Those that are named, and those that ready layers were made from."""
        sources = (method.checkpoint or getattr(method.name, "checkpoint", None) for method in self.methods.values())
        return [source for source in sources if isinstance(source, str | Path)]


class ChainSettings(Methods):
    name: str = Field(min_length=1)
    """The chain's name in tables and figures. Left out, its methods' names."""
    metrics: tuple[Name, ...] | None = Field(None, min_length=1)
    """Replaces the scenario's `metrics`."""
    sweep: Sweep = Field({})
    """Like the scenario's `sweep`, for this chain alone. Against `x = "bits"` its points make one curve."""
    channel: dict[str, Any] = Field({})
    carrier: dict[str, Any] = Field({})
    gnb: dict[str, Any] = Field({})
    ue: dict[str, Any] = Field({})
    csi_rs: dict[str, Any] = Field({})
    srs: dict[str, Any] = Field({})
    ssb: dict[str, Any] = Field({})
    feedback: dict[str, Any] = Field({})
    link: dict[str, Any] = Field({})


class FigureSettings(Settings):
    name: str = Field(pattern=r"^\w[\w .+-]*$", max_length=100)
    """The name of its files. Left out, its metric or its kind."""
    kind: Annotated[Literal["lines", "bars", "beam-delay"], AnyCase] = "lines"
    """Curves, grouped bars, or pictures of one user's power by beam and delay."""
    title: str = ""
    """Printed above the panels."""
    metric: tuple[Name, ...] = ()
    """The metric on the y axis, or a list of them."""
    x: tuple[Name, ...] = ()
    """A swept key, `bits`, `group`, `chain`, `metric`, a metric's own axis, or another metric. Left out, the first
    swept key for lines, and `group` for bars. A list gives a column of panels for each."""
    series: Name = "chain"
    """What tells the curves or bars apart."""
    columns: Name | None = None
    """What tells panels apart from left to right. Swept keys that are placed nowhere take this place, then `rows`."""
    rows: Name | None = None
    """What tells panels apart from top to bottom."""
    where: dict[str, tuple[Any, ...]] = Field({})
    """Keeps only these values of `chain`, `group` or a swept key. `group` is `all` unless it is placed or given."""
    relative: bool = False
    """Draws the paired difference from `baseline`: in dB for a metric in dB, and otherwise in per cent."""
    log_x: bool = False
    """A logarithmic x axis."""
    log_y: bool = False
    """A logarithmic y axis."""
    x_label: str | None = None
    """Replaces the x axis's label."""
    y_label: str | None = None
    """Replaces the y axis's label."""
    y_range: tuple[float, float] | None = None
    """The y axis's limits."""
    taps: int = Field(128, ge=2)
    """Beam-delay: how many delay taps to show."""
    passband: bool = False
    """Beam-delay: also shows the filter of each upsampler that has one."""

    @model_validator(mode="after")
    def _has_a_metric(self) -> Self:
        if self.kind != "beam-delay" and not self.metric:
            raise ValueError(f"a figure of {self.kind} needs a metric")
        if len(self.x) > 1 and self.columns:
            raise ValueError("a list for x takes the place of columns")
        return self


class Cell(System):
    """A system with its feedback and its downlink."""

    feedback: FeedbackSettings = FeedbackSettings()
    link: LinkSettings = LinkSettings()


class Setup(Methods, Cell):
    """One chain at one point of the sweep, with every key resolved."""

    # The subbands of the truth, which a chain's own `feedback` does not change.
    scoring: FeedbackSettings = FeedbackSettings()

    @property
    def scored_slots(self) -> range:
        return self.report_slots[-(self.feedback.reports or 0) :]

    def key(self, *tables: str) -> str:
        """Equal for two setups when the named tables are."""
        return repr([getattr(self, table) for table in tables])


class Scenario(Cell):
    title: str = ""
    """The heading of the report."""
    description: str = ""
    """A paragraph under the heading."""
    metrics: tuple[Name, ...] | None = Field(None, min_length=1)
    """What to score. Left out, NMSE and its split, GCS, SGCS and spectral efficiency, where they apply."""
    baseline: str | None = None
    """The chain from which the others' paired differences are taken."""
    skip_misfits: bool = False
    """Skips a chain that cannot run, with its reason, where it would be refused. On for a built-in scenario that is
    given a channel file."""
    block_users: int | None = Field(None, ge=1)
    """Users simulated and saved at a time. It changes memory and speed, not results. Left out, up to 128."""
    sweep: Sweep = Field({})
    """Lists of values for dotted keys, and named variants. Every combination is run."""
    chain: tuple[ChainSettings, ...] = ()
    """The chains to compare."""
    figure: tuple[FigureSettings, ...] = ()
    """What to draw. Left out, one figure for each main metric."""

    # The built-in name or the file that it was read from, and the keys changed since.
    _source: str | Path = PrivateAttr("study")
    _changes: dict[str, Any] = PrivateAttr({})

    @property
    def name(self) -> str:
        return Path(self._source).stem

    @property
    def folder(self) -> Path:
        """Where relative paths and import paths are looked up first."""
        return Path(self._source).parent.resolve()

    def with_chain(self, name: str, **keys: Any) -> "Scenario":
        """A copy with one more chain. `keys` are a chain's, and its methods may be classes or ready layers."""
        from .loading import load_scenario

        chains = [chain.model_dump(exclude_unset=True) for chain in self.chain]
        return load_scenario(self, {"chain": [*chains, {"name": name, **keys}]})
