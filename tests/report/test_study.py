import numpy as np
import pytest

from viac_ray.errors import UserError
from viac_ray.report.compare.overall import compare_overall
from viac_ray.report.compare.sources import read_sources
from viac_ray.report.compare.study import plan_study
from viac_ray.report.tables.caveats import cautions, gaps_table, versions_table

RAMP = list(range(0, 101, 10))  # The return equals the step.


def finals(study):
    (task,) = study.tasks
    return {variant.label: group.returns.tolist() for variant, group in task.groups.items()}


def baselines(study):
    return {variant.label: base.label for task in study.tasks for variant, base in task.baselines.items()}


def notes(made_up, **options):
    study = made_up.study(**options)
    return " ".join(cautions(study, compare_overall(study), made_up.sources()))


def treatments(made_up, study):
    return [(record["state"], record["treatment"]) for record in gaps_table(study, made_up.sources()).records]


def test_final_is_the_mean_of_the_last_five_evaluations_and_at_step_moves_it(made_up):
    made_up.add([RAMP])
    assert finals(made_up.study()) == {"TD3": [80]}
    assert finals(made_up.study(at_step=60)) == finals(made_up.study(at_step=69)) == {"TD3": [40]}
    assert finals(made_up.study(at_step=20)) == {"TD3": [10]}
    assert "include the one at step 0" in notes(made_up, at_step=40)
    assert notes(made_up, at_step=50) == ""
    for impossible in (5, 110):
        with pytest.raises(UserError, match="furthest is at step 100"):
            made_up.study(at_step=impossible)


@pytest.mark.parametrize("state", ["stopped", "failed"])
def test_the_run_furthest_behind_sets_the_step_unless_at_step_leaves_it_out(made_up, state):
    made_up.add([RAMP, RAMP]).add([RAMP], expectile=0.75).add(
        [RAMP[:7]], state=state, first_seed=1, expectile=0.75
    )
    made_up.add([[], [0]], state="stopped", first_seed=2, expectile=0.75)
    assert finals(made_up.study()) == {"TD3": [40, 40], "VI-TD3 expectile=0.75": [40, 40]}
    unstarted = [(each, "left out: no evaluation after step 0") for each in ("pending", "stopped")]
    assert treatments(made_up, made_up.study()) == [(state, "counted at step 60"), *unstarted]
    assert "walker-walk at step 60 of 100" in notes(made_up)

    later = made_up.study(at_step=100)
    assert finals(later) == {"TD3": [80, 80], "VI-TD3 expectile=0.75": [80]}
    assert treatments(made_up, later)[0] == (state, "left out: nothing to compare at step 100")
    assert "3 of 6 runs" in notes(made_up, at_step=100)


def test_a_diverged_seed_keeps_its_last_score_and_does_not_set_the_step(made_up):
    made_up.add([RAMP]).add([[0, 9, 3], RAMP[:9]], state="diverged", first_seed=1)
    study = made_up.study()
    assert study.tasks[0].step == 100
    assert finals(study) == {"TD3": [80, 3, (60 + 70 + 3 * 80) / 5]}
    assert treatments(made_up, study) == [("diverged", "keeps its last score")] * 2
    assert "last score: 2." in notes(made_up)
    assert "last score: 1." in notes(made_up, at_step=80)


def test_a_setting_whose_seeds_all_diverged_is_still_compared(made_up):
    made_up.add([RAMP]).add([[0, 7]], state="diverged", expectile=0.99)
    (task,) = made_up.study().tasks
    assert [gain.mean for gain in task.gains.values()] == [7 - 80]
    assert list(task.groups.values())[1].curves("eval/return_mean").tolist() == [[0] + [7] * 10]


def test_settings_evaluated_at_different_steps_are_scored_on_those_they_share(made_up):
    made_up.add([RAMP]).add([RAMP[::2]], eval_every=20)
    assert finals(made_up.study()) == {"TD3 eval_every=10": [60], "TD3 eval_every=20": [60]}
    assert "walker-walk over steps 20 to 100" in notes(made_up)


def test_a_label_shows_what_differs_between_algorithms_other_than_by_default(made_up):
    made_up.add([1], hidden_size=1024, gamma=0.9).add([2], algorithm="sac", gamma=0.9)
    assert set(finals(made_up.study())) == {"TD3 hidden_size=1024", "SAC"}


def test_runs_whose_settings_differ_are_never_pooled(made_up):
    made_up.add([1]).add([2], gamma=0.9).add([3], revision=2).add([4], algorithm="sac")
    assert finals(made_up.study()) == {
        "SAC": [4],
        "TD3 gamma=0.9": [2],
        "TD3 gamma=0.99 revision=1": [1],
        "TD3 gamma=0.99 revision=2": [3],
    }
    made_up.add([5], max_episode_steps=9).add([6], env_config={"flat": True})
    assert len(made_up.study().tasks) == 3


def test_the_baseline_has_no_operator_else_expectile_one_half_and_otherwise_equal_settings(made_up):
    for expectile in (0.5, 0.75):
        made_up.add([1], expectile=expectile).add([1], expectile=expectile, algorithm="sac")
    made_up.add([1], algorithm="sac").add([1], algorithm="td7", expectile=0.75).add([1], operator="best_of_n")
    assert baselines(made_up.study()) == {
        "VI-SAC expectile=0.5": "SAC",
        "VI-SAC expectile=0.75": "SAC",
        "VI-TD3 best_of_n samples=64": "VI-TD3 expectile=0.5",
        "VI-TD3 expectile=0.75": "VI-TD3 expectile=0.5",
    }
    assert "No baseline with data for: VI-TD7 expectile=0.75" in notes(made_up)
    assert "not plain TD7" in notes(made_up.add([1], algorithm="td7", expectile=0.5))


def test_a_baseline_with_another_learning_rate_or_no_data_is_not_swapped_in(made_up):
    made_up.add([1], actor_lr=0.1).add([1], expectile=0.75)
    assert baselines(made_up.study()) == {}
    made_up.add([[]], state="stopped").add([1], expectile=0.5)
    assert made_up.study().tasks[0].gains == {}


def test_the_baseline_can_be_named(made_up):
    for gamma in (0.9, 0.99):
        for ratio in (1, 4):
            made_up.add([1], gamma=gamma, updates_per_step=ratio)
    assert baselines(made_up.study()) == {}
    assert baselines(made_up.study("updates_per_step=1")) == {
        f"TD3 gamma={gamma} updates_per_step=4": f"TD3 gamma={gamma} updates_per_step=1"
        for gamma in (0.9, 0.99)
    }
    one = baselines(made_up.study("updates_per_step=1", "gamma=.90"))
    assert list(one.values()) == ["TD3 gamma=0.9 updates_per_step=1"] * 3
    for bad, message in (
        ("gamma", "as expectile=0.6"),
        ("gama=1", "`gamma`"),
        ("gamma=0.1", "matches no run"),
    ):
        with pytest.raises(UserError, match=message):
            made_up.study(bad)


def test_a_run_in_two_sweeps_counts_once_from_its_longer_copy(make_up):
    short, long = make_up("short").add([RAMP[:6]]), make_up("long").add([RAMP, RAMP])
    for order in ([short, long, long], [long, short]):
        sources = read_sources([each.sweep for each in order])
        assert sources.repeats == 1
        assert finals(plan_study(sources)) == {"TD3": [80, 80]}


def test_a_copy_that_survived_does_not_erase_a_divergence(make_up):
    diverged, whole = make_up("diverged").add([RAMP[:3]], state="diverged"), make_up("whole").add([RAMP])
    for order, state in (([diverged, whole], "diverged"), ([whole, diverged], "finished")):
        assert [run.state for run in read_sources([each.sweep for each in order]).runs] == [state]


def test_copies_made_by_different_code_of_the_users_are_refused(make_up):
    sweeps = [make_up("before"), make_up("after")]
    for each in sweeps:
        each.code["1/mine:Env-v0"] = {"mine": each.sweep.name}
        each.add([1], env="mine:Env-v0")
    with pytest.raises(UserError, match="different versions of mine"):
        read_sources([each.sweep for each in sweeps])


def test_differing_versions_are_shown_if_they_come_before_the_compared_step(made_up):
    old = {"from_step": 0, "mujoco": "3.0", "code": "abc"}
    made_up.add([RAMP], commit={"versions": [old]})
    made_up.add([RAMP], expectile=0.75, commit={"versions": [old, old | {"from_step": 50, "mujoco": "4.2"}]})
    assert "differ in their version of: mujoco." in notes(made_up)
    assert "differ" not in notes(made_up, at_step=50)
    assert versions_table(made_up.study(), made_up.sources()).rows == [
        ["code", "abc", "2"],
        ["mujoco", "3.0", "2"],
        ["mujoco", "4.2", "1"],
    ]


def test_differing_code_of_the_users_own_is_shown(make_up):
    sweeps = [make_up("before"), make_up("after")]
    for seed, each in enumerate(sweeps):
        each.code["1/mine:Env-v0"] = {"mine": f"hash{seed}"}
        each.add([1], env="mine:Env-v0", first_seed=seed)
    sources = read_sources([each.sweep for each in sweeps])
    assert "version of: module mine" in " ".join(cautions(plan_study(sources), None, sources))


def test_scores_across_tasks_use_the_tasks_that_have_every_setting(made_up):
    for env in ("hopper-hop", "walker-run"):
        made_up.add([100, 300], env=env).add([500, 700], env=env, expectile=0.75)
    made_up.add([900], env="fish-swim")
    overall = compare_overall(made_up.study())
    assert [overall.mean_score(variant) for variant in overall.variants] == pytest.approx([0.2, 0.6])
    assert "omit: fish-swim." in notes(made_up)


def test_other_tasks_are_scaled_from_their_worst_run_to_their_best(made_up):
    made_up.add([-900, -700], env="Pendulum-v1").add([-500, -100], env="Pendulum-v1", expectile=0.75)
    made_up.add([0, 10]).add([20, 40], expectile=0.75)
    scores = list(compare_overall(made_up.study()).scores.values())
    np.testing.assert_allclose(scores, [[[0, 0.25]] * 2, [[0.5, 1]] * 2])
