"""Which figures a scenario draws: its own, checked against what it runs, or else the defaults."""

from typing import Any

from csiloop.components.core.errors import CsiloopError, unknown_name

from ..channels.base import CLASS_NAMES
from ..core.documents import Document
from ..scores.catalog import METRICS, NMSE_SPLIT, metric_named, per_user_name
from .metric_names import scored_metrics
from .schema import FigureSettings, ScenarioTables
from .sweeps import swept

GROUPS = ("all", *CLASS_NAMES)
_TAKEN_NAMES = ("results", "differences")
# A beam-delay figure also writes NAME.csv.
_TAKEN_TABLES = ("users", "medians")


def figures_of(scenario: ScenarioTables) -> tuple[FigureSettings, ...]:
    if scenario.figure:
        return scenario.figure
    metrics = scored_metrics(scenario)
    main = [name for name in metrics if name not in (*NMSE_SPLIT, "gcs")] or metrics
    has_curves = any(chain.sweep for chain in scenario.chain) or any(
        not isinstance(values, dict) and len(values) > 1 for values in scenario.sweep.values()
    )
    return tuple(
        FigureSettings(name=name, metric=(name,), kind="lines" if has_curves or metric_named(name).axis else "bars")
        for name in main
    )


def fit_figures(scenario: ScenarioTables, strict: bool) -> list[Document]:
    """The figures without what they name and the scenario lacks, which `strict` refuses instead."""
    names = [figure.name.lower() for figure in scenario.figure]
    fitted = []
    for figure in scenario.figure:
        taken = _TAKEN_NAMES + _TAKEN_TABLES * (figure.kind == "beam-delay")
        if names.count(figure.name.lower()) > 1 or figure.name.lower() in taken:
            raise CsiloopError(f"the figure name {figure.name!r} is taken; give each figure a name of its own")
        problems: list[CsiloopError] = []
        if (document := _fit(scenario, figure, problems)) is not None:
            fitted.append(document)
        if strict and problems:
            raise CsiloopError(f"figure {figure.name!r}: {problems[0]}")
    return fitted


def _fit(scenario: ScenarioTables, figure: FigureSettings, problems: list[CsiloopError]) -> Document | None:
    def known(kind: str, wanted: tuple[Any, ...], choices: list[Any]) -> list[Any]:
        spelled = {_folded(choice): choice for choice in choices}
        problems.extend(
            unknown_name(kind, str(value), map(str, choices)) for value in wanted if _folded(value) not in spelled
        )
        return list(dict.fromkeys(spelled[_folded(value)] for value in wanted if _folded(value) in spelled))

    metrics = scored_metrics(scenario)
    if figure.kind == "cdf":
        metrics += map(per_user_name, metrics.copy())
    values = {"chain": [chain.name for chain in scenario.chain], "group": list(GROUPS)} | swept(scenario)
    dimensions = [*values, "metric", *filter(None, (metric_named(name).axis for name in metrics))]
    document = figure.model_dump(exclude_unset=True)
    for name in set(figure.metric) - set(metrics):
        unscored = CsiloopError(f"it draws {name}, which is not among the scenario's metrics")
        problems.append(unscored if per_user_name(name) in METRICS else unknown_name("metric", name, metrics))
    document["metric"] = [name for name in figure.metric if name in metrics]
    document["x"] = known("x", figure.x, [*dimensions, "bits", *metrics])
    if figure.x and not document["x"]:
        document |= {"kind": "bars", "x_label": None, "log_x": False}
    for place in ("series", "columns", "rows"):
        if document.get(place) and not known(place, (document[place],), dimensions):
            del document[place]
    document["where"] = {
        key: known(key, wanted, values[key])
        for key, wanted in figure.where.items()
        if known("key in where", (key,), list(values))
    }
    if figure.relative and scenario.baseline is None:
        problems.append(CsiloopError("relative needs the scenario to name a baseline"))
        return None
    return document if all(document["where"].values()) and (document["metric"] or not figure.metric) else None


def _folded(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value if isinstance(value, int | float) else str(value)
