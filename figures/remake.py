"""Remakes figures/ from the built-in scenarios: `python figures/remake.py [SCENARIO ...]`, or all of them.

Each scenario leaves its results as SCENARIO.csv, and each figure as SCENARIO-FIGURE.png beside the rows that it draws.
"""

import sys
from pathlib import Path

from csiloop.components import CsiloopError
from csiloop.sim.core.files import write_file
from csiloop.sim.report.layout import lay_out
from csiloop.sim.report.plots import render
from csiloop.sim.runner.csv_tables import to_csv
from csiloop.sim.scenario.figures import figures_of
from csiloop.sim.scenario.loading import built_in_scenarios
from csiloop.sim.study import run_study

FOLDER = Path(__file__).parent


def remake(name: str) -> None:
    results, _ = run_study(name)
    name, files = results.scenario.name, {}
    for figure in figures_of(results.scenario):
        stem = name if figure.name == name else f"{name}-{figure.name}"
        if not (image := render(results, figure, ("png",))):
            raise CsiloopError(f"{name}: figure {figure.name!r} has no data")
        layout = None if figure.kind == "beam-delay" else lay_out(results, figure)
        files[f"{stem}.png"] = image["png"]
        files[f"{stem}.csv"] = to_csv(layout.source if layout else results.pictures[figure.name])
    files[f"{name}.csv"] = to_csv(results.table)
    for file, content in files.items():
        write_file(FOLDER / file, content)
    print(*files)


if __name__ == "__main__":
    for scenario in sys.argv[1:] or built_in_scenarios():
        remake(scenario)
