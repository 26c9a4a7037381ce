"""The recipe that trains a method for a scenario: the scenario's system, at the shipped recipe's pace."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from csiloop.components.factory import import_path, method_name

from ..documents import Document, read_toml
from ..studies.cases import Case, expand
from ..studies.changes import changed, dotted
from ..studies.loading import ScenarioSource, load_scenario
from ..studies.settings import Cell
from ..studies.spelling import KINDS
from .recipe import DEFAULT_USERS, Recipe, load_recipe, recipe_path, shipped_recipes
from .users import file_split

# What a shipped recipe says about its network and its optimiser, as opposed to its data.
_PACE = (
    "options",
    "steps",
    "batch",
    "repeats",
    "learning_rate",
    "warmup_steps",
    "final_rate_fraction",
    "clip_norm",
    "weight_decay",
    "angle_shift",
    "kept_examples",
    "keep_prepared",
)
_RECIPE_KEYS = Recipe.model_fields.keys() - {*Cell.model_fields, *KINDS, "method", "system"}
_EXAMPLES_PER_STORED_USER = 4


class Plan(NamedTuple):
    """`checkpoint_key` is the scenario's key that takes the result, if one of its chains has the method."""

    recipe: Recipe
    name: str
    checkpoint_key: str | None = None


def plan_for_scenario(method: Any, source: ScenarioSource, overrides: Mapping[str, Any]) -> Plan:
    """`overrides` may hold the keys of a recipe and of a scenario, and picks among the chains that use the method."""
    for_recipe = {key: value for key, value in overrides.items() if key.partition(".")[0] in _RECIPE_KEYS}
    others = dotted({key: value for key, value in overrides.items() if key not in for_recipe})
    for_system = {key: value for key, value in others.items() if key.partition(".")[0] in Cell.model_fields}
    for_system.pop("channel.file", None)
    scenario = load_scenario(source, {key: value for key, value in others.items() if key not in for_system})

    name = method_name(method)
    uses = [
        (case, kind)
        for case in expand(scenario)[0]
        for kind in KINDS
        if getattr(case.setup, kind) and method_name(getattr(case.setup, kind).label) == name
    ]
    cell: Cell = scenario
    document = _shipped_pace(import_path(method))
    checkpoint_key = None
    if uses:
        case, kind = min(uses, key=lambda use: _distance(use[0], use[1], for_recipe | for_system))
        cell, checkpoint_key = case.setup, f"chain.{case.chain}.{kind}.checkpoint"
        document["options"] = document.get("options", {}) | getattr(case.setup, kind).options

    tables = changed(cell.model_dump(include=set(Cell.model_fields), exclude_unset=True), for_system)
    document |= {"method": method, "rank": tables.pop("link", {}).get("rank", 1)} | tables
    document["channel"] = {key: value for key, value in tables.get("channel", {}).items() if key != "users"}
    recipe = load_recipe(document)
    if recipe.channel.file is None:
        # One report's worth of snapshots is enough; the rest would only fill the memory.
        document["channel"]["slots"] = recipe.report_slots.start + 1
        document["training_users"] = max(DEFAULT_USERS, recipe.kept_examples or 0)
    elif recipe.kept_examples:
        most = _EXAMPLES_PER_STORED_USER * len(file_split(recipe.channel.users)["train"])
        document["kept_examples"] = min(recipe.kept_examples, most)
    return Plan(load_recipe(document, for_recipe), f"{name}-{scenario.name}", checkpoint_key)


def _shipped_pace(method: str) -> Document:
    for name in shipped_recipes():
        document = read_toml(recipe_path(name))
        if document["method"] == method.lower():
            document = document.get("system", [{}])[0] | document
            return {key: document[key] for key in _PACE if key in document}
    return {}


def _distance(case: Case, kind: str, given: Mapping[str, Any]) -> int:
    """How many of the keys that single this case out are missing from `given`, or differ from it."""
    own = case.changes | {f"options.{key}": value for key, value in getattr(case.setup, kind).options.items()}
    keys = [key for key in own.keys() | given.keys() if key.partition(".")[0] in {*Cell.model_fields, "options"}]
    return sum(own.get(key) != given.get(key) for key in keys) if keys and given.keys() & set(keys) else 0
