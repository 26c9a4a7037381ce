"""The points of a sweep: every combination of its values and variants."""

import itertools
import json
import math
from typing import Any

from csiloop.components.core.errors import CsiloopError, unknown_name

from ..core.documents import Document
from ..loop.settings import KINDS
from ..scores.catalog import METRICS
from ..scores.setup import Cell
from .metric_names import COLUMNS
from .schema import ScenarioTables, Sweep

# Counting each chain at each point.
MOST_POINTS = 10_000
_SWEEPABLE = (*Cell.model_fields, *KINDS, "chain")


def check_sweeps(scenario: ScenarioTables) -> None:
    """Refuses a malformed sweep, and one with too many points before any of them is made."""
    own_points = sum(count_points(chain.sweep) for chain in scenario.chain)
    if (total := count_points(scenario.sweep) * max(1, own_points)) > MOST_POINTS:
        raise CsiloopError(
            f"the sweep has {total:,} points over all chains, and the limit is {MOST_POINTS:,}; split it into studies"
        )
    for sweep in (scenario.sweep, *(chain.sweep for chain in scenario.chain)):
        for key, entry in sweep.items():
            if key in COLUMNS or key in METRICS:
                raise CsiloopError(f"sweep.{key} would clash with a column or metric of the results; rename it")
            if len(choices(key, entry)) < len(entry):
                raise CsiloopError(f"sweep.{key} lists a value twice")
            for changed_key in {name for changes in choices(key, entry).values() for name in changes}:
                if (table := changed_key.partition(".")[0]) not in _SWEEPABLE:
                    raise unknown_name("table to sweep", table, _SWEEPABLE)


def count_points(sweep: Sweep) -> int:
    for key, entry in sweep.items():
        if not isinstance(entry, dict | list | tuple | range) or not entry:
            raise CsiloopError(f"sweep.{key} should be a list of values or a table of variants, not {entry!r}")
    return math.prod(map(len, sweep.values()))


def is_codec_setting(key: str) -> bool:
    """Whether a swept key moves a codec along its curve against bits, as `codec.bits` does."""
    is_codecs = key.startswith("codec.") or (key.startswith("chain.") and ".codec." in key)
    return is_codecs and not key.endswith((".name", ".checkpoint"))


def choices(key: str, entry: Any) -> dict[Any, Document]:
    """One dimension of a sweep: each value's or variant's label, and the keys that it sets."""
    return entry if isinstance(entry, dict) else {_label(value): {key: value} for value in entry}


def points(sweep: Sweep) -> list[tuple[Document, Document]]:
    """Every combination: the label of each swept key, and the keys that the combination sets."""
    combinations = itertools.product(*(choices(key, entry).items() for key, entry in sweep.items()))
    return [
        (
            {key: label for key, (label, _) in zip(sweep, chosen, strict=True)},
            {key: value for _, changes in chosen for key, value in changes.items()},
        )
        for chosen in combinations
    ]


def swept(scenario: ScenarioTables) -> dict[str, list[Any]]:
    """The labels of each key that the scenario or a chain sweeps."""
    labels: dict[str, dict[Any, Any]] = {}
    for sweep in (scenario.sweep, *(chain.sweep for chain in scenario.chain)):
        for key, entry in sweep.items():
            labels.setdefault(key, {}).update(choices(key, entry))
    return {key: list(values) for key, values in labels.items()}


def _label(value: Any) -> Any:
    """A swept value as one cell of the results."""
    return value if isinstance(value, int | float | str) else json.dumps(value, default=str).strip('"')
