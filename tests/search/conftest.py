import random

import pytest
from stored import row, snapshot

from viac_ray import Sweep
from viac_ray.provenance.stored import store_code
from viac_ray.provenance.versions import current_versions
from viac_ray.storage.lease import Lease
from viac_ray.storage.run_writer import RunWriter
from viac_ray.sweep.driver.agenda import Agenda
from viac_ray.sweep.driver.stopping import Stop

SWEEP = {"env": "Pendulum-v1", "steps": 100, "eval_every": 10, "seeds": 2}


def return_of(run, step):
    return 100 * run.settings.get("expectile", 0) + random.Random(f"{run.id}{step}").gauss(0, 8)


class Lab:
    """Launches sweeps on real storage. In place of trials, it stores made-up returns."""

    def __init__(self, storage):
        self.storage, self.trained, self.said, self.failures = storage, [], [], 0

    def launch(self, name="s", trials=10**6, order=0, fails=lambda run: False, versions=None, **given):
        """Trials end in a random order. After `trials` of them, the launch ends as if it were killed."""
        sweep = Sweep(SWEEP | {"name": name} | given, storage=self.storage)
        plan, rng = sweep.plan(address="local").plan, random.Random(order)
        self.said += plan.notes
        trained_with = (versions or current_versions()) | {"device": "cpu", "from_step": 0}
        with Lease(plan.sweep.lease, "test") as number:
            store_code(plan.sweep, plan.code)
            plan.sweep.save_launch(number, plan.launch)
            waiting = (agenda := Agenda(plan, number, Stop(), self.said.append)).begin()
            while waiting and (trials := trials - 1) >= 0:
                run, position = (each := waiting.pop(rng.randrange(len(waiting)))).run, each.position
                claim = {"launch": number, "attempt": 1, "versions": [trained_with]}
                writer = RunWriter(plan.sweep.run(run))
                if fails(run):
                    kept = [] if writer.commit.must_start_over else writer.commit.checkpoints
                    writer.record(state="failed", error="it broke", checkpoints=kept, taken_from="", **claim)
                    self.failures += 1
                else:
                    rows = [row(step, return_of(run, step)) for step in range(0, run.steps + 1, 10)]
                    writer.record(rows, snapshot(run.steps), state="finished", error=None, **claim)
                    self.trained += [(run.id, step) for step in range(position[0], run.steps)]
                if trials:
                    waiting += agenda.after(run.id)
        return Sweep.open(name, storage=self.storage)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "one")


@pytest.fixture
def other_lab(tmp_path):
    return Lab(tmp_path / "two")
