import numpy as np
import pytest

from viac_ray.report.compare.sources import read_sources
from viac_ray.report.compare.study import plan_study
from viac_ray.runs import Run, digest, resolve
from viac_ray.storage.labels import LABELS
from viac_ray.storage.run_folder import Row
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import Launch, SweepFolder, open_storage
from viac_ray.sweep.plan.plan import read_launch
from viac_ray.sweep.plan.racing import Racing


class MadeUp:
    """A sweep in real storage, whose runs have the curves that a test gives them."""

    def __init__(self, storage, name):
        self.sweep, self.runs, self.code = SweepFolder(open_storage(storage), name), {}, {}
        self.labels = {}

    def add(self, curves, *, state="finished", first_seed=0, steps=None, metrics=(), commit=(), **settings):
        """One run for each curve, evaluated every 10 steps. A number stands for a flat curve to step 100."""
        if "expectile" in settings:
            settings.setdefault("operator", "expectile")
        own, label = settings.pop("own", {}), settings.pop("label", None)
        resolved = resolve({"env": "walker-walk", "eval_every": 10} | settings)[0] | own
        self.labels |= {digest(resolved): label} if label else {}
        for index, curve in enumerate(curves):
            curve = [curve] * 11 if np.isscalar(curve) else curve
            at = [i * resolved["eval_every"] for i in range(len(curve))]
            run = Run(resolved, first_seed + index, steps or (at[-1] if state == "finished" else 100))
            self.runs[run.id] = run
            others = {key: values[index] for key, values in dict(metrics).items()}
            rows = [
                Row(
                    step=s,
                    time=0,
                    metrics={"eval/return_mean": float(y), "train/gradient_steps": 2.0 * s} | others,
                )
                for s, y in zip(at, curve, strict=True)
            ]
            if rows:
                end = {"step": at[-1], "updates": 0, "state": {"name": "", "crc32": 0}, "replay": None}
                RunWriter(self.sweep.run(run)).record(
                    rows, state=state, attempt=1, checkpoints=[end], **dict(commit)
                )
        options = {"name": self.sweep.name, LABELS: self.labels}
        self.sweep.save_launch(1, Launch(list(self.runs.values()), options, code=self.code))
        return self

    def search(self, document, returns, turns=100):
        """Races the candidates by the product's own rule, for as many turns of training as it asks for.

        `returns(run, steps)` makes up a run's curve.
        """
        launch = read_launch({"name": self.sweep.name, "env": "walker-walk", "eval_every": 10} | document)
        racing = Racing(self.sweep, launch)
        for _ in range(turns):
            for run in (wanted := racing.follow()):
                steps = np.arange(0, run.steps + 1, run.settings["eval_every"])
                values = zip(steps.tolist(), returns(run, steps).tolist(), strict=True)
                rows = [Row(step=s, time=0, metrics={"eval/return_mean": y}) for s, y in values]
                end = {"step": run.steps, "updates": 0, "state": {"name": "", "crc32": 0}, "replay": None}
                RunWriter(self.sweep.run(run)).record(rows, state="finished", attempt=1, checkpoints=[end])
            racing.forget(run.id for run in wanted)
            if not wanted:
                break
        racing.follow()
        self.sweep.save_launch(1, racing.launch)
        return self

    def sources(self):
        return read_sources([self.sweep])

    def study(self, *baseline, at_step=None):
        return plan_study(self.sources(), baseline, at_step)


@pytest.fixture
def make_up(tmp_path):
    return lambda name: MadeUp(tmp_path / "storage", name)


@pytest.fixture
def lucky_search(made_up):
    """Makes a search whose best expectile ends at 800 in the race, but at only 102 on fresh seeds."""

    def returns(run, steps):
        tau, fresh = run.settings.get("expectile"), run.seed >= 1_000_000
        level = (100 if tau else 50) if fresh else 1000 * tau
        return (steps > 0) * (level + run.seed % 5)

    grid = {"expectile": [0.6, 0.7, 0.8], "seeds": 2, "steps": 100, "search": {"confirm_seeds": 10}}
    return lambda turns=100, **changes: made_up.search(grid | changes, returns, turns)


@pytest.fixture
def made_up(make_up):
    return make_up("grid")
