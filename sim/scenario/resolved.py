"""A scenario written out in full, as TOML."""

from typing import Any

import numpy as np
import tomli_w

from ..loop.settings import MethodSettings
from .figures import figures_of
from .schema import ScenarioTables


def resolved_toml(scenario: ScenarioTables) -> str:
    """The scenario with every default filled in. It runs as it stands, and automatic names stay automatic."""
    document = scenario.model_dump(exclude={"chain", "figure"})
    document["chain"] = [chain.model_dump(exclude_defaults=True, exclude_unset=True) for chain in scenario.chain]
    document["figure"] = [figure.model_dump(exclude_defaults=True) for figure in figures_of(scenario)]
    return tomli_w.dumps(plain_values(document))


def plain_values(value: Any, infinity: Any = np.inf) -> Any:
    """The value in the types that TOML can hold. JSON has no infinity, so it needs a stand-in."""
    if isinstance(value, dict):
        return {key: plain_values(entry, infinity) for key, entry in value.items() if entry is not None}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain_values(entry, infinity) for entry in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | int | float):
        return infinity if value == np.inf else value
    return MethodSettings(name=value).label if callable(value) else str(value)
