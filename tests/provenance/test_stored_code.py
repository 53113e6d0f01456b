"""Trials run the code that their launch stored, wherever the sweep has gone."""

import os
import shutil
import sys
from dataclasses import replace

import pytest
from command import viac

from viac_ray.errors import UserError
from viac_ray.runs import forget_users_code
from viac_ray.sweep.plan.plan import make_plan

BOTH_WAYS = "json.loads((HERE / 'data/push.json').read_text()) + float(open('extra').read())"


@pytest.fixture
def expected(lab):
    """The metrics of an undisturbed run, which is then deleted."""
    lab.path = list(sys.path)
    lab.write_env(BOTH_WAYS)
    lab.write({"data/push.json": "0.2", "extra": "0.1"})
    lab.write_operator()
    found = lab.run(operator=lab.operator)
    shutil.rmtree(lab.folder / "viac_runs/s/runs")
    return found


@pytest.mark.parametrize("edit", ["code", "data", "deletion"])
def test_editing_files_during_a_sweep_is_harmless(lab, expected, edit):
    plan = lab.launch(lab.plan(operator=lab.operator))
    lab.write_env("0.9")
    lab.write_operator(0.1)
    if edit == "data":
        lab.write({"data/push.json": "0.7", "extra": "0.0"})
    if edit == "deletion":
        (lab.folder / f"{lab.name}_operator.py").unlink()
    lab.start_afresh([*lab.path, str(lab.folder)])
    assert lab.train(plan) == expected


@pytest.mark.parametrize("taken", ["the project", "the storage alone"])
def test_a_moved_sweep_resumes_and_plays(lab, expected, taken, tmp_path):
    (new := tmp_path / "new place?").mkdir()
    for each in lab.folder.iterdir() if taken == "the project" else [lab.folder / "viac_runs"]:
        shutil.move(each, new)
    os.chdir(new)
    shutil.rmtree(lab.folder)
    lab.start_afresh(lab.path)
    plan = make_plan(lab.sweep, lab.sweep.last_launch())
    assert any("own copy runs" in note for note in plan.notes) == (taken != "the project")
    assert lab.train(lab.launch(plan)) == expected
    lab.start_afresh(lab.path)
    played = viac("eval", "s", plan.launch.runs[0].id, "--episodes", 3)
    assert f"Mean return {expected[0][-1]['eval/return_mean']:.2f}," in played


def test_a_copied_project_uses_its_own_files(lab, expected, tmp_path):
    os.chdir(shutil.copytree(lab.folder, tmp_path / "copy"))
    lab.start_afresh(lab.path)
    plan = make_plan(lab.sweep, lab.sweep.last_launch())
    paths = {path for found in plan.code.values() for path in found.paths.values()}
    assert tmp_path / "copy/data/push.json" in paths
    assert not [path for path in paths if path.is_relative_to(lab.folder)]


def test_a_package_that_format_1_stored_runs_from_its_copy(lab, tmp_path):
    lab.path = list(sys.path)
    lab.write_env()
    (package := lab.folder / lab.name).mkdir()
    (lab.folder / f"{lab.name}.py").rename(package / "cart.py")
    lab.write({f"{lab.name}/__init__.py": "from . import cart"})
    plan = lab.launch(lab.plan())
    modules = {key: each for key, each in plan.launch.code.items() if " " not in key}
    lab.sweep.save_launch(1, replace(plan.launch, code=modules))
    shutil.rmtree(package)
    lab.start_afresh(lab.path)
    assert len(lab.train(lab.launch(make_plan(lab.sweep, lab.sweep.last_launch())))) == 1


WRAPPER = """
import gymnasium

class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, file):
        super().__init__(env)
        self.scale = {} * float(open(file).read())

    def reward(self, reward):
        return self.scale * reward
"""


def test_a_wrapper_and_its_files_are_stored_checked_and_revised(lab):
    lab.path, module = list(sys.path), f"{lab.name}_wrapper"
    lab.write({f"{module}.py": WRAPPER.format(1), "scale": "2"})
    wrappers = {"gymnasium.wrappers:FlattenObservation": {}, f"{module}:Scaled": {"file": "scale"}}
    task = {"env": "Pendulum-v1", "max_episode_steps": 10, "wrappers": wrappers}
    plan = lab.launch(lab.plan(**task))
    expected = lab.train(plan)
    assert {name for names in plan.launch.code.values() for name in names} == {
        module,
        f"{module}.py",
        "scale",
    }
    for edit, name in (({"scale": "3"}, "scale"), ({f"{module}.py": WRAPPER.format(5)}, module)):
        lab.write(edit)
        with pytest.raises(UserError, match=f"changed since .*: {name}"):
            lab.plan(**task)
    assert len(lab.plan(**task, revision=2).waiting) == 1

    shutil.rmtree(lab.folder / "viac_runs/s/runs")
    for name in (f"{module}.py", "scale"):
        (lab.folder / name).unlink()
    lab.start_afresh(lab.path)
    assert lab.train(lab.launch(make_plan(lab.sweep, lab.sweep.last_launch()))) == expected
    lab.start_afresh(lab.path)
    viac("report", "s", "--out", "report")
    assert module not in sys.modules


ALGORITHM = """
from viac_ray.agents.algorithms.td3 import TD3Agent

class Own(TD3Agent):
    class Settings(TD3Agent.Settings):
        boldness: float = 1.0

    def explore(self, obs, z):
        return super().explore(obs, {} * z)
"""


def test_an_algorithm_is_stored_checked_and_revised_and_reading_never_runs_it(lab):
    lab.path, module = list(sys.path), f"{lab.name}_algorithm"
    lab.write({f"{module}.py": ALGORITHM.format(1)})
    grid = {"env": "Pendulum-v1", "max_episode_steps": 10, "algorithm": [f"{module}:Own", "td3"]}
    plan = lab.launch(lab.plan(**grid))
    expected = lab.train(plan)
    lab.write({f"{module}.py": ALGORITHM.format(9)})
    with pytest.raises(UserError, match=f"changed since {module}:Own made"):
        lab.plan(**grid)
    assert [each.run.settings["algorithm"] for each in lab.plan(**grid, revision=2).waiting] == [
        f"{module}:Own"
    ]

    (lab.folder / f"{module}.py").unlink()
    shutil.rmtree(lab.folder / "viac_runs/s/runs")
    lab.start_afresh(lab.path)
    forget_users_code()
    assert lab.train(lab.launch(make_plan(lab.sweep, lab.sweep.last_launch()))) == expected

    lab.write({f"{module}.py": "raise SystemExit('It was run.')"})
    lab.start_afresh([*lab.path, str(lab.folder)])
    forget_users_code()
    for command in (["status"], ["export", "--out", "s.csv"], ["report", "--out", "report"]):
        viac(command[0], "s", *command[1:])
    assert "Own" in (lab.folder / "report/tables/final.csv").read_text()
    assert module not in sys.modules


def test_a_damaged_copy_never_runs(lab, expected):
    (lab.folder / f"{lab.name}.py").unlink()
    next(lab.folder.glob(f"viac_runs/s/code/{lab.name}-*")).write_text("raise SystemExit")
    lab.start_afresh(lab.path)
    with pytest.raises(UserError, match="is damaged"):
        make_plan(lab.sweep, lab.sweep.last_launch())


def test_commands_that_read_results_run_none_of_the_users_code(lab, expected):
    lab.run(operator=lab.operator)
    lab.start_afresh([*lab.path, str(lab.folder)])
    for command in (["status"], ["logs"], ["export", "--out", "s.csv"], ["report", "--out", "report"]):
        viac(command[0], "s", *command[1:])
    assert not [name for name in sys.modules if name.startswith(lab.name)]
