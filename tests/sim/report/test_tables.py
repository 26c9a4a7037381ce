"""The tables of the terminal, the report and LaTeX."""

import shutil
import subprocess

import pytest

from csiloop.sim.cli.run import _print_results
from csiloop.sim.report.latex import latex_table
from csiloop.sim.report.summary import differences_table, split_by_axis, values_table
from csiloop.sim.study import run_study

ROWS = [
    ["Chain", "link.snr_db", "Bits", "NMSE (dB)", "CsiNet's ρ"],
    ["a_b $5 & 10% {x} #1", "-5", "1,000", "-15.5 (-16.4 to -13.2)", "0.9 ± 0.1"],
    [r"[1] \input{x} ~^<>|--", "3 µs", "60–64", "-inf", ""],
    ["*", "2 × 1", "", "", ""],
]


def test_a_mean_in_decibels_has_its_median_beside_it_and_gains_name_the_baselines_bits(small, pick):
    chains = [{"upsampler": "linear"}, {"upsampler": "lmmse"}]
    results, _ = run_study(small(chain=chains, metrics=["nmse_db", "sgcs", "sgcs_p5"], baseline="linear"))
    header, linear, _ = values_table(results)
    assert header == ["Chain", "Bits", "NMSE (dB)", "Median NMSE (dB)", "SGCS", "5th-percentile SGCS"]
    median = results.users.query("chain == 'linear' and metric == 'nmse_db'").value.median()
    assert float(linear[3]) == pytest.approx(median, abs=0.01)
    header, lmmse = differences_table(results)
    assert header[1:5] == ["Bits", "Baseline's bits", "NMSE (dB)", "SGCS (%)"] and lmmse[1:3] == ["6,151", "6,144"]
    assert float(lmmse[4]) == pytest.approx(pick(results.differences, "sgcs").percent, rel=0.01)


def test_layers_stand_side_by_side(small):
    results, _ = run_study(small({"ue.antennas": 2}, metrics=["sgcs_layer", "gcs"], sweep={"link.rank": [1, 2]}))
    header, one, two = values_table(results)
    assert header == ["Chain", "link.rank", "Bits", "SGCS, layer 1", "SGCS, layer 2", "GCS"]
    assert one[4] == "" and all(two)


def test_a_long_axis_does_not_bury_the_other_metrics(small, tmp_path, capsys):
    chains = [{"codec": "pca-ad"}, {"codec": "pca-ad", "upsampler": "linear"}]
    results, folder = run_study(small(chain=chains, metrics=["variance_share", "sgcs"], baseline="pca-ad"), tmp_path)
    plain, by_component = map(values_table, split_by_axis(results).values())
    assert plain[0] == ["Chain", "Bits", "SGCS"] and len(plain) == 3
    assert by_component[0] == ["Chain", "component", "Bits", "Share of the variance"]
    assert len(by_component) == 1 + 2 * results.table["component"].max() and all(map(all, plain + by_component))
    assert (folder / "results.tex").read_text().count(r"\toprule") == 2
    assert "), by component</summary>" in (folder / "report.html").read_text(encoding="utf-8")
    _print_results(results)
    printed = capsys.readouterr().out
    assert "SGCS" in printed and "also have variance_share" in printed and "component" not in printed


def test_users_text_stays_text_in_latex():
    lines = latex_table(ROWS).decode("ascii").splitlines()
    assert lines[:2] == [r"\begin{tabular}{llrrr}", r"\toprule"] and lines[-2:] == [r"\bottomrule", r"\end{tabular}"]
    assert lines[4] == (r"a\_b \$5 \& 10\% \{x\} \#1 & -5 & 1,000 & $-$15.5 ($-$16.4 to $-$13.2) & 0.9 $\pm$ 0.1 \\")
    assert lines[5].startswith(r"{[}1] \textbackslash{}input\{x\} ") and lines[6].startswith("{*}")


def test_a_wide_table_goes_on_in_another():
    wide = latex_table([["Chain", "Bits", *"abcdefghij"], ["mine", "1", *["-15.5 (-16.4 to -13.2)"] * 10]]).decode()
    assert wide.count(r"\toprule") == wide.count("mine & 1 &") == 2 and wide.count("15.5") == 10


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_to_the_same_text(tmp_path):
    (tmp_path / "table.tex").write_bytes(latex_table(ROWS))
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\tiny\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True)
    printed = subprocess.run(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "& 10% {x} #1" in printed.stdout and r"[1] \input{x}" in printed.stdout
