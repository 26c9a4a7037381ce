import os
import shutil
import subprocess
import sys
from pathlib import Path

import csiloop.components
import csiloop.scenarios
import csiloop.sim

STUDY = """
metrics = ["bler", "throughput_mbps"]
channel = { model = "cdl-c", users = 2, slots = 44 }
carrier = { resource_blocks = 4 }
gnb = { rows = 1, columns = 2 }
link = { report_period_ms = 1 }
chain = [{ upsampler = "linear" }]
"""
SCRIPT = "from csiloop import sim; sim.run('study.toml', 'out'); print(sim.__file__)"


def test_a_study_runs_where_neither_the_package_nor_the_home_can_be_written(tmp_path):
    # Permissions do not stop root, but nobody can make a folder where a file stands.
    for package in (csiloop.components, csiloop.scenarios, csiloop.sim):
        copy = tmp_path.joinpath(*package.__name__.split("."))
        shutil.copytree(Path(package.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__", "*.npz"))
    for module in list(tmp_path.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    (tmp_path / "study.toml").write_text(STUDY)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "MPL"))}
    environment["HOME"] = str(tmp_path / "study.toml" / "home")
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path)) and (tmp_path / "out" / "report.html").exists()
