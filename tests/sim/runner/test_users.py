"""Each user's values, and the percentiles that are taken of them."""

import csv

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from csiloop.components import CsiloopError, make_upsampler
from csiloop.components.metrics import squared_error_ratio
from csiloop.sim import generate, load_scenario, read_results
from csiloop.sim.runner import totals
from csiloop.sim.runner.percentiles import UserValues
from csiloop.sim.study import run_study

WHOLE = np.ones((1, 4, 1))


def kept(values, group=1, classes=0, decibels=False):
    users = UserValues(group, decibels, 10**7)
    for part in np.array_split(np.arange(len(values)), 3):
        samples = np.array([values, np.ones_like(values)], float)[:, part, None]
        users.add(samples, np.broadcast_to(classes, len(values))[part])
    return users


def overall(estimate):
    return tuple(part[0, 0] for part in estimate[:3])


def test_users_csv_has_each_users_value_at_each_point(small, pick, tmp_path):
    name = '=通道, "two"'
    chains = [
        {"name": name, "upsampler": "linear"},
        {"codec": "pca-ad", "metrics": ["variance_share", "encoder_flops"]},
    ]
    keys = {"metrics": ["nmse_db", "NMSE_p90_db"], "sweep": {"csi_rs.snr_db": [0, np.inf]}, "block_users": 5}
    scenario = small(chain=chains, figure=[{"name": "users", "metric": "nmse_db"}], **keys)
    results, _ = run_study(scenario, tmp_path)
    users = read_results(tmp_path).users
    pd.testing.assert_frame_equal(users, results.users)
    pd.testing.assert_frame_equal(users, run_study(load_scenario(scenario, {"block_users": 12}))[0].users, rtol=1e-4)
    assert list(users) == ["chain", "user", "metric", "value", "csi_rs.snr_db", "component"]
    assert set(users.metric) == {"nmse_db", "variance_share"}
    cells = list(csv.reader((tmp_path / "users.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert cells[1][:3] == ["'" + name, "0", "nmse_db"]

    truth = generate(scenario).response()[:, 0]
    estimate = make_upsampler("linear", scenario.gnb.panel, scenario.grid).estimate(truth[..., ::12])
    expected = 10 * np.log10(squared_error_ratio(estimate, truth))
    clean = users[(users.chain == name) & (users["csi_rs.snr_db"] == np.inf)]
    assert clean.user.tolist() == list(range(12)) and clean.value.tolist() == pytest.approx(expected, abs=1e-3)
    at = {"chain": name, "csi_rs.snr_db": np.inf}
    assert pick(results.table, "nmse_p90_db", **at).value == pytest.approx(np.percentile(expected, 90), abs=1e-3)
    assert pick(results.medians, "nmse_db", **at).value == pytest.approx(np.median(expected), abs=1e-3)
    second = users.query("component == 2 and `csi_rs.snr_db` == 0").value.mean()
    assert pick(results.table, "variance_share", component=2, **{"csi_rs.snr_db": 0}).value == pytest.approx(
        second, 1e-4
    )


@pytest.mark.parametrize("block_users", [4, 40])
def test_past_the_limit_only_the_first_whole_groups_are_kept(small, pick, monkeypatch, block_users):
    metrics = ["spectral_efficiency", "spectral_efficiency_p50"]
    scenario = small({"channel.users": 40, "link.users": 2}, metrics=metrics, block_users=block_users)
    whole, _ = run_study(scenario)
    monkeypatch.setattr(totals, "MOST_USER_ROWS", 15)
    cut, _ = run_study(scenario)
    pd.testing.assert_frame_equal(cut.users, whole.users[:14])
    assert [pick(cut.table, name).samples for name in metrics] == [40, 14]
    assert "as few as 14" in " ".join(cut.notes) and "limited" not in " ".join(whole.notes)


def test_a_percentile_may_be_asked_for_alone_and_has_a_paired_difference(small, pick):
    chains = [{"upsampler": "linear"}, {"genie": True}]
    keys = {"metrics": ["spectral_efficiency_p5"], "chain": chains, "baseline": "linear"}
    results, _ = run_study(small({"channel.users": 80}, **keys))
    linear, genie = (results.users.query("chain == @chain").value.quantile(0.05) for chain in ("linear", "genie"))
    row = pick(results.differences, "spectral_efficiency_p5")
    assert (row.value, row.percent) == pytest.approx((genie - linear, 100 * (genie / linear - 1)), rel=1e-3)
    assert row.ci_low < row.value < row.ci_high and row.percent_low < row.percent < row.percent_high
    alone = pick(results.table, "spectral_efficiency_p5", chain="genie")
    assert row.ci_high - row.ci_low < alone.ci_high - alone.ci_low
    assert "lie beyond" in " ".join(run_study(small({"channel.users": 71}, **keys))[0].notes)


@pytest.mark.parametrize(
    ("name", "refusal"), [("encoder_flops_p5", "no percentile"), ("sgcs_p0", "unknown"), ("sgcs_p100", "unknown")]
)
def test_senseless_percentiles_are_refused(small, name, refusal):
    with pytest.raises(CsiloopError, match=refusal):
        small(metrics=[name])


@pytest.mark.parametrize(
    "keys",
    [{"sweep": {"user": {"slow": {"channel.speed_kmh": 1}}}}, {"figure": [{"name": "Users", "kind": "beam-delay"}]}],
)
def test_names_that_would_clash_with_users_csv_are_refused(small, keys):
    with pytest.raises(CsiloopError, match=r"users\.csv; rename it"):
        small(**keys)


@pytest.mark.parametrize(("users", "percent"), [(21, 50), (72, 5), (500, 5), (333, 90), (40_000, 1)])
def test_for_independent_users_the_interval_is_the_exact_one(users, percent):
    values = np.random.default_rng(users).lognormal(size=users)
    exact = stats.quantile_test(values, p=percent / 100).confidence_interval()
    assert overall(kept(values).percentile(percent)) == pytest.approx((np.percentile(values, percent), *exact))


def test_users_who_fare_alike_count_as_one_and_classes_are_kept_apart():
    groups = np.random.default_rng(0).normal(size=200)
    assert overall(kept(groups.repeat(4), 4).percentile(50)) == pytest.approx(
        overall(kept(groups).percentile(50)), abs=0.02
    )
    assert kept(groups[:60].repeat(4), 4).percentile(5).too_few[0, 0]
    by_class = kept(np.arange(6.0), classes=np.array([0, 0, 0, 2, 2, 0])).percentile(50).value[:, 0]
    np.testing.assert_allclose(by_class, [2.5, 1.5, np.nan, 3.5])


def test_lossless_and_unserved_users_leave_the_percentile_sound():
    assert overall(kept(np.zeros(30), decibels=True).percentile(50))[0] == -np.inf
    assert overall(kept(np.array([1, np.nan, 3])).percentile(50))[0] == 2


def test_intervals_cover_for_users_served_in_groups():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        theirs = (rng.normal(size=(50, 1)) + rng.normal(size=(50, 4))).ravel()
        ours = kept(1 + theirs + rng.normal(0, 0.5, 200), 4)
        truths = 1 + 1.5 * stats.norm.ppf(0.05), 1 + (1.5 - np.sqrt(2)) * stats.norm.ppf(0.05)
        estimates = ours.percentile(5), ours.versus([kept(theirs, 4)], WHOLE, 5)[0]
        covered.append([not (e.low[0, 0] > t or e.high[0, 0] < t) for e, t in zip(estimates, truths, strict=True)])
    assert np.mean(covered, axis=0).min() > 0.94


@pytest.mark.parametrize(("users", "spread"), [(300, 0.2), (6000, 3)])
def test_the_interval_of_a_difference_is_scipys_paired_bootstrap(users, spread):
    rng = np.random.default_rng(1)
    theirs = rng.gamma(4, size=users)
    ours = 1.2 * theirs + rng.normal(0, spread, users)

    def difference(first, second, axis):
        return np.percentile(first, 20, axis) - np.percentile(second, 20, axis)

    low, high = stats.bootstrap(
        (ours, theirs), difference, paired=True, n_resamples=999, method="percentile", random_state=0
    ).confidence_interval
    plain, _ = kept(ours).versus([kept(theirs)], WHOLE, 20)
    assert overall(plain) == pytest.approx((difference(ours, theirs, 0), low, high), abs=0.12 * (high - low))
