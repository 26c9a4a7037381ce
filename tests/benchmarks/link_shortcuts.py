"""What the link's two shortcuts cost in accuracy: the BLER tables, and settling the outer loop by replay.

python tests/benchmarks/link_shortcuts.py
"""

from dataclasses import replace

import numpy as np

from csiloop.sim import load_scenario, run
from csiloop.sim.channels.source import open_channels
from csiloop.sim.link.mac.throughput import Reports, deliver
from csiloop.sim.link.phy.true_channel import TrueChannel
from csiloop.sim.loop.run import LoopRun
from csiloop.sim.scores import link_inputs
from csiloop.sim.scores.downlink import Throughput
from csiloop.sim.scores.setup import Setup

LONG_RUN = 96
SHORT_RUNS = (16, 8)


def tables_against_ldpc():
    sweep = {"link.users": [1, 4], "link.snr_db": [-5, 10], "link.decoding": ["tables", "ldpc"]}
    system = {"channel": {"users": 24, "slots": 44}, "ue": {"antennas": 2}, "link": {"rank": 2}}
    study = {"chain": [{"codec": "etype2"}], "metrics": ["throughput_mbps", "achieved_bler"], "sweep": sweep}
    results = run(load_scenario(system | study)).query("group == 'all'")
    table = results.pivot(index=["link.users", "link.snr_db"], columns=["metric", "link.decoding"], values="value")
    table["excess", "%"] = 100 * (table["throughput_mbps", "tables"] / table["throughput_mbps", "ldpc"] - 1)
    print("eType II on UMa, two UE antennas, rank 1 or 2", table.round(3).to_string(), sep="\n")


def short_runs_against_a_long_one():
    """The same slots as one run, far longer than the outer loop's memory, and cut into short ones."""
    print(f"Four users at 10 dB: Mbit/s over {LONG_RUN} reports, and the excess in % of runs of", *SHORT_RUNS)
    for speed_kmh in (3, 30):
        channel = {"users": 16, "slots": 4 + 5 * LONG_RUN, "speed_kmh": speed_kmh}
        for codec in ("type1", "etype2", "perfect"):
            setup = Setup(channel=channel, codec={"name": codec}, link={"users": 4})
            score, loop_run = Throughput.of(setup), LoopRun(setup, open_channels(setup)[:16])
            long, *shorts = (mean_mbps(score, loop_run, reports) for reports in (LONG_RUN, *SHORT_RUNS))
            print(
                f"{speed_kmh:3} km/h {codec:8}{long:6.1f}", *(f"{100 * (short / long - 1):+5.1f}" for short in shorts)
            )


def mean_mbps(score, loop_run, reports):
    whole, bits = score.true_channel(loop_run), []
    of = loop_run, score.timeline, score.link, 1
    modes, gains = link_inputs.modes(*of)[:, :, 0], link_inputs.assumed_gains(*of)
    for start in range(0, LONG_RUN, reports):
        some = slice(start, start + reports)
        true_channel = TrueChannel(
            loop_run.channels, replace(whole.timeline, reports=whole.timeline.reports[some]), 4, whole.prg_subcarriers
        )
        bits.append(deliver(true_channel, [Reports(modes[:, some], gains[:, :, :, some])], score.link, start).bits)
    return 4 * np.mean(bits) * whole.timeline.slots_per_s / 1e6


if __name__ == "__main__":
    tables_against_ldpc()
    short_runs_against_a_long_one()
