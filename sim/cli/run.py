"""`csiloop run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import Assignments, ChannelFile, ScenarioName

if TYPE_CHECKING:
    from ..studies.results import Results

_MOST_ROWS = 60


def command(
    scenario: ScenarioName,
    assignments: Assignments = None,
    channels: ChannelFile = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder to write. Left out, a new one under results/.")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Shares the work among N local processes.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Shares the work through this Dask scheduler.")
    ] = None,
) -> None:
    """Runs a study, and writes its tables, figures and report. After a kill, the same command goes on."""
    from ..documents import parse_assignments
    from ..studies.loading import load_scenario

    loaded = load_scenario(scenario, parse_assignments(assignments) | ({"channel.file": channels} if channels else {}))

    from ..studies.runner import run_study

    try:
        results, folder = run_study(
            loaded, out or Path("results", loaded.name), workers=workers, scheduler=scheduler, numbered=out is None
        )
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    _print_table(results)
    print(f"Tables and figures are in {folder}; open {Path(str(folder), 'report.html')}")


def _print_table(results: "Results") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from ..studies.summary import summarize

    overall = results.table[results.table["group"] == "all"]
    header, *rows = summarize(overall, results.keys)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        width = max(map(len, [*name.split(), *(row[index] for row in rows[:_MOST_ROWS])]))
        table.add_column(Text(name), justify="right" if index else "left", width=width)
    for row in rows[:_MOST_ROWS]:
        table.add_row(*map(Text, row))
    # A table that is too wide is better wrapped by the terminal than cut.
    console = Console(width=sum(column.width + 3 for column in table.columns if column.width), soft_wrap=False)
    console.print(Text(results.scenario.title, style="bold"), table, sep="\n")
    more = f" results.csv has {len(rows) - _MOST_ROWS} more rows like these." if len(rows) > _MOST_ROWS else ""
    print(f"Means over {overall['samples'].max():,} users, with 95 % intervals.{more}")
