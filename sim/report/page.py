"""Writes a study's figures, its LaTeX tables and its self-contained report."""

import base64
import logging
from pathlib import Path

import jinja2

from csiloop.components import CsiloopError

from ..core.files import write_file
from ..runner.results import DIFFERENCES_TEX, REPORT, TABLE_TEX, Results, read_results
from ..runner.statistics import FEW_USERS_NOTE
from ..scenario.figures import GROUPS, figures_of
from ..scenario.mathtext import check_math
from .labels import CLASS_TITLES
from .latex import latex_table
from .plots import render
from .summary import Rows, differences_table, split_by_axis, values_table

_log = logging.getLogger("csiloop")


def plot(folder: str | Path) -> list[Path]:
    """Redraws the figures and the report of a finished run, as the scenario.toml in its folder now asks."""
    results = read_results(folder)
    for figure in figures_of(results.scenario):
        try:
            check_math(figure)
        except CsiloopError as error:
            _log.warning(f"{error}. It is drawn as text.")
        if figure.kind == "cdf" and results.users is None:
            _log.warning(f"figure {figure.name!r} is not drawn: a CDF needs the users.csv of a newer run.")
    return write_figures_and_report(results, Path(folder))


def write_figures_and_report(results: Results, folder: Path) -> list[Path]:
    written, images = [], {}
    for figure in figures_of(results.scenario):
        for kind, content in render(results, figure).items():
            written.append(folder / f"{figure.name}.{kind}")
            write_file(written[-1], content)
            if kind == "png":
                images[figure.name] = base64.b64encode(content).decode()
    users = results.table.groupby("group")["samples"].max()
    tables: dict[str, Rows] = {}
    latex: dict[str, list[Rows]] = {TABLE_TEX: [], DIFFERENCES_TEX: []}
    for ending, part in split_by_axis(results).items():
        present = set(part.table["group"])
        values = {group: values_table(part, group) for group in GROUPS if group in present}
        tables |= {f"{CLASS_TITLES[group]} ({users[group]:,}){ending}": rows for group, rows in values.items()}
        latex[TABLE_TEX].append(values["all"])
        if differences := differences_table(part):
            tables[f"Paired differences from {results.scenario.baseline}{ending}"] = differences
            latex[DIFFERENCES_TEX].append(differences)
    for name, parts in latex.items():
        # Beside the files of version 1, one of this name may be somebody else's.
        if parts and (results.medians is not None or not (folder / name).exists()):
            written.append(folder / name)
            write_file(written[-1], latex_table(*parts))
    template = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        results=results, images=images, tables=tables, few=FEW_USERS_NOTE
    )
    write_file(folder / REPORT, page.encode())
    return [*written, folder / REPORT]
