"""Writes a study's figures and its self-contained report."""

import base64
from pathlib import Path

import jinja2

from ..core.files import write_file
from ..runner.results import REPORT, Results, read_results
from ..runner.statistics import FEW_USERS_NOTE
from ..scenario.figures import GROUPS, figures_of
from .layout import value_label
from .plots import render
from .summary import summarize


def plot(folder: str | Path) -> list[Path]:
    """Redraws the figures and the report of a finished run, as the scenario.toml in its folder now asks."""
    return write_figures_and_report(read_results(folder), Path(folder))


def write_figures_and_report(results: Results, folder: Path) -> list[Path]:
    written, images = [], {}
    for figure in figures_of(results.scenario):
        for kind, content in render(results, figure).items():
            written.append(folder / f"{figure.name}.{kind}")
            write_file(written[-1], content)
            if kind == "png":
                images[figure.name] = base64.b64encode(content).decode()
    table, differences = results.table, results.differences
    tables = {
        f"{value_label('group', group)} ({rows['samples'].max():,})": summarize(rows, results.keys)
        for group in GROUPS
        if len(rows := table[table["group"] == group])
    }
    if differences is not None and len(differences):
        rows = differences[differences["group"] == "all"]
        tables[f"Paired differences from {results.scenario.baseline}"] = summarize(rows, results.keys, signed=True)
    template = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        results=results, images=images, tables=tables, few=FEW_USERS_NOTE
    )
    write_file(folder / REPORT, page.encode())
    return [*written, folder / REPORT]
