"""How often the 95 % intervals hold the truth: `python tests/benchmarks/intervals.py [--percentiles] [CACHE.npz]`.

Each study runs once on many users, whose mean or percentile is taken as the truth. A "seed" then draws a few of its
groups at random.
"""

import argparse
import functools
from pathlib import Path
from unittest import mock

import numpy as np

from csiloop.sim import run, run_study
from csiloop.sim.runner.equal_bits import on_curve
from csiloop.sim.runner.percentiles import UserValues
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
        "channel": {"users": 1000, "slots": 44},
        "link": {"users": 4, "snr_db": 30, "precoder": "slnr", "warm_up_ms": 20},
        "chain": [{"codec": "type1"}, {"codec": "etype2"}],
    },
    # Pairs of chains whose throughputs are nearly alike.
    *(
        SMALL
        | {
            "metrics": ["throughput_mbps"],
            "channel": {"users": 1600, "slots": 44},
            "link": {"users": 4, "precoder": "slnr", "warm_up_ms": 20},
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

# The first chain is the baseline. Where it is swept, the second is compared at equal bits.
PERCENTILE_STUDIES = [
    STUDIES[1],
    SMALL
    | {
        "metrics": ["sgcs", "user_throughput_mbps"],
        "channel": {"users": 2000, "slots": 44},
        "layout": {"enabled": True},
        "link": {"users": 4, "precoder": "slnr", "warm_up_ms": 20},
        "chain": [
            {"codec": "etype2", "sweep": {"codec.combination": [3, 6]}},
            {"codec": {"name": "type2", "beams": 2}},
        ],
    },
]

SEEDS = 1000
USERS = (8, 20, 40, 100, 200, 1000)
PERCENTILE_USERS = (40, 100, 200, 400)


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


def coverage(estimate, group, population, users):
    """For each of the estimates that `estimate(chosen users)` gives: the shares of seeds that cover, and are empty."""
    truths, rng = estimate(None), np.random.default_rng(users)
    covered, given = np.zeros((2, len(truths)))
    for _ in range(SEEDS):
        drawn = np.add.outer(group * rng.integers(population // group, size=users // group), range(group)).ravel()
        for index, (truth, sample) in enumerate(zip(truths, estimate(drawn), strict=True)):
            covered[index] += sample.low[0, 0] <= truth.value[0, 0] <= sample.high[0, 0]
            given[index] += np.isfinite(sample.high[0, 0] - sample.low[0, 0])
    return covered / np.maximum(given, 1), 1 - given / SEEDS


def simulate_users(number, study):
    """Each metric's linear values [point, user], with the other chain last, and the bits of the points."""
    results, _ = run_study(study)
    for metric in study["metrics"]:
        bits = results.table.query("metric == @metric and group == 'all'").bits.to_numpy()
        values = results.users.query("metric == @metric").value.to_numpy().reshape(len(bits), -1)
        yield f"{number}|{metric}", 10 ** (values / 10) if metric.endswith("_db") else values
        yield f"{number}|{metric}|bits", bits


def user_estimates(metric, group, values, bits, percent, drawn):
    """The last chain's percentile, or its mean if `percent` is None; its difference from the baseline; and its gain."""
    decibels, values = metric.endswith("_db"), values if drawn is None else values[:, drawn]
    *theirs, ours = kept = [UserValues(group, decibels, 10**7) if percent else Tally(group) for _ in values]
    for chain, row in zip(kept, values, strict=True):
        chain.add(np.array([row, np.ones_like(row)])[..., None], np.zeros(len(row), int))
    weights = np.zeros((len(theirs), 4, 1))
    merits = np.percentile(values[:-1], percent, axis=1) if percent else values[:-1].mean(axis=1)
    weights[:, 0, 0] = on_curve(bits[-1], bits[:-1], merits, decibels) if len(theirs) > 1 else 1
    if percent:
        return ours.percentile(percent), *ours.versus(theirs, weights, percent)
    return ours.estimate(decibels), *ours.versus(*theirs, weights=weights, decibels=decibels)


def cell(covered, empty):
    return "empty" if empty > 0.95 else f"{100 * covered:.1f}" + f" ({100 * empty:.0f} % empty)" * int(empty > 0.05)


def print_rows(name, labels, estimate, group, population, sizes):
    columns = [coverage(estimate, group, population, users) for users in sizes]
    for index, label in enumerate(labels):
        print(
            f"| {name} | {label} |",
            *(f"{cell(covered[index], empty[index])} |" for covered, empty in columns),
            flush=True,
        )


def group_of(study, metric):
    return 1 if metric.startswith(("nmse", "sgcs")) else study.get("link", {}).get("users", 1)


def comparisons(metric):
    return ["difference", "per cent"][: 1 if metric.endswith("_db") else 2]


def print_means(results):
    pairs = {}
    for name, samples in results.items():
        *point, chain = name.split("|")
        pairs.setdefault(tuple(point), {})[chain] = samples
    print("| Study, metric | Of |", *(f"{users} users |" for users in USERS))
    for (number, metric, snr_db), chains in pairs.items():
        group, both = group_of(STUDIES[int(number)], metric), list(chains.values())

        def estimate(drawn, metric=metric, group=group, both=both):
            if drawn is None:
                return estimates(metric, group, *both)
            return estimates(metric, group, *(samples[:, drawn] for samples in both), stop=metric == "bler")

        labels = [*chains, *comparisons(metric)]
        print_rows(f"{number} {metric} {snr_db}", labels, estimate, group, both[0].shape[1], USERS)


def print_percentiles(results):
    print("| Study, metric, percentile | Of |", *(f"{users} users |" for users in PERCENTILE_USERS))
    for number, study in enumerate(PERCENTILE_STUDIES):
        for metric in study["metrics"]:
            values, bits, group = (
                results[f"{number}|{metric}"],
                results[f"{number}|{metric}|bits"],
                group_of(study, metric),
            )
            for percent in (50, 95 if metric.endswith("_db") else 5, *[None] * (len(bits) > 2)):
                estimate = functools.partial(user_estimates, metric, group, values, bits, percent)
                name, labels = f"{number} {metric} {percent or 'mean'}", ["chain", *comparisons(metric)]
                print_rows(name, labels, estimate, group, values.shape[1], PERCENTILE_USERS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--percentiles", action="store_true")
    parser.add_argument("cache", type=Path, nargs="?")
    given = parser.parse_args()
    studies, run_one, show = (
        (PERCENTILE_STUDIES, simulate_users, print_percentiles)
        if given.percentiles
        else (STUDIES, simulate, print_means)
    )
    if given.cache and given.cache.exists():
        results = dict(np.load(given.cache))
    else:
        results = {name: values for number, study in enumerate(studies) for name, values in run_one(number, study)}
        if given.cache:
            np.savez(given.cache, **results)
    show(results)
