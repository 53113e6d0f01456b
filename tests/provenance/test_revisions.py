"""A raised `revision` retrains the runs that use the edited code, and no others."""

from dataclasses import replace

import pytest
from stored import fingerprints, store_progress

from viac_ray.errors import UserError
from viac_ray.sweep.plan.plan import make_plan, read_launch


def finish(lab, plan):
    """The revision of each run that had to be trained, by whether its env and operator are the user's."""
    lab.launch(plan)
    for each in plan.waiting:
        store_progress(plan.sweep, each.run, [0, 20])
    settings = [each.run.settings for each in plan.waiting]
    return {(":" in each["env"], ":" in each["operator"]): each.get("revision", 1) for each in settings}


@pytest.fixture
def grid(lab):
    lab.write_env()
    lab.write_operator()
    return {"env": ["cartpole-swingup", lab.env], "operator": ["none", lab.operator]}


def test_each_edit_renews_only_the_runs_that_use_it(lab, grid):
    assert len(finish(lab, lab.plan(**grid))) == 4
    lab.write_operator(0.5)
    revised = lab.plan(**grid, revision=2)
    assert "`revision` leaves 2 runs as before" in " ".join(revised.notes)
    assert finish(lab, revised) == {(False, True): 2, (True, True): 2}
    assert finish(lab, lab.plan(**grid, revision=2)) == {}
    assert finish(lab, lab.plan(**grid | {"operator": "none"}, revision=2)) == {}

    lab.write_env("0.3")
    with pytest.raises(UserError, match="revision: 3"):
        lab.plan(**grid, revision=2)
    assert finish(lab, lab.plan(**grid, revision=3)) == {(True, False): 3, (True, True): 3}
    assert finish(lab, lab.plan(**grid, revision=3, seeds=2)) == {
        (False, False): 1,
        (False, True): 2,
        (True, False): 3,
        (True, True): 3,
    }


def test_a_revision_that_no_edit_explains_renews_all_of_the_users_code(lab, grid):
    finish(lab, lab.plan(**grid))
    assert finish(lab, lab.plan(**grid, revision=2)).keys() == {(False, True), (True, False), (True, True)}


def test_an_edit_to_one_configs_file_spares_the_other_config(lab):
    lab.write_env("open(config['file']).read()")
    lab.write({"light": "0.1", "heavy": "0.2"})
    axis = {"env_config": [{"file": "light"}, {"file": "heavy"}]}
    finish(lab, lab.plan(**axis))
    lab.write({"heavy": "0.3"})
    assert [each.run.settings["env_config"] for each in lab.plan(**axis, revision=2).waiting] == [
        {"file": "heavy"}
    ]


def as_format_1(lab, **settings):
    """Format 1 put `revision` in every id, and recorded modules alone."""
    launch = read_launch({"name": "s", "steps": 20} | settings)
    lab.sweep.save_launch(1, replace(launch, code=fingerprints(launch.runs)))
    for run in launch.runs:
        store_progress(lab.sweep, run, [0, 20])
    return launch


def test_runs_already_stored_under_a_revision_keep_their_ids(lab, grid):
    launch = as_format_1(lab, **grid, revision=2)
    plan = make_plan(lab.sweep, launch)
    assert (plan.launch.runs, plan.waiting) == (launch.runs, [])


def test_data_files_that_no_launch_recorded_may_be_what_was_edited(lab):
    lab.write_env("open('push').read()")
    lab.write({"push": "0.2"})
    lab.write_operator()
    settings = {"env": lab.env, "operator": ["none", lab.operator]}
    assert make_plan(lab.sweep, as_format_1(lab, **settings)).waiting == []
    lab.write_operator(0.5)
    revised = read_launch({"name": "s", "steps": 20, "revision": 2} | settings)
    assert len(make_plan(lab.sweep, revised).waiting) == 2
