"""Claims a folder for one run, without overwriting anything, and keeps its finished blocks until it ends."""

import itertools
import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from csiloop.components import CsiloopError

from ..core.files import atomic_path
from ..scenario.figures import figures_of
from ..scenario.schema import Scenario
from .plan import Measured
from .results import DIFFERENCES, FORMAT, RECORD, REPORT, SCENARIO, TABLE, VERSION, read_record, write_file

_PROGRESS = ".progress"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    fingerprint: str

    @property
    def is_finished(self) -> bool:
        return (self.path / RECORD).exists() and read_record(self.path)["finished"]

    def write_record(self, versions: dict[str, str], notes: list[str], finished: bool) -> None:
        record = {"format": FORMAT, "version": VERSION, "finished": finished, "fingerprint": self.fingerprint}
        write_file(self.path / RECORD, json.dumps(record | {"versions": versions, "notes": notes}, indent=1).encode())

    def has_block(self, index: int) -> bool:
        return self._block_path(index).exists()

    def load_block(self, index: int) -> Measured:
        try:
            with np.load(self._block_path(index)) as archive:
                return dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise CsiloopError(f"{self._block_path(index)} is damaged; delete it and run again") from error

    def save_block(self, index: int, measured: Measured) -> None:
        with atomic_path(self._block_path(index)) as partial, open(partial, "wb") as file:
            np.savez(file, allow_pickle=False, **measured)

    def _block_path(self, index: int) -> Path:
        return self.path / _PROGRESS / f"{index}.npz"


@contextmanager
def claim(out: Path, scenario: Scenario, fingerprint: str, reuse: bool, numbered: bool) -> Iterator[RunFolder]:
    """`out`, if it is free or holds this study: unfinished, or with `reuse` finished too.

    With `numbered`, a taken folder is passed over for `out-2`, `out-3` and so on.
    """
    for number in itertools.count(1):
        path = out if number == 1 else out.with_name(f"{out.name}-{number}")
        folder = RunFolder(path, fingerprint)
        reason = _why_taken(folder, scenario, reuse)
        if reason is None:
            (path / _PROGRESS).mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(path / _PROGRESS / "lock").acquire(blocking=False)
                break
            except Timeout:
                reason = "is in use by another run"
        if not numbered:
            raise CsiloopError(f"{path} {reason}; a run overwrites nothing, so delete it or choose another --out")
    with lock:
        yield folder
    shutil.rmtree(path / _PROGRESS)


def _why_taken(folder: RunFolder, scenario: Scenario, reuse: bool) -> str | None:
    if folder.path.exists() and not folder.path.is_dir():
        return "is a file"
    try:
        record = read_record(folder.path)
    except CsiloopError:
        return _clash(folder.path, scenario, RECORD)
    # A run that failed before its first block has left nothing to lose.
    if not record["finished"] and not folder.has_block(0):
        return _clash(folder.path, scenario)
    if record["fingerprint"] != folder.fingerprint:
        kind = "the results" if record["finished"] else "an unfinished run"
        return f"holds {kind} of another scenario, or of other code, weights or channels"
    return "already holds results" if record["finished"] and not reuse else None


def _clash(path: Path, scenario: Scenario, *also: str) -> str | None:
    figures = [f"{figure.name}.{kind}" for figure in figures_of(scenario) for kind in ("png", "pdf", "csv")]
    names = (TABLE, SCENARIO, DIFFERENCES, REPORT, *figures, *also)
    return next((f"already holds {name}" for name in names if (path / name).exists()), None)
