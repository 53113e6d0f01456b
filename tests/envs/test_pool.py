import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import psutil
import pytest
from gymnasium.spaces import flatten

from viac_ray.envs.make import load_task
from viac_ray.envs.pool import Pool, WorkerLost
from viac_ray.envs.recipe import dm_control_suite
from viac_ray.envs.slots import Order


def faulty_pool(fault, isolated=True):
    task = load_task({"env": "toys:Faulty-v0", "env_config": {"fault": fault, "seeds": [0], "at": 1}})
    pool = Pool(replace(task, isolated=isolated, hang_seconds=0.2), 1, 1)
    pool.board["order"] = Order.RESET
    pool.run()
    pool.board["order"] = Order.STEP
    return pool


@pytest.mark.parametrize("isolated", [False, True])
def test_a_worker_that_is_killed_loses_its_trial(isolated):
    pool = faulty_pool("crash", isolated)
    with pytest.raises(WorkerLost, match="died with exit code -9"):
        pool.run()
    pool.close()


def test_a_hung_worker_that_runs_share_loses_its_trial_and_is_ended():
    pool = faulty_pool("hang", isolated=False)
    worker = pool._workers[0].pid
    with pytest.raises(WorkerLost, match="hung"):
        pool.run()
    assert not psutil.pid_exists(worker)
    pool.close()


def test_even_a_hung_worker_ends_when_its_trial_is_killed():
    script = f"import runpy, time; pool = runpy.run_path({__file__!r})['faulty_pool']('hang')"
    script += "; pool.start(); time.sleep(0.3); print(flush=True); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as trial:
        trial.stdout.readline()
        _, worker = psutil.Process(trial.pid).children(recursive=True)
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
