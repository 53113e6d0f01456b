"""Ranges and searches as people write them, and what the plan says of them."""

import json
from pathlib import Path

import pytest
from command import viac
from hypothesis import given
from hypothesis import strategies as st
from races import STEPS, decided, races

from viac_ray import Sweep, UserError
from viac_ray.search.ranges import Range, draw
from viac_ray.search.summary import winner_file, winners
from viac_ray.sweep.plan.plan import read_launch
from viac_ray.sweep.spec.grid import expand

RANGES = {"env": "x", "expectile": {"uniform": [0.5, 0.95]}, "critic_lr": {"log_uniform": ["1e-4", 3e-3]}}


def test_more_candidates_keep_the_earlier_ones_and_another_seed_draws_others():
    few, many, other = (
        [run.id for run in expand(RANGES | {"search": search})]
        for search in ({"candidates": 5}, {"candidates": 32}, {"candidates": 5, "seed": 1})
    )
    assert many[:5] == few and len(many) == 32 and not set(other) & set(many)


def test_draws_never_change_since_run_ids_follow_from_them():
    runs = expand(RANGES | {"search": {"candidates": 3}})
    assert [run.settings["expectile"] for run in runs] == [0.625, 0.85, 0.737]
    assert [run.settings["critic_lr"] for run in runs] == [0.000681, 0.000124, 0.000291]


@given(
    st.sampled_from(["uniform", "log_uniform"]),
    st.floats(1e-8, 1e3),
    st.floats(1.001, 1e4),
    st.integers(0, 99),
)
def test_draws_stay_in_their_range_and_cover_it(kind, low, ratio, seed):
    whole = Range(kind, low, low * ratio)
    values = [each["a"] for each in draw({"a": whole, "b": whole}, 16, seed)]
    assert low <= min(values) <= whole.at(1 / 16) and whole.at(15 / 16) <= max(values) <= low * ratio
    assert len(set(values)) == 16


def test_whole_numbers_reach_both_ends_and_a_run_that_lacks_a_setting_is_not_drawn_for_it():
    runs = expand({"env": "x", "hidden_layers": {"uniform": [1, 4]}, "search": {}})
    assert sorted(run.settings["hidden_layers"] for run in runs) == [1, 2, 3, 4]
    given = {
        "env": "x",
        "expectile": RANGES["expectile"],
        "variants": [{}, {"operator": "none"}],
        "search": {},
    }
    assert len(expand(given)) == 16 + 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("expectile: {uniform: [0.5, 0.9]}", "needs `search`"),
        ("expectile: {uniform: [0.5, 0.9]}\nsearch:", "needs `search`"),
        ("expectile: {unifrom: [0.5, 0.9]}\nsearch: {}", "uniform"),
        ("expectile: {uniform: 0.5}\nsearch: {}", "two ends"),
        ("expectile: {uniform: [0.9, 0.5]}\nsearch: {}", "lower end first"),
        ("expectile: {uniform: [0.5, 1.5]}\nsearch: {}", "less than 1"),
        ("gamma: {log_uniform: [0, 1]}\nsearch: {}", "above 0"),
        ("algorithm: {uniform: [td3, sac]}\nsearch: {}", "not numbers"),
        ("max_episode_steps: {uniform: [5, 9]}\nsearch: {}", "part of the task"),
        ("search: true", "search: {}"),
        ("search: {candidate: 4}", "candidates"),
        ("search: {candidates: 4}", "no setting has one"),
        ("search: {confirm_seeds: 3}", "5 or more"),
        ("search: {}\neval_episodes: 0", "ranks by evaluations"),
        ("search: {}\nsteps: 100", "ranks by evaluations"),
        ("search: {}\neval_every: [100, 200]", "evaluated alike"),
        ("search: {}\nseeds: [1000001]", "to confirm its winner"),
        ("search: {}\nvariants: [{}, {gamma: 0.9, steps: 2M}]", "one value of `steps`"),
        ("search: {per_task: false}\nvariants: [{}, {env: y, gamma: 0.9}]", "the same tasks"),
        ("gamma: {uniform: [0.5, 0.9]}\nseeds: 99\nsearch: {candidates: 4000}", "the limit is 100,000"),
    ],
)
def test_a_search_that_cannot_work_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "s.yaml").write_text(f"env: x\n{text}\n")
    with pytest.raises(UserError, match=cause):
        read_launch(tmp_path / "s.yaml")


@pytest.mark.parametrize("per_task", [True, False])
def test_the_winners_file_trains_the_winner(tmp_path, per_task):
    sweep = RANGES | {"env": ["x", "y"], "env_config": {"a": "no: 1"}, "search": {"per_task": per_task}}
    sweep |= {"wrappers": {"my:Second": {}, "my:First": {"size": 3}}}
    (race, *_), search = races(**sweep)
    race = decided(race, search, lambda run: [run.settings["critic_lr"]] * len(STEPS))
    (tmp_path / "s.yaml").write_text(winner_file(race))
    runs = read_launch(tmp_path / "s.yaml", ["seeds=1"]).runs
    assert [run.settings for run in runs] == winners(race) and runs[0].steps == 100


def test_the_plan_shows_the_least_and_the_most(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = {"env": "Pendulum-v1", "expectile": [0.6, 0.7, 0.8], "seeds": 2, "steps": 1000, "eval_every": 100}
    Path("s.yaml").write_text(json.dumps(sweep | {"search": {}}))
    plan = json.loads(viac("sweep", "s.yaml", "--dry-run", "--json"))
    assert (plan["least_steps"], plan["most_steps"]) == (2 * 1000 + 4 * 100 + 10 * 1000, 6 * 1000 + 40 * 1000)
    assert "12,400 to 46,000 steps" in str(Sweep("s.yaml").plan())
    assert not Path("viac_runs").exists()


@pytest.mark.parametrize("rates", [[3e-4, 1e-3], [1e-3, 3e-4]])
def test_the_plan_allows_for_a_baseline_that_wins_and_for_one_that_does_not(tmp_path, rates):
    sweep = {
        "name": "s",
        "env": "Pendulum-v1",
        "critic_lr": rates,
        "seeds": 2,
        "steps": 100,
        "eval_every": 10,
    }
    assert Sweep(sweep | {"search": {}}, storage=tmp_path).plan().steps == (200 + 20, 400 + 4000)
