from types import SimpleNamespace

import pytest
from packs import make_pack

from viac_ray.runs import Run
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import Launch, SweepFolder, open_storage


@pytest.fixture
def train(tmp_path):
    """Trains two runs in a pack for 40 steps, and stores the second in the sweep `tiny`."""

    def train(**settings):
        pack = make_pack({"seed": 0}, {"seed": 7}, **settings)
        pack.advance(until=40)
        run, rows = Run(pack.runs[1].settings, 7, 40), pack.take_rows()[1]
        sweep = SweepFolder(open_storage(tmp_path / "storage"), "tiny")
        sweep.save_launch(1, Launch([run, Run(run.settings, 8, 40)], {"name": "tiny"}))
        RunWriter(sweep.run(run)).record(rows, pack.snapshot(1), state="finished", attempt=1)
        pack.close()
        logged = rows[-1]["metrics"].get("eval/return_mean")
        return SimpleNamespace(run=run, sweep=sweep, storage=str(sweep.storage), logged=logged)

    return train
