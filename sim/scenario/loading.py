"""Finds a scenario, applies the user's changes, and refuses it at once if anything is wrong."""

from collections.abc import Collection, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from csiloop.components.core.errors import CsiloopError, unknown_name
from csiloop.components.factory import add_import_folder

from ..core.documents import Document, read_toml, validate
from ..scores.setup import Cell
from .chain_names import follow_methods
from .channel_file import locate, use_channel_file
from .expansion import expand
from .figures import fit_figures
from .mathtext import check_math
from .normalizing import AutomaticName, chain_label, tidy_scenario
from .overrides import OVERRULED_BY, changed, dotted
from .schema import ScenarioTables
from .sweeps import check_sweeps


class Scenario(ScenarioTables):
    """A study that has been checked. `load_scenario` makes one."""

    def with_chain(self, name: str, **keys: Any) -> "Scenario":
        """A copy with one more chain. `keys` are a chain's, and its methods may be classes or ready layers."""
        chains = [chain.model_dump(exclude_unset=True) for chain in self.chain]
        return load_scenario(self, {"chain": [*chains, {"name": name, **keys}]})


ScenarioSource = str | Path | Mapping[str, Any] | Scenario


def built_in_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(resources.files("csiloop.scenarios"))).glob("*.toml"))}


def find_scenario(name: str | Path) -> Path:
    """The file of that name, or else the built-in scenario."""
    path, built_in = Path(name).expanduser(), built_in_scenarios()
    if path.is_file():
        return path.resolve()
    if (stem := str(name).lower().removesuffix(".toml")) in built_in:
        return built_in[stem]
    if path.suffix or len(path.parts) > 1:
        raise CsiloopError(f"there is no scenario file {name}")
    raise unknown_name("scenario", str(name), built_in)


def load_scenario(source: ScenarioSource, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """A built-in scenario by name, a TOML file, the same as a dictionary, or a changed copy of a loaded one.

    `overrides` maps dotted keys to values, as `--set` does; None removes a key.
    """
    origin: str | Path = "study"
    earlier: Document = {}
    if isinstance(source, Scenario):
        document, origin, earlier = source.model_dump(exclude_unset=True), source._source, source._changes
    elif isinstance(source, Mapping):
        document = dict(source)
    else:
        origin = find_scenario(source)
        document = read_toml(origin)
        if built_in_scenarios().get(origin.stem) == origin:
            origin = origin.stem
    changes = dotted(overrides or {})
    if isinstance(file := changes.get("channel.file"), str | Path):
        changes["channel.file"] = locate(file, Path())
    document = checked_document(document)
    # Mistakes in the file's own figures are refused; those that the changes leave without data are dropped.
    fit_figures(outline(document), strict="figure" not in changes and bool(document.get("chain")))
    chains_before = _chain_names(document)
    document = use_channel_file(document, changes, Path(origin).parent)
    if file and origin in built_in_scenarios():
        document["skip_misfits"] = True
    document, keys = _with_variants_chosen(document, changes)
    document = checked_document(changed(_with_sweeps_pinned(document, keys), keys), changes)
    if "baseline" not in changes and str(document.get("baseline")).lower() in chains_before - _chain_names(document):
        document.pop("baseline", None)
    if document.get("figure") and document["chain"]:
        document["figure"] = fit_figures(outline(document), strict="figure" in changes)
    scenario = _validated(document)
    scenario._source, scenario._changes = origin, earlier | changes
    for figure in scenario.figure:
        check_math(figure)
    if isinstance(origin, Path):
        add_import_folder(origin.parent)
    expand(scenario)
    return scenario


def checked_document(document: Mapping[str, Any], changed_keys: Collection[str] = ()) -> Document:
    """The document in its tidy form, with sound sweeps and with automatic names that match their methods."""
    tidy = tidy_scenario(document)
    check_sweeps(outline(tidy))
    return follow_methods(tidy, keep=changed_keys)


def outline(document: Document) -> Scenario:
    """A tidy document's chains, sweeps, metrics and figures, without its system, which may need a file."""
    return _validated({key: value for key, value in document.items() if key not in Cell.model_fields})


def _validated(document: Document) -> Scenario:
    scenario = validate(Scenario, document)
    for settings, chain in zip(scenario.chain, document.get("chain", ()), strict=True):
        if isinstance(chain["name"], AutomaticName):
            # Marked as not given, the name is left out of copies of the scenario, and so stays automatic in them.
            vars(settings)["name"] = str(chain_label(chain))
            settings.model_fields_set.remove("name")
    return scenario


def _chain_names(document: Document) -> set[str]:
    return {chain_label(chain).lower() for chain in document["chain"]}


def _with_variants_chosen(document: Document, changes: Document) -> tuple[Document, Document]:
    """Cuts each named dimension that `changes` name to that one variant. Also returns the other changes."""
    sweep, others = dict(document.get("sweep", {})), dict(changes)
    for name, variants in sweep.items():
        if isinstance(variants, dict) and isinstance(changes.get(name), str | int | float):
            if (label := str(others.pop(name))) not in variants:
                raise unknown_name(f"variant of sweep.{name}", label, variants)
            sweep[name] = {label: variants[label]}
    return document | {"sweep": sweep}, others


def _with_sweeps_pinned(document: Document, changes: Document) -> Document:
    """A changed key that is swept is swept over its new value alone; the sweep would otherwise undo the change."""

    def pinned(sweep: Document) -> Document:
        kept = {name: entry for name, entry in sweep.items() if not changes.keys() & {"sweep", f"sweep.{name}"}}
        for name, entry in kept.items():
            for key in changes if isinstance(entry, dict) else ():
                if all(key in variant for variant in entry.values()):
                    raise CsiloopError(f"{key} is set by every variant of sweep.{name}; change it there")
        sweep = sweep | {key: [changes[key]] for key in sweep.keys() & changes.keys()}
        overruling = {OVERRULED_BY.get(key) for key in changes} - changes.keys()
        return {key: values for key, values in sweep.items() if values != [None] and key not in overruling}

    chains = [chain | {"sweep": pinned(chain.get("sweep", {}))} for chain in document.get("chain", [])]
    return document | {"sweep": pinned(document.get("sweep", {})), "chain": chains}
