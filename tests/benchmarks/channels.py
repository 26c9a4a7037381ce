"""UMa frequency responses (32 ports, 660 subcarriers) beside Sionna's `UMa` and `cir_to_ofdm_channel`.

    python tests/benchmarks/channels.py             steady rates
    python tests/benchmarks/channels.py process     whole processes; Sionna takes several minutes

csiloop draws both links of each user, so Sionna is asked for two links too. It is not asked to pair them.
"""

import subprocess
import sys
import time

from csiloop.sim.core.runtime import load_keras

# Users in one call, by slots: the same for both.
BATCH = {1: 50, 16: 8}


def csiloop_job(slots):
    from csiloop.sim.channels.settings import Deployment
    from csiloop.sim.channels.source import open_channels

    def job(users, seed):
        tables = {"gnb": {"rows": 4, "polarizations": 1}, "carrier": {"resource_blocks": 55}}
        source = open_channels(Deployment(seed=seed, channel={"users": users, "slots": slots}, **tables))
        for start in range(0, users, BATCH[slots]):
            channels = source[start : start + BATCH[slots]]
            for link in ("downlink", "uplink"):
                channels.response(link)

    return job


def sionna_job(slots, compiled):
    import tensorflow as tf
    from sionna.phy.channel import cir_to_ofdm_channel, gen_single_sector_topology, subcarrier_frequencies, tr38901

    batch = BATCH[slots]
    gnb, ue = tr38901.PanelArray(4, 8, "single", "V", "38.901", 2.14e9), tr38901.Antenna("single", "V", "omni", 2.14e9)
    model = tr38901.UMa(2.14e9, "low", ue, gnb, "downlink", enable_pathloss=False, enable_shadow_fading=False)
    frequencies = subcarrier_frequencies(660, 15e3)

    def draw():
        return cir_to_ofdm_channel(frequencies, *model(slots, 1e3), normalize=True)

    def drop_and_draw():
        model.set_topology(*gen_single_sector_topology(batch, 1, "uma", indoor_probability=0.0))
        return draw(), draw()

    step = tf.function(drop_and_draw, jit_compile=True) if compiled else drop_and_draw

    def job(users, seed):
        for _ in range(0, users, batch):
            for response in step():
                response.numpy()

    return job


JOBS = {
    "csiloop": csiloop_job,
    "Sionna, XLA": lambda slots: sionna_job(slots, compiled=True),
    "Sionna, eager": lambda slots: sionna_job(slots, compiled=False),
}


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def rates():
    for slots, users in ((1, 2000), (16, 256)):
        took_ms = {}
        for name in ("csiloop", "Sionna, XLA"):
            job = JOBS[name](slots)
            job(8, 0)
            took_ms[name] = min(1e3 * seconds(job, users, seed) / (2 * users * slots) for seed in (1, 2))
        ours, theirs = took_ms.values()
        print(f"{slots:2} slots: {ours:.3f} ms against {theirs:.3f} ms per user, slot and link: {theirs / ours:.1f}x")


def processes():
    def launch(name, users):
        subprocess.run([sys.executable, __file__, name, str(users)], check=True, capture_output=True)

    for users in (200, 2000, 20_000):
        # At 20,000 users eager mode is far behind.
        took = {name: seconds(launch, name, users) for name in JOBS if users < 20_000 or "eager" not in name}
        ours, *theirs = took.values()
        print(
            f"{users:6} users:",
            ", ".join(f"{name} {s:.1f} s" for name, s in took.items()),
            f"{min(theirs) / ours:.1f}x",
        )


if __name__ == "__main__":
    load_keras()
    if len(sys.argv) == 3:
        JOBS[sys.argv[1]](1)(int(sys.argv[2]), 1)
    elif sys.argv[1:] == ["process"]:
        processes()
    else:
        rates()
