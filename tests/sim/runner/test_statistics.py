import numpy as np
import pytest
from scipy import stats

from csiloop.sim.runner.statistics import Tally


def tally_of(values, denominators=1, group=1, classes=0, blocks=1):
    samples = np.array(np.broadcast_arrays(values, denominators), float)[..., None]
    tally = Tally(group)
    for users in np.array_split(np.arange(len(values)), blocks):
        tally.add(samples[:, users], np.broadcast_to(classes, len(values))[users])
    return tally


def width(estimate):
    return (estimate.high - estimate.low)[0, 0]


@pytest.mark.parametrize("users", [300, 20_000])
def test_intervals_match_the_standard_error_with_or_without_pooling(users):
    values = np.random.default_rng(0).normal(5, 2, users)
    estimate = tally_of(values, blocks=7).estimate()
    assert estimate.value[0, 0] == pytest.approx(values.mean())
    assert width(estimate) == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.12)


def test_users_served_together_count_as_one():
    groups = np.random.default_rng(1).normal(size=200)
    assert width(tally_of(groups.repeat(4), group=4).estimate()) == pytest.approx(3.92 * stats.sem(groups), rel=0.12)


def test_decibels_are_of_the_mean_and_classes_are_kept_apart():
    tally = tally_of([1, 0.01, 0.1], classes=np.array([0, 0, 2]))
    estimate = tally.estimate(decibels=True)
    np.testing.assert_allclose(estimate.value[:, 0], 10 * np.log10([0.37, 0.505, np.nan, 0.1]))
    assert tally.users.tolist() == [3, 2, 0, 1] and np.isnan(estimate.low[3, 0])


def ends(estimate):
    return estimate.low[0, 0], estimate.high[0, 0]


def test_without_skew_the_interval_is_students():
    values = np.arange(20.0)
    assert ends(tally_of(values).estimate()) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("blocks", [1, 4])
def test_no_errors_and_all_lost_leave_wilsons_bound_for_the_number_of_users(blocks):
    wilson = stats.binomtest(0, 32).proportion_ci(method="wilson").high
    assert ends(tally_of(np.zeros(32), blocks).estimate(proportion=True)) == pytest.approx((0, wilson), abs=1e-6)
    assert ends(tally_of(np.full(32, blocks), blocks).estimate(proportion=True)) == pytest.approx((1 - wilson, 1))


def test_errors_that_do_not_cluster_count_as_trials_of_their_own():
    lost = np.random.default_rng(0).binomial(10, 0.3, 500)
    exact = stats.binomtest(lost.sum(), 5000).proportion_ci()
    assert ends(tally_of(lost, 10).estimate(proportion=True)) == pytest.approx(exact, abs=0.002)


def test_the_difference_of_two_error_free_chains_is_not_certain():
    plain, _ = tally_of(np.zeros(32)).versus(tally_of(np.zeros(32)), proportion=True)
    assert ends(plain) == pytest.approx((-0.107, 0.107), abs=1e-3)


def test_too_few_users_leave_the_interval_empty():
    rng = np.random.default_rng(0)
    for values, group, decibels, fewest in (
        (rng.normal(50, 9, 100), 4, False, 40),
        (rng.exponential(0.01, 100), 1, True, 100),
        (1 - rng.exponential(0.01, 100), 1, False, 100),
        (rng.uniform(0.4, 0.9, 100), 1, False, 20),
    ):
        few, enough = (tally_of(values[:users], group=group).estimate(decibels) for users in (fewest - group, fewest))
        assert np.isnan(ends(few)).all() and few.too_few[0, 0] and np.isfinite(few.value[0, 0])
        assert enough.low[0, 0] < enough.value[0, 0] < enough.high[0, 0] and not enough.too_few[0, 0]


@pytest.mark.parametrize(
    ("draw", "denominator", "kind", "truth"),
    [
        (lambda rng: rng.gamma(3, size=20), 1, {}, 3),
        (lambda rng: rng.lognormal(0, 1.5, 100), 1, {"decibels": True}, 10 * np.log10(np.exp(1.5**2 / 2))),
        (lambda rng: rng.binomial(20, rng.beta(0.02, 0.98, 40)), 20, {"proportion": True}, 0.02),
    ],
)
def test_intervals_cover_the_true_mean(draw, denominator, kind, truth):
    rng = np.random.default_rng(0)
    low, high = np.transpose([ends(tally_of(draw(rng), denominator).estimate(**kind)) for _ in range(2000)])
    assert np.mean((low <= truth) & (truth <= high)) > 0.94


def test_differences_are_paired():
    values = np.random.default_rng(2).exponential(size=200)
    gains = 1.1 + 0.001 * (-1) ** np.arange(200)
    plain, percent = tally_of(gains * values).versus(tally_of(values))
    assert ends(percent) == pytest.approx((10, 10), abs=0.1)
    assert width(plain) == pytest.approx(0.1 * width(tally_of(values).estimate()), rel=0.02)
    assert tally_of((gains * values)[1:]).versus(tally_of(values[1:]))[0].too_few[0, 0]
    in_decibels, _ = tally_of(gains * values).versus(tally_of(values), decibels=True)
    assert ends(in_decibels) == pytest.approx(10 * np.log10(1 + np.array(ends(percent)) / 100), abs=1e-3)


def test_paired_error_rates_have_the_standard_error_of_their_differences():
    ours = np.random.default_rng(3).random(2000) < 0.3
    theirs = ours | (np.arange(2000) % 10 == 0)
    plain, _ = tally_of(ours).versus(tally_of(theirs), proportion=True)
    assert width(plain) == pytest.approx(3.92 * stats.sem(1.0 * ours - theirs), rel=0.05)


def test_a_difference_in_decibels_has_the_long_arm_on_both_sides():
    tally = tally_of(np.random.default_rng(4).lognormal(0, 1.5, 200))
    alone, (difference, _) = tally.estimate(decibels=True), tally.versus(tally_of(np.ones(200)), decibels=True)
    assert width(difference) == pytest.approx(2 * (alone.high - alone.value)[0, 0])
    assert width(difference) > 1.1 * width(alone)
