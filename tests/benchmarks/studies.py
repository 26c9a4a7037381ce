"""Times whole commands, and shows how a study's time and memory grow: `python tests/benchmarks/studies.py [USERS ...]`.

The growing study is the anti-aliasing paper's data set: 32 ports, 660 subcarriers, 16 snapshots of 2,000 users.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GROWING = """
metrics = ["nmse_db"]
channel = { slots = 16 }
carrier = { resource_blocks = 55 }
gnb = { rows = 4, columns = 8, polarizations = 1 }
csi_rs = { mode = "ideal" }
chain = [{ name = "nearest pilot" }]
"""


def measure(label, folder, *arguments, fails=False):
    start = time.perf_counter()
    command = [sys.executable, "-m", "csiloop.sim.cli", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert bool(status) == fails, arguments
    wall_s, cpu_s = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{label:<32}{wall_s:>8.2f}{cpu_s:>8.2f}{usage.ru_maxrss / 1024:>10.0f}", flush=True)


if __name__ == "__main__":
    print(f"{'':<32}{'wall s':>8}{'CPU s':>8}{'peak MB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        measure("--help", folder, "--help")
        measure("list", folder, "list")
        measure("a mistyped scenario", folder, "run", "quickstart", "--set", "csi_rs.densty=1", fails=True)
        measure("run quickstart", folder, "run", "quickstart")
        measure("plot", folder, "plot", "results/quickstart")
        Path(folder, "growing.toml").write_text(GROWING)
        for users in map(int, sys.argv[1:] or (200, 2000)):
            measure(f"run, {16 * users:,} channels", folder, "run", "growing.toml", "--set", f"channel.users={users}")
