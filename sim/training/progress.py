"""How far a training has come, and the file from which a killed one goes on."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from csiloop.components import CsiloopError

from ..core.files import atomic_path


@dataclass
class Progress:
    """`losses` has each step's loss, `validations` a (step, loss) pair for each validation, and `validation_cpu_s`
    the CPU time until each.

    `best_weights` are those of `best_step`, or the first weights while it is None.
    """

    losses: list[float] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)
    validation_cpu_s: list[float] = field(default_factory=list)
    best_step: int | None = None
    wall_s: float = 0
    cpu_s: float = 0
    stopped_by: str | None = None
    best_weights: list[np.ndarray] = field(default_factory=list)

    @property
    def step(self) -> int:
        return len(self.losses)

    @property
    def best_loss(self) -> float:
        return np.inf if self.best_step is None else dict(self.validations)[self.best_step]


def save_progress(path: Path, progress: Progress, state: list[np.ndarray]) -> None:
    """`state` is the weights and the optimiser's memory. Only the code that wrote the file ever reads it."""
    plain = {name: value for name, value in vars(progress).items() if name != "best_weights"}
    header = {"progress": plain, "best": len(progress.best_weights)}
    with atomic_path(path) as partial, open(partial, "wb") as file:
        np.savez(file, *progress.best_weights, *state, header=json.dumps(header))


def load_progress(path: Path) -> tuple[Progress, list[np.ndarray]]:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(str(archive["header"]))
            arrays = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise CsiloopError(f"{path} is damaged; delete it to start afresh, or choose another --out") from error
    best = header["best"]
    return Progress(**header["progress"], best_weights=arrays[:best]), arrays[best:]
