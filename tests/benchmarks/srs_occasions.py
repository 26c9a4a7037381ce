"""What eight SRS occasions add to one, against the SRS's SNR, at three CSI-RS densities and at 3 and 30 km/h.

    python tests/benchmarks/srs_occasions.py [KEY=VALUE ...]

Users are UMa, with 32 ports, 52 resource blocks, a CSI-RS at 10 dB and an SRS every 5 ms. Each cell is the NMSE in dB
of the eighth report with one occasion / with eight. Arguments override scenario keys.
"""

import sys
import tomllib

from csiloop.sim import load_scenario, run

UPSAMPLERS = "ul-wiener", "wiener-net"
SCENARIO = {
    "seed": 1,
    "metrics": ["nmse_db"],
    "channel": {"model": "uma", "users": 64, "slots": 8, "slot_ms": 5},
    "gnb": {"rows": 2, "columns": 8, "polarizations": 2},
    "csi_rs": {"snr_db": 10, "impairments": True},
    "feedback": {"reports": 1},
    "sweep": {"channel.speed_kmh": [3, 30], "csi_rs.density": [1, 0.25, 0.125], "srs.snr_db": [-20, -15, -10, 0, 10]},
    "chain": [
        {"name": f"{name} {count}", "upsampler": {"name": name, "srs_occasions": count}}
        for name in UPSAMPLERS
        for count in (1, 8)
    ]
    + [{"name": "sbl", "upsampler": "sbl"}],
}


def main():
    overrides = {key: tomllib.loads(f"x = {value}")["x"] for key, value in (word.split("=") for word in sys.argv[1:])}
    table = run(load_scenario(SCENARIO, overrides)).query("group == 'all' and metric == 'nmse_db'")
    errors = table.pivot_table("value", ["chain", "csi_rs.density", "channel.speed_kmh"], "srs.snr_db", sort=False)
    for name in UPSAMPLERS:
        one, eight = (errors.loc[f"{name} {count}"].map("{:.1f}".format) for count in (1, 8))
        print(name, (one + " / " + eight).sort_index(ascending=[False, True]).to_string(), sep="\n")
    print("sbl, which reads no uplink", errors.loc["sbl"].iloc[:, 0].round(1).to_string(), sep="\n")


if __name__ == "__main__":
    main()
