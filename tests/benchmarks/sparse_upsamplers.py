"""NMSE of the upsamplers on sparse NR combs: at 128 ports, behind a coarse report, and with looks at a weak uplink.

python tests/benchmarks/sparse_upsamplers.py [USERS]
"""

import sys

from csiloop.components import make_codec, make_upsampler
from csiloop.components.core.arrays import power
from csiloop.components.metrics import nmse_db
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.runtime import load_keras
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound

NAMES = ("lmmse", "sbl", "ul-wiener", "wiener-net")


def row(title, system, sounding, pilots, noise_var, looks=None):
    inputs = pilots, sounding.uplink[:, :looks], noise_var, sounding.uplink_noise_var
    if looks:
        inputs = pilots[:, :1], *inputs[1:]
    estimates = (make_upsampler(name, system.gnb.panel, system.grid).estimate(*inputs) for name in NAMES)
    scores = (nmse_db(estimate, sounding.truth[:, : estimate.shape[1]]) for estimate in estimates)
    print(f"{title:44}" + "".join(f"{score:12.1f}" for score in scores), flush=True)


def main(users=48):
    load_keras()
    print(f"{'':44}" + "".join(f"{name:>12}" for name in NAMES))
    channel = {"users": users, "indoor_fraction": 0.8}
    large = {"channel": channel, "gnb": {"rows": 4, "columns": 16}, "ue": {"antennas": 2}}
    channels = open_channels(System(**large))[:]
    for density in ("1/3", "1/4", "1/6", "1/8"):
        system = System(**large, csi_rs={"density": density})
        sounding = sound(channels, system, 0)
        row(f"128 ports, density {density}", system, sounding, sounding.pilots, sounding.noise_var)
        if density == "1/4":
            codec = make_codec("entropy-ad", system.gnb.panel, system.grid.pilots, bits=300, rx_antennas=2)
            report = codec.decode(codec.encode(sounding.pilots))
            distortion = power(report - sounding.clean_pilots).mean(axis=(1, 2, 3))
            row(f"128 ports, density {density}, 300 bits", system, sounding, report, distortion)

    system = System(channel=channel, ue={"antennas": 4}, csi_rs={"density": "1/4"}, srs={"snr_db": -15})
    sounding = sound(open_channels(system)[:], system, 0)
    for looks in (1, 2, 4):
        row(
            f"32 ports, 1/4, SRS at -15 dB, looks: {looks}",
            system,
            sounding,
            sounding.pilots,
            sounding.noise_var,
            looks,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
