"""A real sweep whose environment prints and raises its secrets, and a search of all that it leaves."""

import tempfile
from pathlib import Path

import pytest
from sweeps import User

KEY, OTHER_KEY, PASSWORD = "sk-Zq81xwTTa1", "sk-Pm47vvUUb2", "hunter2Yy90"
CHATTY = """
import gymnasium as gym
from toys import Reach

class Chatty(Reach):
    def __init__(self, login, server, fails=False):
        super().__init__()
        self.said, self.fails, self.steps_taken = f"{login['apiKey']} at {server}", fails, 0
        print("Logging in with", self.said, flush=True)

    def step(self, action):
        self.steps_taken += 1
        if self.fails and self.steps_taken > 90:
            raise ConnectionError(f"Refused: {self.said}")
        return super().step(action)

gym.register("Chatty-v0", Chatty, max_episode_steps=20)
"""


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_secret_is_only_in_the_record_of_its_launch(tmp_path):
    configs = [
        {"login": {"apiKey": key}, "server": f"sim://me:{PASSWORD}@simulator", "fails": fails}
        for key, fails in [(KEY, False), (OTHER_KEY, False), (KEY, True)]
    ]
    sweep = {"env": "chatty:Chatty-v0", "env_config": configs, "steps": 100, "resources": {"max_trials": 1}}
    # Ray's sockets need a shorter path than `tmp_path`.
    with User(tmp_path, **sweep) as user, tempfile.TemporaryDirectory() as scratch:
        (tmp_path / "chatty.py").write_text(CHATTY)
        user.run("sweep", "s.yaml", "--dry-run", "--json")
        assert "colour" in user.run("sweep", "s.yaml", "env_config.colour=red", code=2)
        user.run("sweep", "s.yaml", code=1, RAY_TMPDIR=scratch)
        runs = user.status()
        assert [run["state"] for run in runs] == ["finished", "finished", "failed"]
        assert len({run["name"] for run in runs}) == 3
        assert "Refused: *** at sim://me:***@simulator" in user.run("status", "s")
        assert "Logging in with ***" in user.run("logs", "s")
        user.run("report", "s", "--out", "report")
        user.export()
        left_by_ray = contents(Path(scratch))

    files = contents(tmp_path) | left_by_ray
    assert any("worker-" in name for name in left_by_ray)
    assert {"viac_runs/mlflow.db", "report/index.html", "out.csv"} <= set(files)
    assert any(name.endswith("policy.safetensors") for name in files)
    leaks = {
        name: data[max(at - 100, 0) : at + 30]
        for name, data in files.items()
        for secret in (KEY, OTHER_KEY, PASSWORD)
        if (at := data.find(secret.encode())) >= 0
    }
    assert set(leaks) == {"s.yaml", "viac_runs/s/launches/00000001.json"}, leaks
