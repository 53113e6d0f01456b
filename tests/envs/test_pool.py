import subprocess
import sys
import warnings

import numpy as np
import psutil
import pytest
from gymnasium.spaces import flatten

from viac_ray.envs.make import dm_control_suite, load_task
from viac_ray.envs.pool import Pool, WorkerLost
from viac_ray.envs.slots import Order


def faulty_pool(fault, **options):
    pool = Pool(
        load_task({"env": "toys:Faulty-v0", "env_config": {"fault": fault, "at": 1}}), 2, 1, **options
    )
    pool.board["order"] = Order.RESET
    pool.run()
    pool.board["order"] = Order.STEP
    return pool


def test_a_dead_worker_is_an_error():
    pool = faulty_pool("crash")
    with pytest.raises(WorkerLost, match="died with exit code -9"):
        pool.run()
    pool.close()


def test_a_hung_worker_is_an_error_and_is_ended():
    pool = faulty_pool("hang")
    pool._hung_seconds, worker = 0.1, pool._workers[0][0]
    with pytest.raises(WorkerLost, match="hung"):
        pool.run()
    pool.close()
    assert worker.poll() is not None


def test_even_a_hung_worker_ends_when_its_trial_is_killed():
    script = f"import runpy, time; pool = runpy.run_path({__file__!r})['faulty_pool']('hang')"
    script += "; pool.start(); time.sleep(0.3); print(flush=True); pool.finish()"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as trial:
        trial.stdout.readline()
        (worker,) = psutil.Process(trial.pid).children()
        trial.kill()
        assert trial.stdout.read() == b""  # The worker shares this pipe, which closes only when it has gone.
    assert worker.pid != trial.pid


def test_dm_control_observations_are_flattened_in_the_spaces_order():
    task = load_task({"env": "walker-walk"})
    assert (task.obs_size, task.action_size, task.time_limit) == (24, 6, 1000)
    pool = Pool(task, 1)
    pool.board["order"], pool.board["seed"] = Order.RESET, 7
    pool.run()
    own = dm_control_suite().load("walker", "walk", task_kwargs={"random": 7}).reset().observation
    assert list(own) != sorted(own)
    assert (
        pool.board["obs"][0].tolist()
        == np.hstack([own[key] for key in sorted(own)]).astype(np.float32).tolist()
    )


def test_quadruped_keeps_each_dimensions_bounds():
    assert len(set(load_task({"env": "quadruped-walk"}).high)) == 3


def test_a_task_that_asks_for_a_renderer_runs_headless():
    pool = Pool(load_task({"env": "quadruped-escape"}), 1)
    for order in (Order.RESET, Order.STEP):
        pool.board["order"] = order
        assert pool.run() == {}


@pytest.mark.parametrize("env", ["walker-walk", "quadruped-escape", "finger-turn_hard"])
def test_training_leaves_out_the_sky_and_nothing_else(env):
    task = load_task({"env": env})
    pool, whole = Pool(task, 1), task.make()
    pool.board["order"], pool.board["seed"] = Order.RESET, 3
    pool.run()
    whole.reset(seed=3)
    for action in np.random.default_rng(0).uniform(-0.8, 0.8, (50, task.action_size)).astype(np.float32):
        pool.board["order"], pool.board["action"] = Order.STEP, action
        assert pool.run() == {}
        obs, reward, *_ = whole.step(action.astype(float))
        assert pool.board["reward"][0] == reward
        assert (
            pool.board["obs"][0].tolist() == flatten(whole.observation_space, obs).astype(np.float32).tolist()
        )
    assert task.env_bytes < whole.physics.model.nbuffer / 3


def test_dm_controls_deprecation_warnings_cannot_flood_the_logs():
    with warnings.catch_warnings(record=True, action="always") as seen:
        load_task({"env": "walker-walk"})
        seen.clear()
        for module in ("dm_control.mujoco.index", "users_module"):
            warnings.warn_explicit(module, DeprecationWarning, "file.py", 1, module)
    assert [str(each.message) for each in seen] == ["users_module"]
