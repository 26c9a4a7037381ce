import sys

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.components.metrics import sgcs, squared_error_ratio
from csiloop.sim import plot, read_results, run
from csiloop.sim.study import run_study

SOURCE = """
from pathlib import Path

def Power(truth):
    return float(Path(__file__).with_name("gain.txt").read_text()) * (abs(truth) ** 2).mean(axis=(1, 2, 3))
"""


def error_db(estimate, truth, floor=0.0):
    errors = 10 * np.log10(squared_error_ratio(estimate, truth) + floor)
    estimate[:], truth[:] = 0, 0
    return errors


def similarity(precoders, true_precoders):
    return sgcs(precoders, true_precoders)


def test_a_function_gets_what_the_built_in_metrics_get(small, pick):
    chains = [{"upsampler": "linear"}, {"upsampler": "lmmse"}, {"codec": "type1", "metrics": [similarity, "sgcs"]}]
    metrics = [error_db, "nmse_db", "error_p10_db", "nmse_p10_db", similarity, "sgcs"]
    scenario = small({"channel.users": 100, "channel.slots": 2}, chain=chains, metrics=metrics, baseline="linear")
    results, _ = run_study(scenario)
    for table in (results.table, results.differences, results.medians, results.users):
        numbers = [column for column in ("value", "ci_low", "ci_high", "percent") if column in table]
        for own, built_in in (("error_db", "nmse_db"), ("error_p10_db", "nmse_p10_db"), ("similarity", "sgcs")):
            ours, theirs = (table[table.metric == name][numbers] for name in (own, built_in))
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
    assert pick(results.differences, "similarity", chain="type1").ci_high < 0


def test_a_folder_is_stale_once_the_function_changes_and_is_redrawn_without_it(small, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "My_metrics", raising=False)
    source, gain, out = tmp_path / "My_metrics.py", tmp_path / "gain.txt", tmp_path / "out"
    source.write_text(SOURCE)
    gain.write_text("1e-9")
    scenario = small(metrics=["My_metrics:Power"], figure=[{"metric": "My_metrics:Power", "kind": "bars"}])
    assert set(run(scenario, out).metric) == set(run(scenario, out).metric) == {"power"}
    for file, changed in ((gain, "1.01e-9"), (source, SOURCE + "# changed")):
        before = file.read_text()
        file.write_text(changed)
        with pytest.raises(CsiloopError, match="other code"):
            run(scenario, out)
        file.write_text(before)
    del sys.modules["My_metrics"]
    source.write_text("raise SystemExit")
    assert out / "power.pdf" in plot(out) and len(read_results(out).users) == 12


def sgcs_p5(truth):
    return 0


@pytest.mark.parametrize(
    ("metrics", "refusal"),
    [
        ([lambda truth: truth.mean()], r"one real number for each of 12 users, not complex64 of shape \(\)"),
        ([lambda truth: truth[:, 0, 0, 0]], "one real number"),
        ([lambda truth: None], "one real number"),
        ([lambda bits: bits * np.nan], "returned nan"),
        ([lambda h_hat: 0], "takes 'h_hat'; it may take estimate, truth"),
        ([error_db], "reports precoders"),
        ([lambda bits: bits, lambda bits: -bits], "'lambda', which is taken"),
        ([sgcs], "'sgcs', which is taken"),
        ([sgcs_p5], "which is taken"),
        (["absent:function"], "cannot import"),
        (["math:pi"], "not a function"),
        (["math:"], "should be module:function"),
        ([3], "a metric is a name"),
    ],
)
def test_a_bad_function_is_refused_in_one_line(small, metrics, refusal):
    with pytest.raises(CsiloopError, match=refusal):
        run(small(metrics=metrics, chain=[{"codec": "type1"}]))
