"""Who is cut, who wins, and what the fresh seeds are taken to show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from races import STEPS, decided, races
from scipy import stats

from viac_ray.search.confirmation import level_of_each_look, look, looks_at
from viac_ray.search.cuts import rank, ranking_steps, score
from viac_ray.search.races import FRESH_SEEDS
from viac_ray.search.summary import ranking, standing, winners

GRID = [round(0.55 + 0.03 * index, 2) for index in range(12)]
UNCONFIRMED = {"confirm_seeds": 0}


def flat(value):
    return [value] * len(STEPS)


def test_rankings_fall_on_evaluations_and_the_last_on_the_last_step():
    assert ranking_steps(1_000_000, 5000) == [100_000 * tenths for tenths in (1, 2, 3, 4, 6, 8, 10)]
    assert ranking_steps(100, 30) == [30, 60, 100]
    assert ranking_steps(100, 100) == [100]
    assert score({0: 9, 25: 9, 50: 9, 75: 9, 80: 1, 100: 2}) == 1.5


def test_an_early_round_cuts_only_the_clearly_worse_and_a_later_one_keeps_a_quarter_and_ties():
    scores = {"bad": [0, 1, 2], "a": [9, 10, 11], "b": [10, 11, 12], "c": [9.9, 10.9, 11.9]}
    assert rank(scores, 20, 100).cut == ["bad"]
    assert rank(scores, 30, 100).cut == ["a", "bad"]
    assert rank(scores, 100, 100).cut == []
    assert list(rank(scores, 100, 100).scores) == ["b", "c", "a", "bad"]


@given(
    st.lists(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=4), min_size=1, max_size=9),
    st.integers(1, 10),
)
def test_whoever_is_cut_is_behind_whoever_stays(samples, step):
    ranked = rank(dict(enumerate(samples)), step, 10)
    means = {key: np.mean(each) for key, each in ranked.scores.items()}
    assert all(means[key] < max(means.values()) for key in ranked.cut)
    assert list(means)[len(means) - len(ranked.cut) :] == ranked.cut


@pytest.mark.parametrize("noise", ["none", "normal", "rare"])
@pytest.mark.parametrize("broken", [0, 3])
def test_a_late_bloomer_that_is_level_for_a_fifth_of_training_is_not_cut_by_chance(noise, broken):
    [race], search = races(expectile=GRID, search=UNCONFIRMED)
    rng, shape = np.random.default_rng(0), len(STEPS)
    draw = {
        "none": lambda: np.zeros(shape),
        "normal": lambda: rng.normal(0, 10) + rng.normal(0, 10, shape),
        "rare": lambda: rng.exponential(10, shape) * (rng.random() < 0.1),
    }[noise]

    def curve(run):
        place = GRID.index(run.settings["expectile"])
        return draw() - 100 * (place < broken) + (place == 7) * 5 * np.maximum(np.array(STEPS) - 20, 0)

    won = [winners(decided(race, search, curve))[0]["expectile"] == GRID[7] for _ in range(60)]
    assert np.mean(won) >= 0.95


def test_candidates_that_all_score_nothing_all_stay():
    [race], search = races(expectile=GRID, search=UNCONFIRMED)
    assert not decided(race, search, lambda run: flat(0)).decisions.cut_at


def test_a_diverged_seed_counts_with_the_lowest_return_and_only_once_it_has_diverged():
    [race], search = races(expectile=[0.6, 0.9], search=UNCONFIRMED)

    def curve(run):
        bold = run.settings["expectile"] == 0.9
        return [-20, *flat((12 if bold else 10) + 4 * run.seed)][: 3 if bold and run.seed == 1 else None]

    race = decided(race, search, curve)
    assert [next(iter(each.scores.values())) for each in race.decisions.rounds[:2]] == [[12, 16, 20]] * 2
    assert list(race.decisions.rounds[2].scores.values()) == [[10, 14, 18], [12, -20, 20]]
    assert [(row["state"], row["diverged"]) for row in ranking(race)] == [("winner", 0), ("cut", 1)]
    assert "1 run diverged" in standing(race)


def test_one_race_over_all_tasks_ranks_by_the_mean_over_them():
    [race], search = races(env=["x", "y"], expectile=[0.6, 0.9], search={"per_task": False})
    returns = {("x", 0.6): 10, ("y", 0.6): 0, ("x", 0.9): 8, ("y", 0.9): 8}
    race = decided(
        race, search, lambda run: flat(returns.get((run.settings["env"], run.settings.get("expectile")), 1))
    )
    assert sorted((each["env"], each["expectile"]) for each in winners(race)) == [("x", 0.9), ("y", 0.9)]
    assert [(each.gain, len(each.winner)) for each in race.decisions.looks] == [(7, 5)]


def test_the_baseline_has_no_operator_and_defaults_for_what_was_searched_and_only_fresh_seeds_count():
    sweep = {"algorithm": "sac", "actor_lr": 0.01, "gamma": [0.9, 0.95], "critic_lr": {"uniform": [0.1, 0.2]}}
    [race], search = races(expectile=0.7, search={"candidates": 1}, **sweep)
    race = decided(race, search, lambda run: flat(run.seed % 2 if run.seed in FRESH_SEEDS else 1000))
    winner, baseline = race.fresh_runs()
    assert {run.group for run in baseline} == {"x sac actor_lr=0.01 eval_every=10"}
    assert [run.seed for run in winner] == [run.seed for run in baseline] == list(FRESH_SEEDS[:20])
    assert [each.gain for each in race.decisions.looks] == [0] * 4
    assert "20 fresh seeds show no clear gain" in standing(race)


def test_a_baseline_that_wins_faces_nobody():
    [race], search = races(variants=[{"expectile": 0.7}, {}])
    race = decided(race, search, lambda run: flat(run.settings["operator"] == "none"))
    assert race.decisions.done and race.fresh_runs() == ([], [])
    assert "is the baseline itself" in standing(race)


def test_the_level_of_each_look_is_pococks_and_the_interval_is_welchs():
    assert [looks_at(most) for most in (0, 5, 12, 20)] == [(), (5,), (5, 10, 12), (5, 10, 15, 20)]
    levels = [level_of_each_look(looks_at(most), 1) for most in (5, 10, 20, 25)]
    assert levels == pytest.approx([0.05, 0.0294, 0.0182, 0.0158], abs=1e-4)  # Pocock's own table.
    assert level_of_each_look((5,), 10) == pytest.approx(0.005)
    ours, theirs = [3, 9, 4, 7, 8], [1, 2, 2, 3, 1]
    seen, welch = look(ours, theirs, 0.02), stats.ttest_ind(ours, theirs, equal_var=False)
    assert (seen.low, seen.high) == pytest.approx(welch.confidence_interval(0.98))


def test_seeds_that_all_agree_do_not_make_a_gain_certain():
    assert [look([1] * seeds, [0] * seeds, 0.001).is_clear for seeds in (5, 10)] == [False, True]
    assert not look([0.1] * 5, [0.1] * 5, 0.05).is_clear


def test_a_searched_ensemble_has_the_plain_two_critics_as_its_baseline():
    [race], search = races(critics=[5, 10], target_critics=4)
    _, baseline = decided(race, search, lambda run: flat(0)).fresh_runs()
    assert {run.group for run in baseline} == {"x td3 eval_every=10"}


@pytest.mark.parametrize("solved", [None, 0.5])
def test_with_no_true_effect_a_search_claims_a_gain_at_most_one_time_in_twenty(solved):
    [race], search = races(expectile=GRID[:3], seeds=2)
    rng = np.random.default_rng(0)

    def curve(run):
        return flat(float(rng.random() < solved) if solved else rng.normal())

    assert np.mean([decided(race, search, curve).decisions.looks[-1].low > 0 for _ in range(200)]) <= 0.05
