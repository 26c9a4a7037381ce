"""How often csiloop's 95 % intervals hold the true mean: `python tests/benchmarks/intervals.py [CACHE.npz]`.

Each study runs once on many users, whose mean is taken as the truth. A "seed" then draws a few of its groups at random.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np

from csiloop.sim import run
from csiloop.sim.runner.statistics import Tally

SMALL = {"carrier": {"resource_blocks": 24}, "gnb": {"rows": 1, "columns": 8}}
STUDIES = [
    SMALL
    | {
        "metrics": ["nmse_db", "sgcs", "spectral_efficiency"],
        "channel": {"users": 8000},
        "chain": [{"upsampler": "linear"}, {"upsampler": "ul-wiener"}],
    },
    SMALL
    | {
        "metrics": ["nmse_db", "spectral_efficiency"],
        "channel": {"users": 4000, "model": "random-paths"},
        "csi_rs": {"density": 0.5},
        "link": {"users": 4},
        "chain": [{"upsampler": "linear"}, {"upsampler": "lmmse"}],
    },
    SMALL | {"metrics": ["sgcs"], "channel": {"users": 3000}, "chain": [{"codec": "type1"}, {"codec": "etype2"}]},
    SMALL
    | {
        "metrics": ["throughput_mbps"],
        "channel": {"users": 1000, "slots": 12},
        "link": {"users": 4, "snr_db": 30, "precoder": "slnr", "report_period_ms": 1},
        "chain": [{"codec": "type1"}, {"codec": "etype2"}],
    },
    # Pairs of chains whose throughputs are nearly alike.
    *(
        SMALL
        | {
            "metrics": ["throughput_mbps"],
            "channel": {"users": 1600, "slots": 12},
            "link": {"users": 4, "precoder": "slnr", "report_period_ms": 1},
            "chain": chains,
        }
        for chains in ([{"codec": "type2"}, {"codec": "etype2"}], [{"upsampler": "linear"}, {"upsampler": "lmmse"}])
    ),
    {
        "metrics": ["bler"],
        "carrier": {"resource_blocks": 4},
        "gnb": {"rows": 1, "columns": 4},
        "channel": {"users": 2000, "slots": 12},
        "link": {"report_period_ms": 8, "min_errors": 10**6},
        "sweep": {"link.snr_db": [6, 9]},
        "chain": [{"codec": "type1"}, {"upsampler": "linear"}],
    },
]


SEEDS = 1000
USERS = (8, 20, 40, 100, 200, 1000)


def simulate(number, study):
    """Each result's numerators and denominators [2, user], under the name "study|metric|SNR|chain"."""
    added, add = {}, Tally.add

    def recording(tally, samples, classes):
        added.setdefault(tally, []).append(samples[:, :, 0])
        add(tally, samples, classes)

    with mock.patch.object(Tally, "add", recording):
        table = run(study).query("group == 'all'")
    samples = [np.concatenate(parts, axis=1) for parts in added.values()]
    means = np.array([part[0].sum() / part[1].sum() for part in samples])
    for row in table.to_dict("records"):
        mean = 10 ** (row["value"] / 10) if row["metric"].endswith("_db") else row["value"]
        name = f"{number}|{row['metric']}|{row.get('link.snr_db', '')}|{row['chain']}"
        yield name, samples[np.abs(means - mean).argmin()]


def estimates(metric, group, baseline, other, stop=False):
    """Both chains' estimates, and their difference. With `stop`, each ends as a BLER does, at 60 errors."""
    tallies, kind = [], {"decibels": metric.endswith("_db"), "proportion": metric == "bler"}
    for samples in (baseline, other):
        users = max(32, np.searchsorted(samples[0].cumsum(), 60) + 1) if stop else None
        tallies.append(Tally(group))
        tallies[-1].add(samples[:, :users, None], np.zeros(samples.shape[1], int)[:users])
    return *(tally.estimate(**kind) for tally in tallies), *tallies[1].versus(tallies[0], **kind)


def coverage(metric, group, chains, users):
    """For both chains, their difference and their gain in per cent: the shares of seeds that cover, and are empty."""
    truths, rng = estimates(metric, group, *chains), np.random.default_rng(users)
    covered, given = np.zeros((2, 4))
    for _ in range(SEEDS):
        drawn = np.add.outer(group * rng.integers(chains[0].shape[1] // group, size=users // group), range(group))
        sample = estimates(metric, group, *(samples[:, drawn.ravel()] for samples in chains), stop=metric == "bler")
        for index, (truth, estimate) in enumerate(zip(truths, sample, strict=True)):
            covered[index] += estimate.low[0, 0] <= truth.value[0, 0] <= estimate.high[0, 0]
            given[index] += np.isfinite(estimate.high[0, 0] - estimate.low[0, 0])
    return covered / np.maximum(given, 1), 1 - given / SEEDS


def cell(covered, empty):
    return "empty" if empty > 0.95 else f"{100 * covered:.1f}" + f" ({100 * empty:.0f} % empty)" * int(empty > 0.05)


if __name__ == "__main__":
    cache = Path(sys.argv[1]) if sys.argv[1:] else None
    if cache and cache.exists():
        results = dict(np.load(cache))
    else:
        results = {name: values for number, study in enumerate(STUDIES) for name, values in simulate(number, study)}
        if cache:
            np.savez(cache, **results)
    pairs = {}
    for name, samples in results.items():
        *point, chain = name.split("|")
        pairs.setdefault(tuple(point), {})[chain] = samples
    print("| Study, metric | Of |", *(f"{users} users |" for users in USERS))
    for (number, metric, snr_db), chains in pairs.items():
        group = 1 if metric.startswith(("nmse", "sgcs")) else STUDIES[int(number)].get("link", {}).get("users", 1)
        columns = [coverage(metric, group, list(chains.values()), users) for users in USERS]
        for index, label in enumerate([*chains, "difference", "per cent"][: 3 if metric.endswith("_db") else 4]):
            cells = (f"{cell(covered[index], empty[index])} |" for covered, empty in columns)
            print(f"| {number} {metric} {snr_db} | {label} |", *cells, flush=True)
