"""How often the import's checks stop clean data, how often they find a fault, and how good its suggestions are.

    python tests/benchmarks/import_checks.py [clean|faults|suggestions] [DRAWS] [SEED]

Each draw takes a kind of channel, a panel, a band and an SNR at random, and goes through `import_channels`.
"""

import collections
import contextlib
import functools
import io
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from csiloop.components import CsiloopError
from csiloop.sim import import_channels
from csiloop.sim.channels.importing.listing import describe_file
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels

PANELS = ((2, 8, 2), (4, 8, 1), (1, 32, 1), (1, 4, 2))
MODELS = {
    "UMa": {"model": "uma"},
    "CDL-A, 1 µs": {"model": "cdl-a", "delay_spread_ns": 1000},
    "CDL-C": {"model": "cdl-c"},
    "CDL-C, one direction": {"model": "cdl-c", "bearing_deg": 20},
    "CDL-C, uncalibrated": {"model": "cdl-c", "calibration_error_db": 2, "calibration_error_deg": 180},
    "CDL-C, 30° errors": {"model": "cdl-c", "calibration_error_deg": 30, "cluster_mismatch_db": 3},
    "CDL-D (line of sight)": {"model": "cdl-d"},
    "CDL-D, flat": {"model": "cdl-d", "delay_spread_ns": 1},
}
KINDS = (*MODELS, "one path", "two paths")
USERS = (1, 2, 8, 32)
POOL = 256


@functools.cache
def pool(kind, panel):
    """Gains [user, time, rx, port, path] and delays [user, path] of each link. Uplinks are up to 260 ns off."""
    if kind in MODELS:
        gnb = dict(zip(("rows", "columns", "polarizations"), panel, strict=True))
        channel = MODELS[kind] | {"users": POOL, "slots": 4}
        channels = open_channels(Deployment(channel=channel, gnb=gnb, ue={"antennas": 2}), "validation")[:POOL]
        return channels.downlink, channels.uplink
    rng, count = np.random.default_rng(0), 1 if kind == "one path" else 2
    delays_s = rng.uniform(0, 2e-6, (POOL, count)) * (np.arange(count) > 0)
    pol, column, row = np.indices(panel[::-1]).reshape(3, -1, 1)
    sines, turns = (
        rng.uniform(-0.85, 0.85, (2, POOL, 1, 1, 1, count)),
        rng.uniform(-0.005, 0.005, (POOL, 1, 1, 1, count)),
    )

    def gains(carrier):
        phases = rng.random((POOL, 1, 2, 2, count))[:, :, :, pol[:, 0]] + turns * np.arange(4)[:, None, None, None]
        return np.exp(2j * np.pi * (phases + carrier * (column * sines[0] + row * sines[1] / 3) / 2)).astype("F")

    return (gains(1), delays_s), (gains(1.95 / 2.14), delays_s + rng.uniform(-260e-9, 260e-9, (POOL, 1)))


class Draw:
    """Some users of one kind, as paths and as responses [user, time, rx, port, subcarrier]."""

    def __init__(self, rng, users, kinds=KINDS, bands=(12, 72, 300, 624), snapshots=1):
        self.rng, self.kind, self.panel = rng, rng.choice(kinds), PANELS[rng.integers(len(PANELS))]
        self.band, self.snr_db, self.rx = int(rng.choice(bands)), rng.choice([10, np.inf]), int(rng.choice([1, 2]))
        rows = rng.choice(POOL, users, replace=False)
        self.paths = [
            (gains[rows, :snapshots, : self.rx], delays[rows]) for gains, delays in pool(self.kind, self.panel)
        ]
        self.options = {
            "axes": "user,time,rx,port,subcarrier",
            "panel": "x".join(map(str, self.panel)),
            "spacing_khz": 15,
        }

    def __str__(self):
        return f"{self.kind}, {self.paths[0][0].shape[:-1]}, {self.panel}, {self.band} subcarriers, {self.snr_db} dB"

    def responses(self, late_s=(0, 0), guards=0):
        links = []
        for (gains, delays_s), extra_s in zip(self.paths, late_s, strict=True):
            turns = 15e3 * (delays_s + extra_s)[:, None, None, :, None] * np.arange(self.band)
            links.append(self.noisy(gains @ np.exp(-2j * np.pi * turns).astype("F"), guards))
        return links

    def noisy(self, values, guards=0):
        level = np.sqrt(np.mean(abs(values) ** 2, axis=(1, 2, 3, 4), keepdims=True) / 2 * 10 ** (-self.snr_db / 10))
        values = np.pad(values, [(0, 0)] * 4 + [(guards, guards)])
        return values + level.astype("f") * self.rng.standard_normal((*values.shape, 2), "f").view("F")[..., 0]

    def stop(self, *links, **options):
        """The name of the check that stops this import, or None."""
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            try:
                import_channels(*links, out=Path(folder) / "out.h5", **self.options | options)
            except CsiloopError as error:
                return re.search(r"--accept ([\w-]+)", str(error))[1]
        return None


def baseband_taps(draw):
    gains, delays_s = draw.paths[0]
    lags = np.arange(-6, 58) - delays_s[:, None, None, :, None] * draw.band * 15e3
    return draw.stop(draw.noisy(gains @ np.sinc(lags)), axes="user,time,rx,port,delay", subcarriers=draw.band)


def unit_range(draw):
    down = draw.responses()[0]
    return draw.stop(0.5 + 0.5j + 0.5 * down / abs(down).max())


def by_element(draw):
    rows, columns, pols = draw.panel
    order = np.arange(rows * columns * pols).reshape(pols, columns, rows)
    order = order.transpose((1, 2, 0) if pols == 2 else (0, 2, 1)).ravel()
    return draw.stop(*(link[:, :, :, order] for link in draw.responses())) if rows > 1 or pols > 1 else "no fault"


def in_uplink(change):
    return lambda draw: (lambda down, up: draw.stop(down, change(up)))(*draw.responses())


def late(draw, both):
    late_s = draw.rng.uniform(1e-6, 2e-6, (len(draw.paths[0][1]), 1))
    return draw.stop(*draw.responses((late_s * both, late_s)))


FAULTS = {
    "offset": unit_range,
    "fft-order": lambda draw: draw.stop(*(np.fft.ifftshift(link, -1) for link in draw.responses())),
    "fft-order (baseband taps)": baseband_taps,
    "paths": lambda draw: draw.stop(draw.paths[0][0]) if draw.kind in MODELS else "no fault",
    "guards": lambda draw: draw.stop(*draw.responses(guards=draw.band // 3)),
    "real-parts": lambda draw: draw.stop(draw.responses()[0].real + 0j),
    "negative-delays": lambda draw: draw.stop(*(link.conj() for link in draw.responses())),
    "late": lambda draw: late(draw, True),
    "uplink-timing": lambda draw: late(draw, False),
    "port-order": by_element,
    "conjugated-uplink": in_uplink(np.conj),
    "other-users": in_uplink(lambda up: np.roll(up, 1, axis=0)),
}


def clean(rng, draws):
    print(f"False alarms in {draws} draws each\n{'users':<26}" + "".join(f"{users:>5}" for users in USERS))
    for kind in KINDS:
        alarms = collections.Counter()
        for users in np.repeat(USERS, draws):
            draw = Draw(rng, users, [kind])
            form = rng.choice(["responses", "paths"], p=[0.85, 0.15])
            name = (
                draw.stop(*draw.paths, axes="user,time,rx,port,path")
                if form == "paths"
                else draw.stop(*draw.responses())
            )
            alarms[users] += bool(name)
            if name:
                print(f"  {name}: {form} of {draw}", file=sys.stderr)
        print(f"{kind:<26}" + "".join(f"{alarms[users]:>5}" for users in USERS), flush=True)


def faults(rng, draws):
    groups = {"UMa and CDL-C": ("UMa", "CDL-C"), "all kinds": KINDS}
    print(
        f"Stopped, of {draws} draws each on 300 or 624 subcarriers, with 1, 8 and 32 users in {' and in '.join(groups)}"
    )
    for fault, attempt in FAULTS.items():
        shares = []
        for kinds in groups.values():
            for users in (1, 8, 32):
                found = []
                while len(found) < draws:
                    draw = Draw(rng, users, kinds, (300, 624))
                    if (name := attempt(draw)) != "no fault":
                        found.append(bool(name))
                        if name != fault.split()[0] and (name or (users > 1 and kinds != KINDS)):
                            print(f"  {fault} gave {name}: {draw}", file=sys.stderr)
                shares.append(np.mean(found))
        print(f"{fault:<28}" + "".join(f"{share:6.0%}" for share in shares), flush=True)


def suggestions(rng, draws):
    """Lists a file with its axes in a usual or a random order, and compares the suggested axes with the true ones."""
    usual = ("user,time,rx,port,n", "user,rx,port,n", "user,port,n", "rx,port,n,user", "rx,port,n,time,user")
    names = ["user", "time", "rx", "port", "n"]
    for order_kind in ("usual", "random"):
        outcomes = collections.Counter()
        for _ in range(20 * draws):
            order = rng.choice(usual).split(",")
            order = list(rng.permutation(order)) if order_kind == "random" else order
            draw = Draw(rng, rng.choice([1, 4, 8, 20, 32]), bands=(72, 300), snapshots=4)
            last = "path" if rng.random() < 0.25 and draw.kind in MODELS else "subcarrier"
            values = draw.paths[0][0] if last == "path" else draw.responses()[0]
            values = values[tuple(slice(None) if name in order else 0 for name in names)]
            values = values.transpose([[name for name in names if name in order].index(name) for name in order])
            delays_s = draw.paths[0][1] if order.index("user") < order.index("n") else draw.paths[0][1].T
            with tempfile.TemporaryDirectory() as folder:
                np.savez(Path(folder) / "in.npz", H=values, **({"tau": delays_s} if last == "path" else {}))
                shown = re.findall(r"--axes (\S+)", describe_file(Path(folder) / "in.npz"))
            truth = [last if name == "n" else name for name in order]
            right = [
                all(a == b or size == 1 for a, b, size in zip(axes.split(","), truth, values.shape, strict=True))
                for axes in shown
            ]
            outcome = {(1, True): "one, right", (1, False): "one, WRONG", (2, True): "several, with the right one"}.get(
                (min(2, len(shown)), any(right)), "several, without it"
            )
            outcomes[outcome] += 1
            if not any(right):
                print(f"  {outcome}: {','.join(truth)} {values.shape} of {draw}: {shown[:3]}", file=sys.stderr)
        print(f"Commands for {order_kind} orders: {dict(outcomes)}", flush=True)


if __name__ == "__main__":
    parts = {"clean": clean, "faults": faults, "suggestions": suggestions}
    draws = int(sys.argv[2]) if len(sys.argv) > 2 else 20
    seed = int(sys.argv[3]) if len(sys.argv) > 3 else 0
    for part in sys.argv[1:2] or parts:
        parts[part](np.random.default_rng(seed), draws)
