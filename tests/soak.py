"""Kills a sweep at seeded random moments, then compares it with one left alone.

Usage: `python tests/soak.py [KILLS [SEED]]`.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).with_name("support")))
import conftest  # noqa: F401  For the variables that keep Ray and MLflow on this machine.
from sweeps import User, free_port, in_mlflow, mlflow_server, points

SWEEP = {
    "env": "cartpole-swingup",
    "algorithm": ["td3", "sac"],
    "expectile": 0.75,
    "max_episode_steps": 170,
    "learning_starts": 200,
    "buffer_size": 1500,
    "gamma": 0.9,
    "eval_every": 1000,
    "checkpoint_seconds": 0.3,
}
START_UP_SECONDS = 12


def kill_at_random(user, kills, chance):
    tally, driver = Counter(), None
    for _ in range(kills):
        victim = chance.choice(["a trial", "the driver", "everything"])
        fresh = driver is None
        driver = driver or user.start("sweep", "s.yaml", "steps=1000M")
        if fresh and victim != "a trial" and chance.random() < 0.4:
            victim += ", while starting"
            time.sleep(chance.uniform(0, START_UP_SECONDS))
        else:
            user.wait_for_progress(1)
            time.sleep(chance.uniform(0, 1))
        assert driver.poll() is None, driver.output()
        if victim == "a trial":
            chance.choice(sorted(user.trials(), key=lambda trial: trial.pid)).kill()
            time.sleep(1)
        else:
            user.processes()
            user.kill_everything() if victim.startswith("everything") else driver.kill()
            driver.wait()
            driver = None
        tally[victim] += 1
        print(f"Killed {victim} at steps {[each.commit.step for each in user.standings()]}", flush=True)
    user.kill_everything()
    return tally


def main(kills=30, seed=0):
    with tempfile.TemporaryDirectory() as scratch:
        folder, port = Path(scratch), free_port()
        with (
            mlflow_server(folder / "mlflow", port),
            User(folder / "a", **SWEEP) as user,
            User(folder / "b", **SWEEP) as calm,
        ):
            uri = user.environment["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
            tally = kill_at_random(user, kills, random.Random(seed))
            steps = (max(each.commit.step for each in user.standings()) // 1000 + 2) * 1000
            user.run("sweep", "s.yaml", f"steps={steps}")
            calm.run("sweep", "s.yaml", f"steps={steps}")
            export = user.export()
            assert points(export) == points(calm.export()), "the exports differ"
            assert in_mlflow(uri)[1] == points(export, perf=True), "MLflow differs from the export"
            attempts = [run["attempts"] for run in user.status()]
    print(f"Kills: {dict(tally)}. Attempts: {attempts}. Steps: {steps:,}.")
    print(f"All {len(points(export)):,} points equal the undisturbed sweep's, and MLflow equals the export.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
