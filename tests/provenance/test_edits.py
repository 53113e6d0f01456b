"""Results must never outlive, unnoticed, the code that made them."""

import importlib
import secrets
import sys
from dataclasses import replace

import pytest
from stored import store_launch, store_progress

from viac_ray.errors import UserError
from viac_ray.provenance.stored import store_code
from viac_ray.provenance.user_code import modules_behind
from viac_ray.runs import resolve
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import Launch
from viac_ray.sweep.plan.plan import make_plan
from viac_ray.sweep.spec.grid import expand


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A package whose environment is registered in one module, defined in another, and tuned in a third."""
    name = f"lab_{secrets.token_hex(4)}"
    package = tmp_path / name
    package.mkdir()
    (package / "__init__.py").write_text(
        f"import gymnasium\ngymnasium.register('{name}-v0', '{name}.robot:Robot', max_episode_steps=5)\n"
    )
    (package / "robot.py").write_text(
        "import numpy\nfrom . import constants\nfrom toys import Reach as Robot\n"
    )
    (package / "constants.py").write_text("MASS = 1\n")
    (package / "plots.py").write_text("")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    importlib.import_module(name)
    return package


def launch_of(package, **settings):
    return Launch(expand({"env": f"{package.name}:{package.name}-v0", "steps": 10} | settings), {"name": "s"})


def first_launch(tmp_path, package):
    sweep = store_launch(tmp_path / "storage", [])
    plan = make_plan(sweep, launch_of(package))
    store_code(sweep, plan.code)
    sweep.save_launch(1, plan.launch)
    return sweep, plan.launch.runs[0]


def test_the_users_modules_are_followed_and_libraries_are_not(project):
    modules = modules_behind(f"{project.name}:{project.name}-v0", f"{project.name}.robot")
    assert set(modules) == {project.name, f"{project.name}.robot", f"{project.name}.constants", "toys"}


def test_an_edit_is_refused_until_it_is_declared(tmp_path, project):
    sweep, run = first_launch(tmp_path, project)
    store_progress(sweep, run, [0, 10])
    (project / "plots.py").write_text("unrelated = True\n")
    (project / "constants.py").write_bytes(b"MASS = 1\r\n")
    assert make_plan(sweep, launch_of(project)).waiting == []

    (project / "constants.py").write_text("MASS = 2\n")
    for launch in (launch_of(project), launch_of(project, seeds=[7])):
        with pytest.raises(
            UserError, match=r"constants\.\nSet `revision: 2` for new runs, or pass --same-code"
        ):
            make_plan(sweep, launch)
    assert make_plan(sweep, launch_of(project), same_code=True).waiting == []
    revised = make_plan(sweep, launch_of(project, revision=2))
    assert [each.run.id != run.id for each in revised.waiting] == [True]
    sweep.save_launch(2, revised.launch)
    with pytest.raises(UserError, match="revision: 3"):
        make_plan(sweep, launch_of(project))


def test_code_that_made_no_result_may_be_fixed_freely(tmp_path, project):
    sweep, _ = first_launch(tmp_path, project)
    (project / "constants.py").write_text("MASS = 2\n")
    assert len(make_plan(sweep, launch_of(project)).waiting) == 1


def test_an_edit_is_noticed_even_if_the_launch_record_is_damaged(tmp_path, project):
    sweep, run = first_launch(tmp_path, project)
    store_progress(sweep, run, [0, 10])
    (tmp_path / "storage/s/launches/00000001.json").write_text("")
    assert make_plan(sweep, launch_of(project)).waiting == []
    (project / "constants.py").write_text("MASS = 2\n")
    with pytest.raises(UserError, match="revision: 2"):
        make_plan(sweep, launch_of(project))


def test_the_driver_and_a_trial_give_an_operators_loosely_typed_defaults_the_same_id(project):
    [run] = launch_of(project, operator="operators:Bolder").runs
    assert replace(run, settings=resolve(run.settings)[0]).id == run.id


def test_a_divergence_is_a_result_of_the_code_that_made_it(tmp_path, project):
    sweep, run = first_launch(tmp_path, project)
    RunWriter(sweep.run(run)).record(state="diverged", attempt=1)
    (project / "constants.py").write_text("MASS = 2\n")
    with pytest.raises(UserError, match="revision: 2"):
        make_plan(sweep, launch_of(project))


def test_resuming_after_an_operator_gained_a_setting_is_refused(tmp_path, project):
    [now] = launch_of(project, operator="operators:Bolder").runs
    stored = replace(now, settings={name: value for name, value in now.settings.items() if name != "floor"})
    sweep = store_launch(tmp_path / "storage", [stored])
    with pytest.raises(UserError, match=r"changed its settings \(`floor`\)"):
        make_plan(sweep, sweep.last_launch(), same_code=True)


def test_a_change_of_library_versions_is_shown(tmp_path, project):
    sweep, run = first_launch(tmp_path, project)
    store_progress(sweep, run, [0, 5], state="stopped", versions=[{"mujoco": "1.0", "from_step": 0}])
    assert any("mujoco 1.0 -> " in note for note in make_plan(sweep, launch_of(project)).notes)
