"""How far each upsampler is behind `linear`, in dB, on CDL-A at 30 ns with 16 ports.

python tests/benchmarks/short_delays.py
"""

from csiloop.components import UPSAMPLERS, make_upsampler
from csiloop.components.metrics import nmse_db
from csiloop.sim.channels.source import open_channels
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound


def main():
    print(" RB SNR" + "".join(f"{name:>11}" for name in UPSAMPLERS))
    for resource_blocks, snr_db in ((4, 20), (12, 20), (52, 20), (52, 40)):
        system = System(
            channel={"model": "cdl-a", "delay_spread_ns": 30, "users": 16},
            carrier={"resource_blocks": resource_blocks},
            csi_rs={"snr_db": snr_db},
            gnb={"rows": 1},
        )
        seen = sound(open_channels(system)[:], system, 0)
        inputs = seen.pilots, seen.uplink, seen.noise_var, seen.uplink_noise_var
        scores = {
            name: nmse_db(make_upsampler(name, system.gnb.panel, system.grid).estimate(*inputs), seen.truth)
            for name in UPSAMPLERS
        }
        print(f"{resource_blocks:3}{snr_db:4}" + "".join(f"{x - scores['linear']:11.1f}" for x in scores.values()))


if __name__ == "__main__":
    main()
