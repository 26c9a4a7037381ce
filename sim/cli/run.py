"""`csiloop run`."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import Assignments, ChannelFile, ScenarioName

if TYPE_CHECKING:
    from ..runner.results import Results

_MOST_ROWS = 60


def command(
    scenario: ScenarioName,
    assignments: Assignments = None,
    channels: ChannelFile = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder to write. Left out, a new one under results/.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Processes that share the work. Left out, one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Shares the work through this Dask scheduler.")
    ] = None,
) -> None:
    """Runs a study, and writes its tables, figures and report. After a kill, the same command goes on."""
    from ..core.documents import parse_assignments
    from ..scenario.loading import load_scenario

    loaded = load_scenario(scenario, parse_assignments(assignments) | ({"channel.file": channels} if channels else {}))

    from ..study import run_study

    try:
        results, folder = run_study(
            loaded, out or Path("results", loaded.name), workers=workers, scheduler=scheduler, numbered=out is None
        )
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    _print_results(results)
    print(f"Tables and figures are in {folder}; open {Path(str(folder), 'report.html')}")


def _print_results(results: "Results") -> None:
    from ..report.summary import differences_table, split_by_axis, values_table

    for index, part in enumerate(split_by_axis(results).values()):
        if index:
            print(f"results.csv and the report also have {', '.join(part.table['metric'].unique())}.")
            continue
        _print_table(results.scenario.title, values_table(part), "results.csv")
        if differences := differences_table(part):
            _print_table(f"Paired differences from {results.scenario.baseline}", differences, "differences.csv")
    print(
        f"Over {results.table['samples'].max():,} users, with 95 % intervals. Values are means unless named otherwise."
    )


def _print_table(title: str, cells: list[list[str]], file: str) -> None:
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from ..report.summary import split_columns

    header, *rows = cells
    shown = rows[:_MOST_ROWS]
    widths = [max(map(cell_len, [*name.split(), *cells])) for name, *cells in zip(header, *shown, strict=True)]
    console = Console(width=sum(widths) + 3 * len(widths))
    console.print(Text(title, style="bold"), soft_wrap=True)
    for part in split_columns(header, widths, shutil.get_terminal_size((120, 0)).columns):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for index in part:
            table.add_column(Text(header[index]), justify="right" if index else "left", width=widths[index])
        for row in shown:
            table.add_row(*(Text(row[index]) for index in part))
        console.print(table)
    if len(rows) > len(shown):
        print(f"{file} has {len(rows) - len(shown)} more like these.")
