import numpy as np
import pytest

from viac_ray.report.compare.sources import read_sources
from viac_ray.report.compare.study import plan_study
from viac_ray.runs import Run, digest, resolve
from viac_ray.storage.labels import LABELS
from viac_ray.storage.run_folder import Row
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import Launch, SweepFolder, open_storage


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

    def sources(self):
        return read_sources([self.sweep])

    def study(self, *baseline, at_step=None):
        return plan_study(self.sources(), baseline, at_step)


@pytest.fixture
def make_up(tmp_path):
    return lambda name: MadeUp(tmp_path / "storage", name)


@pytest.fixture
def made_up(make_up):
    return make_up("grid")
