"""Times whole commands, side by side. Run it on an idle Linux machine: `python tests/benchmarks/studies.py TABLE`.

commands [USERS ...]        the everyday commands, and how a study's time and memory grow with its users
cores [WORDS ...]           one core, two, and `--workers 2`, on `quickstart` and `throughput` or on `run WORDS`
release CHECKOUT [USERS]    the chains, users and reports of that checkout's `throughput`, there and here
memory [WORDS ...]          128 ports, 273 RB, 4 UE antennas, 8 users and 44 snapshots; or `run WORDS`

CPU time and memory are those of all processes together. Pages that they share count once for each.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

import psutil

# The anti-aliasing paper's data set has 2,000 such users.
GROWING = """
metrics = ["nmse_db"]
channel = { slots = 16 }
carrier = { resource_blocks = 55 }
gnb = { rows = 4, columns = 8, polarizations = 1 }
csi_rs = { mode = "ideal" }
chain = [{ name = "nearest pilot" }]
"""
LARGE = """
channel = { model = "uma", users = 8, slots = 44 }
carrier = { resource_blocks = 273, spacing_khz = 30 }
gnb = { rows = 4, columns = 16, polarizations = 2 }
ue = { antennas = 4 }
link = { users = 8, rank = 4, warm_up_ms = 20 }
chain = [{ codec = "pca-ad", upsampler = "ul-wiener" }, { codec = "etype2" }]
"""
# Users set no limit on threads.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}


def measure(label, *arguments, fails=False, cores=None, **environment):
    """Prints a command's row, and returns its wall time."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    start, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "csiloop.sim.cli", *map(str, arguments)],
        env=ENVIRONMENT | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL if fails or not label else None,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.NoSuchProcess):
            peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in [process, *process.children()]))
        time.sleep(0.05)
    wall_s, (_, status, usage) = time.perf_counter() - start, ended
    assert bool(status) == fails, arguments
    cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, max(peak_bytes, 1024 * usage.ru_maxrss) / 1e6
    if label:
        print(f"{label:<36}{wall_s:>8.2f}{cpu_s:>8.2f}{peak_mb:>10.0f}", flush=True)
    return wall_s


def commands(*users):
    measure("--help", "--help")
    measure("list", "list")
    measure("a mistyped key", "run", "quickstart", "--set", "csi_rs.densty=1", fails=True)
    measure("a bad option value", "run", "aliasing", "--set", "upsampler.threshold=-1", fails=True)
    measure("run quickstart", "run", "quickstart")
    measure("run aliasing", "run", "aliasing")
    measure("plot", "plot", "results/quickstart")
    Path("growing.toml").write_text(GROWING)
    for count in map(int, users or (200, 2000)):
        measure(f"run, {16 * count:,} channels", "run", "growing.toml", "--set", f"channel.users={count}")


def cores(*words):
    for name, *rest in [words] if words else [["quickstart"], ["throughput"]]:
        # This compiles the kernels, if nothing has yet.
        measure("", "run", name, *rest, "--set", "channel.users=8")
        ways = {"one core": (1, []), "two cores": (2, []), "--workers 2": (2, ["--workers", 2])}
        folders = {way: Path(tempfile.mkdtemp(dir=".")) for way in ways}
        one, two, chosen = (
            measure(f"{Path(name).stem}, {way}", "run", name, *rest, *flags, "--out", folders[way], cores=count)
            for way, (count, flags) in ways.items()
        )
        tables = {(out / "results.csv").read_bytes() + (out / "users.csv").read_bytes() for out in folders.values()}
        print(f"  two cores: {one / two:.2f} times as fast; --workers 2: {chosen / two - 1:+.0%} time")
        print(f"  the results {'are the same' if len(tables) == 1 else 'DIFFER'}")


def release(checkout, users=None):
    Path("old/csiloop").mkdir(parents=True)
    for package in ("components", "sim", "scenarios"):
        Path("old/csiloop", package).symlink_to(Path(checkout, package))
    scenario, old = Path(checkout, "scenarios/throughput.toml"), os.path.abspath("old")
    # Today's usual warm-up would add reports. The shortest one leaves the scenario's eight.
    sides = {
        "that checkout": ([], {"PYTHONPATH": old, "NUMBA_CACHE_DIR": old}),
        "this one": (["--set", "link.warm_up_ms=20"], {}),
    }
    times = []
    for label, (flags, environment) in sides.items():
        measure("", "run", scenario, *flags, "--set", "channel.users=4", **environment)
        size = ["--set", f"channel.users={users}"] if users else []
        times.append(measure(f"throughput, {label}", "run", scenario, *flags, *size, **environment))
    print(f"  {times[0] / times[1]:.2f} times as fast")


def memory(*words):
    if words:
        measure(Path(words[0]).stem, "run", *words)
        return
    Path("large.toml").write_text(LARGE)
    measure("throughput", "run", "large.toml", "--set", 'metrics=["throughput_mbps"]')
    measure("NMSE, SGCS, spectral efficiency", "run", "large.toml")


if __name__ == "__main__":
    table, *words = sys.argv[1:] or ["commands"]
    # The commands run in another folder, where a scenario file or a checkout needs its whole path.
    if table != "commands" and words and os.path.exists(words[0]):
        words[0] = os.path.abspath(words[0])
    print(f"{'':<36}{'wall s':>8}{'CPU s':>8}{'peak MB':>10}")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        {"commands": commands, "cores": cores, "release": release, "memory": memory}[table](*words)
