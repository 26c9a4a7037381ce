"""The names of a scenario's metrics. Nothing here imports a function of the user's own."""

import re
from typing import Any

from csiloop.components.core.errors import CsiloopError, unknown_name

from ..loop.settings import MethodSettings
from ..scores.catalog import DEFAULT_METRICS, METRICS, metric_named, per_user_name
from .schema import ScenarioTables

# The columns of results.csv, before those of the swept keys.
COLUMNS = ("chain", "group", "metric", "value", "ci_low", "ci_high", "samples", "bits")


def metric_name(entry: Any) -> str:
    """The name in the results of an entry of `metrics`. For a function, that is its own name in lower case."""
    path = MethodSettings(name=entry).label if callable(entry) else str(entry)
    return re.sub(r"\W", "", path.rpartition(":")[2]).lower() if ":" in path else path


def scored_metrics(scenario: ScenarioTables) -> list[str]:
    entries = (entry for chain in scenario.chain for entry in chain.metrics or scenario.metrics or DEFAULT_METRICS)
    return list(dict.fromkeys(map(metric_name, entries)))


def own_metrics(scenario: ScenarioTables) -> dict[str, MethodSettings]:
    """The user's own functions by name. Refuses a name that is unknown, or that would stand for two things."""
    entries = [*(scenario.metrics or ()), *(entry for chain in scenario.chain for entry in chain.metrics or ())]
    own: dict[str, MethodSettings] = {}
    for source in (MethodSettings(name=entry) for entry in entries if not isinstance(entry, str) or ":" in entry):
        name = metric_name(source.name)
        if not name:
            raise CsiloopError(f"the metric {source.label!r} should be module:function")
        is_taken = name in (*METRICS, *COLUMNS, *scenario.sweep) or per_user_name(name) != name
        if is_taken or own.setdefault(name, source) != source:
            raise CsiloopError(f"the metric {source.label} would be called {name!r}, which is taken; rename it")
    for name in map(metric_name, entries):
        if per_user_name(name) not in (*METRICS, *own):
            raise unknown_name("metric", name, (*METRICS, "user_throughput_p5_mbps", *own))
        if (metric := metric_named(name)).percentile and metric.score.first_block_only:
            raise CsiloopError(f"{per_user_name(name)} is the same for all users, so it has no percentile")
    return own
