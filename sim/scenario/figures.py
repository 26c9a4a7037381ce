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


def figures_of(scenario: ScenarioTables) -> tuple[FigureSettings, ...]:
    if scenario.figure:
        return scenario.figure
    metrics = scored_metrics(scenario)
    main = [name for name in metrics if name not in (*NMSE_SPLIT, "gcs")] or metrics
    has_curves = any(chain.sweep for chain in scenario.chain) or any(
        not isinstance(values, dict) and len(values) > 1 for values in scenario.sweep.values()
    )
    kinds: dict[str, Any] = {name: "lines" if has_curves or metric_named(name).axis else "bars" for name in main}
    # Its mean only repeats the cell's throughput.
    kinds |= {name: "cdf" for name in main if name == "user_throughput_mbps"}
    return tuple(FigureSettings(name=name, metric=(name,), kind=kind) for name, kind in kinds.items())


def fit_figures(scenario: ScenarioTables, strict: bool) -> list[Document]:
    """The figures without what they name and the scenario lacks, which `strict` refuses instead."""
    names = [figure.name.lower() for figure in scenario.figure]
    fitted = []
    for figure in scenario.figure:
        if names.count(figure.name.lower()) > 1 or figure.name.lower() in _TAKEN_NAMES:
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
        metrics = [per_user_name(name) for name in metrics]
        for name in figure.metric:
            if name != per_user_name(name) or metric_named(name).score.first_block_only:
                raise CsiloopError(f"figure {figure.name!r}: {name} has no value for each user, so it has no CDF")
    values = {"chain": [chain.name for chain in scenario.chain], "group": list(GROUPS)} | swept(scenario)
    axes = list(filter(None, (metric_named(name).axis for name in metrics)))
    dimensions = [*values, "metric", *axes]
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
        key: known(key, wanted, values.get(key, [value for value in wanted if isinstance(value, int)]))
        for key, wanted in figure.where.items()
        if known("key in where", (key,), [*values, *axes])
    }
    if figure.labels:
        named = [*dimensions, "bits", *metrics, *(value for labels in values.values() for value in labels)]
        named = [f"{name:g}" if isinstance(name, float) else str(name) for name in named]
        document["labels"] = {
            key: text for key, text in figure.labels.items() if known("name in labels", (key,), named)
        }
    if figure.relative and scenario.baseline is None:
        problems.append(CsiloopError("relative needs the scenario to name a baseline"))
        return None
    return document if all(document["where"].values()) and (document["metric"] or not figure.metric) else None


def _folded(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value if isinstance(value, int | float) else str(value)
