"""Runs that are killed, run out of disk, or lose a worker end with the results of an undisturbed one."""

import errno
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

from csiloop.components import CsiloopError
from csiloop.sim import load_scenario, read_results, run
from csiloop.sim.runner.plan import Plan
from csiloop.sim.scenario.resolved import resolved_toml
from csiloop.sim.study import run_study

# An upsampler that kills its own process on its second block, if the file `armed` is there.
FRAGILE = """
import os, signal
from pathlib import Path
from csiloop.components.upsamplers.linear import Linear

class Fragile(Linear):
    blocks = 0

    def estimate(self, *arguments):
        Fragile.blocks += len(arguments[0]) == 3
        if Fragile.blocks == 2:
            try:
                Path(__file__).with_name("armed").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                pass
        return super().estimate(*arguments)

def power(estimate):
    return (abs(estimate) ** 2).mean(axis=(1, 2, 3))
"""


@pytest.fixture
def study(small, tmp_path, monkeypatch):
    """The path of a scenario of four blocks, and its undisturbed results."""
    # New processes start in a third of the time without TensorFlow.
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "fragile", raising=False)
    (tmp_path / "fragile.py").write_text(FRAGILE)
    scenario = small(
        chain=[{"upsampler": "fragile:Fragile"}], metrics=["nmse_db", "fragile:power", "power_p25"], block_users=3
    )
    (tmp_path / "study.toml").write_text(resolved_toml(scenario))
    return tmp_path / "study.toml", run(tmp_path / "study.toml")


def test_a_killed_run_goes_on_where_it_stopped(study, tmp_path, monkeypatch):
    path, expected = study
    out = tmp_path / "out"
    (tmp_path / "armed").touch()
    killed = subprocess.run([sys.executable, "-m", "csiloop.sim.cli", "run", path, "--out", out], capture_output=True)
    assert killed.returncode == -signal.SIGKILL and not (out / "results.csv").exists()
    with pytest.raises(CsiloopError, match="unfinished"):
        read_results(out)
    with pytest.raises(CsiloopError, match="unfinished work with other settings"):
        run(load_scenario(path, {"seed": 9}), out)

    measured, measure = [], Plan.measure
    monkeypatch.setattr(Plan, "measure", lambda *given: measured.append(given[1].users.start) or measure(*given))
    pd.testing.assert_frame_equal(run(path, out), expected)
    assert measured == [3, 6, 9] and not list(out.glob("*progress"))
    pd.testing.assert_frame_equal(read_results(out).users, run_study(path)[0].users)


def test_a_full_disk_leaves_no_half_block(study, tmp_path, monkeypatch):
    def full(file, **_):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    path, expected = study
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(np, "savez", full)
        run(path, tmp_path / "out")
    assert not list((tmp_path / "out").rglob("*.npz*"))
    pd.testing.assert_frame_equal(run(load_scenario(path, {"title": "Changed"}), tmp_path / "out"), expected)


def test_changed_code_is_not_mixed_with_earlier_results(study, tmp_path):
    run(study[0], tmp_path / "out")
    (tmp_path / "fragile.py").write_text(FRAGILE + "# changed\n")
    with pytest.raises(CsiloopError, match="other code"):
        run(study[0], tmp_path / "out")


def test_a_cluster_survives_a_killed_worker(study, tmp_path):
    path, expected = study
    (tmp_path / "armed").touch()
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, **loopback) as cluster:
        table = run(path, scheduler=cluster.scheduler_address)
    assert not (tmp_path / "armed").exists()
    pd.testing.assert_frame_equal(table, expected)


SCALED = """
from pathlib import Path
import numpy as np

def scaled(pilots, grid):
    return float(Path(__file__).with_name("gain.txt").read_text()) * np.repeat(pilots, grid.pilot_step, axis=-1)
"""


def stop_after_two_blocks(scenario, out, monkeypatch):
    measure = Plan.measure

    def stopping(plan, block, *rest):
        if block == plan.blocks[2]:
            raise KeyboardInterrupt
        return measure(plan, block, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Plan, "measure", stopping)
        run(scenario, out)


@pytest.mark.parametrize("finished", [True, False])
def test_weights_that_only_the_method_reads_are_not_mixed_with_earlier_work(small, tmp_path, monkeypatch, finished):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "outside", raising=False)
    (tmp_path / "outside.py").write_text(SCALED)
    (tmp_path / "gain.txt").write_text("1")
    scenario, out = small(chain=[{"upsampler": "outside:scaled"}], metrics=["nmse_db"], block_users=3), tmp_path / "out"
    expected = run(scenario, out if finished else None)
    if not finished:
        stop_after_two_blocks(scenario, out, monkeypatch)
    (tmp_path / "gain.txt").write_text("0.999")
    with pytest.raises(CsiloopError, match="other code, weights" if finished else "computed something else"):
        run(scenario, out)
    (tmp_path / "gain.txt").write_text("1")
    pd.testing.assert_frame_equal(run(scenario, out), expected)


def test_blocks_serve_only_the_study_that_made_them_and_a_file_saved_meanwhile_survives(small, tmp_path, monkeypatch):
    scenario = small(metrics=["nmse_db"], block_users=3)
    stop_after_two_blocks(scenario, tmp_path, monkeypatch)
    other = load_scenario(scenario, {"csi_rs.snr_db": -10})
    with pytest.raises(CsiloopError, match="unfinished work with other settings"):
        run(other, tmp_path)
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(CsiloopError, match=r"already holds results\.csv"):
        run(scenario, tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_run_that_is_killed_among_its_last_files_replaces_only_its_own(small, tmp_path, monkeypatch):
    replace = Path.replace

    def stopping(file, target):
        if target.name == "run.json":
            raise KeyboardInterrupt
        return replace(file, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stopping)
        run(small(metrics=["sgcs"]), tmp_path)
    assert (tmp_path / "results.csv").exists()
    pd.testing.assert_frame_equal(run(small(metrics=["sgcs"]), tmp_path), read_results(tmp_path).table)
