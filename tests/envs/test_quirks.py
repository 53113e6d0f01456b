"""Environments as people write them: each gets the right numbers, or a refusal with the true reason."""

import json
import random
import re
from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import quirks
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from packs import SMALL, assert_same_state, make_pack, results, transplant

from viac_ray.agents.build import build_agent
from viac_ray.envs import tryout
from viac_ray.envs.make import load_task
from viac_ray.envs.pool import Pool
from viac_ray.envs.seeds import episode_seed
from viac_ray.envs.slots import Order, Outcome
from viac_ray.envs.state.carried import give_state, offered_state
from viac_ray.envs.state.resuming import episode_state, resume
from viac_ray.errors import UserError
from viac_ray.runs import Run, resolve
from viac_ray.training.engine import Engine
from viac_ray.training.pack import Pack


@pytest.fixture(autouse=True)
def brief_tryouts(monkeypatch):
    """As with a slow simulator, a tryout sees only the start of an episode."""
    monkeypatch.setattr(tryout, "MOST_STEPS", 4)


def named(name, **config):
    return {"env": f"quirks:{name}-v0", "env_config": config}


def pack_of(settings, *seeds, **more):
    pack = make_pack(*({"seed": seed} for seed in seeds or [0]), **settings, **more)
    pack.engine.record = None  # A few updates are not worth recording.
    return pack


def trained(settings, *seeds, steps=60, **more):
    pack = pack_of(settings, *seeds, **more)
    pack.advance(steps)
    assert not pack.endings
    return results(pack)


def resumed(settings, at, steps=60, **more):
    first = pack_of(settings, **more)
    first.advance(at)
    second = transplant(first, pack_of(settings, **more), [0])
    second.advance(steps)
    return second, [results(first)[0] + results(second)[0]]


@cache
def steady():
    return trained(named("Steady"), 0, 1)


@pytest.mark.parametrize("name", ["OneWorld", "NeverTwo", "Loose", "Unseeded", "Leftover"])
def test_a_harmless_or_mendable_departure_gives_the_plain_numbers(name):
    assert trained(named(name), 0, 1) == steady()
    assert load_task(named(name)).notes == []


@pytest.mark.parametrize("source", ["python", "numpy", "torch", "own", "legacy", "space", "set"])
def test_global_generators_give_one_result_for_one_seed_alone_packed_or_resumed(source):
    settings = named("Drawing", source=source) | {"learning_starts": 60}
    alone = trained(settings)
    assert resumed(settings, 33)[1] == alone
    packed = trained(settings, 1, 0)
    returns = [[row.get("train/episode_return") for _, row in rows] for rows in (*packed, *alone)]
    assert returns[0] != returns[1] == returns[2]
    assert source == "set" or alone[0][0][1]["eval/return_std"] > 0
    assert load_task(settings).notes == []


def test_building_an_environment_leaves_the_callers_generators_alone():
    task = load_task(named("Drawing", source="numpy"))
    before = random.getstate(), np.random.get_state()[1].tolist()
    assert task.make().unwrapped.push == task.make().unwrapped.push
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_an_environment_that_is_random_beyond_our_control_trains_and_says_so():
    pack, _ = resumed(named("Drawing", source="entropy"), 33)
    assert (pack.step, pack.endings) == (60, {})
    assert "random beyond our control" in pack.notes(0)[0] and "restarted an episode" in pack.notes(0)[1]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (
            named("Broken", how="bare"),
            r"reset\(\) returned an array of shape \(2,\)\. In Gymnasium's interface",
        ),
        (named("Broken", how="four"), r"expected 5, got 4.*In Gymnasium's interface"),
        (named("Broken", how="vector"), "In Gymnasium's interface"),
        (named("OldReset"), r"unexpected keyword argument 'seed'.*In Gymnasium's interface"),
        (named("Broken", how="scalar"), "observation_space has 2 numbers"),
        (named("Broken", how="long"), r"shape \(3,\), but its observation_space has 2 numbers"),
        (named("Broken", how="assert"), r"AssertionError at .*quirks.py, line \d+, in __init__"),
        (named("normalized", what="Reward"), "NormalizeReward .* Remove it"),
        (named("normalized", what="Observation"), "depends on earlier episodes.*get_carried_state"),
        (named("Centred"), "depends on earlier episodes.*get_carried_state"),
        (named("HalfDeclared"), "leave out something"),
        ({"env": "walker-walk", "env_config": {"time_limit": 1}, "max_episode_steps": 9}, "Keep one"),
    ],
)
def test_what_cannot_be_made_right_is_refused_with_the_reason(settings, reason):
    with pytest.raises(UserError, match=reason):
        load_task(settings)


@pytest.mark.parametrize(("lock", "reason"), [(False, "other results"), (True, "BlockingIOError")])
def test_instances_that_disturb_each_other_across_processes_train_only_one_at_a_time(tmp_path, lock, reason):
    settings = named("Served", file=str(tmp_path / "cart"), lock=lock)
    assert trained(settings, eval_episodes=0) == trained(named("Steady"), eval_episodes=0)
    with pytest.raises(UserError, match=f"{reason}.*eval_episodes=0"):
        trained(settings)


@pytest.mark.parametrize(
    ("on", "at"),
    [
        *(("instance", at) for at in (20, 25, 45)),
        *((on, 20) for on in ("class", "module", "another module", "slots")),
    ],
)
def test_a_hidden_count_comes_back_exactly_even_past_the_buffer(on, at):
    settings = named("Course", on=on) | {"buffer_size": 15}
    assert load_task(settings).habits.carried == ()
    assert resumed(settings, at)[1] == trained(settings)


@pytest.mark.parametrize(
    ("name", "on", "at"), [("Course", "list", 45), ("Course", "iterator", 20), ("wrapped", "list", 25)]
)
def test_other_hidden_state_comes_back_by_replaying_the_whole_run_or_else_fails_it(name, on, at):
    assert resumed(named(name, on=on), at)[1] == trained(named(name, on=on))
    pack, _ = resumed(named(name, on=on), at, buffer_size=15)
    assert (pack.step, pack.endings[0].state) == (at, "failed")
    assert "past `buffer_size`. Define get_carried_state" in pack.endings[0].fault.cause


def test_a_wrapper_that_offers_an_empty_state_vouches_for_all_that_it_wraps():
    assert not resumed(named("wrapped", on="list", vouches=True), 25, buffer_size=15)[0].endings


def test_a_simulators_own_caches_cost_an_episode_and_not_the_run():
    settings = named("Caching") | {"eval_episodes": 0}
    assert resumed(settings, 38)[1] == trained(settings)
    pack, _ = resumed(settings, 38, buffer_size=15)
    assert (pack.step, pack.episodes.restarts[0]) == (60, 1)


def test_a_task_that_has_changed_unseen_is_not_continued_even_between_episodes(monkeypatch):
    first = pack_of(named("Tuned"))
    first.advance(20)
    monkeypatch.setenv("QUIRK_WIND", "0.01")
    assert "does not repeat itself" in transplant(first, pack_of(named("Tuned")), [0]).endings[0].fault.cause


def test_what_an_environment_carries_is_named_before_launch():
    assert "carries Tally.steps from one episode" in load_task(named("Tally")).notes[0]


@pytest.mark.parametrize(
    "name", ["DeclaredCourse", "DeclaredCentred", "DeclaredTally", "Leftover", "Tally", "WarnsOnce"]
)
@pytest.mark.parametrize("at", [20, 45])
def test_offered_state_and_leftovers_resume_exactly_past_the_buffer(name, at):
    assert resumed(named(name), at, buffer_size=15)[1] == trained(named(name), buffer_size=15)


def test_evaluation_starts_from_the_state_that_training_offers():
    def returns(name):
        rows = trained(named(name), learning_starts=60)[0]
        return [metrics["eval/return_mean"] for _, metrics in rows]

    easy, following = returns("Steady"), returns("DeclaredCourse")
    assert [one == other for one, other in zip(easy, following, strict=True)] == [True, True, False, False]


@pytest.mark.parametrize(("declared", "goes_on"), [("DeclaredTally", True), ("DeclaredCourse", False)])
def test_methods_added_after_a_checkpoint_free_it_only_if_they_declare_no_state(declared, goes_on):
    first = pack_of(named("Tally"), buffer_size=15)
    first.advance(25)
    second = transplant(first, pack_of(named(declared), buffer_size=15), [0])
    assert (not second.endings) == goes_on


@pytest.mark.parametrize(("error", "restarts"), [(1e-6, True), (0.1, False)])
def test_another_cpus_rounding_restarts_an_episode_and_another_task_fails_the_run(error, restarts):
    first, second = (pack_of(named("Steady")) for _ in range(2))
    first.advance(25)
    state = episode_state(first.episodes, 0)
    state["trail"] += error * 10.0 ** np.arange(5)
    state["obs"] += 1
    resume(second.episodes, [state], {}, None)
    assert (bool(second.episodes.restarts[0]), not second.endings) == (restarts, restarts)


@given(
    st.dictionaries(
        st.text(), hnp.arrays(st.sampled_from(["f4", "f8", "i8", "?"]), hnp.array_shapes(min_side=0))
    )
)
def test_offered_state_comes_back_as_it_was(state):
    env = quirks.DeclaredTally()
    env.get_carried_state = lambda: {"arrays": state, "scale": np.float32(0.1), "level": {(1, 2): [3]}}
    env.set_carried_state = (got := {}).update
    give_state(env, offered_state(env))
    assert (repr(got["scale"]), got["level"], got["arrays"].keys()) == (
        "np.float32(0.1)",
        {(1, 2): [3]},
        state.keys(),
    )
    for name, array in state.items():
        np.testing.assert_array_equal(got["arrays"][name], array, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_actions_lie_inside_the_box_in_its_own_dtype(dtype):
    pool = Pool(load_task(named("Strict", dtype=dtype)), 1)
    for order, action in ((Order.RESET, 0), (Order.STEP, -0.1), (Order.STEP, 0.3), (Order.STEP, 0.31)):
        pool.board["order"], pool.board["action"] = order, action
        assert pool.run() == {}


def test_an_environment_cannot_change_its_runs_settings():
    settings = named("Consuming", cart={"push": 0.9})
    before = json.dumps(settings)
    assert load_task(settings).make().unwrapped.push == 0.9
    assert trained(settings) != trained(named("Consuming", cart={})) == trained(named("Steady"))
    assert json.dumps(settings) == before


def episode_length(task):
    pool, steps = Pool(task, 1), 0
    pool.board["order"] = Order.RESET
    while not pool.run() and pool.board["outcome"][0] == Outcome.OK:
        pool.board["order"], steps = Order.STEP, steps + 1
    return steps


@pytest.mark.parametrize(
    ("env", "creator", "own", "longer"),
    [
        ("quirks:limited-v0", None, 4, 7),
        ("a creator", lambda _: gym.make("Pendulum-v1"), 200, 300),
        ("a creator", lambda _: gym.wrappers.TimeLimit(gym.wrappers.TimeLimit(quirks.Steady(), 5), 9), 5, 12),
        ("shimmy:dm_control/acrobot-swingup-v0", None, 1000, 1010),
        ("shimmy:dm_control/reach_site_features-v0", None, 250, 260),
    ],
)
def test_time_limits_hold_however_an_environment_is_named(env, creator, own, longer):
    assert load_task({"env": env}, creator).time_limit == own
    assert episode_length(load_task({"env": env, "max_episode_steps": longer}, creator)) == longer


def test_a_limit_of_the_environments_own_making_is_pointed_out():
    assert (
        "ends episodes itself at step 3, before the time limit of 10"
        in load_task(named("Impatient")).notes[0]
    )


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("hang", r"hung for over 1 s .* at .*quirks.py, line \d+"),
        ("segfault", r"crashed with SIGSEGV at .*quirks.py, line \d+"),
        ("sys.exit", r"called sys.exit\(3\) at .*quirks.py, line \d+"),
        ("os._exit", "ended its process with exit code 4"),
    ],
)
def test_a_hang_a_crash_or_an_exit_fails_that_run_and_says_where(how, cause):
    settings = resolve(SMALL | named("Fatal", how=how, seed=episode_seed(1, "train", 2)))[0]
    task = replace(load_task(settings), hang_seconds=1)
    agent = build_agent([Run(settings, 0), Run(settings, 1)], task.obs_size, task.low, task.high)
    pack = Pack(Engine(agent), task)
    pack.advance(60)
    assert {run: ending.state for run, ending in pack.endings.items()} == {1: "failed"}
    assert re.search(cause, pack.endings[1].fault.cause)
    assert results(pack) == [steady()[0], steady()[1][:2]]


def test_a_run_that_follows_the_rules_is_restored_whole():
    whole = pack_of(named("Leftover"))
    whole.advance(60)
    assert_same_state(resumed(named("Leftover"), 7)[0].snapshot(0), whole.snapshot(0))
