"""A study's results, and the folder that holds them (docs/reference/results.md)."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from csiloop.components import CsiloopError

from ..core.documents import read_toml
from ..core.files import PROGRESS_SUFFIX
from ..scenario.figures import figures_of, fit_figures
from ..scenario.loading import Scenario, checked_document, outline
from ..scenario.sweeps import swept
from .csv_tables import USER_COLUMNS, UserSeries, from_csv, to_csv, users_csv

FORMAT, VERSION = "csiloop-results", 2
RECORD, SCENARIO, REPORT = "run.json", "scenario.toml", "report.html"
TABLE, DIFFERENCES, MEDIANS, USERS = "results.csv", "differences.csv", "medians.csv", "users.csv"
TABLE_TEX, DIFFERENCES_TEX = "results.tex", "differences.tex"
FILES = (RECORD, SCENARIO, REPORT, TABLE, DIFFERENCES, MEDIANS, USERS, TABLE_TEX, DIFFERENCES_TEX)


@dataclass(frozen=True, eq=False)
class Results:
    """`table` is results.csv. `differences`, `medians` and `users` are the files of those names.

    `pictures` holds each beam-delay figure's data, `resolved` is the scenario as TOML with every key, and `notes` say
    what was skipped or restricted. A folder of version 1 has no medians or users.
    """

    scenario: Scenario
    resolved: str
    table: pd.DataFrame
    differences: pd.DataFrame | None
    pictures: dict[str, pd.DataFrame]
    notes: list[str]
    versions: dict[str, str]
    medians: pd.DataFrame | None = None
    _user_source: list[UserSeries] | Path | None = field(default=None, repr=False)

    @cached_property
    def users(self) -> pd.DataFrame | None:
        """It can be large, so it is read when it is first asked for."""
        if self._user_source is None:
            return None
        if isinstance(self._user_source, list):
            return parse_table(b"".join(users_csv(self._user_source, self.keys)), self.scenario)
        return _read_table(self._user_source, self.scenario, {*USER_COLUMNS, *self.keys})

    @property
    def keys(self) -> list[str]:
        """The columns of swept keys and of metrics' own axes."""
        return list(self.table.columns[self.table.columns.get_loc("bits") + 1 :])  # type: ignore[operator]

    def write_tables(self, folder: Path) -> None:
        """Writes the CSV files and the scenario."""
        (folder / SCENARIO).write_bytes(self.resolved.encode())
        tables = {f"{name}.csv": picture for name, picture in self.pictures.items()}
        for name, table in (tables | {DIFFERENCES: self.differences, MEDIANS: self.medians, TABLE: self.table}).items():
            if table is not None:
                (folder / name).write_bytes(to_csv(table))
        if isinstance(self._user_source, list):
            with open(folder / USERS, "wb") as file:
                file.writelines(users_csv(self._user_source, self.keys))


def library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("csiloop", "sionna-no-rt", "tensorflow", "keras", "numpy")}


def parse_table(content: bytes | Path, scenario: Scenario) -> pd.DataFrame:
    text = [key for key, labels in swept(scenario).items() if any(isinstance(label, str) for label in labels)]
    return from_csv(content, text)


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        version = record["version"] if record["format"] == FORMAT else None
    except (OSError, ValueError, KeyError, TypeError):
        version = None
    if version is None:
        raise CsiloopError(f"{folder} is not a folder of csiloop results: it has no readable {RECORD}")
    if version not in range(1, VERSION + 1):
        raise CsiloopError(f"{folder} has results format {version}; this csiloop reads up to {VERSION}, so upgrade it")
    return record


def read_results(folder: str | Path) -> Results:
    """What a finished run wrote. It needs no other file, and loads no Keras."""
    folder = Path(folder)
    is_running = (folder / (RECORD + PROGRESS_SUFFIX)).exists() and not (folder / RECORD).exists()
    if is_running or not (record := read_record(folder))["finished"]:
        raise CsiloopError(f"the run in {folder} is unfinished; give the same `csiloop run` command again")
    document = checked_document(read_toml(folder / SCENARIO))
    scenario = outline(document | {"figure": fit_figures(outline(document), strict=True)})

    def table(name: str, columns: set[str]) -> pd.DataFrame:
        return _read_table(folder / name, scenario, columns)

    def has(name: str) -> bool:
        """Beside the files of version 1, one of this name is somebody else's."""
        return record["version"] > 1 and (folder / name).exists()

    columns = {"chain", "group", "metric", "value", "ci_low", "ci_high", "bits", *swept(scenario)}
    pictures = [figure.name for figure in figures_of(scenario) if figure.kind == "beam-delay"]
    pictures = [name for name in pictures if (folder / f"{name}.csv").exists()]
    return Results(
        scenario,
        (folder / SCENARIO).read_text(encoding="utf-8-sig"),
        table(TABLE, columns),
        table(DIFFERENCES, columns) if (folder / DIFFERENCES).exists() else None,
        {name: table(f"{name}.csv", {"user", "panel", "beam"}) for name in pictures},
        record["notes"],
        record["versions"],
        table(MEDIANS, columns) if has(MEDIANS) else None,
        (folder / USERS).resolve() if has(USERS) else None,
    )


def _read_table(file: Path, scenario: Scenario, columns: set[str]) -> pd.DataFrame:
    try:
        frame = parse_table(file, scenario)
    except ValueError as error:
        raise CsiloopError(f"{file} is damaged: {error}") from error
    for column in columns - set(frame):
        raise CsiloopError(f"{file} has no column {column}")
    return frame
