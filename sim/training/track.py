"""Trains the weights of `entropy-track`, which unlike other methods learns from runs of reports.

    python -m csiloop.sim.training.track --out weights.npz

Each round runs the encoder with the present weights on drawn users, and fits the weights to what it chose.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from csiloop.components import CsiloopError, Panel, make_predictor
from csiloop.components.core.arrays import phasor, rms
from csiloop.components.core.checkpoint import Checkpoint

from ..channels.settings import Deployment
from ..channels.source import open_channels
from ..core.files import atomic_path, claim_output, require_free
from ..core.runtime import load_keras
from ..core.seeding import stream

load_keras()

import keras  # noqa: E402

from csiloop.components.feedback.tracking.model import Model, Weights  # noqa: E402

from .track_networks import LawNetwork, Rows  # noqa: E402
from .track_positions import FIRST_GUESS, refitted  # noqa: E402
from .track_rows import run_user  # noqa: E402

_TALL_PANEL = {"subarray_rows": 4, "spacing_wavelengths": (0.5, 0.8), "electrical_tilt_deg": 102}
_CITY = {"indoor_fraction": 0.8, "site_distance_m": 200}
# Each system's share of the users, and its tables. CDL is left out, so that it stays a test of carrying over.
SYSTEMS: tuple[tuple[float, dict[str, Any]], ...] = (
    (0.25, {"channel": {"model": "uma"}}),
    (0.1, {"channel": {"model": "umi", "indoor_fraction": 0.5}, "gnb": {"rows": 4, "columns": 4}}),
    (0.15, {"channel": {"model": "random-paths"}}),
    (0.15, {"channel": {"model": "uma", **_CITY}, "gnb": _TALL_PANEL, "ue": {"antennas": 4}}),
    (0.1, {"channel": {"model": "uma"}, "gnb": {"rows": 4, "polarizations": 1}, "carrier": {"resource_blocks": 55}}),
    (0.1, {"channel": {"model": "random-paths"}, "gnb": {"rows": 1, "columns": 4}, "ue": {"antennas": 2}}),
    (0.1, {"channel": {"model": "uma", **_CITY}, "carrier": {"resource_blocks": 24}, "ue": {"antennas": 2}}),
    (0.05, {"channel": {"model": "random-paths"}, "gnb": {"rows": 1, "columns": 32, "polarizations": 1}}),
)
# Ranges of speed in km/h, at reports 5 ms apart, and their shares of each system's users.
SPEEDS = {(0.5, 5): 0.35, (5, 20): 0.2, (20, 40): 0.3, (40, 130): 0.15}
REPORTS = 32
_TIMING_JITTER_S = 40e-9
_DIFFUSE_SHARE, _ECHOES = 0.25, 12
_BITS = (36, 4000)
_USERS_PER_ROUND, _ROUNDS_KEPT = 80, 3
# For the forecast and for new atoms: the steps of a round, and the rows of a step.
_STEPS = ((1200, 512), (200, 256))
_LEARNING_RATE = 3e-3


class User(NamedTuple):
    """A UE's predictions, [report, rx, port, pilot]."""

    panel: Panel
    channels: np.ndarray


def draw_users(count: int, reports: int, seed: int) -> Iterator[User]:
    """About `count` users, with estimates at −5 to 35 dB that have a new phase and timing at every report."""
    cases = [(share * part, tables, speeds) for share, tables in SYSTEMS for speeds, part in SPEEDS.items()]
    for number, (share, tables, (slowest, fastest)) in enumerate(cases):
        if not (users := round(share * count)):
            continue
        moving = {"users": users, "slots": reports, "slot_ms": 5, "speed_kmh": slowest, "max_speed_kmh": fastest}
        deployment = Deployment(**tables | {"seed": 1000 * seed + number, "channel": tables["channel"] | moving})
        drawn, rng = open_channels(deployment, "train")[:users], stream(seed, "tracked users", number)
        for truth in drawn.response("downlink", slice(None, None, 12)):
            truth = _diffused(truth, drawn.panel, fastest, rng) if rng.random() < _DIFFUSE_SHARE else truth
            pilots_hz = 12 * deployment.carrier.spacing_hz * np.arange(truth.shape[3])
            turns = (
                rng.random((reports, 1, 1, 1)) + rng.uniform(-1, 1, (reports, 1, 1, 1)) * _TIMING_JITTER_S * pilots_hz
            )
            noise_var = 10 ** (-rng.triangular(-5, 20, 35) / 10)
            noise = rng.normal(0, np.sqrt(noise_var / 2), (*truth.shape, 2)) @ [1, 1j]
            predictor = make_predictor("doppler", drawn.panel, truth.shape[3], ahead=rng.choice([0, 1, 1, 1.2]))
            state, channels = None, []
            for estimate in truth * phasor(2 * np.pi * turns) + noise:
                channel, state = predictor.step(estimate[None], state, noise_var)
                channels.append(channel[0])
            yield User(drawn.panel, np.stack(channels))


def _diffused(channel: np.ndarray, panel: Panel, speed_kmh: float, rng: np.random.Generator) -> np.ndarray:
    """Spreads every path of [report, rx, port, pilot] into echoes, as models with diffuse scattering do."""
    reports, rx, _, pilots = channel.shape
    widths = np.exp(rng.uniform(np.log(0.2), 0)) * np.array([0.002 * speed_kmh, 0.12, 0.04, 0.04])
    turns = widths[:, None] * np.vstack([rng.laplace(0, 0.7, (3, _ECHOES)), -rng.exponential(1, _ECHOES)])
    sizes = (reports, panel.columns, panel.rows, pilots)
    ramps = [phasor(2 * np.pi * np.outer(each, np.arange(size))) for each, size in zip(turns, sizes, strict=True)]
    gains = rng.normal(size=(_ECHOES, rx, panel.polarizations, 2)) @ [1, 1j]
    diffuse = channel * np.einsum("eap,et,ec,er,ef->tapcrf", gains, *ramps, optimize=True).reshape(channel.shape)
    return diffuse / rms(diffuse[None])[0]


def train(users: list[User], rounds: int, seed: int) -> Iterator[tuple[Weights, list[float]]]:
    """After each round: the weights, the two networks' losses, and the mean bits of a position."""
    keras.utils.set_random_seed(seed)
    networks, position = [LawNetwork(forecasts=True), LawNetwork(forecasts=False)], FIRST_GUESS
    for network in networks:
        network.compile(keras.optimizers.Adam(global_clipnorm=1.0), jit_compile=keras.backend.backend() != "torch")
    kept: list[list[Rows]] = [[], []]
    weights = Weights(networks[0].exported(), networks[1].exported(), position)
    for number in range(rounds):
        rng = stream(seed, "tracking round", number)
        runs = [_run(users[index], weights, rng) for index in rng.integers(len(users), size=_USERS_PER_ROUND)]
        *parts, lists = ([item for run in of_runs for item in run] for of_runs in zip(*runs, strict=True))
        losses, rate = [], _LEARNING_RATE * (1 - number / rounds)
        for network, past, part, shape in zip(networks, kept, parts, _STEPS, strict=True):
            past[:] = [*past, _joined(part)][-_ROUNDS_KEPT:]
            rows = _joined(past)
            network.optimizer.learning_rate = rate
            network.reset_metrics()
            for some in rng.integers(len(rows["ring"]), size=shape):
                loss = network.train_on_batch({name: values.take(some, axis=0) for name, values in rows.items()})
            losses.append(float(loss))
        position, position_bits = refitted(position, lists)
        weights = Weights(networks[0].exported(), networks[1].exported(), position)
        yield weights, [*losses, position_bits]


def _run(user: User, weights: Weights, rng: np.random.Generator) -> tuple[list, list, list]:
    """At a random budget and rank. Some users lose reports, one or two in a row."""
    reports, rx, _, pilots = user.channels.shape
    bits = int(_BITS[0] * (_BITS[1] / _BITS[0]) ** rng.random() ** 2)
    rank = int(rng.choice([0, 1, 2])) % rx
    lost = rng.random(reports) < rng.choice([0, 0, 0.1])
    lost[1:] |= lost[:-1] & (rng.random() < 0.5)
    return run_user(Model(user.panel, pilots, rank or rx, bits, weights), user.channels, rank, lost, rng)


def _joined(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def write_rounds(out: Path, users: int, reports: int, rounds: int, seed: int) -> None:
    """Trains, and after each round leaves the weights so far in `out`, which must not exist yet."""
    with claim_output(out) as work:
        require_free([out], work)
        drawn = list(draw_users(users, reports, seed))
        for number, (weights, losses) in enumerate(train(drawn, rounds, seed), 1):
            print(f"round {number}: " + ", ".join(f"{loss:.3f}" for loss in losses), flush=True)
            record = {"users": users, "reports": reports, "seed": seed, "rounds": number}
            record["cpu_s"] = round(time.process_time())
            with atomic_path(out, work) as partial, open(partial, "wb") as file:
                Checkpoint("entropy-track", {}, {}, record, weights.arrays()).write(file)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="the checkpoint to write")
    for name, default in (("users", 800), ("reports", REPORTS), ("rounds", 30), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    try:
        write_rounds(**vars(parser.parse_args(arguments)))
    except (CsiloopError, OSError) as error:
        raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()
