"""Each upsampler's time per channel, beside SRISTA-Net at the paper's size, on small and large systems.

python tests/benchmarks/upsamplers.py
"""

import time

from csiloop.components import make_upsampler
from csiloop.components.factory import method_class
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.runtime import load_keras
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound

PAPER = {"gnb": {"rows": 4, "polarizations": 1}, "carrier": {"resource_blocks": 55}, "csi_rs": {"mode": "ideal"}}
SYSTEMS = {
    "8 ports, 24 RB": (256, {"gnb": {"rows": 1, "columns": 4}, "carrier": {"resource_blocks": 24}}),
    "32 ports, 55 RB": (96, PAPER),
    "32 ports, 55 RB, one user a call": (1, PAPER),
    "128 ports, 273 RB, 4 rx": (
        4,
        {
            "gnb": {"rows": 4, "columns": 16},
            "carrier": {"resource_blocks": 273, "spacing_khz": 30},
            "ue": {"antennas": 4},
        },
    ),
}


def milliseconds(upsampler, sounding):
    inputs, took = (sounding.pilots, sounding.uplink, sounding.noise_var, sounding.uplink_noise_var), []
    for _ in range(4):
        start = time.perf_counter()
        upsampler(*inputs)
        took.append(time.perf_counter() - start)
    return 1e3 * min(took) / len(sounding.pilots)


def sounded(users, tables):
    system = System(channel={"model": "cdl-c", "users": users}, **tables)
    return system.gnb.panel, system.grid, sound(open_channels(system)[:], system, 0)


def main():
    load_keras()
    panel, grid, sounding = sounded(16, PAPER)
    # Its defaults are the paper's sizes. Time does not depend on the weights.
    peer = method_class("upsampler", "sristanet")(panel, grid)
    peer.mark_trained()
    peer_ms = milliseconds(peer, sounding)
    print(f"sristanet at the paper's size, 32 ports, 55 RB: {peer_ms:.1f} ms")
    for title, (users, tables) in SYSTEMS.items():
        panel, grid, sounding = sounded(users, tables)
        names = ("linear", "lmmse", "sbl", "ul-masking", "ul-wiener", "wiener-net")
        took = {name: milliseconds(make_upsampler(name, panel, grid), sounding) for name in names}
        ratio = f" ({peer_ms / took['wiener-net']:.0f}x)" if tables is PAPER and users > 1 else ""
        print(f"{title}:", ", ".join(f"{name} {ms:.2f} ms" for name, ms in took.items()) + ratio)


if __name__ == "__main__":
    main()
