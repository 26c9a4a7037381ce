"""Release 17's port selection against eType II, through the whole loop, on 32 and 128 ports at two densities.

    python tests/benchmarks/port_selection.py [KEY=VALUE ...]

Users are UMa, with two antennas. The score is the SGCS at rank 1 of each user's fourth report, 5 ms apart. eType II is
read at the same mean bits, on the straight line between its combinations. Arguments override scenario keys.
"""

import sys
import tomllib

import numpy as np

from csiloop.sim import load_scenario, run

PANELS = {32: {"rows": 2, "columns": 8}, 128: {"rows": 4, "columns": 16}}
DENSITIES = 1, 0.25
# (ports, combination)
SELECTIONS = [(16, 1), (32, 1), (32, 2), (32, 5), (32, 4), (64, 2)]


def scenario(gnb, overrides):
    chains = [{"name": f"etype2 {n}", "codec": {"name": "etype2", "combination": n}} for n in (1, 2, 3, 4, 7, 8)]
    chains += [
        {"name": f"fetype2 {ports} {n}", "codec": {"name": "fetype2", "ports": ports, "combination": n}}
        for ports, n in SELECTIONS
    ]
    keys = {"seed": 1, "channel": {"model": "uma", "users": 64, "slots": 4, "slot_ms": 5}, "ue": {"antennas": 2}}
    keys |= {"gnb": gnb, "feedback": {"reports": 1}, "sweep": {"csi_rs.density": DENSITIES}}
    return load_scenario(keys | {"metrics": ["sgcs"], "chain": chains}, overrides)


def main():
    overrides = {key: tomllib.loads(f"x = {value}")["x"] for key, value in (word.split("=") for word in sys.argv[1:])}
    cells, bits = {selection: [] for selection in SELECTIONS}, {selection: [] for selection in SELECTIONS}
    for gnb in PANELS.values():
        table = run(scenario(gnb, overrides)).query("group == 'all' and metric == 'sgcs'")
        for density in DENSITIES:
            rows = table[table["csi_rs.density"] == density].set_index("chain")
            curve = rows[rows.index.str.startswith("etype2")].sort_values("bits")
            for ports, combination in SELECTIONS:
                row = rows.loc[f"fetype2 {ports} {combination}"]
                equal = np.interp(row["bits"], curve["bits"], curve["value"].cummax())
                cells[ports, combination].append(f"{row['value']:.3f} / {equal:.3f}")
                bits[ports, combination].append(row["bits"])
    columns = (f"{panel} ports, density {density}" for panel in PANELS for density in DENSITIES)
    print("ports", "combination", "bits", *columns, sep=" | ")
    for selection, row in cells.items():
        print(*selection, f"{np.mean(bits[selection]):.0f}", *row, sep=" | ")


if __name__ == "__main__":
    main()
