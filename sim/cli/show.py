"""`csiloop show`."""

from typing import Annotated

import typer

from .options import Assignments, ScenarioName


def command(
    scenario: ScenarioName,
    assignments: Assignments = None,
    resolved: Annotated[bool, typer.Option("--resolved", help="With every default filled in.")] = False,
) -> None:
    """Checks a scenario and prints it as TOML, to copy and edit."""
    from ..core.documents import parse_assignments
    from ..scenario.loading import find_scenario, load_scenario
    from ..scenario.resolved import resolved_toml

    loaded = load_scenario(scenario, parse_assignments(assignments))
    as_written = not (resolved or assignments)
    print(find_scenario(scenario).read_text(encoding="utf-8-sig") if as_written else resolved_toml(loaded), end="")
