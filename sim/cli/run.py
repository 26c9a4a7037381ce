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
    workers: Annotated[int | None, typer.Option(metavar="N", help="Shares the work among N local processes.")] = None,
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
    _print_table(results)
    print(f"Tables and figures are in {folder}; open {Path(str(folder), 'report.html')}")


def _print_table(results: "Results") -> None:
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from ..report.summary import summarize

    overall = results.table[results.table["group"] == "all"]
    header, *rows = summarize(overall, results.keys)
    shown = rows[:_MOST_ROWS]
    widths = [max(map(cell_len, [*name.split(), *cells])) for name, *cells in zip(header, *shown, strict=True)]
    labels = list(range(header.index("Bits") + 1))
    # Metrics that do not fit across the terminal go on in another table.
    parts, room = [[*labels]], shutil.get_terminal_size((120, 0)).columns
    for column in range(len(labels), len(header)):
        if len(parts[-1]) > len(labels) and sum(widths[index] + 2 for index in (*parts[-1], column)) > room:
            parts.append([*labels])
        parts[-1].append(column)
    console = Console(width=sum(widths) + 3 * len(widths))
    console.print(Text(results.scenario.title, style="bold"), soft_wrap=True)
    for part in parts:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for index in part:
            table.add_column(Text(header[index]), justify="right" if index else "left", width=widths[index])
        for row in shown:
            table.add_row(*(Text(row[index]) for index in part))
        console.print(table)
    more = f" results.csv has {len(rows) - len(shown)} more like these." if len(rows) > len(shown) else ""
    print(f"Means over {overall['samples'].max():,} users, with 95 % intervals.{more}")
