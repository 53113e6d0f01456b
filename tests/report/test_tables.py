import numpy as np
import pytest
from scipy import stats

from viac_ray.report.compare.overall import compare_overall
from viac_ray.report.tables.final_values import overall_table
from viac_ray.report.tables.overestimation import overestimation_table, paper_table
from viac_ray.report.tables.table import rounded, with_error
from viac_ray.report.tables.verdict import headline, verdict_table

SEEDS = np.array([-20.0, -10, 0, 10, 20])


def verdict(made_up):
    (record,) = verdict_table(made_up.study()).records
    return record


def test_the_verdict_allows_for_having_picked_the_best(made_up):
    made_up.add(100 + SEEDS).add(126 + SEEDS, expectile=0.8)
    assert verdict(made_up)["verdict"] == "Better: the interval excludes zero."
    for expectile in (0.6, 0.7, 0.9):
        made_up.add(100 + SEEDS, expectile=expectile)
    found = verdict(made_up)
    expected = stats.ttest_ind(126 + SEEDS, 100 + SEEDS, equal_var=False).confidence_interval(1 - 0.05 / 4)
    assert (found["setting"], found["baseline"], found["gain"]) == ("VI-TD3 expectile=0.8", "TD3", 26)
    assert (found["gain_low"], found["gain_high"]) == pytest.approx(tuple(expected))
    assert found["excludes_zero"] == "no"
    assert found["verdict"] == (
        "No clear gain: the interval includes zero. "
        "If a gain of this size is real, about 10 seeds for each setting would show it."
    )


def test_a_clear_gain_is_not_hidden_by_a_higher_but_noisier_mean(made_up):
    made_up.add(100 + SEEDS).add(200 + SEEDS, expectile=0.6).add(300 + 15 * SEEDS, expectile=0.9)
    assert verdict(made_up)["setting"] == "VI-TD3 expectile=0.9"
    assert verdict(made_up)["verdict"].endswith("would show it. VI-TD3 expectile=0.6 does beat its baseline.")


@pytest.mark.parametrize(
    "baseline, ours, expected",
    [
        ([1], [900], "Too few seeds to tell (1; use 5 or more)."),
        ([1, 2, 3], 900 + SEEDS, "Too few seeds to tell (3; use 5 or more); the interval excludes zero."),
        (
            SEEDS,
            SEEDS + 0.01,
            "No clear gain: the interval includes zero. "
            "A difference this small would take over 1,000 seeds to show.",
        ),
        ([0] * 5, [0] * 5, "Cannot tell: the seeds do not differ."),
        (900 + SEEDS, 100 + SEEDS, "Worse: the interval excludes zero. TD3 scores higher."),
    ],
)
def test_the_verdict_claims_no_more_than_the_seeds_show(made_up, baseline, ours, expected):
    made_up.add(baseline).add(ours, expectile=0.75)
    assert verdict(made_up)["verdict"] == expected
    assert headline(made_up.study(), None).endswith(expected)


def test_a_baseline_that_wins_is_the_best_setting(made_up):
    made_up.add(900 + SEEDS).add(100 + SEEDS, expectile=0.75)
    (row,) = verdict_table(made_up.study()).rows
    assert row[2:6] == ["TD3", "900.0 ± 7.1", "VI-TD3 expectile=0.75 vs TD3", "-800.0"]


def test_the_best_overall_need_not_be_the_best_on_any_task(made_up):
    for env, returns in {"hopper-hop": (100, 600, 500, 100), "walker-run": (100, 100, 500, 600)}.items():
        for expectile, mean in zip((0.5, 0.6, 0.7, 0.8), returns, strict=True):
            made_up.add(mean + SEEDS, env=env, expectile=expectile)
    study = made_up.study()
    assert [record["setting"][-3:] for record in verdict_table(study).records] == ["0.6", "0.8"]
    # The error is sqrt(4 * 50) / 2 / 1000, and Student's t at 0.025 / 3 on 16 degrees of freedom is 2.673.
    assert headline(study, compare_overall(study)) == (
        "Across 2 tasks, the best setting is VI-TD3 expectile=0.7. Its mean score (return / 1,000) is 0.500, "
        "a gain of +0.400 over VI-TD3 expectile=0.5 (95% interval 0.381 to 0.419). "
        "Better: the interval excludes zero."
    )


def test_table_1_by_hand(made_up):
    # The baseline's bias is 2 with a standard error of 1, so up to 3 is no more.
    grid = {0.5: (100, [1, 3]), 0.55: (120, [-9, -9]), 0.6: (150, [2.9, 2.9]), 0.7: (300, [3.1, 3.1])}
    for expectile, (mean, bias) in (grid | {0.8: (400, [8, 12]), 0.9: (50, [40, 40])}).items():
        made_up.add([mean - 3, mean + 3], expectile=expectile, metrics={"bias/mean": bias})
    assert overestimation_table(made_up.study()).rows == [
        ["walker-walk", "VI-TD3", "100", "+50.0 ± 4.2", "0.6", "+300.0 ± 4.2", "0.8", "25%", "2%", "0"]
    ]


def test_a_diverged_seeds_early_bias_cannot_qualify_its_expectile(made_up):
    made_up.add([100, 102], metrics={"bias/mean": [10, 10]})
    made_up.add([150, 152], expectile=0.6, metrics={"bias/mean": [9, 9]})
    made_up.add([600], expectile=0.9, metrics={"bias/mean": [15]})
    made_up.add([[0, 0]], state="diverged", first_seed=1, expectile=0.9, metrics={"bias/mean": [-3]})
    (record,) = overestimation_table(made_up.study()).records
    assert (record["low_bias_expectile"], record["best_expectile"]) == (0.6, 0.9)


def test_tables_for_a_paper_say_when_a_task_is_compared_early(made_up):
    made_up.add([1, 2]).add([3, 4], expectile=0.75).add([1, 2], env="hopper-hop")
    made_up.add([3, [4] * 5], state="failed", env="hopper-hop", expectile=0.75)
    assert [row[2] for row in overestimation_table(made_up.study()).rows] == ["40", "100"]
    assert overall_table(compare_overall(made_up.study())).rows[0][1] == "40 to 100"


@pytest.mark.parametrize("bias", [{}, {"bias/mean": [-5, -5]}])
def test_table_1_gives_no_share_of_a_bias_that_is_missing_or_never_positive(made_up, bias):
    made_up.add([1, 2], metrics=bias).add([3, 4], expectile=0.75, metrics=bias)
    (record,) = overestimation_table(made_up.study()).records
    assert record["best_gain"] == 2
    assert np.isnan(record["bias_over_largest"])
    assert np.isnan(record["low_bias_gain"]) == (not bias)


def test_the_papers_gains_appear_only_for_its_tasks_algorithm_and_step(made_up):
    for env in ("hopper-hop", "cartpole-swingup"):
        for algorithm in ("td3", "sac"):
            shared = {"env": env, "algorithm": algorithm, "eval_every": 300_000}
            made_up.add([10, 20], **shared).add([110, 120], expectile=0.8, **shared)
    (record,) = paper_table(made_up.study()).records
    assert (record["task"], record["best_gain"], record["paper_best_gain"]) == ("hopper-hop", 100, 217.25)
    assert (record["paper_low_bias_gain"], record["departures"]) == (88.01, "eval_every=300000")
    assert paper_table(made_up.study(at_step=2_700_000)).records == []


def test_rounding_keeps_small_and_huge_numbers_readable():
    assert [rounded(x) for x in (-0.00004, 0.25, 1234.56, 3e20)] == [
        "-4.00e-05",
        "0.250",
        "1,234.6",
        "3.00e+20",
    ]
    shown = [with_error("x").show({"x": x, "x_se": se}) for x, se in ((0.19, 0.0116), (5, 0), (3e20, 1e20))]
    assert shown == ["0.190 ± 0.012", "5.00 ± 0.00", "3.00e+20 ± 1.00e+20"]
