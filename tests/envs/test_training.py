"""How a pack treats its environments."""

import numpy as np
import pytest
import torch
from packs import assert_same_state, make_pack, results, transplant

from viac_ray.envs.seeds import episode_seed

PAIR = [{"seed": 0}, {"seed": 1}]


def faulty(fault, episodes=(1,), seed=1):
    seeds = [episode_seed(seed, "train", episode) for episode in episodes]
    return {"env": "toys:Faulty-v0", "env_config": {"fault": fault, "seeds": seeds}}


@pytest.mark.parametrize(("terminates", "value"), [(False, 2.0), (True, 1.0)])
def test_a_time_limit_bootstraps_and_a_terminal_does_not(terminates, value):
    env = {"env": "toys:Constant-v0", "env_config": {"terminates": terminates}, "max_episode_steps": 1}
    pack = make_pack(**env, polyak=0.5, critic_lr=0.01, eval_every=100, eval_episodes=0)
    pack.advance(400)
    assert results(pack)[0][-1][1]["train/q_mean"] == pytest.approx(value, abs=0.05)


def test_the_last_transition_of_an_episode_holds_its_true_last_observation():
    pack = make_pack()
    pack.advance(22)
    rows = pack.engine.replay.read(0, 0, 22)
    continues = (rows[:-1, -2:] == rows[1:, :2]).all(axis=1)
    assert np.flatnonzero(~continues).tolist() == [19]
    env = pack.pool.task.make()
    env.reset(seed=episode_seed(0, "train", 0))
    steps = [env.step(action) for action in rows[:20, 2:4]]
    assert rows[19, 4:].tolist() == np.float32([steps[-1][1], 0, *steps[-1][0]]).tolist()
    assert results(pack)[0][1][1]["train/episode_return"] == pytest.approx(sum(step[1] for step in steps))


def test_warm_up_actions_fill_each_dimensions_own_bounds():
    pack = make_pack(learning_starts=500, eval_episodes=0)
    pack.advance(500)
    actions = pack.engine.replay.read(0, 0, 500)[:, 2:4]
    np.testing.assert_allclose(
        [actions.min(0), actions.mean(0), actions.max(0)], [[-1, 0], [0, 2], [1, 4]], atol=0.15
    )
    assert pack.engine.updates == 0


def test_workers_pauses_manual_evaluations_and_torch_settings_change_nothing():
    plain, disturbed = make_pack(*PAIR, algorithm="sac"), make_pack(*PAIR, algorithm="sac", workers=3)
    plain.advance(60)
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    while disturbed.step < 55:
        with torch.no_grad():
            disturbed.advance(seconds=0)
        if disturbed.step % 13 == 0:
            disturbed.evaluate()
    disturbed.advance(60)
    disturbed.close()
    assert torch.get_num_threads() == 4
    torch.set_num_threads(threads)
    assert results(disturbed) == results(plain)


@pytest.mark.parametrize("env", ["walker-walk", "quadruped-walk", "point_mass-hard", "Pendulum-v1"])
def test_a_real_episode_is_restored_mid_flight(env):
    whole, first, second = (make_pack(env=env, eval_episodes=0, max_episode_steps=15) for _ in range(3))
    whole.advance(40)
    first.advance(23)
    transplant(first, second, [0]).advance(40)
    assert_same_state(second.snapshot(0), whole.snapshot(0))


def test_a_run_moves_from_a_pack_to_a_pack_of_another_size():
    pack = make_pack(*PAIR)
    pack.advance(25)
    alone = transplant(pack, make_pack(PAIR[1]), [1])
    assert_same_state(alone.snapshot(0), pack.snapshot(1))
    for each in (pack, alone):
        each.advance(35)
    assert_same_state(alone.snapshot(0), pack.snapshot(1), tolerance=1e-5)


def test_an_episode_that_does_not_replay_is_restarted_and_counted():
    first, second = (make_pack(env="toys:Unreplayable-v0") for _ in range(2))
    first.advance(27)
    transplant(first, second, [0])
    assert second.episodes.age.tolist() == [0]
    second.advance(40)
    assert results(second)[0][-1][1]["train/restarts"] == 1


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("fault", "state"), [("raise", "failed"), ("nan", "diverged"), ("huge", "diverged")])
def test_a_fault_in_one_environment_ends_only_its_run(fault, state, workers):
    healthy, pack = make_pack(*PAIR), make_pack(*PAIR, workers=workers, **faulty(fault))
    for each in (healthy, pack):
        each.advance(60)
    pack.close()
    assert {run: ending.state for run, ending in pack.endings.items()} == {1: state}
    assert ("the robot fell" in pack.endings[1].fault.traceback) == (fault == "raise")
    expected = results(healthy)
    assert results(pack) == [expected[0], expected[1][:2]]


def test_a_physics_error_starts_a_new_episode_within_the_same_step():
    pack = make_pack(*PAIR, **faulty("physics"))
    pack.advance(40)
    assert not pack.endings
    assert pack.episodes.number.tolist() == [2, 2]
    assert pack.episodes.age.tolist() == [0, 18]
    fresh, _ = pack.pool.task.make().reset(seed=episode_seed(1, "train", 2))
    assert pack.engine.replay.read(1, 22, 23)[0, :2].tolist() == np.float32(fresh).tolist()
    assert [rows[-1][1].get("train/physics_errors") for rows in results(pack)] == [None, 1]


def test_endless_physics_errors_fail_the_run():
    pack = make_pack(env="toys:Faulty-v0", env_config={"fault": "physics", "at": 1})
    pack.advance(5)
    assert (pack.endings[0].state, pack.endings[0].fault.cause) == ("failed", "PhysicsError: unstable")
    assert results(pack)[0][0][1]["eval/physics_errors"] == 2
    assert "cut evaluation episodes short" in pack.notes(0)[-1]
