"""`csiloop plot`."""

from pathlib import Path
from typing import Annotated

import typer


def command(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `csiloop run` wrote.")]) -> None:
    """Redraws the figures and the report of a finished run, as the scenario.toml in its folder now asks."""
    from ..report.page import plot

    print(*plot(folder.parent if folder.is_file() else folder), sep="\n")
