"""What changes in a study when its channels come from a file."""

from pathlib import Path

from csiloop.components import CsiloopError

from ..core.documents import Document, with_key
from ..signals.from_file import replaced_by_file


def locate(path: str | Path, folder: Path) -> Path:
    """A path from a scenario: beside the scenario's file if it is there, and else from the working directory."""
    beside = folder / Path(path).expanduser()
    return (beside if beside.is_file() else Path(path).expanduser()).resolve()


def use_channel_file(document: Document, changes: Document, folder: Path) -> Document:
    """The scenario on its channel file, if it or `changes` name one, without the sweeps that the file makes void."""
    if "channel.file" in changes:
        if changes["channel.file"] is None:
            return document
        document = document | {"channel": {"file": changes["channel.file"]}}
    channel = document.get("channel")
    if not isinstance(channel, dict) or not isinstance(channel.get("file"), str | Path):
        return document
    for key in filter(replaced_by_file, changes):
        raise CsiloopError(f"{key} cannot be changed: the channel file decides it")
    document = with_key(document, "channel.file", locate(channel["file"], folder))
    chains = [chain | {"sweep": _live(chain.get("sweep", {}))} for chain in document.get("chain", [])]
    return document | {"sweep": _live(document.get("sweep", {})), "chain": chains}


def _live(sweep: Document) -> Document:
    """Drops the keys and variants that the file overrules, and a dimension with nothing left to vary."""
    live = {}
    for key, entry in sweep.items():
        if isinstance(entry, dict):
            entry = {label: keys for label, keys in entry.items() if not any(map(replaced_by_file, keys))}
            if any(entry.values()):
                live[key] = entry
        elif not replaced_by_file(key):
            live[key] = entry
    return live
