"""The recipe that trains a method for a scenario: the scenario's system, with the shipped recipe's optimiser."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from csiloop.components import CODECS, UPSAMPLERS, CsiloopError
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.factory import import_path, method_name

from ..core.documents import Document, read_toml, with_key
from ..core.runtime import load_keras
from ..loop.building import PERFECT
from ..loop.settings import KINDS, MethodSettings
from ..scenario.channel_file import locate
from ..scenario.expansion import ChainPoint, expand
from ..scenario.loading import Scenario, ScenarioSource, find_scenario, load_scenario
from ..scenario.normalizing import tidy_scenario
from ..scenario.overrides import changed, dotted
from ..scores.setup import Cell
from .recipe import DEFAULT_USERS, Recipe, load_recipe, recipe_path, shipped_recipes
from .users import file_split

# What a shipped recipe says about its network and its optimiser, as opposed to its data.
_NETWORK_AND_OPTIMISER = (
    "options",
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
# A joint training starts from trained weights where it can, so its steps are few and short.
_JOINT = {"joint": True, "steps": 1000, "batch": 4, "learning_rate": 0.001}


class ScenarioRecipe(NamedTuple):
    """`checkpoint_keys` are the scenario's keys that take the checkpoints, if one of its chains has the methods."""

    recipe: Recipe
    name: str
    checkpoint_keys: list[str]


def recipe_for_scenario(wanted: Any, source: ScenarioSource, overrides: Mapping[str, Any]) -> ScenarioRecipe:
    """`wanted` is a method, or for a joint training a chain's name or "codec + upsampler".

    `overrides` may hold the keys of a recipe and of a scenario, and picks among the chains that use the methods.
    """
    for_recipe = {key: value for key, value in overrides.items() if key.partition(".")[0] in _RECIPE_KEYS}
    others = dotted({key: value for key, value in overrides.items() if key not in for_recipe})
    for_system = {key: value for key, value in others.items() if key.partition(".")[0] in Cell.model_fields}
    file = {"channel.file": for_system.pop("channel.file")} if "channel.file" in for_system else {}
    scenario = load_scenario(source, _without_missing_checkpoints(source) | file)
    scenario = load_scenario(scenario, {key: others[key] for key in others if key not in for_system | file})

    methods, points = _methods_and_points(wanted, expand(scenario)[0])
    *codec, method = methods
    cell: Cell = scenario
    document, checkpoint_keys = _shipped_settings(import_path(method)), []
    shipped_options = document.pop("options", {})
    is_joint = bool(codec) and for_recipe.get("joint", True)
    if is_joint:
        # The codec decides whether beams may be shifted, since it may rely on where the users are.
        shift = _shipped_settings(import_path(*codec)).get("angle_shift", True)
        document, shipped_options = _JOINT | {"angle_shift": shift}, {}
    if codec:
        document["codec"] = {"name": codec[0]}
    if points:
        point = min(points, key=lambda point: _distance(point, method, for_recipe | for_system))
        used = dict(_uses(point, name) for name in methods)
        trained = list(used)[0 if is_joint else -1 :]
        cell, checkpoint_keys = point.setup, [f"chain.{point.chain}.{kind}.checkpoint" for kind in trained]
        document["options"] = used[trained[-1]].options
        if codec:
            document["codec"] = dict(used["codec"]) | document["codec"]
        if is_joint and used["upsampler"].checkpoint:
            document["start_from"] = str(used["upsampler"].checkpoint)

    tables = changed(cell.model_dump(include=set(Cell.model_fields), exclude_unset=True), for_system)
    document |= {"method": method, "rank": tables.pop("link", {}).get("rank", 1)} | tables
    document["channel"] = {key: value for key, value in tables.get("channel", {}).items() if key != "users"}
    recipe = load_recipe(document)
    if recipe.channel.file is None:
        # One report's worth of snapshots is enough; the rest would only fill the memory.
        document["channel"]["slots"] = recipe.report_snapshots.start + 1
        document["training_users"] = max(DEFAULT_USERS, recipe.kept_examples or 0)
    elif recipe.kept_examples:
        most = _EXAMPLES_PER_STORED_USER * len(file_split(recipe.channel.users)["train"])
        document["kept_examples"] = min(recipe.kept_examples, most)
    recipe = load_recipe(document, for_recipe)
    as_shipped = recipe.model_copy(update={"options": shipped_options | recipe.options})
    recipe = as_shipped if shipped_options and _builds(as_shipped) else recipe
    return ScenarioRecipe(recipe, f"{'+'.join(map(method_name, methods))}-{scenario.name}", checkpoint_keys)


def _methods_and_points(wanted: Any, points: list[ChainPoint]) -> tuple[list[Any], list[ChainPoint]]:
    """The one or two methods to train, with the codec first, and the points of the chains that have them."""
    methods = [wanted]
    if isinstance(wanted, str) and wanted.lower() not in CODECS | UPSAMPLERS:
        named = [point for point in points if point.chain.lower() == wanted.lower() and point.setup.upsampler]
        if named:
            setup = named[0].setup
            return [method.name for method in (setup.codec, setup.upsampler) if method and method != PERFECT], named
        methods = [name.strip() for name in wanted.split("+", 1)]
    return methods, [point for point in points if all(_uses(point, method) for method in methods)]


def _uses(point: ChainPoint, method: Any) -> Any:
    """The kind and the settings under which a chain has this method, or None."""
    uses: Iterable[tuple[str, MethodSettings]] = point.setup.methods.items()
    return next((use for use in uses if method_name(use[1].label) == method_name(method)), None)


def _without_missing_checkpoints(source: ScenarioSource) -> Document:
    """The change that drops the checkpoints which the chains name and which are still to be trained."""
    if isinstance(source, Scenario):
        return {}
    path = None if isinstance(source, Mapping) else find_scenario(source)
    chains = tidy_scenario(read_toml(path) if path else cast(Document, source)).get("chain")
    if not isinstance(chains, list) or not all(isinstance(chain, dict) for chain in chains):
        return {}
    for kind, (index, chain) in itertools.product(KINDS, enumerate(chains)):
        name = str(chain.get(kind, {}).get("checkpoint"))
        if kind in chain and not (name in shipped_recipes() or locate(name, path.parent if path else Path()).is_file()):
            chains[index] = with_key(chains[index], f"{kind}.checkpoint", None)
    return {"chain": chains}


def _builds(recipe: Recipe) -> bool:
    """Whether its layers can be built. The shipped size may be too large for a small system."""
    load_keras()
    from .models import make_models

    try:
        make_models(recipe.model_copy(update={"start_from": None}))
    except CsiloopError:
        return False
    return True


def _shipped_settings(method: str) -> Document:
    for name in shipped_recipes():
        document = read_toml(recipe_path(name))
        if document["method"] == method.lower():
            document = document.get("system", [{}])[0] | document
            return {key: document[key] for key in _NETWORK_AND_OPTIMISER if key in document} | {"steps": _steps(name)}
    return {}


def _steps(checkpoint: str) -> int:
    """The steps that a shipped checkpoint took, with those of its start. A recipe with a time budget names far more."""
    record = read_checkpoint(checkpoint, with_weights=False).training
    start = record["recipe"].get("start_from")
    return record["steps"] + (_steps(start) if start else 0)


def _distance(point: ChainPoint, method: Any, given: Mapping[str, Any]) -> int:
    """How many of the keys that single this point out are missing from `given`, or differ from it."""
    own = point.changes | {f"options.{key}": value for key, value in _uses(point, method)[1].options.items()}
    keys = [key for key in own.keys() | given.keys() if key.partition(".")[0] in {*Cell.model_fields, "options"}]
    return sum(own.get(key) != given.get(key) for key in keys) if keys and given.keys() & set(keys) else 0
