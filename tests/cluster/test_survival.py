"""A detached sweep on S3 and a tracking server, through a lost worker, a stop, and a lost head."""

import json
from pathlib import Path

from clusters import Cluster
from sweeps import User, in_mlflow, points, wait_until

from viac_ray.storage.files import Folder
from viac_ray.storage.sweep_folder import SweepFolder

STORAGE = "s3://sweeps/survival"
# Slow for as long as the brake exists, so that each blow lands mid-run on any machine.
MODULE = """
import os, time
from pathlib import Path
import gymnasium as gym
from toys import Reach

class Braked(Reach):
    def step(self, action):
        time.sleep(0.05 * os.path.exists(os.environ.get("BRAKE", "")))
        obs, reward, *rest = super().step(action)
        return obs, reward * float((Path(__file__).parent / "scale.txt").read_text()), *rest

gym.register("Braked-v0", entry_point="mine:Braked", max_episode_steps=20)
"""
SWEEP = {
    "env": "mine:Braked-v0",
    "expectile": [0.5, 0.75],
    "seeds": 2,
    "steps": 1500,
    "checkpoint_seconds": 1,
}


def project(folder):
    user = User(folder, **SWEEP)
    (folder / "mine.py").write_text(MODULE)
    (folder / "scale.txt").write_text("3")
    return user


def standings():
    sweep = SweepFolder(Folder.at(STORAGE), "s")
    return sweep.standings(sweep.last_launch().runs)


def wait_for_progress_on(*workers):
    """Until each of them has a trial, and that many runs have checkpointed again."""
    before = {each.run.id: each.commit.step for each in standings()}

    def moved():
        return sum(each.state == "running" and each.commit.step > before[each.run.id] for each in standings())

    wait_until(lambda: all(worker.trials() for worker in workers) and moved() >= len(workers))


def test_nothing_is_lost_with_a_worker_or_the_head(tmp_path, s3, mlflow, postgres):
    brake = tmp_path / "brake"
    brake.touch()
    nodes = {"variables": s3.variables | {"BRAKE": str(brake)}, "hidden": [tmp_path / "laptop"]}
    with project(tmp_path / "laptop") as user:
        user.environment |= {"VIAC_STORAGE": STORAGE, "MLFLOW_TRACKING_URI": mlflow.uri}
        with Cluster(**nodes) as first:
            lost, kept = first.add_node(), first.add_node()
            said = user.run("sweep", "s.yaml", "--address", first.url, "--detach", **first.client)
            assert "2 at a time" in said and "viac logs s -f" in said
            assert not user.processes()
            follower = user.start("logs", "s", "-f")
            wait_for_progress_on(lost, kept)
            for machine in (*first.machines, s3.server, mlflow.server, postgres.server):
                assert machine.listening() == {"127.0.0.1"}

            lost.kill_everything()
            wait_until(lambda: "will be retried" in follower.output())
            late = first.add_node()
            wait_for_progress_on(kept, late)

            assert "Stopped" in user.run("stop", "s")
            assert "viac stop" in user.finish(follower, 0)
            assert {run["state"] for run in user.status()} <= {"stopped", "pending"}
            wait_until(lambda: not kept.trials() and not late.trials())
            user.run("resume", "s", "--address", first.address, "--detach", **first.client)
            wait_for_progress_on(kept, late)
            assert "is held by" in user.run("resume", "s", "--address", first.url, code=2, **first.client)

            first.head.kill_everything()
            assert all(each.state != "finished" for each in standings())
            with Cluster(**nodes) as second:  # While the old workers may still be writing.
                second.add_node(cpus=2)
                brake.unlink()
                said = user.run("resume", "s", "--address", second.url, **second.client)
                assert "4 finished" in said and "viac:" not in said
                secrets = [
                    first.token,
                    second.token,
                    postgres.password,
                    s3.variables["AWS_SECRET_ACCESS_KEY"],
                ]
                ray_logs = [path.read_bytes() for path in second.folder.rglob("*.*") if path.is_file()]
        assert max(run["attempts"] for run in user.status()) >= 3
        survived = user.export()

    with project(tmp_path / "alone") as user:
        user.run("sweep", "s.yaml")
        assert points(survived) == points(user.export()) != []

    runs, published = in_mlflow(mlflow.uri)
    assert runs.keys() == set(survived.run) and len(runs) == 4
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert published == points(survived, perf=True)

    keys = [
        each["Key"] for each in s3.client.list_objects_v2(Bucket="sweeps", Prefix="survival/")["Contents"]
    ]
    stored = [s3.client.get_object(Bucket="sweeps", Key=key)["Body"].read() for key in keys]
    shown = [path.read_bytes() for path in (*Path(tmp_path).rglob("output-*"), mlflow.server.log)]
    tracked = json.dumps([run.to_dictionary()["data"] for run in runs.values()]).encode()
    for text in (*stored, *shown, *ray_logs, tracked):
        assert not any(secret.encode() in text for secret in secrets)
