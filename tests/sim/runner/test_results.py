import csv
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from csiloop.components import CsiloopError
from csiloop.sim import load_scenario, plot, read_results, run
from csiloop.sim.report.layout import lay_out
from csiloop.sim.report.plots import render
from csiloop.sim.study import run_study

NAMES = ["=1+1 <b>$x^$</b>", "NA", '通道, "two"']
PICTURE = {"kind": "beam-delay", "where": {"group": "all", "chain": NAMES[2]}, "passband": True}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_writes_a_folder_that_stands_alone_and_is_never_overwritten(small, pick, tmp_path):
    chains = [{"name": n, "upsampler": u} for n, u in zip(NAMES, ("linear", "lmmse", "ul-masking"), strict=True)]
    figures = [{"metric": "nmse_db", "kind": "bars", "title": "$\\rho$ for $5"}, PICTURE]
    scenario = small(title="<script>é</script>", chain=chains, baseline="NA", figure=figures)
    out = tmp_path / "résultats"
    table = run(scenario, out)
    before = contents(out)
    assert set(before) == {
        *("results.csv", "differences.csv", "medians.csv", "users.csv", "scenario.toml", "run.json", "report.html"),
        *("results.tex", "differences.tex"),
        *("nmse_db.png", "nmse_db.pdf", "beam-delay.png", "beam-delay.pdf", "beam-delay.csv"),
    }

    results = read_results(out)
    pd.testing.assert_frame_equal(results.table, table)
    assert list(table.chain.unique()) == NAMES
    assert results.pictures["beam-delay"].panel.nunique() == 5
    difference = pick(table, "sgcs", chain=NAMES[0]).value - pick(table, "sgcs", chain="NA").value
    assert pick(results.differences, "sgcs", chain=NAMES[0]).value == pytest.approx(difference, abs=1e-5)

    cells = list(csv.DictReader(before["results.csv"].decode("utf-8-sig").splitlines()))
    assert cells[0]["chain"] == "'" + NAMES[0] and float(cells[0]["value"]) == table.value[0]
    page = before["report.html"].decode()
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;é" in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 2

    pd.testing.assert_frame_equal(run(scenario, out), table)
    with pytest.raises(CsiloopError, match="holds the results of another scenario"):
        run(load_scenario(scenario, {"seed": 2}), out)
    assert contents(out) == before

    (out / "nmse_db.png").unlink()
    plot(out)
    assert contents(out) == before
    (out / "run.json").write_text(json.dumps(json.loads(before["run.json"]) | {"version": 3}))
    with pytest.raises(CsiloopError, match="results format 3"):
        plot(out)


def test_foreign_files_are_left_alone(small, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "results.csv").write_text("mine")
    scenario = small(metrics=["sgcs"])
    with pytest.raises(CsiloopError, match=r"already holds results\.csv"):
        run(scenario, tmp_path / "out")
    assert run_study(scenario, tmp_path / "out", numbered=True)[1] == tmp_path / "out-2"
    assert contents(tmp_path / "out") == {"results.csv": b"mine"}


def test_figures_place_every_swept_key_and_average_nothing(small):
    chains = [{"codec": "pca-ev", "sweep": {"codec.components": [1, 2]}}, {"codec": "type1"}, {"genie": True}]
    figures = [
        {"name": "bits", "metric": "spectral_efficiency", "x": "bits", "log_x": True},
        {"name": "two", "metric": "sgcs", "x": ["bits", "gcs"], "where": {"link.snr_db": 0}},
        {"name": "snr", "metric": "spectral_efficiency", "relative": True},
    ]
    results, _ = run_study(small(chain=chains, sweep={"link.snr_db": [0, 10]}, figure=figures, baseline="type1"))
    by_bits, by_two, by_snr = (lay_out(results, figure) for figure in results.scenario.figure)
    assert [(place, len(rows)) for place, rows in by_bits.panels()] == [({"link.snr_db": snr}, 4) for snr in (0, 10)]
    assert set(by_bits.frame.Series) == {"pca-ev", "type1", "genie"}
    assert [rows.X.max() for _, rows in by_two.panels()] == pytest.approx([results.table.bits.max(), 1])
    assert set(by_snr.frame.X_key) == {"link.snr_db"} and by_snr.frame.Series.nunique() == 3
    assert by_snr.frame.value.tolist() == by_snr.frame.percent.tolist()
    assert render(results, results.scenario.figure[0], ("png",))["png"].startswith(b"\x89PNG")


def test_files_with_names_like_a_runs_own_survive_it(small, tmp_path):
    mine = [".progress/notes.txt", ".progress/0.npz", "results.csv.partial", "report.html.partial"]
    mine += ["run.json.csiloop-progress/notes.txt"]
    for name in mine:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    run(small(metrics=["sgcs"]), tmp_path)
    assert [(tmp_path / name).read_text() for name in mine] == ["mine"] * len(mine)
    assert len(read_results(tmp_path).table)


def test_a_folder_of_version_1_opens_whole_and_is_redrawn(pick, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("results_v1"), tmp_path / "old")
    results = read_results(folder)
    for name, table in (("results", results.table), ("differences", results.differences)):
        pd.testing.assert_frame_equal(table, pd.read_csv(folder / f"{name}.csv"))
    assert results.pictures["beam-delay"].panel.nunique() == 4 and results.versions["csiloop"] == "0.1.0"
    for name in ("users.csv", "results.tex"):
        (folder / name).write_text("mine")
    study = (folder / "scenario.toml").read_text(encoding="utf-8")
    (folder / "scenario.toml").write_text(
        study.replace("[[figure]]", "[[figure]]\ntitle = '$x^$'", 1), encoding="utf-8"
    )
    assert {path.name for path in plot(folder)} >= {"report.html", "nmse_db.png", "beam-delay.png", "differences.tex"}
    assert read_results(folder).users is None and (folder / "results.tex").read_text() == "mine"
    again = run(load_scenario(folder / "scenario.toml", {"figure": []}))
    key = {"chain": "linear", "csi_rs.snr_db": 20}
    assert pick(again, "nmse_db", **key).value == pytest.approx(pick(results.table, "nmse_db", **key).value, abs=1e-3)
