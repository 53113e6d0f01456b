"""What a sweep asks of a real S3 server, as a proxy counts it."""

import secrets
import time

import numpy as np
import pytest
from flaky_proxy import FlakyProxy
from stored import row, store_launch
from sweeps import User, wait_until

from viac_ray import Sweep
from viac_ray.storage.files import Damaged, Folder
from viac_ray.storage.run_writer import RunWriter, Snapshot
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.sweep.plan.traffic import traffic
from viac_ray.sweep.spec.grid import expand

# Each step takes a while, so that the sweep lasts some checkpoints on any machine.
MODULE = """
import time
import gymnasium as gym
from toys import Reach

class Slow(Reach):
    def step(self, action):
        time.sleep(0.02)
        return super().step(action)

gym.register("Slow-v0", entry_point="slow:Slow", max_episode_steps=20)
"""
SWEEP = {"env": "slow:Slow-v0", "seeds": 2, "steps": 300, "checkpoint_seconds": 6}
SWEEP |= {"resources": {"runs_per_trial": 2}}


def test_the_plan_foresees_a_sweeps_files_and_requests(tmp_path, s3):
    storage = f"s3://sweeps/{secrets.token_hex(4)}"
    folder = SweepFolder(Folder.at(storage), "s")
    with FlakyProxy(s3.variables["AWS_ENDPOINT_URL"]) as proxy, User(tmp_path, **SWEEP) as user:
        (tmp_path / "slow.py").write_text(MODULE)
        preview = Sweep(tmp_path / "s.yaml", storage=storage).plan(address="local")
        expected = traffic(preview.plan, preview.trials, at_once=1)
        uri = f"--tracking-uri=sqlite:///{tmp_path}/mlflow.db"
        process = user.start("sweep", "s.yaml", f"--storage={storage}", uri, AWS_ENDPOINT_URL=proxy.url)
        wait_until(lambda: folder.lease.numbers() or process.poll() is not None, 400)
        began = time.monotonic()
        wait_until(lambda: folder.run_ids() or process.poll() is not None, 400)
        training_began, before = time.monotonic(), proxy.requests.total()
        wait_until(lambda: {each.state for each in folder.standings(preview.runs)} == {"finished"}, 400)
        rate = 3600 * (proxy.requests.total() - before) / (time.monotonic() - training_began)
        hours = (time.monotonic() - began) / 3600
        user.finish(process, 0)
    files = s3.client.list_objects_v2(Bucket="sweeps", Prefix=folder.folder.path)["Contents"]
    assert 0.6 < len(files) / expected.files < 1.6
    assert 0.6 < rate / expected.requests_per_hour < 1.6
    assert 0.5 < proxy.requests.total() / (expected.requests + hours * expected.requests_per_hour) < 2


def test_a_block_of_many_parts_comes_back_whole_and_merges_and_a_cut_one_is_noticed(tmp_path, s3):
    [run] = expand({"env": "toy", "steps": 260_000})
    transitions = np.random.default_rng(0).random((260_000, 20), np.float32)
    there = store_launch(f"s3://sweeps/{secrets.token_hex(4)}", [run])
    writer = RunWriter(there.run(run))
    for step in (100_000, 260_000):
        now = Snapshot(step, step, {"weight": np.zeros(1)}, 0, lambda start, stop: transitions[start:stop])
        writer.record([row(step)], now, state="running", attempt=1)
    here = store_launch(tmp_path, [run])
    Sweep.open("s", storage=tmp_path).merge(str(there.storage))
    for folder in (there.run(run), here.run(run)):
        segments = folder.segments(folder.latest().checkpoints[0])
        assert len({each["name"] for each in segments}) == 2
        assert np.array_equal(
            np.concatenate([folder.arrays(s)["transitions"] for s in segments]), transitions
        )
    writer.run.folder.write(
        segments_name := writer.run.segments(writer.commit.checkpoints[0])[0]["name"], b"cut"
    )
    with pytest.raises(Damaged, match=segments_name):
        writer.run.read(writer.run.segments(writer.commit.checkpoints[0])[1])
