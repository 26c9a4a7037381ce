"""Brings a scenario document, as people write it, to the one form that the schema takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.catalog import built_in

from ..core.documents import Document, flatten, with_key
from ..loop.settings import KINDS
from ..scores.setup import Cell
from .metric_names import metric_name


class AutomaticName(str):
    """The name of a chain that was given none. Keys address the chain by it, and the results show its `label`."""

    def __init__(self, name: str) -> None:
        self.label = name


def automatic_name(chain: Document) -> AutomaticName:
    titles = [method_title(kind, chain) for kind in KINDS if kind in chain]
    return AutomaticName(" + ".join(titles) or ("genie" if chain.get("genie") else "perfect"))


def method_title(kind: str, chain: Document) -> str:
    """The short name of a tidy chain's "predictor", "codec" or "upsampler"."""
    name = chain.get(kind, {}).get("name", "perfect" if kind == "codec" else "none")
    return name.rpartition(":")[2] if isinstance(name, str) else getattr(name, "__name__", type(name).__name__)


def chain_label(chain: Document) -> Any:
    """A tidy chain's name in the results."""
    return getattr(chain["name"], "label", chain["name"])


def tidy_scenario(document: Mapping[str, Any]) -> Document:
    """Keys in lower case, methods as tables, sweeps flat, and every chain and figure named.

    What has the wrong type is left alone, for the schema to refuse.
    """
    tidy = _tidy_table(document)
    for key, tidy_entry in (("chain", _tidy_chain), ("figure", _tidy_figure)):
        entries = [tidy[key]] if isinstance(tidy.get(key), Mapping) else tidy.get(key)
        if isinstance(entries, list | tuple):
            tidy[key] = [tidy_entry(entry) if isinstance(entry, Mapping) else entry for entry in entries]
    return tidy


def tidy_method(kind: str, method: Any) -> Document:
    """A method as a table. A user's own keeps the letter case of its name and options."""
    table = dict(method) if isinstance(method, Mapping) else {"name": method}
    lower = _lower_keys(table)
    if built_in(kind, lower.get("name")):
        return lower | {"name": lower["name"].lower()}
    return {key.lower() if key.lower() in ("name", "checkpoint") else key: value for key, value in table.items()}


def tidy_sweep(sweep: Mapping[str, Any]) -> Document:
    """{dotted key: values} and {dimension: {variant: {dotted key: value}}}, however the tables were nested."""
    tidy: Document = {}
    for key, entry in _lower_keys(sweep).items():
        if not isinstance(entry, Mapping):
            tidy[key] = entry.tolist() if isinstance(entry, np.ndarray) else entry
        elif key != "chain" and all(isinstance(variant, Mapping) for variant in entry.values()):
            tidy[key] = {label: _lower_keys(flatten(variant)) for label, variant in entry.items()}
        else:
            tidy |= _lower_keys(flatten(entry, f"{key}."))
    return tidy


def _lower_keys(table: Mapping[str, Any]) -> Document:
    lower: Document = {}
    for key, value in table.items():
        if key.lower() in lower:
            raise CsiloopError(f"{key.lower()} is given twice, in different letter case")
        lower[key.lower()] = value
    return lower


def _tidy_table(table: Mapping[str, Any]) -> Document:
    """What scenarios and chains share."""
    tidy: Document = {}
    for key, value in _lower_keys(table).items():
        if key in KINDS and value is not None:
            value = tidy_method(key, value)
        elif key in Cell.model_fields and isinstance(value, Mapping):
            value = _lower_keys(value)
        elif key == "metrics" and (isinstance(value, str) or callable(value)):
            value = [value]
        tidy = with_key(tidy, key, value)
    if isinstance(tidy.get("sweep"), Mapping):
        tidy["sweep"] = tidy_sweep(tidy["sweep"])
    return tidy


def _tidy_chain(chain: Mapping[str, Any]) -> Document:
    tidy = _tidy_table(chain)
    return {"name": automatic_name(tidy)} | tidy


def _tidy_figure(figure: Mapping[str, Any]) -> Document:
    tidy = _lower_keys(figure)
    tidy |= {key: list(map(_by_name, _listed(tidy[key]))) for key in ("metric", "x") if key in tidy}
    if isinstance(tidy.get("where"), Mapping):
        tidy["where"] = {key: _listed(values) for key, values in _lower_keys(flatten(tidy["where"])).items()}
    if isinstance(tidy.get("labels"), Mapping):
        tidy["labels"] = _lower_keys(flatten(tidy["labels"]))
    return {"name": str(next(iter(tidy.get("metric", ())), tidy.get("kind", "figure"))).lower()} | tidy


def _by_name(entry: Any) -> Any:
    """A figure may give a metric of the user's own as `metrics` does. A swept key can hold a colon too."""
    return entry if str(entry).lower().startswith("chain.") else metric_name(entry)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
