"""How far `wiener-net` falls behind `ul-wiener` for single UMa users, at CSI-RS density 0.5.

python tests/benchmarks/worst_users.py [USERS [UE_ANTENNAS]]
"""

import sys

import numpy as np

from csiloop.components import make_upsampler
from csiloop.components.core.chunks import chunk_slices
from csiloop.components.metrics import squared_error_ratio
from csiloop.sim.channels.source import open_channels
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound


def main(users=2000, antennas=1):
    channel = {"users": users, "class_mix": (28, 38, 34)}
    system = System(seed=2, channel=channel, csi_rs={"density": 0.5}, ue={"antennas": antennas})
    upsamplers = [make_upsampler(name, system.gnb.panel, system.grid) for name in ("ul-wiener", "wiener-net")]
    channels, errors = open_channels(system)[:], np.empty((2, users))
    for some in chunk_slices(users, 128):
        seen = sound(channels[some], system, 0)
        inputs = seen.pilots, seen.uplink, seen.noise_var, seen.uplink_noise_var
        errors[:, some] = [squared_error_ratio(upsampler.estimate(*inputs), seen.truth) for upsampler in upsamplers]
    behind_db = np.sort(10 * np.log10(errors[1] / errors[0]))[::-1]
    print("NMSE of ul-wiener and wiener-net:", (10 * np.log10(errors.mean(axis=1))).round(2), "dB")
    print(f"{np.sum(behind_db > 3)} of {users} users are over 3 dB behind; the furthest:", behind_db[:5].round(1))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
