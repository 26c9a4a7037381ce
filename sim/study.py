"""The one runner: from a scenario to its results."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from csiloop.components import CsiloopError

from .runner.beam_delay import take_picture
from .runner.cluster import dask_client, measure_on
from .runner.csv_tables import to_csv
from .runner.folder import RunFolder, claim
from .runner.identity import StudyIdentity
from .runner.plan import Plan
from .runner.results import Results, library_versions, parse_table, read_results
from .runner.tables import Tables
from .runner.totals import Totals
from .runner.workers import LocalWorkers, one_blas_thread
from .scenario.expansion import expand
from .scenario.figures import figures_of
from .scenario.loading import Scenario, ScenarioSource, load_scenario
from .scenario.resolved import resolved_toml
from .scenario.sweeps import swept

_log = logging.getLogger("csiloop")
_SECONDS_BETWEEN_LOG_LINES = 120
# A study of this many users times snapshots times chains takes longer than a second process takes to load.
_LARGE_STUDY = 5000


def run(
    scenario: ScenarioSource, out: str | Path | None = None, *, workers: int | None = None, scheduler: str | None = None
) -> pd.DataFrame:
    """Runs a scenario and returns the table that is results.csv.

    With `out` it also writes that folder, and after a kill the same call goes on where it stopped. The work is shared
    among this machine's cores, or among `workers` processes, or through the Dask scheduler at the address `scheduler`.
    """
    return run_study(scenario, out, workers=workers, scheduler=scheduler)[0].table


def run_study(
    scenario: ScenarioSource,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    numbered: bool = False,
) -> tuple[Results, Path | None]:
    """Like `run`, with the other tables, the pictures and the notes too, and the folder that was written.

    With `numbered`, a taken `out` is passed over for `out-2`, `out-3` and so on.
    """
    scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
    if not scenario.chain:
        raise CsiloopError("the scenario has no chain to run; add a [[chain]]")
    if workers is not None and (workers < 1 or scheduler):
        raise CsiloopError("give either a number of workers, 1 or more, or a scheduler")
    with _progress_bar() as bar, one_blas_thread(), LocalWorkers(1 if scheduler else workers) as local:
        channels = (point.setup.channel for point in expand(scenario)[0])
        if workers or sum(channel.users * channel.slots for channel in channels) >= _LARGE_STUDY:
            local.load_early()
        plan = Plan(scenario)
        plan.note_long_delays()
        if out is None:
            return _results(scenario, _measure(plan, None, scheduler or local, bar)), None

        # No file tells all that a script's objects do, so their finished results are never reused.
        methods = [method for point in plan.points for method in point.setup.methods.values()]
        methods += plan.own_metrics.values()
        reuse = not numbered and all(isinstance(method.name, str) for method in methods)
        with claim(Path(out), scenario, StudyIdentity.of(scenario, plan), reuse, numbered) as folder:
            if folder.work is None:
                _log.warning(f"{folder.path} already holds the results of this study; nothing was run.")
                results = read_results(folder.path)
                for note in results.notes:
                    _log.warning(note)
                return results, folder.path
            results = _results(scenario, _measure(plan, folder, scheduler or local, bar))
            bar.update(bar.task_ids[0], description="Drawing")
            from .report.page import write_figures_and_report

            folder.publish(results, write_figures_and_report)
        return results, folder.path


def _measure(plan: Plan, folder: RunFolder | None, workers: LocalWorkers | str, bar: Progress) -> Totals:
    for note in plan.notes:
        _log.warning(note)
    totals, task = Totals(plan), bar.task_ids[0]
    saved = folder.saved_blocks() if folder else set()
    if folder and saved:
        _log.warning(f"Going on with the run in {folder.path}: {len(saved)} of {len(plan.blocks)} blocks are done.")
    missing = [block for index, block in enumerate(plan.blocks) if index not in saved]
    total, left = (sum(len(block.jobs) for block in blocks) for blocks in (plan.blocks, missing))
    bar.update(task, description="Simulating", total=total, completed=total - left)
    with ExitStack() as stack:
        stack.callback(plan.close_block)
        work = plan, missing, totals.done, partial(bar.advance, task)
        if isinstance(workers, str):
            fresh = measure_on(stack.enter_context(dask_client(workers)), *work)
        else:
            fresh = stack.enter_context(workers).measure(*work)
        last_told = time.monotonic()
        for index, block in enumerate(plan.blocks):
            measured = folder.load_block(index) if folder and index in saved else next(fresh)
            if folder and index not in saved:
                folder.save_block(index, measured)
            totals.add(block, measured)
            if bar.disable and folder and time.monotonic() - last_told > _SECONDS_BETWEEN_LOG_LINES:
                _log.warning(f"{index + 1} of {len(plan.blocks)} blocks are done.")
                last_told = time.monotonic()
    return totals


def _results(scenario: Scenario, totals: Totals) -> Results:
    def as_written(table: pd.DataFrame) -> pd.DataFrame:
        return parse_table(to_csv(table), scenario)

    tables, plan, versions = Tables(totals, list(swept(scenario))), totals.plan, library_versions()
    figures = [figure for figure in figures_of(scenario) if figure.kind == "beam-delay"]
    pictures = {figure.name: picture for figure in figures if len(picture := take_picture(plan, figure))}
    header = "# Run with " + ", ".join(f"{name} {version}" for name, version in versions.items()) + "\n"
    table = as_written(tables.results())
    differences = as_written(tables.differences(scenario.baseline)) if scenario.baseline else None
    score_notes = tables.notes()
    for note in score_notes:
        _log.warning(note)
    resolved, notes, medians = header + resolved_toml(scenario), plan.notes + score_notes, as_written(tables.medians())
    return Results(scenario, resolved, table, differences, pictures, notes, versions, medians, tables.users())


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """Shown only on a terminal or in a notebook."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
    times = TimeElapsedColumn(), TextColumn("left"), TimeRemainingColumn()
    shown = console.is_terminal or console.is_jupyter
    with Progress(*columns, *times, console=console, transient=True, disable=not shown, redirect_stdout=False) as bar:
        bar.add_task("Loading", total=None)
        yield bar
