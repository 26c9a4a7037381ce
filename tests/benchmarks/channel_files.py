"""Time and peak memory of writing, exporting, importing and reading channel files, as the users grow tenfold.

    python tests/benchmarks/channel_files.py [USERS]

The anti-aliasing paper has 32,000 users. With that argument the larger files take 12 GB of temporary disk.
"""

import os
import subprocess
import sys
import tempfile

PRELUDE = """
import sys
from csiloop.sim.channels.generating import save_channels
from csiloop.sim.channels.importing import import_file
from csiloop.sim.channels.store import open_channel_file
from csiloop.sim.signals.settings import System
users = int(sys.argv[1])
"""
JOBS = {
    "generate (CDL-C, paths)": "save_channels(System(channel={'model': 'cdl-c', 'users': users}), 'x.h5')",
    "read all": "file = open_channel_file('x.h5')\nfor start in range(0, users, 512): file[start : start + 512]",
    "export to MAT": "save_channels(System(channel={'file': 'x.h5'}), 'x.mat', responses=False)",
    "import that": "import_file('x.mat', out='back.h5')",
}

smaller = int(sys.argv[1]) if len(sys.argv) > 1 else 3200
print(f"{'':<26}{'users':>9}{'CPU s':>8}{'peak MB':>9}")
for users in (smaller, 10 * smaller):
    with tempfile.TemporaryDirectory() as folder:
        for label, job in JOBS.items():
            command = [sys.executable, "-c", PRELUDE + job, str(users)]
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit(f"{label} failed")
            print(
                f"{label:<26}{users:>9,}{usage.ru_utime + usage.ru_stime:8.1f}{usage.ru_maxrss / 1024:9.0f}", flush=True
            )
