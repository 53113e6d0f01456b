"""`Tuner.restore`, in a new process, ends where an undisturbed run ends."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ray import tune

import viac_ray
from viac_ray import VITD3, VITD3Config

STEPS, TROUBLE_AT = 120, 90


def config():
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
    space = config().training(expectile=tune.grid_search([0.6, 0.7, 0.8]), checkpoint_seconds=1e-6)
    tune.Tuner(
        VITD3,
        param_space=space.callbacks(on_train_result=make_trouble),
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(name="grid", storage_path=str(folder), verbose=0),
    ).fit()
    troubled.unlink()


def restore(folder):
    grid = tune.Tuner.restore(str(folder / "grid"), VITD3, resume_errored=True).fit()
    assert not grid.errors
    ends = {
        each.config["expectile"]: [outcome(each.metrics), each.metrics["iterations_since_restore"]]
        for each in grid
    }
    (folder / "ends.json").write_text(json.dumps(ends))


def test_failed_interrupted_and_waiting_trials_end_as_undisturbed_ones(tmp_path):
    for stage in ("launch", "restore"):
        subprocess.run([sys.executable, __file__, stage, tmp_path], check=True, timeout=300)
    ends = json.loads((tmp_path / "ends.json").read_text())
    assert sorted(ends) == ["0.6", "0.7", "0.8"]
    assert len({end["seed"] for end, _ in ends.values()}) == 3
    assert ends["0.6"][1] == 2 and ends["0.7"][1] <= 2  # These went on from step 60 or later.
    for expectile, (end, _) in ends.items():
        alone = config().training(expectile=float(expectile)).debugging(seed=end["seed"]).build_algo()
        assert end == outcome([alone.train() for _ in range(STEPS // 30)][-1])


if __name__ == "__main__":
    from viac_ray.cluster.hardware import Node

    viac_ray.start_local_ray(Node(cpus=1, memory=2**32))
    {"launch": launch, "restore": restore}[sys.argv[1]](Path(sys.argv[2]))
