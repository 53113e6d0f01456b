"""What a release stored must open and resume in every later one.

`format_1/` was written by 0.1.0: three runs stopped at step 25 of 40, and the metrics it went on to reach.
"""

import json
import shutil
from pathlib import Path

import pytest
from stored import resumed

from viac_ray import load_policy, load_results
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.sweep.plan.plan import make_plan
from viac_ray.training.pack import Pack

STORED = Path(__file__).parent / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.filterwarnings("ignore:Some runs")
@pytest.mark.parametrize("id", EXPECTED)
def test_a_run_is_read_and_goes_on_as_it_would_have(id, tmp_path):
    sweep = SweepFolder.existing("s", shutil.copytree(STORED, tmp_path / "storage"))
    table = load_results("s", storage=tmp_path / "storage").set_index(["run", "step", "metric"]).value
    assert {name: table[id, 20, name] for name in EXPECTED[id]["20"]} == EXPECTED[id]["20"]
    assert load_policy("s", id, storage=tmp_path / "storage").step == 25

    [run] = [each.run for each in make_plan(sweep, sweep.last_launch()).waiting if each.run.id == id]
    pack = resumed(sweep, Pack.of([run]))
    pack.advance()
    rows = pack.take_rows()[0]
    assert [row["step"] for row in rows] == [30, 40]
    for row in rows:
        expected = EXPECTED[id][str(row["step"])]
        assert {name: row["metrics"][name] for name in expected} == pytest.approx(expected, rel=1e-4)
