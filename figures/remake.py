"""Remakes figures/ from the built-in scenarios: `python figures/remake.py [SCENARIO or FOLDER ...]`, or all of them.

A folder holds the results of a built-in scenario, and is named after it. Its figures are drawn as that scenario asks,
and nothing is run. Each scenario leaves its results as SCENARIO.csv, and each figure as SCENARIO-FIGURE.png beside the
rows that it draws.
"""

import sys
from dataclasses import replace
from pathlib import Path

from csiloop.components import CsiloopError
from csiloop.sim.core.files import write_file
from csiloop.sim.report.layout import lay_out
from csiloop.sim.report.plots import render
from csiloop.sim.runner.csv_tables import to_csv
from csiloop.sim.runner.results import Results, read_results
from csiloop.sim.scenario.figures import figures_of
from csiloop.sim.scenario.loading import built_in_scenarios, load_scenario
from csiloop.sim.study import run_study

FOLDER = Path(__file__).parent


def stored_results(folder: Path) -> Results:
    """Refuses a folder whose study is not the built-in one, apart from its figures and its words."""
    scenario, stored = load_scenario(folder.resolve().name), load_scenario(folder / "scenario.toml", {"figure": []})
    ours, theirs = (study.model_dump(exclude={"figure", "title", "description"}) for study in (scenario, stored))
    for key in (key for key in ours if ours[key] != theirs[key]):
        raise CsiloopError(f"{folder} was run with another {key} than the built-in {scenario.name} has")
    return replace(read_results(folder), scenario=scenario)


def remake(source: str) -> None:
    results = run_study(source)[0] if source in built_in_scenarios() else stored_results(Path(source))
    name, files = results.scenario.name, {}
    for figure in figures_of(results.scenario):
        stem = name if figure.name == name else f"{name}-{figure.name}"
        if not (image := render(results, figure, ("png",))):
            raise CsiloopError(f"{name}: figure {figure.name!r} has no data")
        layout = None if figure.kind == "beam-delay" else lay_out(results, figure)
        files[f"{stem}.png"] = image["png"]
        # SCENARIO.csv holds the results, so a figure of that name that is drawn from another table takes a suffix.
        if stem == name and (figure.relative or figure.kind == "cdf"):
            stem += "-differences" if figure.relative else "-users"
        files[f"{stem}.csv"] = to_csv(layout.source if layout else results.pictures[figure.name])
    files[f"{name}.csv"] = to_csv(results.table)
    for file, content in files.items():
        write_file(FOLDER / file, content)
    print(*files)


if __name__ == "__main__":
    for source in sys.argv[1:] or built_in_scenarios():
        remake(source)
