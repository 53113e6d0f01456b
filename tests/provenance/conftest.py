import secrets
import sys

import pytest
from stored import resumed

from viac_ray.cluster.workplace import Workplace
from viac_ray.provenance.stored import store_code
from viac_ray.storage.lease import Lease
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import SweepFolder, open_storage
from viac_ray.sweep.plan.plan import make_plan, read_launch
from viac_ray.sweep.trial.assignment import Assignment, Job
from viac_ray.training.pack import Pack

ENV = """
import importlib, json, subprocess
from pathlib import Path
import gymnasium
from quirks import Steady

HERE = Path(__file__).parent

class Cart(Steady):
    def __init__(self, **config):
        self.push = float({at_start})

    def wind(self):

        return float({later}) if self.late else 0.0

    def reset(self, *, seed=None, options=None):
        self.late = seed > 1  # A tryout's seeds are 0 and 1.
        return super().reset(seed=seed)

gymnasium.register("{name}-v0", Cart, max_episode_steps=10)
"""
OPERATOR = """
from viac_ray import Operator

class Own(Operator):
    def bootstrap(self, next_state):
        return next_state.values()[:, 0] * {}
"""
SMALL = {"name": "s", "hidden_size": 8, "batch_size": 8, "learning_starts": 15, "eval_every": 10, "steps": 20}


class Project:
    """A user's folder, whose sweeps this process launches and trains, as a driver and a trial would."""

    def __init__(self, folder):
        self.folder, self.name = folder, f"lab_{secrets.token_hex(4)}"
        self.env, self.operator = f"{self.name}:{self.name}-v0", f"{self.name}_operator:Own"

    @property
    def sweep(self):
        return SweepFolder(open_storage("viac_runs"), "s")

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def write_env(self, at_start="0.2", later="0"):
        self.write({f"{self.name}.py": ENV.format(name=self.name, at_start=at_start, later=later)})

    def write_operator(self, scale=1):
        self.write({f"{self.name}_operator.py": OPERATOR.format(scale)})

    def plan(self, same_code=False, **settings):
        return make_plan(self.sweep, read_launch(SMALL | {"env": self.env} | settings), same_code=same_code)

    def launch(self, plan):
        with Lease(plan.sweep.lease, "test") as number:
            store_code(plan.sweep, plan.code)
            plan.sweep.save_launch(number, plan.launch)
        return plan

    def take_up(self, plan, run):
        assignment = Assignment.of(
            plan, Job(plan.sweep.storage, "s", 1, 60, workplace=Workplace.here()), [run]
        )
        pack = Pack.of([run], task=assignment.take_up()[1])
        pack.engine.record = None
        return assignment, pack

    def train(self, plan):
        """Returns each run's metrics, less the clock's."""
        found = []
        for run in (each.run for each in plan.waiting):
            assignment, pack = self.take_up(plan, run)
            resumed(plan.sweep, pack).advance()
            assert not pack.endings
            [rows] = pack.take_rows()
            files = assignment.named(pack.pool)
            RunWriter(plan.sweep.run(run)).record(rows, pack.snapshot(0), state="finished", files=files)
            pack.close()
            found.append([{k: v for k, v in row["metrics"].items() if "perf/" not in k} for row in rows])
        return found

    def run(self, **settings):
        return self.train(self.launch(self.plan(**settings)))

    def start_afresh(self, path):
        """As a new process would."""
        sys.path[:] = path
        for name in [name for name in sys.modules if name.startswith(self.name)]:
            del sys.modules[name]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr("viac_ray.envs.processes.pinning._SOURCES", {})
    monkeypatch.setattr("viac_ray.provenance.folders._ADDED", [])
    return Project(folder)
