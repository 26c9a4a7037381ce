"""The recipe that trains a method for a scenario: the scenario's system, at the shipped recipe's pace."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from csiloop.components import CsiloopError
from csiloop.components.factory import import_path, method_name

from ..core.documents import Document, read_toml, with_key
from ..core.runtime import load_keras
from ..scenario.loading import ScenarioSource, find_scenario, load_scenario
from ..scenario.normalizing import KINDS, tidy_scenario
from ..scenario.overrides import changed, dotted
from ..scenario.schema import Cell, Scenario
from ..scenario.sweeps import Case, expand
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
    file = {"channel.file": for_system.pop("channel.file")} if "channel.file" in for_system else {}
    scenario = load_scenario(source, _without_checkpoints(source) | file)
    scenario = load_scenario(scenario, {key: others[key] for key in others if key not in for_system | file})

    name = method_name(method)
    uses = [
        (case, kind)
        for case in expand(scenario)[0]
        for kind in KINDS
        if getattr(case.setup, kind) and method_name(getattr(case.setup, kind).label) == name
    ]
    cell: Cell = scenario
    document = _shipped_pace(import_path(method))
    shipped_options, checkpoint_key = document.pop("options", {}), None
    if uses:
        case, kind = min(uses, key=lambda use: _distance(use[0], use[1], for_recipe | for_system))
        cell, checkpoint_key = case.setup, f"chain.{case.chain}.{kind}.checkpoint"
        document["options"] = getattr(case.setup, kind).options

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
    recipe = load_recipe(document, for_recipe)
    as_shipped = recipe.model_copy(update={"options": shipped_options | recipe.options})
    return Plan(
        as_shipped if shipped_options and _builds(as_shipped) else recipe, f"{name}-{scenario.name}", checkpoint_key
    )


def _without_checkpoints(source: ScenarioSource) -> Document:
    """The change that drops the chains' checkpoints, since a scenario may name one that is still to be trained."""
    if isinstance(source, Scenario):
        return {}
    document = tidy_scenario(dict(source) if isinstance(source, Mapping) else read_toml(find_scenario(source)))
    chains = document.get("chain")
    if not isinstance(chains, list) or not all(isinstance(chain, dict) for chain in chains):
        return {}
    for kind in KINDS:
        chains = [with_key(chain, f"{kind}.checkpoint", None) if kind in chain else chain for chain in chains]
    return {"chain": chains}


def _builds(recipe: Recipe) -> bool:
    """The shipped size may be too large for a small system; the constructor's defaults then serve."""
    load_keras()
    from .layers import make_layers

    try:
        make_layers(recipe.model_copy(update={"start_from": None}))
    except CsiloopError:
        return False
    return True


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
