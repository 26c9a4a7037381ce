"""`csiloop generate`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Assignments, ChannelFile, ScenarioName


def command(
    scenario: ScenarioName,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A channel file (.h5), or .mat or .npz for use elsewhere.")
    ] = Path("channels.h5"),
    assignments: Assignments = None,
    channels: ChannelFile = None,
    responses: Annotated[
        bool | None,
        typer.Option("--responses/--paths", help="What to store. Left out: paths in .h5, responses in .mat and .npz."),
    ] = None,
) -> None:
    """Write a scenario's channels to a file. Run it again to go on after an interruption."""
    from ..channels.generating import save_channels
    from ..channels.writing import format_size
    from ..core.documents import parse_assignments
    from ..scenario.loading import load_scenario

    from_file = {"channel.file": str(channels)} if channels else {}
    loaded = load_scenario(scenario, from_file | parse_assignments(assignments))
    save_channels(loaded, out, responses)
    typer.echo(f"Wrote {loaded.channel.users:,} users to {out} ({format_size(out.stat().st_size)}).")
