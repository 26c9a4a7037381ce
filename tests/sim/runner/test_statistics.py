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


def test_users_served_together_are_resampled_together():
    groups = np.random.default_rng(1).normal(size=200)
    assert width(tally_of(groups.repeat(4), group=4).estimate()) == pytest.approx(3.92 * stats.sem(groups), rel=0.12)


def test_decibels_are_of_the_mean_and_classes_are_kept_apart():
    tally = tally_of([1, 0.01, 0.1], classes=np.array([0, 0, 2]))
    estimate = tally.estimate(decibels=True)
    np.testing.assert_allclose(estimate.value[:, 0], 10 * np.log10([0.37, 0.505, np.nan, 0.1]))
    assert tally.users.tolist() == [3, 2, 0, 1] and np.isnan(estimate.low[3, 0])


def test_no_errors_leave_wilsons_upper_bound():
    estimate = tally_of(np.zeros(50), 4).estimate(proportion=True)
    wilson = stats.binomtest(0, 200).proportion_ci(method="wilson")
    assert (estimate.low[0, 0], estimate.high[0, 0]) == pytest.approx((0, wilson.high), abs=1e-6)


def test_differences_are_paired():
    values = np.random.default_rng(2).exponential(size=100)
    plain, percent = tally_of(1.1 * values).versus(tally_of(values))
    assert (percent.low[0, 0], percent.high[0, 0]) == pytest.approx((10, 10))
    assert width(plain) == pytest.approx(0.1 * width(tally_of(values).estimate()))
