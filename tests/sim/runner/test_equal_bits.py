"""A baseline that is swept is compared at the bits that each other chain sent."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from csiloop.components import CsiloopError
from csiloop.sim.runner.equal_bits import on_curve
from csiloop.sim.runner.statistics import Tally
from csiloop.sim.study import run_study

BITS = np.array([200.0, 50, 100])


def tally_of(values):
    tally = Tally(1)
    tally.add(np.array([values, np.ones_like(values)], float)[..., None], np.zeros(len(values), int))
    return tally


@pytest.mark.parametrize(
    ("sent", "merits", "weights"),
    [
        (100, [3, 1, 2], [0, 0, 1]),
        (200, [3, 1, 2], [1, 0, 0]),
        (400 / 3, [3, 1, 2], [0.5, 0, 0.5]),
        (48, [3, 1, 2], [0, 1, 0]),
        (47, [3, 1, 2], [0, 0, 0]),
        (200.5, [3, 1, 2], [0, 0, 0]),
        (np.nan, [3, 1, 2], [0, 0, 0]),
        (180, [1.5, 1, 2], [0, 0, 1]),
        (80, [3, 1, 0], [0.5, 0.5, 0]),
        (400 / 3, None, [0.5, 0, 0.5]),
    ],
)
def test_the_place_on_the_curve(sent, merits, weights):
    assert on_curve(sent, BITS, merits and np.array(merits), False) == pytest.approx(weights)


def test_decibels_are_blended_against_the_logarithm_of_the_bits():
    assert on_curve(100 * np.sqrt(2), BITS, None, True) == pytest.approx([0.5, 0, 0.5])


def test_the_chord_does_not_pass_under_the_published_curve_of_etype2():
    table = pd.read_csv(Path(__file__).parents[3] / "figures" / "rate-distortion.csv")
    curve = table.query("chain == 'etype2' and group == 'all' and metric == 'sgcs'").set_index("codec.combination")
    known, between = curve.loc[[1, 3, 6]], curve.loc[[2, 4, 5]]
    bits, values = known.bits.to_numpy(), known.value.to_numpy()
    errors = [on_curve(sent, bits, values, False) @ values for sent in between.bits] - between.value
    assert errors.min() > -0.004 and errors.mean() > 0


@pytest.mark.parametrize("decibels", [False, True])
def test_a_blend_has_the_interval_of_the_users_blended_values(decibels):
    rng = np.random.default_rng(0)
    cheap = rng.uniform(1, 2, 300)
    dear, ours = (cheap * rng.uniform(1, 2, 300) * gain for gain in (2, 1.5))
    weights = np.reshape([0.25, 0, 0.75], (3, 1, 1))
    blend = 0.25 * cheap + 0.75 * dear
    if decibels:
        blend = (0.25 * cheap / cheap.mean() + 0.75 * dear / dear.mean()) * cheap.mean() ** 0.25 * dear.mean() ** 0.75
    points = map(tally_of, (cheap, np.full(300, np.nan), dear))
    blended = tally_of(ours).versus(*points, weights=weights, decibels=decibels)
    expected = tally_of(ours).versus(tally_of(blend), decibels=decibels)
    np.testing.assert_allclose(np.array(blended, float)[:, :3, 0], np.array(expected, float)[:, :3, 0])


def pca(name, components, bits=None, **keys):
    options = {"components": components} | ({"coefficient_bits": bits} if bits else {})
    return {"name": name, "codec": {"name": "pca-ev"} | options, **keys}


def test_each_chain_meets_the_baseline_at_its_own_bits(small, pick):
    chains = [
        pca("base", 2, sweep={"codec.coefficient_bits": [2, 4]}),
        pca("others", 2, sweep={"codec.coefficient_bits": [1, 2, 3, 5]}),
        {"codec": "perfect-ev"},
        {"genie": True},
    ]
    metrics, sweep = ["sgcs", "sgcs_p25"], {"csi_rs.snr_db": [0, 20]}
    results, _ = run_study(small({"channel.users": 30}, chain=chains, baseline="base", metrics=metrics, sweep=sweep))
    for metric, snr_db in (("sgcs", 0), ("sgcs", 20), ("sgcs_p25", 20)):

        def row(table, chain, bits=None, metric=metric, snr_db=snr_db):
            keys = {"csi_rs.snr_db": snr_db} | ({"codec.coefficient_bits": bits} if bits else {})
            return pick(table, metric, chain=chain, **keys)

        cheap, dear, ours = (
            row(results.table, "base", 2),
            row(results.table, "base", 4),
            row(results.table, "others", 3),
        )
        theirs = np.interp(-1 / ours.bits, [-1 / cheap.bits, -1 / dear.bits], [cheap.value, dear.value])
        fewer, same, between, more = (row(results.differences, "others", bits) for bits in (1, 2, 3, 5))
        assert (between.value, between.baseline_bits) == pytest.approx((ours.value - theirs, ours.bits), abs=1e-5)
        assert (same.value, same.baseline_bits) == (0, cheap.bits)
        assert np.isnan([fewer.value, more.value, more.ci_low, more.percent, more.baseline_bits]).all()
        for chain in ("perfect-ev", "genie"):
            bound, expected = row(results.differences, chain), row(results.table, chain).value - dear.value
            assert (bound.value, bound.baseline_bits) == pytest.approx((expected, dear.bits), abs=1e-5)
    assert "Some differences of 'others' are empty" in " ".join(results.notes)


def test_a_codec_dimension_of_the_scenario_is_the_curve_if_it_changes_the_baselines_bits(small, pick):
    chains, sweep = [pca("one", 1), pca("two", 2), {"codec": "type1"}], {"codec.coefficient_bits": [1, 2, 8]}
    at = {"chain": "two", "codec.coefficient_bits": 2}
    on_the_curve, plain = (
        run_study(small(chain=chains, baseline=baseline, metrics=["sgcs"], sweep=sweep))[0]
        for baseline in ("one", "type1")
    )
    row = pick(on_the_curve.differences, "sgcs", **at)
    assert row.baseline_bits == row.bits
    type1, row = pick(plain.table, "sgcs", **at | {"chain": "type1"}), pick(plain.differences, "sgcs", **at)
    expected = pick(plain.table, "sgcs", **at).value - type1.value
    assert (row.value, row.baseline_bits) == pytest.approx((expected, type1.bits), abs=1e-5)


def test_the_worst_users_throughput_is_compared_at_equal_bits_when_asked_for_alone(small, pick):
    chains = [pca("base", 2, sweep={"codec.coefficient_bits": [1, 4]}), pca("ours", 2, 2)]
    system, metric = {"channel.users": 8, "channel.slots": 44, "link.users": 2}, "user_throughput_p5_mbps"
    results, _ = run_study(small(system, chain=chains, baseline="base", metrics=[metric]))
    assert set(results.table.metric) == {metric} and set(results.users.metric) == {"user_throughput_mbps"}
    cheap, dear, ours = np.percentile(results.users.value.to_numpy().reshape(3, 8), 5, axis=1)
    bits = results.table.query("group == 'all'").bits.to_numpy()
    theirs = np.interp(-1 / bits[2], -1 / bits[:2], [cheap, max(cheap, dear)])
    assert pick(results.differences, metric).value == pytest.approx(ours - theirs, abs=1e-4)


def test_a_baseline_whose_points_cost_the_same_is_taken_at_its_best(small, pick):
    chains = [{"upsampler": "ul-masking", "sweep": {"upsampler.threshold": [0.01, 1, 100]}}, {"upsampler": "linear"}]
    results, _ = run_study(small(chain=chains, baseline="ul-masking", metrics=["nmse_db"]))
    best = results.table.query("chain == 'ul-masking' and group == 'all'").value.min()
    expected = pick(results.table, "nmse_db", chain="linear").value - best
    assert pick(results.differences, "nmse_db").value == pytest.approx(expected, abs=1e-4)
    with pytest.raises(CsiloopError, match="move that key"):
        small(chain=[{"name": "a", "sweep": {"link.snr_db": [0, 10]}}], baseline="a")
