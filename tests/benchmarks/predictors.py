"""The tables of docs/methods/predictors.md: SGCS of holding the last estimate and of each predictor, and their costs.

python tests/benchmarks/predictors.py
"""

import time

import numpy as np

from csiloop.components import PREDICTORS, Panel, make_predictor
from csiloop.components.core.arrays import power
from csiloop.sim.channels.source import open_channels
from csiloop.sim.runner.workers import one_blas_thread
from csiloop.sim.signals.settings import System

USERS, SEED, REPORTS, SETTLED, PERIOD_MS = 32, 2024, 24, 12, 5
PILOT_SPACING_KHZ, JITTER_NS = 180, 40
PANEL, METHODS = Panel(2, 8, 2), ["hold", *PREDICTORS]


def draw(panel=PANEL, pilots=52, antennas=1, users=USERS, **channel):
    """One tone of each resource block in every millisecond: [user, snapshot, rx, port, pilot]."""
    system = System(
        seed=SEED,
        channel={"model": "uma", "speed_kmh": 30, "users": users, "slots": PERIOD_MS * (REPORTS + 4), "slot_ms": 1}
        | channel,
        carrier={"subcarriers": pilots, "spacing_khz": PILOT_SPACING_KHZ},
        csi_rs={"mode": "ideal"},
        gnb={"rows": panel.rows, "columns": panel.columns, "polarizations": panel.polarizations},
        ue={"antennas": antennas},
    )
    return np.asarray(open_channels(system)[:].response("downlink"))


def estimates(truth, noise_var, jitter_ns=JITTER_NS):
    """[report, user, rx, port, pilot], with noise and a new phase and timing in each."""
    seen, rng = truth[:, : REPORTS * PERIOD_MS : PERIOD_MS].swapaxes(0, 1), np.random.default_rng(SEED)
    size, tones_ghz = (*seen.shape[:2], 1, 1, 1), 1e-6 * PILOT_SPACING_KHZ * np.arange(seen.shape[-1])
    turns = rng.uniform(0, 1, size) + rng.uniform(-jitter_ns, jitter_ns, size) * tones_ghz
    noise = rng.normal(size=(*seen.shape, 2)) @ [1, 1j] * np.sqrt(noise_var / 2)
    return (seen * np.exp(2j * np.pi * turns) + noise).astype(np.complex64)


def similarity(held, truth):
    """The mean SGCS over users, UE antennas and pilots."""
    return np.mean(power((held * truth.conj()).sum(-2)) / power(held).sum(-2) / power(truth).sum(-2))


def scores(truth, panel=PANEL, snr_db=20, aheads=(1,), jitter_ns=JITTER_NS):
    """SGCS as [method, report, ahead]."""
    noise_var = 10 ** (-snr_db / 10)
    predictors = [make_predictor(name, panel, truth.shape[-1], ahead=max(aheads)) for name in PREDICTORS]
    states, table = [None] * len(predictors), np.empty((len(METHODS), REPORTS, len(aheads)))
    for report, estimate in enumerate(estimates(truth, noise_var, jitter_ns)):
        states = [p.step(estimate, state, noise_var)[1] for p, state in zip(predictors, states, strict=True)]
        for column, ahead in enumerate(aheads):
            held = [estimate, *(p.at(state, ahead) for p, state in zip(predictors, states, strict=True))]
            table[:, report, column] = [similarity(h, truth[:, round(PERIOD_MS * (report + ahead))]) for h in held]
    return table


def line(*cells):
    print("| " + " | ".join(f"{x:.3f}" if isinstance(x, float) else str(x) for x in cells) + " |", flush=True)


def heading(*cells):
    print()
    line(*cells)
    print("|---" * len(cells) + "|")


def settled(table):
    return table[:, SETTLED:, 0].mean(1)


def by_speed():
    levels = (-5, 5, 20, 30)
    heading("km/h", *(f"{snr_db} dB" for snr_db in levels))
    for speed in (3, 10, 30, 60, 120):
        truth = draw(speed_kmh=speed)
        line(speed, *(" / ".join(f"{x:.3f}" for x in settled(scores(truth, snr_db=snr_db))) for snr_db in levels))


def by_channel():
    heading("Channel at 30 km/h and 20 dB", *METHODS)
    for label, settings in {
        "UMa, 80 % indoors": {"indoor_fraction": 0.8},
        "UMi": {"model": "umi"},
        "RMa": {"model": "rma"},
        "CDL-A, 30 ns": {"model": "cdl-a", "delay_spread_ns": 30},
        "CDL-C, 300 ns": {"model": "cdl-c"},
        "`random-paths`": {"model": "random-paths"},
        "UMa, 4 UE antennas": {"antennas": 4},
        "UMa, 4 ports and 24 pilots": {"panel": Panel(1, 2, 2), "pilots": 24},
    }.items():
        line(label, *settled(scores(draw(**settings), settings.get("panel", PANEL))))
    line("UMa, timing within ±500 ns", *settled(scores(draw(), jitter_ns=500)))


def by_time():
    aheads, reports = (0, 0.4, 0.8, 1, 1.2, 1.6, 2, 4), np.array([1, 2, 3, 4, 6, 12, 24])
    tables = {speed: scores(draw(speed_kmh=speed), aheads=aheads) for speed in (30, 60)}
    heading("Periods ahead", *map(str, aheads))
    for speed, table in tables.items():
        for method, row in zip(METHODS, table, strict=True):
            line(f"{method}, {speed} km/h", *row[SETTLED:].mean(0))
    heading("Estimates so far", *reports)
    for method, row in zip(METHODS, tables[30], strict=True):
        line(method, *row[reports - 1, aheads.index(1)])


def best_ms(function, *arguments):
    times = []
    for _ in range(5):
        start = time.process_time()
        function(*arguments)
        times.append(1e3 * (time.process_time() - start))
    return min(times)


def costs(users=4):
    heading("Predictor", "UE antennas × ports × pilots", "`step` (ms)", "`at` (ms)", "Operations", "State (MB)")
    for antennas, panel, pilots in (1, PANEL, 52), (4, PANEL, 52), (1, Panel(4, 16, 2), 273):
        seen = estimates(draw(panel, pilots, antennas, users), 0.01)
        for name in PREDICTORS:
            predictor, state = make_predictor(name, panel, pilots, ahead=1.2), None
            for estimate in seen[:-1]:
                state = predictor.step(estimate, state, 0.01)[1]
            step, at = best_ms(predictor.step, seen[-1], state, 0.01), best_ms(predictor.at, state, 1.4)
            megabytes = sum(x.nbytes for x in (*state[:-1], *state.model)) / users / 1e6
            size, operations = f"{antennas} × {panel.ports} × {pilots}", predictor.predictor_flops(seen[-1]) / 1e6
            line(name, size, f"{step / users:.1f}", f"{at / users:.2f}", f"{operations:,.0f} M", f"{megabytes:.1f}")


if __name__ == "__main__":
    one_blas_thread()
    by_speed()
    by_channel()
    by_time()
    costs()
