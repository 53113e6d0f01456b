"""`Sweep`, for what needs no Ray."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from command import viac
from stored import store_launch, store_progress

import viac_ray
from viac_ray import Sweep, UserError

TAU = {"name": "s", "env": "cartpole-swingup", "expectile": [0.5, 0.75], "seeds": 2, "steps": 60}
UNSOUND = {"name": "t", "env": "cartpole-swingup", "operator": "operators:DrawsGlobally"}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def stored():
    runs = Sweep(TAU).plan().runs
    folder = store_launch("viac_runs", runs)
    for run in runs[:3]:
        store_progress(folder, run, range(0, 61, 10))
    return runs


def test_a_mapping_a_file_and_the_command_plan_the_same_and_write_nothing():
    Path("s.yaml").write_text(json.dumps(TAU | {"seeds": 9}))
    plan = Sweep(TAU).plan()
    assert plan.runs == Sweep("s.yaml", overrides={"seeds": 2}).plan().runs
    assert f"{plan}\n" == viac("sweep", "s.yaml", "seeds=2", "--dry-run")
    assert (len(plan.runs), len(Sweep("quickstart").plan().runs)) == (4, 10)
    assert Sweep(TAU).status().state.tolist() == ["pending"] * 4
    assert [path.name for path in Path().iterdir()] == ["s.yaml"]


def test_bad_input_raises_and_never_exits(stored):
    for call, named in (
        (lambda: Sweep(TAU | {"expectlie": 0.5}), "Did you mean `expectile`"),
        (lambda: Sweep.open("t"), "There is no sweep 't'"),
        (lambda: Sweep(TAU | {"name": "t"}).sync(), "There is no sweep 't'"),
        (lambda: Sweep(TAU).run(detach=True), "needs a cluster"),
        (lambda: Sweep(UNSOUND).run(), "differs after a resume"),
        (lambda: Sweep(TAU).report("report", band="wide"), "`band` is 'wide'"),
    ):
        with pytest.raises(UserError, match=named):
            call()


def test_status_and_results_are_the_commands(stored):
    sweep = Sweep.open("s")
    assert sweep.status().equals(pd.DataFrame(json.loads(viac("status", "s", "--json"))["runs"]))
    viac("export", "s", "--out", "s.parquet")
    with pytest.warns(UserWarning, match="1 pending"):
        assert sweep.results().to_dict("list") == pd.read_parquet("s.parquet").to_dict("list")
    assert (sweep.stop(), sweep.tracking_uri) == (False, f"sqlite:///{sweep.storage}/mlflow.db")
    assert sweep.prune() == stored[:3]


def test_finals_are_the_reports(stored):
    finals = Sweep.open("s").finals()
    assert finals[["expectile", "seed", "state"]].to_numpy().tolist()[-1] == [0.75, 1, "pending"]
    assert finals["return"].tolist() == pytest.approx([40 / 3] * 3 + [math.nan], nan_ok=True)
    assert Sweep.open("s").finals(at_step=20)["return"][0] == pytest.approx(10 / 3)
    assert Sweep.open("s").report("report").cautions
    assert pd.read_csv("report/tables/final.csv")["return"].tolist() == pytest.approx([40 / 3] * 2)


def test_a_sweep_shows_its_own_runs_after_another_launch_under_its_name(stored):
    store_launch("viac_runs", Sweep(TAU | {"gamma": 0.5}).plan().runs)
    own = Sweep(TAU, overrides={"expectile": 0.5, "revision": 2})
    assert set(own.results().run) == set(own.finals().run) == {run.id for run in stored[:2]}
    assert set(Sweep.open("s").status().state) == {"pending"}


def test_each_public_name_has_a_docstring_and_a_type_that_a_checker_sees():
    assert not [name for name in viac_ray.__all__ if not getattr(viac_ray, name).__doc__]
    package = Path(viac_ray.__file__).parent
    declared = (package / "__init__.py").read_text().partition("else:")[0]
    assert (package / "py.typed").exists() and all(name in declared for name in viac_ray.__all__)


def test_the_version_and_shell_completion():
    assert viac("--version") == f"viac {viac_ray.__version__}\n"
    asking = {"_VIAC_COMPLETE": "complete_bash", "COMP_WORDS": "viac st", "COMP_CWORD": "1"}
    offered = subprocess.check_output(
        [Path(sys.executable).with_name("viac")], env=os.environ | asking, text=True
    )
    assert sorted(offered.split()) == ["status", "stop"]
