"""Time and peak memory of importing a small and a large file, through the command line and through Python.

    python tests/benchmarks/import_speed.py [USERS]

Each user has both links on 32 ports and 624 subcarriers, so the default of 3,200 users makes a file of 1 GB.
"""

import os
import subprocess
import sys
import tempfile
import time

MAKE = """
import sys, h5py, numpy as np
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels
users = int(sys.argv[1])
channels = open_channels(Deployment(channel={"model": "cdl-c", "users": users}))[:users]
links = {"H_dl": channels.response("downlink")[:, 0], "H_ul": channels.response("uplink")[:, 0]}
with h5py.File("in.h5", "w") as file:
    file.update(links)
np.savez("in.npz", **links)
"""
FROM_ARRAYS = """
import numpy as np
from csiloop.sim import import_channels
file = np.load("in.npz")
import_channels(file["H_dl"], file["H_ul"], axes="user,rx,port,subcarrier", panel="2x8x2", spacing_khz=15, out="out.h5")
"""
OPTIONS = "--downlink H_dl --uplink H_ul --axes user,rx,port,subcarrier --panel 2x8x2 --spacing-khz 15 --out out.h5"
JOBS = {
    "list HDF5": "import in.h5",
    "import HDF5": f"import in.h5 {OPTIONS}",
    "import npz": f"import in.npz {OPTIONS}",
    "import HDF5, aligned and drawn": f"import in.h5 {OPTIONS} --align-delays --picture out.png",
}
COMMANDS = {label: ["-m", "csiloop.sim.cli", *job.split()] for label, job in JOBS.items()}

print(f"{'':<34}{'users':>7}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
for users in (8, int(sys.argv[1]) if len(sys.argv) > 1 else 3200):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", MAKE, str(users)], cwd=folder, check=True)
        for label, words in (COMMANDS | {"load arrays, import_channels": ["-c", FROM_ARRAYS]}).items():
            start = time.perf_counter()
            process = subprocess.Popen([sys.executable, *words], cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            wall_s, cpu_s = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
            result = "  failed" if status else f"{wall_s:8.1f}{cpu_s:8.1f}{usage.ru_maxrss / 1024:9.0f}"
            print(f"{label:<34}{users:>7,}{result}", flush=True)
            if os.path.exists(out := os.path.join(folder, "out.h5")):
                os.remove(out)
