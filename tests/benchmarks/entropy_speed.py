"""Times the entropy codecs beside eType II and each other, in milliseconds to encode and decode one report.

    python tests/benchmarks/entropy_speed.py

Users are UMa at 30 km/h. Each time is the best of several runs, and the codecs of a row take turns, so that all meet
the same load. A codec with memory is timed at its eighth report, and `entropy-track` includes its own predictor.
"""

import time

import numpy as np
from codebooks import PANELS, SUBBANDS

from csiloop.components import make_codec, make_predictor
from csiloop.components.precoders import subband_precoders
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels

NOISE_VAR, REPORTS = 0.01, 8
# The ports, UE antennas, pilots and bits, and the size of the batch.
CHANNEL_ROWS = [(32, 1, 52, 114, 16), (32, 1, 52, 1000, 16), (128, 4, 7, 300, 4), (128, 4, 52, 300, 4)]


def estimates(ports, rx, pilots, users, reports):
    """[report, user, rx, port, pilot], with unit power and noise."""
    gnb = {"rows": PANELS[ports].rows, "columns": PANELS[ports].columns}
    channel = {"users": users, "slots": reports, "slot_ms": 5, "speed_kmh": 30}
    channels = open_channels(Deployment(channel=channel, gnb=gnb, ue={"antennas": rx}))[:users]
    h = channels.response("downlink", range(0, 624, 12 * -(-52 // pilots)))
    h /= np.sqrt(np.mean(abs(h) ** 2, axis=(1, 2, 3, 4), keepdims=True))
    noise = np.random.default_rng(0).normal(0, np.sqrt(NOISE_VAR / 2), (*h.shape, 2)) @ [1, 1j]
    return np.ascontiguousarray((h + noise).swapaxes(0, 1), np.complex64)


def last_step(codec, reports, predictor=None):
    """A function that sends the last of `reports`, after the others."""
    history = ue = gnb = None

    def step(report):
        report, later = predictor.step(report, history, NOISE_VAR) if predictor else (report, None)
        bits, at_ue = codec.encode_step(report, ue, NOISE_VAR)
        return later, at_ue, codec.decode_step(bits, gnb)[1]

    for report in reports[:-1] if predictor or codec.has_memory else ():
        history, ue, gnb = step(report)
    return lambda: step(reports[-1])


def best_ms(steps, batch, runs):
    times = np.empty((runs, len(steps)))
    for run, index in np.ndindex(times.shape):
        start = time.perf_counter()
        steps[index]()
        times[run, index] = time.perf_counter() - start
    return 1e3 * times.min(axis=0) / batch


def precoder_rows():
    precoders = np.ascontiguousarray(subband_precoders(estimates(32, 4, 52, 128, 1)[0], np.arange(52) // 4))
    standard = make_codec("etype2", PANELS[32], SUBBANDS, combination=3)
    ours = make_codec("entropy-ev", PANELS[32], SUBBANDS, bits=114)
    print(f"{'batch':>6}{'etype2':>9}{'entropy-ev':>12}{'ratio':>7}")
    for batch in (128, 1):
        ms = best_ms([last_step(codec, precoders[None, :batch]) for codec in (standard, ours)], batch, 9)
        print(f"{batch:6}{ms[0]:9.3f}{ms[1]:12.3f}{ms[1] / ms[0]:7.1f}")


def channel_rows():
    print(f"\n{'ports':>6}{'rx':>3}{'pilots':>7}{'bits':>6}{'batch':>6}", end="")
    print(f"{'entropy-ad':>12}{'with doppler':>14}{'entropy-track':>15}")
    for ports, rx, pilots, bits, users in CHANNEL_ROWS:
        seen, size = estimates(ports, rx, pilots, users, REPORTS), (PANELS[ports], pilots)
        plain, track = (make_codec(name, *size, rx_antennas=rx, bits=bits) for name in ("entropy-ad", "entropy-track"))
        chains = (plain, None), (plain, make_predictor("doppler", *size, ahead=1)), (track, None)
        for batch in (users, 1):
            ms = best_ms([last_step(codec, seen[:, :batch], predictor) for codec, predictor in chains], batch, 4)
            print(f"{ports:6}{rx:3}{pilots:7}{bits:6}{batch:6}{ms[0]:12.2f}{ms[1]:14.2f}{ms[2]:15.2f}")


if __name__ == "__main__":
    precoder_rows()
    channel_rows()
