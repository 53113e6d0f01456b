"""The algorithms under a plain Tuner. Run as a script, this file starts the grid that a test restores."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import ray
import toys
from ray import tune
from ray.tune.schedulers import ASHAScheduler

import viac_ray
from viac_ray import VITD3, VITD3Config
from viac_ray.cluster.hardware import Node

RETURN = "evaluation/env_runners/episode_return_mean"
STEPS, TROUBLE_AT = 120, 90


def small():
    sizes = {"hidden_size": 8, "batch_size": 8, "learning_starts": 20, "eval_every": 30, "steps": STEPS}
    return VITD3Config().environment("toys:Reach-v0").learners(num_gpus_per_learner=0).training(**sizes)


def outcome(result):
    return {key: value for key, value in result["runs"]["0"].items() if not key.startswith("perf/")}


def launch(folder):
    """Of three trials with no seed, the first fails, the second is interrupted and the third waits."""
    driver, troubled = os.getpid(), folder / "troubled"

    def make_trouble(result, **_):
        if result["timesteps_total"] == TROUBLE_AT and troubled.exists():
            if result["config"]["expectile"] == 0.6:
                raise OSError("the node caught fire")
            os.kill(driver, signal.SIGINT)
            time.sleep(2)  # Tune must see the signal before this trial can finish.

    troubled.touch()
    space = small().training(expectile=tune.grid_search([0.6, 0.7, 0.8]), checkpoint_seconds=1e-6)
    tune.Tuner(
        VITD3,
        param_space=space.callbacks(on_train_result=make_trouble),
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(name="grid", storage_path=str(folder), verbose=0),
    ).fit()
    troubled.unlink()


def start_ray():
    """With one core, trials run one after another."""
    viac_ray.start_local_ray(Node(cpus=1, memory=2**32))


@pytest.fixture(scope="module")
def local_ray():
    start_ray()
    yield
    ray.shutdown()


@pytest.mark.slow
def test_restored_trials_end_as_undisturbed_ones(local_ray, tmp_path):
    subprocess.run([sys.executable, __file__, tmp_path], check=True, timeout=300)
    grid = tune.Tuner.restore(str(tmp_path / "grid"), VITD3, resume_errored=True).fit()
    assert not grid.errors
    ends = {each.config["expectile"]: each.metrics for each in grid}
    assert sorted(ends) == [0.6, 0.7, 0.8]
    assert len({outcome(end)["seed"] for end in ends.values()}) == 3
    # The first two went on from step 60 or later, and did not start again.
    assert ends[0.6]["iterations_since_restore"] == 2 >= ends[0.7]["iterations_since_restore"]
    for expectile, end in ends.items():
        alone = small().training(expectile=expectile).debugging(seed=outcome(end)["seed"]).build_algo()
        assert outcome(end) == outcome([alone.train() for _ in range(STEPS // 30)][-1])


def test_a_grid_runs_under_asha_with_a_registered_environment(local_ray, tmp_path):
    tune.register_env("my-reach", lambda config: toys.Reach(**config))
    config = (
        small()
        .environment("my-reach")
        .debugging(seed=0)
        .training(expectile=tune.grid_search([0.5, 0.7, 0.9]), max_episode_steps=20)
    )
    scheduler = ASHAScheduler(time_attr="num_env_steps_sampled_lifetime", max_t=90, grace_period=30)
    grid = tune.Tuner(
        VITD3,
        param_space=config,
        tune_config=tune.TuneConfig(metric=RETURN, mode="max", scheduler=scheduler, reuse_actors=True),
        run_config=tune.RunConfig(
            storage_path=str(tmp_path),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
        ),
    ).fit()
    assert not grid.errors
    assert sorted(result.config["expectile"] for result in grid) == [0.5, 0.7, 0.9]
    best = grid.get_best_result()
    alone = config.training(expectile=best.config["expectile"]).build_algo()
    results = [alone.train() for _ in range(best.metrics["training_iteration"])]
    assert best.metrics["evaluation"] == results[-1]["evaluation"]
    assert VITD3.from_checkpoint(best.checkpoint).evaluate() == results[-1]["evaluation"]


if __name__ == "__main__":
    start_ray()
    launch(Path(sys.argv[1]))
