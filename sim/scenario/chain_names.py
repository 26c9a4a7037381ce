"""Keeps the automatic name of a chain true to its methods, when `--set` or a sweep replaces them."""

from collections.abc import Collection
from typing import Any

from ..core.documents import Document
from ..loop.settings import KINDS
from .normalizing import AutomaticName, automatic_name, method_title
from .overrides import change_chain, changed
from .sweeps import choices

_METHOD_KEYS = (*KINDS, *(f"{kind}.name" for kind in KINDS))


def follow_methods(document: Document, keep: Collection[str] = ()) -> Document:
    """A tidy document with its automatic names up to date, and with whatever refers to them.

    The top-level keys in `keep` already use the new names. Chains that have become identical are merged.
    """
    before = document.get("chain", [])
    names = [automatic_name(chain) if _is_automatic(chain) else chain["name"] for chain in before]
    pairs = list(zip(before, names, strict=True))
    prefixes = {f"chain.{old['name']}.".lower(): f"chain.{new}.".lower() for old, new in pairs if new != old["name"]}
    document = document | {key: _rekeyed(document[key], prefixes) for key in {"sweep", "figure"} & document.keys()}
    chains = [chain | {"name": name} for chain, name in pairs]

    labels: dict[str, str] = {}
    for index, (old, new) in enumerate(pairs):
        if _is_automatic(old):
            new.label = _label(chains, index, document.get("sweep", {}))
            labels |= dict.fromkeys((old["name"].lower(), old["name"].label.lower()), new.label)
    renamed = [index for index, (old, new) in enumerate(pairs) if new != old["name"]]
    for index in reversed(renamed):
        if [repr(chain) for chain in chains].count(repr(chains[index])) > 1:
            del chains[index]

    def relabelled(name: Any) -> Any:
        return labels.get(str(name).lower(), name)

    updates: Document = {"chain": chains}
    if "baseline" in document:
        updates["baseline"] = relabelled(document["baseline"])
    if "figure" in document:
        updates["figure"] = [
            figure | {"where": figure["where"] | {"chain": list(map(relabelled, figure["where"]["chain"]))}}
            if "chain" in figure.get("where", {})
            else figure
            for figure in document["figure"]
        ]
    return document | {key: value for key, value in updates.items() if key == "chain" or key not in keep}


def _is_automatic(chain: Document) -> bool:
    return isinstance(chain["name"], AutomaticName)


def _label(chains: list[Document], index: int, sweep: Document) -> str:
    """A chain's name in the results. Where a sweep replaces a method, it lists them all: `pca-ad + linear/lmmse`."""
    chain = chains[index]
    dimensions = [
        [changed({"chain": chains}, _of_methods(keys))["chain"][index] for keys in choices(key, entry).values()]
        for key, entry in sweep.items()
    ] + [
        [_with_keys(chain, _of_methods(keys)) for keys in choices(key, entry).values()]
        for key, entry in chain.get("sweep", {}).items()
    ]
    parts = []
    for kind in [kind for kind in KINDS if kind in chain] or ([] if chain.get("genie") else ["codec"]):
        own = method_title(kind, chain)
        titles = [[method_title(kind, variant) for variant in variants] for variants in dimensions]
        swept = [title for dimension in titles if set(dimension) != {own} for title in dimension]
        parts.append("/".join(dict.fromkeys(swept)) or own)
    return " + ".join(parts) or chain["name"]


def _of_methods(keys: Document) -> Document:
    return {key: value for key, value in keys.items() if f".{key}".endswith(tuple(f".{end}" for end in _METHOD_KEYS))}


def _with_keys(chain: Document, keys: Document) -> Document:
    for key, value in keys.items():
        chain = change_chain(chain, key, value)
    return chain


def _rekeyed(node: Any, prefixes: dict[str, str]) -> Any:
    """A copy in which every dotted key that starts with one of `prefixes` starts with its replacement."""
    if isinstance(node, dict):
        return {_rekeyed(key, prefixes): _rekeyed(value, prefixes) for key, value in node.items()}
    if isinstance(node, list):
        return [_rekeyed(entry, prefixes) for entry in node]
    old = next((old for old in prefixes if isinstance(node, str) and node.lower().startswith(old)), None)
    return node if old is None else prefixes[old] + node[len(old) :]
