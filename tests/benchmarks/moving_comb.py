"""The moving CSI-RS comb against the fixed one, through the whole loop, at 3 and 30 km/h.

    python tests/benchmarks/moving_comb.py [KEY=VALUE ...]

Users are UMa, with 32 ports, 52 resource blocks and a CSI-RS at 20 dB every 5 ms. Reports 17 to 20 are scored. The
spectral efficiency is that of four users at 10 dB, one report period later, before the CSI-RS's overhead. Arguments
override scenario keys.
"""

import sys
import tomllib

from csiloop.sim import load_scenario, run

COMBS = {"1": {"csi_rs": {"density": 1}}} | {
    f"{density} {kind}": {"csi_rs": {"density": density, "moving_comb": kind == "moving"}}
    for density in ("1/4", "1/8")
    for kind in ("fixed", "moving")
}
CHAINS = [
    {"name": "etype2", "codec": {"name": "etype2", "combination": 3}},
    {
        "name": "Release 18",
        "predictor": "doppler",
        "codec": {"name": "etype2-doppler", "combination": 3, "intervals": 1},
    },
    {"name": "entropy-track", "codec": {"name": "entropy-track", "bits": 111}},
    {"name": "lmmse", "upsampler": "lmmse", "metrics": ["nmse_db"]},
    {"name": "sbl", "upsampler": "sbl", "metrics": ["nmse_db"]},
    {"name": "wiener-net", "upsampler": "wiener-net", "metrics": ["nmse_db"], "feedback": {"reports": 1}},
]
SCENARIO = {
    "seed": 1,
    "metrics": ["spectral_efficiency"],
    "channel": {"model": "uma", "users": 32, "slots": 21, "slot_ms": 5},
    "gnb": {"rows": 2, "columns": 8, "polarizations": 2},
    "csi_rs": {"impairments": True},
    "feedback": {"scored_at": "use", "reports": 4},
    "link": {"snr_db": 10, "users": 4, "precoder": "slnr", "report_delay_ms": 5},
    "sweep": {"channel.speed_kmh": [3, 30], "csi_rs.comb": COMBS},
    "chain": CHAINS,
}


def main():
    overrides = {
        key: tomllib.loads(f"x = {value}")["x"] for key, value in (word.split("=", 1) for word in sys.argv[1:])
    }
    table = run(load_scenario(SCENARIO, overrides)).query("group == 'all' and metric != 'bits'")
    rows = ["channel.speed_kmh", "metric", "chain"]
    print(table.pivot_table("value", rows, "csi_rs.comb", sort=False).round(1).to_string())


if __name__ == "__main__":
    main()
