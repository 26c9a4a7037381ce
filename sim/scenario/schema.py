"""The scenario: a system, the chains to compare, what to sweep and what to draw."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from ..core.settings import AnyCase, Settings
from ..loop.settings import Methods
from ..scores.setup import Cell

Name = Annotated[str, AnyCase]


def _metric_entry(entry: Any) -> Any:
    """A built-in name in lower case. An import path keeps its case."""
    if not (isinstance(entry, str) or callable(entry)):
        raise ValueError(f"a metric is a name, module:function or a function, not {entry!r}")
    return entry.lower() if isinstance(entry, str) and ":" not in entry else entry


MetricEntry = Annotated[Any, BeforeValidator(_metric_entry)]
# For each swept key its values, or for each named dimension its variants and the keys that they set.
Sweep = dict[str, Any]


class ChainSettings(Methods):
    name: str = Field(min_length=1)
    """The chain's name in tables and figures. Left out, its methods' names, which follow `--set` and sweeps."""
    metrics: tuple[MetricEntry, ...] | None = Field(None, min_length=1)
    """Replaces the scenario's `metrics`."""
    sweep: Sweep = Field({})
    """Like the scenario's `sweep`, for this chain alone. Against `x = "bits"` its points make one curve."""
    channel: dict[str, Any] = Field({})
    carrier: dict[str, Any] = Field({})
    gnb: dict[str, Any] = Field({})
    ue: dict[str, Any] = Field({})
    layout: dict[str, Any] = Field({})
    csi_rs: dict[str, Any] = Field({})
    srs: dict[str, Any] = Field({})
    ssb: dict[str, Any] = Field({})
    feedback: dict[str, Any] = Field({})
    link: dict[str, Any] = Field({})


class FigureSettings(Settings):
    name: str = Field(pattern=r"^\w[\w .+-]*$", max_length=100)
    """The name of its files. Left out, its metric or its kind."""
    kind: Annotated[Literal["lines", "bars", "cdf", "beam-delay"], AnyCase] = "lines"
    """Curves, grouped bars, the distribution over users, or pictures of one user's power by beam and delay."""
    width: Annotated[Literal["single", "double"] | None, AnyCase] = None
    """A paper's column, 3.5 in, or its page, 7.16 in. Left out, a column for one column of panels with few bars."""
    title: str = ""
    """Printed above the panels."""
    metric: tuple[Name, ...] = ()
    """The metric on the y axis, or on a CDF's x axis; or a list of them."""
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
    """Keeps only these values of `chain`, `group`, a swept key or a metric's axis. `group` is `all` unless it is
    placed or given."""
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
    labels: dict[str, str] = Field({})
    """Other names for chains, metrics, swept keys and their values, in this figure."""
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
        places = (self.series, self.columns, self.rows, *self.where)
        if self.kind == "cdf" and (self.x or self.relative or "group" in places):
            raise ValueError("a CDF shows its metric for all users, so it takes no x, relative or group")
        if len(self.x) > 1 and self.columns:
            raise ValueError("a list for x takes the place of columns")
        return self


class ScenarioTables(Cell):
    title: str = ""
    """The heading of the report."""
    description: str = ""
    """A paragraph under the heading."""
    metrics: tuple[MetricEntry, ...] | None = Field(None, min_length=1)
    """What to score: names, or [functions of your own](your-models.md#metrics). Left out, NMSE and its split, GCS, SGCS
    and spectral efficiency, where they apply."""
    baseline: str | None = None
    """The chain from which the others' paired differences are taken: at equal bits, if its codec is swept."""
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
