"""How far the adaptive downlink's figures can be trusted. Name some of the parts, or none for all.

python tests/benchmarks/downlink.py [tables] [short] [limits] [fairness] [sionna] [speed]
"""

import itertools
import sys
import time
from dataclasses import replace
from unittest import mock

import numpy as np

from csiloop.sim import load_scenario, run
from csiloop.sim.channels.source import open_channels
from csiloop.sim.link.mac import gnb
from csiloop.sim.link.mac.downlink import Downlink
from csiloop.sim.link.mac.throughput import deliver
from csiloop.sim.link.phy.bler_tables import bler_table
from csiloop.sim.link.phy.true_channel import TrueChannel
from csiloop.sim.loop.cache import BlockCache
from csiloop.sim.loop.run import LoopRun
from csiloop.sim.runner.workers import one_blas_thread
from csiloop.sim.scores.downlink import Throughput
from csiloop.sim.scores.setup import Setup

CODECS = ("type1", "etype2", "pca-ad", "perfect")


class Bench:
    """One deployment, whose channels and reports serve many links."""

    def __init__(self, **system):
        self.system, self.cache = {"carrier": {"resource_blocks": 24}} | system, BlockCache()
        setup = Setup(**self.system)
        self.channels = open_channels(setup)[: setup.channel.users]

    def downlink(self, codec, reports=slice(None), seed=1, **link):
        setup = Setup(**self.system, codec={"name": codec}, link=link)
        score, loop_run = Throughput.of(setup), LoopRun(setup, self.channels, cache=self.cache)
        feedback, true_channel = score.feedback(loop_run), score.true_channel(loop_run)
        if reports != slice(None):
            timeline = replace(score.timeline, reports=score.timeline.reports[reports])
            true_channel = TrueChannel(self.channels, timeline, setup.link.users, true_channel.prg_subcarriers)
            feedback = feedback._replace(
                modes=[modes[:, reports] for modes in feedback.modes],
                assumed_gains=[gains[:, :, :, reports] for gains in feedback.assumed_gains],
            )
        return Downlink(true_channel, feedback, score.sinr_db(loop_run), setup.link, seed)

    def mbps(self, *chain, **link):
        """Each cell's throughput in each scored slot, [cell, slot]."""
        downlink = self.downlink(*chain, **link)
        bits = deliver(downlink)[0].bits[:, downlink.timeline.warm_up :]
        return bits.reshape(downlink.gnb.cells, -1, bits.shape[1]).sum(axis=1) * downlink.timeline.slots_per_s / 1e6


def excess(ours, theirs):
    """By how many per cent the mean of `ours` [cell, slot] is higher, and the standard error of that over cells."""
    differences = 100 * (ours.mean(axis=1) - theirs.mean(axis=1)) / theirs.mean()
    return f"{differences.mean():+5.1f} ±{differences.std(ddof=1) / len(differences) ** 0.5:3.1f}"


def tables():
    print("Tables against the LDPC chain: eType II, two UE antennas, rank 1 or 2")
    loads = {
        f"{users} at {snr_db} dB, {speed_kmh} km/h": {
            "link.users": users,
            "link.snr_db": snr_db,
            "channel.speed_kmh": speed_kmh,
        }
        for users, snr_db, speed_kmh in [(1, -22, 3), (1, 10, 3), (4, -5, 3), (4, 10, 3), (4, 20, 30)]
    }
    system = {"channel": {"users": 24, "slots": 54}, "carrier": {"resource_blocks": 24}, "ue": {"antennas": 2}}
    study = {
        "chain": [{"codec": "etype2"}],
        "metrics": ["throughput_mbps", "achieved_bler"],
        "link": {"rank": 2, "warm_up_ms": 20},
    }
    results = run(load_scenario(system | study | {"sweep": {"users": loads, "link.decoding": ["tables", "ldpc"]}}))
    table = results.query("group == 'all'").pivot(index="users", columns=["metric", "link.decoding"], values="value")
    table["excess", "%"] = 100 * (table["throughput_mbps", "tables"] / table["throughput_mbps", "ldpc"] - 1)
    print(table.astype(float).round(3).to_string())


def short_against_long(bench, codec, **link):
    """The shortest runs, of 12 reports of warm-up and 4 that count, against the same slots of one long run."""
    long, first = bench.mbps(codec, **link), 12
    starts = range(first, long.shape[1] // 5 - 3, 4)
    short = np.hstack([bench.mbps(codec, slice(start, start + 16), start, **link) for start in starts])
    return f"{long.mean():6.1f} {excess(short, long[:, 5 * first :][:, : short.shape[1]])}"


def short():
    print("Mbit/s of a run of 224 slots, and the excess in % of runs of 84: two UE antennas, rank 1 or 2, 0 | 20 dB")
    for speed_kmh in (3, 30):
        bench = Bench(channel={"users": 48, "slots": 224, "speed_kmh": speed_kmh}, ue={"antennas": 2})
        for codec, users in itertools.product(("type1", "etype2", "perfect"), (1, 4)):
            found = (short_against_long(bench, codec, users=users, rank=2, snr_db=snr_db) for snr_db in (0, 20))
            print(f"{speed_kmh:3} km/h {codec:8} {users} users", *found, sep=" | ", flush=True)


def limits():
    print("Four UE antennas: Mbit/s at link.rank 1, 2 and 4 | with the gNB's limit held at 2, and at 4")

    def held_at_the_top(limit, *_):
        return limit._replace(rank=np.full_like(limit.rank, limit.promised.shape[1]))

    for speed_kmh in (3, 30):
        bench = Bench(channel={"users": 48, "slots": 84, "speed_kmh": speed_kmh}, ue={"antennas": 4})
        for codec, snr_db, users in itertools.product(CODECS, (0, 20), (1, 4, 8)):
            found = [bench.mbps(codec, users=users, rank=rank, snr_db=snr_db).mean() for rank in (1, 2, 4)]
            with mock.patch.object(gnb, "next_limit", held_at_the_top):
                fixed = [bench.mbps(codec, users=users, rank=rank, snr_db=snr_db).mean() for rank in (2, 4)]
            best = max(found[0], *fixed)
            cost = min(high / low - 1 for low, high in itertools.combinations(found, 2))
            print(
                f"{speed_kmh:3} km/h {codec:8} {snr_db:2} dB {users} users",
                *(f"{mbps:6.1f}" if mbps else "|" for mbps in (*found, 0, *fixed, 0)),
                f"worst step {100 * cost:+5.1f} %, against the best held limit {100 * (found[2] / best - 1):+5.1f} %",
                flush=True,
            )


def fairness():
    print("Dense urban, four users of four antennas, eType II: the users' mean, geometric mean and 10th percentile")
    channel = {"users": 64, "slots": 124, "site_distance_m": 200, "indoor_fraction": 0.8}
    bench = Bench(channel=channel, layout={"enabled": True, "gnb_power_dbm": 41}, ue={"antennas": 4})
    for rank in (1, 2):
        downlink = bench.downlink("etype2", users=4, rank=rank)
        mbps = (
            deliver(downlink)[0].bits[:, downlink.timeline.warm_up :].mean(axis=1) * downlink.timeline.slots_per_s / 1e6
        )
        print(f"link.rank {rank}: {mbps.mean():5.2f} {np.exp(np.log(mbps).mean()):5.2f} {np.percentile(mbps, 10):5.2f}")


def sionna():
    """Sionna's outer loop is given the SINR that the CQIs stand for, and its blocks meet the same true SINRs."""
    import tensorflow as tf
    from sionna.sys import OuterLoopLinkAdaptation, PHYAbstraction

    print("One user at 0 dB, wideband CQI, no HARQ: Mbit/s and BLER after 100 slots, for csiloop | Sionna's outer loop")
    link, users, table = {"snr_db": 0, "cqi": "wideband", "harq_transmissions": 1}, 32, bler_table(2880)
    for speed_kmh in (3, 30):
        downlink = Bench(channel={"users": users, "slots": 304, "speed_kmh": speed_kmh}).downlink("etype2", **link)
        true_channel, state, outcomes = downlink.receivers._channel, downlink.first_state(), []
        theirs = OuterLoopLinkAdaptation(PHYAbstraction(), users, delta_up=0.5)
        choose, answers = tf.function(theirs), [np.full(users, -1, np.int32)] * downlink.timeline.round_trip
        for slot in range(downlink.timeline.snapshots.size):
            (grant, reception, _), state = downlink.step(state)
            noise_vars = true_channel.noise_vars(grant.precoders, np.zeros(users))
            sinrs = downlink.receivers.sinrs(slot, grant, noise_vars)
            reported = (10 ** (state.gnb.held.gains_db.ravel() / 10)).astype(np.float32)
            mcs = choose(
                np.full(users, 2880, np.int32), answers[slot], reported, mcs_table_index=2, mcs_category=1
            ).numpy()
            decoded = reception.luck.ravel() >= table.bler(sinrs.reshape(users, -1))[np.arange(users), mcs]
            answers.append(decoded.astype(np.int32))
            pairs = (grant.mcs.ravel(), reception.decoded.ravel()), (mcs, decoded)
            outcomes.append([(table.sizes.payload_bits[chosen] * acks, ~acks) for chosen, acks in pairs])
        means = np.mean(outcomes[100:], axis=(0, 3)) * [downlink.timeline.slots_per_s / 1e6, 1]
        print(f"{speed_kmh:3} km/h", *(f"{mbps:5.2f} {bler:5.3f}" for mbps, bler in means), sep=" | ")


def speed():
    print("CPU ms for one cell and slot on 52 resource blocks, for reports of precoders | of the channel")
    # Rows and columns of the panel, UE antennas, users in a cell, rank limit, cells in a block, and the precoder.
    for rows, columns, antennas, users, rank, cells, precoder in (
        (2, 8, 1, 4, 1, 12, "slnr"),
        (2, 8, 4, 4, 4, 6, "slnr"),
        (4, 16, 4, 8, 2, 1, "rzf"),
        (4, 16, 4, 8, 2, 1, "slnr"),
    ):
        system = {"gnb": {"rows": rows, "columns": columns}, "ue": {"antennas": antennas}, "carrier": {}}
        bench, took_ms = Bench(channel={"users": cells * users, "slots": 84}, **system), []
        for codec in ("etype2", "perfect"):
            downlink = bench.downlink(codec, users=users, rank=rank, precoder=precoder)
            deliver(downlink)
            start = time.process_time()
            deliver(downlink)
            took_ms.append(f"{1e3 * (time.process_time() - start) / (80 * cells):5.2f}")
        print(f"{2 * rows * columns:3} ports, {users} users, {antennas} UE antennas, {precoder:4}", *took_ms, sep=" | ")


if __name__ == "__main__":
    one_blas_thread()
    parts = {part.__name__: part for part in (tables, short, limits, fairness, sionna, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
