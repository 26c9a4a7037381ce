"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ScenarioName = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A built-in scenario (see `csiloop list`) or a TOML file.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Changes a key, as in --set channel.users=500. Repeatable."),
]
ChannelFile = Annotated[
    Path | None,
    typer.Option("--channels", metavar="FILE", help="A file from `csiloop import` or `generate`, in place of a model."),
]
