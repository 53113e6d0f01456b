from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from viac_ray.report.stats import aggregates
from viac_ray.report.stats.intervals import gain, mean_and_band

seeds, sizes = st.integers(0, 2**32 - 1), st.integers(3, 12)


@given(seeds, sizes, sizes, st.integers(1, 8))
def test_a_gain_is_scipys_welch_interval_at_the_corrected_level(seed, n, m, comparisons):
    random = np.random.default_rng(seed)
    ours, baseline = random.normal(5, 3, n), random.normal(0, 1, m)
    expected = stats.ttest_ind(ours, baseline, equal_var=False).confidence_interval(1 - 0.05 / comparisons)
    found = gain([ours], [baseline], comparisons)
    assert (found.low, found.high) == pytest.approx(tuple(expected))
    assert found.error == pytest.approx(np.hypot(stats.sem(ours), stats.sem(baseline)))


@pytest.mark.parametrize(("true_gain", "spread", "comparisons"), [(1, 1, 1), (-0.5, 1, 8), (2, 4, 3)])
def test_the_seeds_to_settle_a_gain_show_it_four_times_in_five(true_gain, spread, comparisons):
    standard = np.array([-1.0, 0, 1])
    needed = gain([true_gain + spread * standard], [standard], comparisons).seeds_to_settle
    ours, baseline = np.random.default_rng(0).normal(size=(2, needed, 4000))
    found = stats.ttest_ind(true_gain + spread * ours, baseline, equal_var=False)
    assert 0.78 < np.mean(found.pvalue < 0.05 / comparisons) < 0.84


def test_a_gain_over_two_tasks_by_hand():
    # Four samples of variance 1 and n = 3: the error is sqrt(4 / 3) / 2, on 8 degrees of freedom.
    base = np.array([-1.0, 0, 1])
    found = gain([base + 2, base + 16], [base, base + 10], 1)
    assert (found.mean, found.error) == pytest.approx((4, 0.57735), rel=1e-5)
    assert found.high - found.mean == pytest.approx(2.306 * 0.57735, rel=1e-4)


@pytest.mark.parametrize("ours, baseline", [([5], [1]), ([5, 6], [1, 2, 3]), ([0.7] * 6, [0.1] * 6)])
def test_too_few_or_identical_seeds_give_no_interval(ours, baseline):
    found = gain([np.array(ours, float)], [np.array(baseline, float)], 1)
    assert found.mean > 0
    assert np.isnan([found.low, found.high]).all()
    assert not found.excludes_zero


@given(seeds, st.integers(1, 6), sizes)
def test_the_aggregates_agree_with_scipy(seed, tasks, n):
    ours, theirs = np.random.default_rng(seed).integers(0, 9, (2, tasks, n)).astype(float)  # With ties.
    assert aggregates.interquartile_mean(list(ours)) == pytest.approx(stats.trim_mean(ours.ravel(), 0.25))
    wins = stats.mannwhitneyu(ours, theirs, axis=1, method="asymptotic").statistic
    assert aggregates.probability_of_improvement([*ours, *theirs]) == pytest.approx(wins.mean() / n**2)
    thresholds = np.arange(-1, 9.0)
    survival = stats.ecdf(ours.ravel()).sf.evaluate(thresholds)
    assert aggregates.performance_profile(list(ours), thresholds) == pytest.approx(survival)


def test_losing_seeds_on_a_hard_task_does_not_raise_the_aggregates():
    scores = [np.zeros(2), np.ones(10)]
    assert aggregates.interquartile_mean(scores) == pytest.approx(0.5)
    assert aggregates.performance_profile(scores, np.array([0.5])) == pytest.approx([0.5])


def test_the_bootstrap_is_seeded_and_draws_within_each_task():
    scores = list(np.random.default_rng(0).random((3, 6)))
    first, second = (aggregates.with_interval(aggregates.interquartile_mean, scores) for _ in range(2))
    assert first == second
    assert first.low < first.value < first.high
    apart = aggregates.with_interval(aggregates.interquartile_mean, [scores[0], scores[1] + 100])
    assert 49 < apart.low < apart.high < 52


def test_a_clean_sweep_of_few_seeds_is_not_given_as_certain():
    ours, theirs = np.random.default_rng(0).random((2, 3, 5))
    found = aggregates.with_interval(aggregates.probability_of_improvement, [*ours + 1, *theirs])
    assert found.value == 1
    assert np.isnan([found.low, found.high]).all()


def test_bands_are_standard_errors():
    values = np.random.default_rng(0).normal(size=(7, 4))
    for band, errors in (("se", 1), ("2se", 2)):
        mean, low, high = mean_and_band(values, band)
        assert mean == pytest.approx(values.mean(axis=0))
        assert high - mean == pytest.approx(errors * stats.sem(values))
        assert mean - low == pytest.approx(errors * stats.sem(values))
    assert np.isnan(mean_and_band(values[:1], "se").low).all()


def assert_covers(hits):
    """Fails if so few hits would be a one-in-a-hundred event at 95% coverage."""
    assert stats.binomtest(int(np.sum(hits)), len(hits), 0.95, alternative="less").pvalue > 0.01, np.mean(
        hits
    )


@pytest.mark.parametrize("n, effect", [(3, 0), (5, 0), (10, 0), (10, 1)])
def test_the_intervals_of_a_grid_of_eight_hold_together(n, effect):
    random, truth, spread = np.random.default_rng(0), effect * np.arange(8), np.linspace(0.5, 2, 8)
    together, apart = [], []
    for _ in range(250):
        baseline, grid = random.normal(size=n), random.normal(truth, spread, (n, 8)).T
        gains = [gain([sample], [baseline], 8) for sample in grid]
        together.append(all(g.low <= true <= g.high for g, true in zip(gains, truth, strict=True)))
        apart.append(
            (stats.ttest_ind(grid - truth[:, None], baseline, axis=-1, equal_var=False).pvalue > 0.05).all()
        )
    assert_covers(together)
    assert np.mean(apart) < 0.9  # The simulation is one in which the correction matters.


@pytest.mark.parametrize("n", [3, 10])
def test_a_bootstrap_band_covers(n):
    _, low, high = mean_and_band(np.random.default_rng(0).normal(size=(n, 1500)), "bootstrap")
    assert_covers((low <= 0) & (high >= 0))


@pytest.mark.parametrize("name", ["iqm", "improvement", "profile"])
def test_the_stratified_intervals_cover(name):
    random, means = np.random.default_rng(0), np.array([[-1.0], [0], [1]])
    statistic, centres, truth = {
        "iqm": (aggregates.interquartile_mean, means, 0),
        "improvement": (
            aggregates.probability_of_improvement,
            [*means + 0.5, *means],
            stats.norm.cdf(0.5 / 2**0.5),
        ),
        "profile": (partial(aggregates.performance_profile, thresholds=np.zeros(1)), means, 0.5),
    }[name]
    found = [
        aggregates.with_interval(statistic, list(random.normal(centres, 1, (len(centres), 5))))
        for _ in range(200)
    ]
    assert_covers([np.all((each.low <= truth) & (truth <= each.high)) for each in found])
