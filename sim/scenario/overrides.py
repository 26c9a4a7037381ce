"""Applies dotted keys, from `--set`, a sweep or a chain, to a tidy scenario document."""

from collections.abc import Mapping
from typing import Any

from csiloop.components.core.catalog import built_in
from csiloop.components.core.errors import CsiloopError, unknown_name

from ..channels.settings import unread_keys
from ..core.documents import Document, flatten, with_key
from ..loop.settings import KINDS
from ..scores.setup import Cell
from .normalizing import automatic_name, chain_label, tidy_method, tidy_scenario, tidy_sweep

# Setting a key on the left drops an inherited one on the right, which would otherwise overrule it unnoticed.
OVERRULED_BY = {
    "csi_rs.density": "csi_rs.step",
    "carrier.resource_blocks": "carrier.subcarriers",
    "feedback.subband_rb": "feedback.subband_subcarriers",
}


def dotted(changes: Mapping[str, Any]) -> Document:
    """Changes with lower-case keys, and with the system's tables spelled out key by key."""
    flat: Document = {}
    for key, value in changes.items():
        is_table = key.lower() in Cell.model_fields and isinstance(value, Mapping)
        flat |= flatten(value, f"{key}.") if is_table else {key: value}
    return {key.lower(): value for key, value in flat.items()}


def changed(document: Document, changes: Mapping[str, Any]) -> Document:
    """A copy with the changes made. A key such as `codec.bits` reaches every chain that it can apply to."""
    for key in changes.keys() & OVERRULED_BY.keys():
        document = with_key(document, OVERRULED_BY[key], None)
    if "channel.model" in changes:
        document = with_key(document, "channel", dict.fromkeys(unread_keys(changes["channel.model"] or "uma")))
    # A method is chosen before its options are set.
    for key, value in sorted(changes.items(), key=lambda change: not change[0].endswith((*KINDS, ".name"))):
        head, _, rest = key.partition(".")
        if head in KINDS:
            document = document | {"chain": _change_methods(document.get("chain", []), key, value)}
        elif head == "chain" and rest:
            document = document | {"chain": _change_named_chain(document.get("chain", []), rest, value)}
        elif head == "sweep":
            document = _change_sweep(document, rest, value)
        elif head in ("chain", "figure"):
            document = document | tidy_scenario({key: value or []})
        else:
            document = with_key(document, key, value)
    return document


def change_chain(chain: Document, key: str, value: Any) -> Document:
    """One chain with one of its own keys changed."""
    head, _, rest = key.partition(".")
    if head == "sweep":
        return _change_sweep(chain, rest, value)
    if key == "name" and value is None:
        return chain | {"name": automatic_name(chain)}
    if head in KINDS and rest in ("", "name") and value is not None:
        return chain | {head: tidy_method(head, value)}
    if head in KINDS:
        spelled = next((option for option in chain.get(head, {}) if option.lower() == rest), rest)
        key = f"{head}.{spelled}".rstrip(".")
    return with_key(chain, key, value)


def _change_sweep(table: Document, key: str, value: Any) -> Document:
    if not key:
        return table | {"sweep": tidy_sweep(value) if isinstance(value, Mapping) else value or {}}
    sweep = table.get("sweep", {}) | tidy_sweep({key: value})
    return table | {"sweep": {name: values for name, values in sweep.items() if values is not None}}


def _change_methods(chains: list[Document], key: str, value: Any) -> list[Document]:
    kind, _, option = key.partition(".")
    if option in ("", "name"):
        return [chain if chain.get("genie") else change_chain(chain, key, value) for chain in chains]
    options = [_options(kind, chain.get(kind, {})) for chain in chains]
    if not any(option in known for known in options):
        raise unknown_name("key", key, {f"{kind}.{name}" for known in options for name in known})
    return [
        change_chain(chain, key, value) if option in known else chain
        for chain, known in zip(chains, options, strict=True)
    ]


def _options(kind: str, method: Document) -> set[str]:
    """The options that a chain's method is known to have, without loading it."""
    entry = built_in(kind, method.get("name"))
    listed = (*entry.options, *["checkpoint"] * entry.learned) if entry else ()
    return {option.lower() for option in (*listed, *method)} - {"name"}


def _change_named_chain(chains: list[Document], path: str, value: Any) -> list[Document]:
    """`path` is a chain's name and then one of its keys. The name alone, with the value None, removes the chain."""
    names = {str(name).lower(): at for at, chain in enumerate(chains) for name in (chain_label(chain), chain["name"])}
    # A name may hold dots, so the longest one that the key starts with is meant.
    meant = max((name for name in names if path.startswith(f"{name}.")), key=len, default=None)
    if meant is not None:
        key = path[len(meant) + 1 :]
        return [change_chain(chain, key, value) if at == names[meant] else chain for at, chain in enumerate(chains)]
    if path not in names:
        raise unknown_name("chain", path.partition(".")[0], (str(chain["name"]) for chain in chains))
    if value is not None:
        raise CsiloopError(f"chain.{path} needs a key after it, as in chain.{path}.codec")
    return [chain for at, chain in enumerate(chains) if at != names[path]]
