"""How the CPU time of a one-chain study grows with its users, its system and its snapshots.

    python tests/benchmarks/scaling.py [FEATURE ...]

The usual study has 8 users, 32 ports, 52 resource blocks and 6 snapshots, or 44 for the downlink. Each is then made
ten times as large, so a ratio well above 10 shows a step that scales badly. Loading and compiling are left out.
"""

import logging
import sys
import time

from csiloop.sim import load_scenario, run

USUAL = {
    "channel": {"model": "uma", "users": 8, "slots": 6, "slot_ms": 5},
    "metrics": ["sgcs"],
    "chain": [{"name": "chain"}],
}
LINK = {"metrics": ["throughput_mbps"], "link": {"users": 4, "warm_up_ms": 20}, "channel": {"slots": 44, "slot_ms": 1}}
FEATURES = {
    "umi": {"channel.model": "umi"},
    "layout": {"layout.enabled": True},
    "mismatch": {"channel.delay_mismatch_ns": 100, "channel.unshared_path_fraction": 0.1},
    "sbl": {"upsampler": "sbl"},
    "srs_occasions": {"upsampler": {"name": "ul-wiener", "srs_occasions": 8}},
    "moving_comb": {"csi_rs.density": 0.25, "csi_rs.moving_comb": True},
    "ar": {"predictor": "ar"},
    "doppler": {"predictor": "doppler"},
    "etype2-doppler": {"predictor": "doppler", "codec": "etype2-doppler"},
    "fetype2": {"codec": "fetype2"},
    "port-pvq": {"codec": "port-pvq"},
    "entropy-track": {"codec": "entropy-track"},
    "lost reports": {"codec": "entropy-track", "feedback.lost_share": 0.2},
    "downlink": {"codec": "etype2"} | LINK,
}


def larger(usual):
    return {
        "users": {"channel.users": 10 * usual.channel.users},
        "ports × band": {"gnb.rows": 4, "gnb.columns": 16, "carrier.resource_blocks": 130},
        "snapshots": {"channel.slots": 10 * usual.channel.slots},
    }


def cpu_s(scenario, keys):
    scenario, start = load_scenario(scenario, keys), time.process_time()
    run(scenario, workers=1)
    return time.process_time() - start


def main(names):
    logging.getLogger("csiloop").setLevel(logging.ERROR)
    for name in names or FEATURES:
        usual = load_scenario(USUAL, FEATURES[name])
        # Each run has a seed of its own, so that none finds its users already drawn.
        usual_s = [cpu_s(usual, {"seed": seed}) for seed in (1, 2)][-1]
        ratios = (
            f"{label} {cpu_s(usual, keys | {'seed': seed}) / usual_s:.0f}×"
            for seed, (label, keys) in enumerate(larger(usual).items(), 3)
        )
        print(f"{name:16}{usual_s:5.2f} s", *ratios, sep="   ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
