"""What training `dualnet` and `sristanet` together gains over training them apart, on the `end-to-end` study.

python tests/benchmarks/joint_training.py [FOLDER [CPU_MINUTES]]

Every training starts from the shipped weights and gets the same CPU time. Those in FOLDER are not repeated.
"""

import sys
from pathlib import Path

from csiloop.sim import load_scenario, run_study, train

SYSTEM = {"csi_rs.virtual_pilots": 0}


def trained(folder, minutes, name, method, **keys):
    budget = {"steps": 10**6, "cpu_minutes": minutes, "validations": 4, "validation_users": 96, "learning_rate": 0.001}
    if not (file := folder / f"{name}.npz").exists():
        train(method, SYSTEM | budget | keys, scenario="end-to-end", out=file)
    return file


def main(folder="results/joint-training", minutes=2):
    where = Path(folder), float(minutes)
    joint = trained(*where, "joint", "dualnet + sristanet")
    behind = trained(*where, "behind", "dualnet + sristanet", start_from="sristanet", joint=False)
    codec, upsampler = (trained(*where, name, name, start_from=name) for name in ("dualnet", "sristanet"))
    checkpoints = {
        "apart, as shipped": ("dualnet", "sristanet"),
        "apart, each trained further": (codec, upsampler),
        "the upsampler, behind the shipped codec": ("dualnet", behind),
        "together": (joint.with_suffix(".codec.npz"), joint),
    }
    chains = [
        {
            "name": name,
            "codec": {"name": "dualnet", "checkpoint": pair[0]},
            "upsampler": {"name": "sristanet", "checkpoint": pair[1]},
        }
        for name, pair in checkpoints.items()
    ]
    changes = {"chain": chains, "baseline": "together", "channel.users": 1000, "figure": []}
    results, _ = run_study(load_scenario("end-to-end", SYSTEM | changes))
    for title, table in (("NMSE in dB", results.table), ("Less that of the joint training", results.differences)):
        rows = table.query("group == 'all'").pivot(
            index="chain", columns="metric", values=["value", "ci_low", "ci_high"]
        )
        print(title, rows.swaplevel(axis=1).sort_index(axis=1).round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
