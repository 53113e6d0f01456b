"""The three kinds of failure, and resuming on other packs."""

import pytest
from sweeps import User, in_mlflow, points, undisturbed

from viac_ray.envs.seeds import episode_seed


def test_an_error_a_nan_and_a_crash_each_end_one_run_and_a_resume_retries_the_failed(tmp_path):
    switch = tmp_path / "broken"
    switch.touch()
    second_episode_of_seed_1 = {"seeds": [episode_seed(1, "train", 1)], "at": 15, "switch": str(switch)}
    faults = [second_episode_of_seed_1 | {"fault": fault} for fault in ("raise", "nan", "crash")]
    sweep = {"env": "toys:Faulty-v0", "env_config": faults, "seeds": 2, "steps": 50, "retries": 0}
    with User(tmp_path, **sweep, checkpoint_seconds=0.001, resources={"runs_per_trial": 2}) as user:
        output = user.run("sweep", "s.yaml", code=1)
        assert "1 diverged, 2 failed, 3 finished" in output
        fine, raised, _, diverged, survivor, crashed = user.status()
        assert (fine["state"], fine["attempts"], fine["error"]) == ("finished", 1, None)
        assert (raised["state"], raised["attempts"]) == ("failed", 1)
        assert raised["error"] == "step 35: OSError: the robot fell off the table"
        assert 'raise OSError("the robot' in user.run("logs", "s", raised["id"][:6])
        assert (diverged["state"], diverged["attempts"]) == ("diverged", 1)
        assert 0 < diverged["step"] < 35
        # The first crash followed progress, so it did not count. The second halved the pack.
        assert (survivor["state"], crashed["state"]) == ("finished", "failed")
        assert crashed["attempts"] >= 3
        assert crashed["error"] == "WorkerLost: an environment's process died with exit code -9"
        uri = f"sqlite:///{user.storage}/mlflow.db"
        mirror = in_mlflow(uri)[0][diverged["id"]]
        assert (mirror.info.status, mirror.data.tags["viac.state"]) == ("FAILED", "diverged")

        switch.unlink()
        user.run("sweep", "s.yaml", "resources.runs_per_trial=1", code=1)
        after = user.status()
        assert [run["state"] for run in after] == ["finished"] * 3 + ["diverged"] + ["finished"] * 2
        assert [after[i]["attempts"] for i in (0, 1, 3)] == [1, 2, 1]
        export = user.export()
        assert in_mlflow(uri)[1] == points(export, perf=True)
    got = points(export)
    kept = [p for p in undisturbed(user.sweep.last_launch().runs) if p[0] != diverged["id"] or p[2] <= 25]
    assert [point[:3] for point in got] == [point[:3] for point in kept]
    assert [point[3] for point in got] == pytest.approx([point[3] for point in kept], rel=1e-3, abs=1e-4)
