"""The time that each part of a sounding takes per user, beside that of expanding the true channel.

python tests/benchmarks/sounding.py
"""

import time

from csiloop.sim.channels.source import open_channels
from csiloop.sim.runner.workers import one_blas_thread
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound

LARGE = {
    "gnb": {"rows": 4, "columns": 16},
    "ue": {"antennas": 4},
    "carrier": {"resource_blocks": 273, "spacing_khz": 30},
}
SIZES = {
    "32 ports, 52 RB, 1 antenna": (128, {}),
    "32 ports, 52 RB, 4 antennas": (64, {"ue": {"antennas": 4}}),
    "128 ports, 273 RB, 4 antennas": (4, LARGE),
}
PARTS = ("truth", "pilots", "uplink", "ssb")

one_blas_thread()
print(f"{'ms per user':<38}" + "".join(f"{part:>8}" for part in PARTS))
for label, (users, tables) in SIZES.items():
    for mode in ("ideal", "nr"):
        system = System(channel={"model": "cdl-c"}, csi_rs={"mode": mode}, ssb={"enabled": True}, **tables)
        channels, best = open_channels(system)[:users], dict.fromkeys(PARTS, float("inf"))
        for _ in range(3):
            sounding = sound(channels, system, 0)
            for part in PARTS:
                start = time.process_time()
                getattr(sounding, part)
                best[part] = min(best[part], time.process_time() - start)
        print(f"{label:<31}{mode:<7}" + "".join(f"{1e3 * best[part] / users:8.2f}" for part in PARTS))
