"""The tables of docs/methods/entropy-track.md.

python tests/benchmarks/tracking.py [settled first slots antennas costs in_step]
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from predictors import PANEL, PERIOD_MS, REPORTS, SETTLED, best_ms, draw, estimates, heading, line, similarity

from csiloop.components import make_codec, make_predictor
from csiloop.components.core.arrays import power
from csiloop.components.metrics import sgcs, squared_error_ratio
from csiloop.components.precoders import subband_precoders
from csiloop.components.predictors.alignment import phase_and_timing

USERS, PILOTS, NOISE_VAR = 16, 52, 0.01
SCORED = range(SETTLED, REPORTS, 3)
SUBBANDS = np.arange(PILOTS) // 4


def diffuse(speed_kmh, clusters=10, rays=100):
    """As `draw`, but every ray has a delay of its own, spread by 107 ns and 8° within its cluster."""
    rng, times, users = np.random.default_rng(5), np.arange(PERIOD_MS * (REPORTS + 4)), []
    for _ in range(USERS):

        def scattered(between, within):
            return (rng.normal(0, between, (clusters, 1)) + rng.laplace(0, within, (clusters, rays))).ravel()

        taps = (rng.exponential(3, (clusters, 1)) + rng.exponential(1, (clusters, rays))).ravel()
        gains = np.exp(-taps / 8) * (rng.normal(size=(2, 1, 1, len(taps), 2)) @ [1, 1j])
        across, up = np.sin(rng.uniform(-1, 1) + scattered(0.3, 0.1)), scattered(0.06, 0.03)
        ports = gains * np.exp(1j * np.pi * (np.arange(8)[:, None, None] * across + np.arange(2)[:, None] * up))
        motion = np.exp(2j * np.pi * np.outer(times, speed_kmh * 1.983e-3 * np.cos(scattered(10, 0.4))))
        h = (motion[:, None] * ports.reshape(32, -1)) @ np.exp(-2j * np.pi * np.outer(taps, range(PILOTS)) / PILOTS)
        users.append(h[:, None] / np.sqrt(power(h).mean()))
    return np.array(users, np.complex64)


def tracked(codec, seen, noise_var=NOISE_VAR):
    """The UE's state after each report. Its `track` is the gNB's, as `in_step` shows."""
    state = None
    for estimate in seen:
        state = codec.encode_step(estimate, state, noise_var)[1]
        yield state


def predicted(seen, ahead=1, noise_var=NOISE_VAR):
    predictor, state, later = make_predictor("doppler", PANEL, PILOTS, ahead=ahead), None, []
    for estimate in seen:
        channel, state = predictor.step(estimate, state, noise_var)
        later.append(channel)
    return np.stack(later)


def codec_of(name, bits, **options):
    return make_codec(name, PANEL, PILOTS, bits=bits, **options)


def memoryless(bits, channels):
    codec = codec_of("entropy-ad", bits)
    return codec.decode(codec.encode(channels.reshape(-1, *channels.shape[2:]))).reshape(channels.shape)


def at_use(truth, ahead=1):
    return truth[:, [round(PERIOD_MS * (report + ahead)) for report in SCORED]].swapaxes(0, 1)


def settled():
    budgets = (30, 57, 114, 284)
    heading("Channel", "`entropy-ad`", "`doppler` + `entropy-ad`", *(f"{bits} bits" for bits in budgets), "`doppler`")
    for label, truth in {
        **{f"UMa, {speed} km/h": draw(users=USERS, speed_kmh=speed) for speed in (3, 30, 120)},
        "CDL-C, 30 km/h": draw(users=USERS, model="cdl-c"),
        "RMa, 30 km/h": draw(users=USERS, model="rma"),
        **{f"Diffuse, {speed} km/h": diffuse(speed) for speed in (3, 30, 120)},
    }.items():
        seen = estimates(truth, NOISE_VAR)
        later, held = predicted(seen)[SCORED], []
        for codec in (codec_of("entropy-track", bits) for bits in budgets):
            held.append(np.stack([codec.at(state.track, 1) for state in tracked(codec, seen)])[SCORED])
        held = [memoryless(114, seen[SCORED]), memoryless(114, later), *held, later]
        line(label, *(float(similarity(h + 1e-9, at_use(truth))) for h in held))


def nmse_db(held, truth):
    return f"{10 * np.log10(squared_error_ratio(held * phase_and_timing(truth, held), truth).mean()):.1f}"


def first():
    reports = (1, 2, 3, 6, 12)
    heading("Channel", "Bits", "`entropy-ad`", *(f"Report {report}" for report in reports))
    for label, truth in {
        **{f"UMa, {speed} km/h": draw(users=USERS, speed_kmh=speed) for speed in (3, 120)},
        **{f"Diffuse, {speed} km/h": diffuse(speed) for speed in (3, 120)},
    }.items():
        seen = estimates(truth, NOISE_VAR)[: reports[-1]]
        for bits in (57, 114, 284, 1000):
            codec = codec_of("entropy-track", bits, ahead=0)
            held = [codec.at(state.track, 0) for state in tracked(codec, seen)]
            errors = (nmse_db(held[report - 1], truth[:, PERIOD_MS * (report - 1)]) for report in reports)
            line(label, bits, nmse_db(memoryless(bits, seen[:1])[0], truth[:, 0]), *errors)


def slots():
    aheads, truth, codec = (0.8, 1, 1.2, 1.4, 1.6), draw(users=USERS), codec_of("entropy-track", 114, ahead=1.2)
    states = [state.track for state in tracked(codec, estimates(truth, NOISE_VAR))]
    heading("Periods ahead", *map(str, aheads))
    for label, times in ("`at(state, ahead)`", aheads), ("The decoded report, held", (1.2,) * 5):
        held = (np.stack([codec.at(states[report], time) for report in SCORED]) for time in times)
        line(label, *(float(similarity(h, at_use(truth, ahead))) for h, ahead in zip(held, aheads, strict=True)))


def antennas(noise_var=0.5):
    heading("km/h", "Rank", "Bits", "`doppler` + `etype2`", "`entropy-track`", "With `rank`")
    for speed, indoors, ranks in (3, 0.8, (1, 2, 4)), (30, 0, (1, 2)):
        truth = draw(users=USERS, antennas=4, speed_kmh=speed, indoor_fraction=indoors, site_distance_m=200)
        seen, flat = estimates(truth, noise_var), (-1, 4, PANEL.ports, PILOTS)
        later = predicted(seen, noise_var=noise_var)[SCORED].reshape(flat)
        for rank in ranks:
            codebook = make_codec("etype2", PANEL, 13, combination=1, rank=rank)
            precoders = [codebook.decode(sent := codebook.encode(subband_precoders(later, SUBBANDS, rank)))]
            bits = int(codebook.sent_bits(sent).mean())
            for codec in (codec_of("entropy-track", bits, rx_antennas=4, rank=limit) for limit in (None, rank)):
                held = np.stack([codec.at(state.track, 1) for state in tracked(codec, seen, noise_var)])[SCORED]
                precoders.append(subband_precoders(held.reshape(flat), SUBBANDS, rank))
            ideal = subband_precoders(at_use(truth).reshape(flat), SUBBANDS, rank)
            line(speed, rank, bits, *(float(sgcs(w, ideal).mean()) for w in precoders))


def costs():
    import keras

    def kilobytes(state):
        return f"{sum(x.nbytes for x in keras.tree.flatten(state) if x is not None) / USERS / 1e3:,.0f}"

    heading(
        "Codec", "Bits", "UE (ms)", "gNB (ms)", "UE operations", "gNB operations", "UE state (kB)", "gNB state (kB)"
    )
    for rx, name, options in [
        (1, "etype2", {"combination": 6}),
        *((1, name, {"bits": bits}) for name in ("entropy-ad", "entropy-track") for bits in (114, 1000)),
        (4, "entropy-ad", {"bits": 114, "rx_antennas": 4}),
        *((4, "entropy-track", {"bits": 114, "rx_antennas": 4, "rank": rank}) for rank in (2, 4)),
    ]:
        seen = estimates(draw(users=USERS, antennas=rx, speed_kmh=3), NOISE_VAR)
        codec = make_codec(name, PANEL, 13 if name == "etype2" else PILOTS, **options)
        report = subband_precoders(seen[-1], SUBBANDS) if name == "etype2" else seen[-1]
        ue = list(tracked(codec, seen[:-1]))[-1] if codec.has_memory else None
        bits, gnb = codec.encode_step(report, ue, NOISE_VAR)[0], ue and ue.track
        times = best_ms(codec.encode_step, report, ue, NOISE_VAR), best_ms(codec.decode_step, bits, gnb)
        inputs = ((report, ue, NOISE_VAR), (bits, gnb)) if ue else ((report,), (bits,))
        counts = zip((codec.encoder_flops, codec.decoder_flops), inputs, strict=True)
        operations = (f"{(count(*x) if callable(count) else count) / 1e6:,.2f} M" for count, x in counts)
        label = f"`{name}`" + f", {rx} antennas" * (rx > 1) + f", rank {options.get('rank')}" * ("rank" in options)
        line(label, codec.num_bits, *(f"{ms / USERS:.2f}" for ms in times), *operations, kilobytes(ue), kilobytes(gnb))


def digest(track, user):
    fields = (track.atoms, track.past, track.bases, track.means, track.laws)
    return hashlib.sha256(b"".join(x[user, : track.size[user]].tobytes() for x in fields)).hexdigest()


def decode_alone(file):
    """Prints the state that each user's stream leaves, decoded in a batch of its own. Empty reports are lost."""
    codec = codec_of("entropy-track", 114, rx_antennas=2)
    for reports in np.load(file).swapaxes(0, 1):
        state = None
        for bits in reports:
            state = (codec.decode_step(bits[None], state) if bits.any() else codec.miss_step(state))[1]
        print(digest(state, 0))


def in_step(reports=1000):
    speeds = {"speed_kmh": 1, "max_speed_kmh": 40, "slots": reports, "slot_ms": PERIOD_MS}
    truth, rng = draw(users=3, antennas=2, **speeds), np.random.default_rng(0)
    codec, state, sent = codec_of("entropy-track", 114, rx_antennas=2), None, []
    for number, channel in enumerate(truth.swapaxes(0, 1)):
        noise = rng.normal(0, np.sqrt(NOISE_VAR / 2), (*channel.shape, 2)) @ [1, 1j]
        bits, after = codec.encode_step(channel * np.exp(2j * np.pi * rng.random()) + noise, state, NOISE_VAR)
        is_lost = number % 50 == 25
        state = codec.rewind(after, state, 1) if is_lost else after
        sent.append(bits * (not is_lost))
    print(f"\nSGCS after {reports} reports: {similarity(codec.at(state.track, 0), truth[:, -1]):.3f}")
    heading("The gNB's process", "Same state")
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "bits.npy", sent)
        for settings in (
            {"KERAS_BACKEND": "jax", "NUMBA_CPU_NAME": "generic", "OPENBLAS_CORETYPE": "Nehalem"},
            {"KERAS_BACKEND": "torch", "NUMBA_CPU_NAME": "haswell", "NPY_DISABLE_CPU_FEATURES": "X86_V4 X86_V3"},
        ):
            environment = os.environ | settings | {"NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": folder}
            printed = subprocess.check_output([sys.executable, __file__, file], env=environment, text=True)
            line(settings, printed.split() == [digest(state.track, user) for user in range(len(truth))])


if __name__ == "__main__":
    for name in sys.argv[1:] or ("settled", "first", "slots", "antennas", "costs", "in_step"):
        if name.endswith(".npy"):
            decode_alone(name)
        else:
            globals()[name]()
