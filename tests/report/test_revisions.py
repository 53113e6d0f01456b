"""Runs under several revisions, or made by different code of the user's, in one report."""

import pytest

from viac_ray.provenance.user_code import references
from viac_ray.report.compare.overall import compare_overall
from viac_ray.report.compare.sources import read_sources
from viac_ray.report.compare.study import plan_study
from viac_ray.report.tables.caveats import cautions

ENV, OPERATOR = "toys:Reach-v0", "operators:Sound"


def add(made_up, score, *, env_code=None, operator_code=None, **settings):
    """Adds one run, and records the code behind it as a launch would."""
    made_up.add([score], **settings)
    for key in references(list(made_up.runs.values())[-1]):
        made_up.code[key] = (operator_code if OPERATOR in key else env_code) or {}
    return made_up.add([])


def scores(study):
    return {t.name: {v.label: g.returns.tolist() for v, g in t.groups.items()} for t in study.tasks}


def baselines(study):
    return {v.label: b.label for task in study.tasks for v, b in task.baselines.items()}


def combined(*made_up):
    return plan_study(read_sources([each.sweep for each in made_up]))


def test_an_edited_operator_keeps_its_baseline_and_its_label(made_up):
    for env in (ENV, "walker-walk"):
        add(made_up, 1, env=env, env_code={"toys": "a"})
        add(made_up, 2, env=env, env_code={"toys": "a"}, operator=OPERATOR, revision=2)
    study = made_up.study()
    assert baselines(study) == {f"VI-TD3 {OPERATOR}": "TD3"}
    assert [task.name for task in compare_overall(study).tasks] == [ENV, "walker-walk"]
    assert len(compare_overall(study).gains) == 1


def test_an_edited_environment_is_still_aggregated_with_the_other_tasks(made_up):
    for operator in ("none", OPERATOR):
        add(made_up, 1, operator=operator, operator_code={"operators": "a"})
        add(made_up, 2, operator=operator, operator_code={"operators": "a"}, env=ENV, revision=2)
    overall = compare_overall(made_up.study())
    assert [task.name for task in overall.tasks] == [ENV, "walker-walk"]
    assert {v.label: b.label for v, b in overall.baselines.items()} == {f"VI-TD3 {OPERATOR}": "TD3"}


@pytest.mark.parametrize(("revision", "word"), [(1, "code="), (2, "revision=")])
def test_runs_on_different_code_of_an_environment_are_never_compared_or_pooled(make_up, revision, word):
    before = add(make_up("before"), 1, env=ENV, env_code={"toys": "a", "robot.json": "a"})
    after = make_up("after")
    edited = {"env": ENV, "env_code": {"toys": "a", "robot.json": "b"}, "revision": revision}
    add(after, 2, first_seed=1, **edited)
    add(after, 3, operator="best_of_n", **edited)
    found = scores(combined(before, after))
    assert sorted(found.values(), key=len) == [{"TD3": [1]}, {"TD3": [2], "VI-TD3 best_of_n samples=64": [3]}]
    assert all(name.startswith(f"{ENV} {word}") for name in found)


def test_a_data_file_that_a_run_read_counts_as_code_unless_the_launch_vouches_for_it(make_up):
    sweeps = [
        add(
            make_up(name),
            seed,
            env=ENV,
            env_code={"toys": "a"},
            first_seed=seed,
            commit={"files": {"r.json": name}},
        )
        for seed, name in enumerate("ab")
    ]
    assert sorted(each["TD3"] for each in scores(combined(*sweeps)).values()) == [[0], [1]]
    for each in sweeps:
        add(each, 2, env=ENV, env_code={"toys": "a", "r.json": "b"}, first_seed=2)
    assert scores(combined(*sweeps)) == {ENV: {"TD3": [0, 1, 2]}}


def test_only_the_files_that_both_records_have_hashed_are_compared(make_up):
    old = add(make_up("old"), 1, env=ENV, env_code={"toys": "a", "cache.npy": "a"})
    code = {"toys": "a", "robot.json": "b", "cache.npy": None}
    new = add(add(make_up("new"), 1, env=ENV, env_code=code), 2, env=ENV, env_code=code, first_seed=1)
    assert scores(combined(old, new)) == {ENV: {"TD3": [1, 2]}}


@pytest.mark.parametrize(("revision", "word"), [(1, "operator code="), (2, "revision=")])
def test_two_versions_of_an_operator_are_two_settings_with_one_baseline(make_up, revision, word):
    before = add(add(make_up("before"), 0), 1, operator=OPERATOR, operator_code={"operators": "a"})
    edited = {"operator": OPERATOR, "operator_code": {"operators": "b"}, "revision": revision}
    found = baselines(combined(before, add(make_up("after"), 2, first_seed=1, **edited)))
    assert list(found.values()) == ["TD3", "TD3"]
    assert all(word in label for label in found)


@pytest.mark.parametrize(("revision", "word"), [(1, "algorithm code="), (2, "algorithm revision=")])
def test_a_baseline_is_never_one_that_other_code_of_the_algorithm_made(make_up, revision, word):
    own = {"own": {"algorithm": "mine:Agent"}}
    before = add(make_up("before"), 1, env_code={"mine": "a"}, **own)
    edited = {"env_code": {"mine": "b"}, "revision": revision, "first_seed": 1, **own}
    after = add(make_up("after"), 2, expectile=0.75, **edited)
    assert baselines(combined(before, after)) == {}
    [(ours, baseline)] = baselines(study := combined(before, add(after, 3, **edited))).items()
    assert ours.startswith(f"VI-Agent expectile=0.75 {word}") and baseline.startswith(f"Agent {word}")
    assert scores(study)["walker-walk"][baseline] == [3]


def test_two_modules_algorithms_of_one_name_are_told_apart(made_up):
    made_up.add([1], own={"algorithm": "a:Agent"}).add([2], own={"algorithm": "b:Agent"})
    assert scores(made_up.study())["walker-walk"] == {
        "Agent algorithm=a:Agent": [1],
        "Agent algorithm=b:Agent": [2],
    }


def test_runs_on_different_code_of_a_wrapper_are_on_different_tasks(make_up):
    sweeps = [
        add(make_up(name), seed, wrappers={"mine:Noise": {}}, env_code={"mine": name}, first_seed=seed)
        for seed, name in enumerate("ab")
    ]
    assert sorted(each["TD3"] for each in scores(combined(*sweeps)).values()) == [[0], [1]]


def test_a_baseline_trained_under_several_revisions_is_taken_at_the_same_one_or_the_newest(made_up):
    made_up.add([1]).add([1], revision=2).add([1], expectile=0.6).add([1], expectile=0.7, revision=3)
    assert baselines(made_up.study()) == {
        "VI-TD3 expectile=0.6": "TD3 revision=1",
        "VI-TD3 expectile=0.7": "TD3 revision=2",
    }


def test_tasks_that_differ_only_in_a_secret_stay_apart(made_up):
    made_up.add([1], env_config={"token": "first-secret"})
    assert list(scores(made_up.study())) == ['walker-walk env_config={"token": "***"}']
    found = scores(made_up.add([2], env_config={"token": "second-secret"}).study())
    assert sorted(each["TD3"] for each in found.values()) == [[1], [2]]
    assert "-secret" not in str(found)


def test_the_notes_of_runs_are_cautions_with_counts(made_up):
    random = "its environment is random beyond our control"
    made_up.add([1, 2], commit={"notes": [random, "it was damaged at step 20"]}).add([1], gamma=0.5)
    made_up.add([1], env="fish-swim", commit={"notes": ["it was damaged at step 1,030"]})
    assert cautions(made_up.study(), None, made_up.sources())[:2] == [
        f"2 runs (walker-walk): {random}.",
        "3 runs (fish-swim; walker-walk): it was damaged at some step.",
    ]
