"""Runs the examples of the README and the manual, page by page, each in an empty folder.

A page's `python` blocks share one namespace, and the `csiloop` lines of its `sh` blocks run in order. A block whose
first line is `# name.toml` or `# name.py` is saved as that file. `<!-- not run: why -->` before a block skips it.
"""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from csiloop.sim.cli import main
from csiloop.sim.runner.plan import Plan
from csiloop.sim.scenario.loading import built_in_scenarios
from csiloop.sim.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]*-->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture
def shortened(tmp_path, monkeypatch):
    """Cuts studies to 8 users and trainings to 2 steps."""
    users, start = Plan.users, Trainer.__init__
    monkeypatch.setattr(Plan, "users", lambda plan, setup: users(plan, setup)[:8])
    monkeypatch.setattr(Trainer, "__init__", lambda self, recipe, *rest: start(self, _short(recipe), *rest))
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.chdir(tmp_path)


def _short(recipe):
    return recipe.model_copy(update={"steps": 2, "validations": 1})


def run_command(words):
    if words[:1] == ["run"] and words[1] in built_in_scenarios() and not {"--out", "--channels"} & set(words):
        words = ["show", *words[1:]]
    with pytest.raises(SystemExit) as stop:
        main(words)
    assert stop.value.code == 0, shlex.join(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples(page, shortened):
    namespace = {"__name__": "__main__"}
    for skipped, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if skipped:
            continue
        if file := re.match(r"# ([\w-]+\.(?:toml|py))\n", code):
            Path(file[1]).write_text(code, encoding="utf-8")
        elif language == "toml":
            tomllib.loads(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language in ("sh", "bash"):
            for command in re.findall(r"^(?:.*&& )?csiloop (.*)", code.replace("\\\n", " "), re.MULTILINE):
                run_command(shlex.split(command, comments=True))


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """Each link's file, and the heading in it or an empty string."""
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [((page.parent / name).resolve() if name else page, heading) for name, heading in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    assert [(file, heading) for file, heading in links(page) if heading and heading not in anchors(file)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}


def test_each_figure_stands_once_in_the_manual():
    shown = [file for page in PAGES[1:] for file, _ in links(page) if file.suffix == ".png"]
    assert sorted(shown) == sorted((ROOT / "figures").glob("*.png"))
