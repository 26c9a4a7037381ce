"""Claims a results folder for one run, keeps its finished blocks, and publishes its files at the end."""

import itertools
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from csiloop.components import CsiloopError

from ..core.files import NO_OVERWRITING, OutputTakenError, atomic_path, claim_output, publishing, require_free
from ..scenario.figures import figures_of
from ..scenario.loading import Scenario
from .identity import StudyIdentity
from .plan import Measured
from .results import FILES, FORMAT, RECORD, VERSION, Results, read_record


@dataclass(frozen=True)
class RunFolder:
    """`work` keeps the blocks until the run ends. It is None if `path` already holds this study's results."""

    path: Path
    identity: StudyIdentity
    work: Path | None

    def saved_blocks(self) -> set[int]:
        return {int(file.stem) for file in self._file("").glob("[0-9]*.npz")}

    def load_block(self, index: int) -> Measured:
        file = self._file(f"{index}.npz")
        try:
            with np.load(file) as archive:
                measured = dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise CsiloopError(f"{file} is damaged; delete it and run again") from error
        if not self.identity.has_probe(measured.pop("probe", None)):
            raise OutputTakenError(
                f"{file.parents[1]} holds unfinished work from when one of your methods computed something else; "
                "delete it to start afresh, or choose another --out"
            )
        return measured

    def save_block(self, index: int, measured: Measured) -> None:
        with atomic_path(self._file(f"{index}.npz")) as partial, open(partial, "wb") as file:
            np.savez(file, allow_pickle=False, probe=self.identity.probe, **measured)

    def publish(self, results: Results, draw: Callable[[Results, Path], object]) -> None:
        """Writes the tables, what `draw` writes into the folder that it is given, and last the record."""
        with publishing(self._file(""), self.path / RECORD) as staged:
            results.write_tables(staged)
            draw(results, staged)
            record = {"format": FORMAT, "version": VERSION, "finished": True} | vars(self.identity)
            record |= {"versions": results.versions, "notes": results.notes}
            (staged / RECORD).write_text(json.dumps(record, indent=1))

    def _file(self, name: str) -> Path:
        assert self.work is not None
        return self.work / name


@contextmanager
def claim(out: Path, scenario: Scenario, identity: StudyIdentity, reuse: bool, numbered: bool) -> Iterator[RunFolder]:
    """`out`, if it is free or holds this study: unfinished, or with `reuse` finished too.

    With `numbered`, a taken folder is passed over for `out-2`, `out-3` and so on.
    """
    with ExitStack() as stack:
        for number in itertools.count(1):
            path = out if number == 1 else out.with_name(f"{out.name}-{number}")
            try:
                folder = stack.enter_context(_claim_one(path, scenario, identity, reuse))
                break
            except OutputTakenError:
                if not numbered:
                    raise
        yield folder


@contextmanager
def _claim_one(path: Path, scenario: Scenario, identity: StudyIdentity, reuse: bool) -> Iterator[RunFolder]:
    if path.exists() and not path.is_dir():
        raise OutputTakenError(f"{path} is a file; {NO_OVERWRITING}")
    if (path / RECORD).exists():
        _require_same_results(path, identity, reuse)
        yield RunFolder(path, identity, None)
        return
    with claim_output(path / RECORD, identity.fingerprint) as work:
        figures = [f"{figure.name}.{kind}" for figure in figures_of(scenario) for kind in ("png", "pdf", "csv")]
        require_free((path / name for name in (*FILES, *figures)), work)
        folder = RunFolder(path, identity, work)
        if saved := folder.saved_blocks():
            folder.load_block(min(saved))
        yield folder


def _require_same_results(path: Path, identity: StudyIdentity, reuse: bool) -> None:
    try:
        record = read_record(path)
    except CsiloopError as error:
        raise OutputTakenError(f"{path} already holds {RECORD}; {NO_OVERWRITING}") from error
    if record.get("fingerprint") != identity.fingerprint or not identity.has_probe(record.get("probe")):
        held = "the results" if record["finished"] else "an unfinished run"
        raise OutputTakenError(
            f"{path} holds {held} of another scenario, or of other code, weights or channels; {NO_OVERWRITING}"
        )
    if not reuse:
        raise OutputTakenError(f"{path} already holds results; {NO_OVERWRITING}")
