"""Checkpoint files: a NumPy archive of weights and a JSON record. Reading one runs no code from it."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .errors import CsiloopError

FORMAT = "csiloop-checkpoint"
VERSION = 1
SHIPPED = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class Checkpoint:
    """Weights, with the method and options that rebuild their network, what they fit, and how they were trained."""

    method: str
    options: dict[str, Any]
    fits: dict[str, Any]
    training: dict[str, Any]
    weights: list[np.ndarray] = field(default_factory=list)

    @property
    def record(self) -> dict[str, Any]:
        names = ("method", "options", "fits", "training")
        return {"format": FORMAT, "version": VERSION} | {name: getattr(self, name) for name in names}

    def write(self, file: BinaryIO) -> None:
        arrays: dict[str, Any] = {f"weight_{index}": weight for index, weight in enumerate(self.weights)}
        np.savez_compressed(file, record=json.dumps(self.record), **arrays)


def read_checkpoint(source: str | Path, with_weights: bool = True) -> Checkpoint:
    """Reads a file, or a shipped checkpoint by name."""
    shipped = SHIPPED / f"{source}.npz"
    path = shipped if not Path(source).suffix and shipped.is_file() else Path(source)
    if not path.is_file():
        raise CsiloopError(f"checkpoint {str(source)!r} is neither a file nor a shipped checkpoint")
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            record = json.loads(str(archive["record"]))
            version = record["version"] if record["format"] == FORMAT else None
            if version == VERSION:
                weights = [archive[f"weight_{index}"] for index in range(len(archive) - 1) if with_weights]
                if not all(np.isfinite(weight).all() for weight in weights):
                    raise ValueError("a weight is not finite")
                options, fits, training = (dict(record[name]) for name in ("options", "fits", "training"))
                return Checkpoint(record["method"], options, fits, training, weights)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        version = None
    if version is None:
        raise CsiloopError(f"{path} is not a csiloop checkpoint, or is damaged")
    raise CsiloopError(f"{path} has checkpoint format {version}; this csiloop reads {VERSION}, so upgrade it")


def shipped_checkpoints(method: str) -> list[str]:
    """Names of the shipped checkpoints of a method: its own name first, then `method-variant`."""
    return sorted(path.stem for path in SHIPPED.glob("*.npz") if f"{path.stem}-".startswith(f"{method}-"))
