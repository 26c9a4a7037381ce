"""Helper processes change no result, and the study goes on without any that cannot help."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from loky.backend.queues import Queue
from threadpoolctl import threadpool_info, threadpool_limits

from csiloop.sim import load_scenario, run
from csiloop.sim.runner import workers
from csiloop.sim.runner.part_queue import PartQueue
from csiloop.sim.runner.plan import Plan
from csiloop.sim.scenario.resolved import resolved_toml

# A metric that holds the study's own process up until a helper is at its second part, or has been given up on.
WAITING = """
import os, signal, time
from pathlib import Path

GAIN, HELD = 1, []

def power(estimate):
    folder, deadline = Path(__file__).parent, time.monotonic() + 120
    if len(estimate) != 3:  # the probe
        pass
    elif str(os.getpid()) == (folder / "parent").read_text():
        while not (folder / "helped").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
    elif not HELD:  # a helper that grows, as it does with any large block, must not be replaced
        HELD.append(b"1" * 400_000_000)
        time.sleep(1.1)
    else:
        (folder / "helped").touch()
        if (folder / "armed").exists():
            os.kill(os.getpid(), signal.SIGKILL)
    return GAIN * (abs(estimate) ** 2).mean(axis=(1, 2, 3))
"""


@pytest.fixture
def study(small, tmp_path, monkeypatch):
    """A scenario of four blocks and three chains, one of them a lambda, and its results in one process."""
    # New processes start in a third of the time without TensorFlow.
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "waiting", raising=False)
    (tmp_path / "waiting.py").write_text(WAITING)
    (tmp_path / "parent").write_text(str(os.getpid()))
    own = {"name": "own", "upsampler": lambda pilots, grid: np.repeat(pilots, grid.pilot_step, axis=-1)}
    chains = [{"upsampler": "lmmse"}, {"codec": "pca-ad", "upsampler": "ul-masking"}, own]
    scenario = small(chain=chains, metrics=["nmse_db", "sgcs", "waiting:power"], block_users=3)
    (tmp_path / "helped").touch()
    expected = run(scenario, workers=1)
    (tmp_path / "helped").unlink()
    return scenario, expected


def test_a_long_study_gets_a_helper_by_default_and_the_same_bits(study, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    # The study's own process waits where a real one would compute.
    monkeypatch.setattr(workers, "time", SimpleNamespace(process_time=lambda: 10 * time.monotonic()))
    pd.testing.assert_frame_equal(run(study[0]), study[1], check_exact=True)
    assert (tmp_path / "helped").exists() and "fewer processes" not in caplog.text


def test_a_helper_that_outgrows_the_studys_memory_is_stopped(study, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers, "time", SimpleNamespace(process_time=lambda: 10 * time.monotonic()))
    # By these estimates both processes fit. The helper's metric alone then takes more than the study may.
    monkeypatch.setattr(workers, "_PROCESS_BYTES", 0)
    monkeypatch.setattr(workers, "_BYTES_PER_CORE", 2e8)
    monkeypatch.setattr(logging.getLogger("csiloop"), "filters", [lambda _: (tmp_path / "helped").touch() or True])
    pd.testing.assert_frame_equal(run(study[0]), study[1], check_exact=True)
    assert "together they would take over" in caplog.text


def test_the_work_of_a_killed_helper_is_done_again(study, tmp_path, caplog):
    (tmp_path / "armed").touch()
    pd.testing.assert_frame_equal(run(study[0], workers=2), study[1], check_exact=True)
    assert (tmp_path / "helped").exists() and "fewer processes" in caplog.text


@pytest.mark.parametrize("fault", ["computes something else", "cannot pickle"])
def test_a_helper_that_would_differ_is_not_used(study, tmp_path, monkeypatch, caplog, fault):
    scenario, expected = study
    monkeypatch.setattr(sys.modules["waiting"], "GAIN", 2)
    if fault == "cannot pickle":
        lock = threading.Lock()
        scenario = scenario.with_chain("lock", upsampler=lambda pilots: lock and np.repeat(pilots, 12, axis=-1))
    monkeypatch.setattr(logging.getLogger("csiloop"), "filters", [lambda _: (tmp_path / "helped").touch() or True])
    table = run(scenario, workers=2)
    assert fault in caplog.text
    ours, theirs = (each.query("metric == 'power' and chain != 'lock'").value for each in (table, expected))
    np.testing.assert_allclose(ours, 2 * theirs, rtol=1e-5)


def test_ctrl_c_ends_a_script_without_a_main_guard_and_its_helper(study, tmp_path):
    scenario = load_scenario(study[0], {"chain": [{"upsampler": "lmmse"}], "channel.users": 30_000})
    (tmp_path / "study.toml").write_text(resolved_toml(scenario))
    (tmp_path / "script.py").write_text(
        "import os, pathlib, csiloop.sim\n"
        "pathlib.Path('parent').write_text(str(os.getpid()))\n"
        "csiloop.sim.run('study.toml', 'out', workers=2)\n"
    )
    script = subprocess.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    while script.poll() is None and not list(tmp_path.glob("out/*/*/1.npz")):
        time.sleep(0.1)
    children = psutil.Process(script.pid).children()
    os.killpg(script.pid, signal.SIGINT)
    errors = script.communicate(timeout=60)[1]
    assert errors.count("Traceback") == 1 and errors.endswith("KeyboardInterrupt\n")
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 2)[1])


def test_no_thread_of_a_helper_outlives_the_study(monkeypatch):
    feed = Queue._feed
    monkeypatch.setattr(Queue, "_feed", staticmethod(lambda *args: (feed(*args), time.sleep(0.2))))
    monkeypatch.setattr(workers, "_THREAD_END_S", 60)
    earlier = set(threading.enumerate())
    with workers.LocalWorkers(2) as local:
        assert local._helper(1).submit(os.getpid).result() != os.getpid()
    assert set(threading.enumerate()) <= earlier


@pytest.mark.parametrize(("limit", "cores"), [("1", 1), ("3,1", 3), ("", 8), ("0", 8), ("64", 8)])
def test_the_environment_limits_the_cores(monkeypatch, limit, cores):
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": limit})
    assert workers.usable_cores() == cores


def test_a_small_study_starts_no_process_and_has_one_blas_thread(small, pick, monkeypatch):
    def threads(bits):
        return np.full(len(bits), max(library["num_threads"] for library in threadpool_info()))

    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers.loky, "ProcessPoolExecutor", lambda *_, **__: started.append(True))
    started = []
    with threadpool_limits(2):
        assert pick(run(small(metrics=[threads])), "threads").value == 1
        assert max(library["num_threads"] for library in threadpool_info()) == 2
    assert not started


def test_large_blocks_get_fewer_workers(small, monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64e9, available=64e9))
    large = {"gnb.columns": 64, "carrier.resource_blocks": 273, "ue.antennas": 4, "link.users": 8, "channel.slots": 44}
    assert [workers.LocalWorkers(None)._count_for(Plan(small(keys))) for keys in ({}, large)] == [2, 1]


def test_workers_keep_to_their_blocks_and_then_share_the_last(small):
    plan = Plan(small(chain=[{"upsampler": "ul-masking"}], sweep={"upsampler.threshold": [1, 2, 3, 4]}, block_users=4))
    queue, taken = PartQueue(plan, plan.blocks, lambda _: None), []
    for worker in (0, 1) * 6:
        part = queue.take(worker)
        queue.finish(part, {}, worker)
        taken.append((part.place, plan.by_chain(plan.blocks[0]).index(part.block._replace(users=range(4)))))
    assert taken[::2] == [(0, 0), (0, 1), (0, 2), (0, 3), (2, 0), (2, 1)]
    assert taken[1::2] == [(1, 0), (1, 1), (1, 2), (1, 3), (2, 2), (2, 3)]
    assert queue.take(1) is None and queue.take(0, until=2) is None


def test_a_study_of_one_chain_is_cut_into_several_parts(small):
    assert [len(block.users) for block in Plan(small({"channel.users": 128})).blocks] == [32] * 4
