"""`csiloop train`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Assignments, ChannelFile

_SOURCE = (
    "A recipe file, or a shipped checkpoint to remake. With --scenario: a learned method or `module:Class`, or a "
    "chain's name or 'CODEC + UPSAMPLER' to train the two together."
)


def command(
    source: Annotated[str, typer.Argument(metavar="RECIPE_OR_METHOD", help=_SOURCE)],
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME_OR_FILE", help="Trains the method for this scenario's system.")
    ] = None,
    channels: ChannelFile = None,
    assignments: Assignments = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A folder, or a .npz file.")] = Path("results/checkpoints"),
) -> None:
    """Trains a learned codec or upsampler, or both. After a kill, the same command goes on where it stopped."""
    from ..core.documents import parse_assignments
    from ..training.api import train

    print(train(source, parse_assignments(assignments), scenario=scenario, channels=channels, out=out))
