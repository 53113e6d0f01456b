"""A search in storage: killed, widened, held up and called off."""

import json

import pytest
from command import viac

from viac_ray import Sweep, UserError

SEARCH = {"expectile": [0.55, 0.6, 0.85, 0.9], "search": {"confirm_seeds": 10}}


def outcome(sweep):
    runs = sweep.status()[["id", "state", "steps"]]
    return runs.to_dict(), sweep.search().to_csv(), sweep._folder.last_launch().decisions


def once_each(lab):
    return len(set(lab.trained)) == len(lab.trained)


@pytest.mark.parametrize("trials", [3, 8])
def test_killed_again_and_again_it_decides_the_same_and_trains_nothing_twice(lab, other_lab, trials):
    whole = lab.launch(**SEARCH)
    for order in range(30):
        killed = other_lab.launch(trials=trials, order=order, **SEARCH)
        if "stopped" not in killed._folder.states(killed._folder.last_launch()):
            break
    assert outcome(killed) == outcome(whole)
    assert sorted(other_lab.trained) == sorted(lab.trained) and once_each(lab)
    assert set(whole.status().state) == {"cut", "finished"}


def test_status_and_python_show_who_won_and_who_was_cut(lab):
    sweep = lab.launch(**SEARCH)
    ranking = sweep.search()
    search = json.loads(viac("status", "s", "--json", "--storage", lab.storage))["search"]
    assert search["done"] and [each["expectile"] for each in search["winners"]] == [ranking.expectile[0]]
    assert set(ranking.expectile[:2]) == {0.85, 0.9} and list(ranking.state[[0, 2, 3]]) == [
        "winner",
        "cut",
        "cut",
    ]
    assert 0 < ranking.low[0] < 100 * ranking.expectile[0] < ranking.high[0]
    shown = viac("status", "s", "--storage", lab.storage)
    assert "5 fresh seeds show a gain" in " ".join(shown.split()) and max(map(len, shown.splitlines())) <= 80
    asked = Sweep(
        {"name": "s", "env": "Pendulum-v1", "steps": 100, "eval_every": 10, "seeds": 2} | SEARCH,
        storage=lab.storage,
    )
    assert outcome(asked) == outcome(sweep)


@pytest.mark.parametrize("more", [{"seeds": 3}, {"steps": 200}, {"expectile": [0.55, 0.6, 0.85, 0.9, 0.95]}])
def test_a_wider_search_reuses_what_is_stored_and_decides_as_a_new_one_would(lab, other_lab, more):
    lab.launch(**SEARCH)
    assert outcome(lab.launch(**SEARCH | more)) == outcome(other_lab.launch(**SEARCH | more))
    assert once_each(lab)


def test_without_its_search_a_sweep_continues_the_cut_runs(lab):
    lab.launch(**SEARCH)
    status = lab.launch(expectile=SEARCH["expectile"]).status()
    assert list(zip(status.state, status.step, strict=True)) == [("finished", 100)] * 8 and once_each(lab)


def test_a_failed_seed_holds_up_its_own_race_and_no_other_until_it_succeeds(lab, other_lab):
    def fails(run):
        return (run.settings["env"], run.settings.get("expectile"), run.seed) == ("Pendulum-v1", 0.6, 1)

    two = SEARCH | {"env": ["Pendulum-v1", "MountainCarContinuous-v0"]}
    folder = lab.launch(fails=fails, **two)._folder
    held, free = (race.decisions for race in folder.last_launch().races())
    assert (held.rounds, len(held.held_up_by), free.done) == ([], 1, True)
    assert folder.states(folder.last_launch()) == {"failed", "cut", "finished"}
    assert any("Nothing more is decided" in line for line in lab.said)
    assert outcome(lab.launch(**two)) == outcome(other_lab.launch(**two))


def test_a_run_that_starts_over_and_fails_is_not_tried_for_ever(lab):
    lab.launch("first", steps=20, expectile=[0.55, 0.56]).prune()
    folder = lab.launch(trials=20, fails=lambda run: True, expectile=[0.55, 0.56], search={})._folder
    assert lab.failures == 4 and folder.states(folder.last_launch()) == {"failed"}


def test_a_finished_search_plans_nothing_and_a_pruned_one_cannot_go_further(lab):
    sweep = lab.launch(**SEARCH)
    assert sweep.plan().steps == (0, 0) and not any("changed" in note for note in sweep.plan().notes)
    sweep.prune()
    with pytest.raises(UserError, match="was pruned"):
        lab.launch(**SEARCH | {"expectile": [0.7], "steps": 200})


def test_two_sites_can_split_a_search_by_task_but_not_mix_it_with_a_plain_sweep(lab, other_lab):
    ours = lab.launch(**SEARCH)
    other_lab.launch(expectile=0.9)
    with pytest.raises(UserError, match="in only one of"):
        ours.merge(other_lab.storage)
    other_lab.launch(env="MountainCarContinuous-v0", **SEARCH)
    ours.merge(other_lab.storage)
    assert ours.plan().plan.launch.races()[1].decisions.winner


def test_a_secret_reaches_no_decision(lab):
    sweep = lab.launch(
        env="toys:Faulty-v0", env_config={"fault": "https://me:hunter22@x", "at": 99}, **SEARCH
    )
    stored = [file.read_text() for file in lab.storage.glob("s/decisions/*/*")]
    shown = viac("status", "s", "--json", "--storage", lab.storage)
    assert len(stored) == 2 and "hunter22" not in str([stored, lab.said, shown, sweep.search().to_csv()])
