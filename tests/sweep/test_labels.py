"""`label` names a variant, and changes no run."""

import pytest
from command import viac

from viac_ray.errors import UserError
from viac_ray.storage.files import Folder
from viac_ray.storage.labels import group_names, labels_of
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.sweep.plan.plan import make_plan, read_launch


def launch_of(*variants, **settings):
    return read_launch({"name": "s", "env": "a", "variants": list(variants)} | settings)


def names(*variants, **settings):
    return list(group_names(launch_of(*variants, **settings)).values())


def test_a_label_changes_no_id():
    plain, labelled = launch_of({"expectile": 0.6}), launch_of({"expectile": 0.6, "label": "Ours"})
    assert [run.id for run in plain.runs] == [run.id for run in labelled.runs]
    assert (labels_of(plain), labels_of(labelled)) == ({}, {plain.runs[0].id: "Ours"})


def test_one_label_names_a_different_setting_on_each_task():
    tuned = [{"env": env, "expectile": tau, "label": "Tuned"} for env, tau in (("a", 0.6), ("b", 0.8))]
    assert names(*tuned, {}) == ["a Tuned", "b Tuned", "a td3"]


def test_a_label_never_makes_two_settings_or_two_tasks_look_alike():
    assert names({"expectile": [0.6, 0.8], "label": "VI"}) == ["a VI expectile=0.6", "a VI expectile=0.8"]
    assert len(set(names({"label": "VI", "max_episode_steps": [5, None]}))) == 2
    secret = names({"label": "VI", "env_config": [{"token": "first-secret"}, {"token": "other-secret"}]})
    assert len(set(secret)) == 2
    assert "-secret" not in str(secret)


def test_all_seeds_of_a_setting_share_its_label():
    assert names({"seeds": 2}, {"label": "Plain"}) == ["a Plain"] * 2


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ([{"label": "A"}, {"label": "B"}], "two labels, 'A' and 'B'"),
        ([{"label": " "}], "1 to 80 printable"),
        ([{"label": "x" * 81}], "1 to 80 printable"),
        ([{"label": ["A", "B"]}], "should be a valid string"),
        ([{"lable": "A"}], "Did you mean `label`"),
    ],
)
def test_a_bad_label_is_refused(variants, message):
    with pytest.raises(UserError, match=message):
        launch_of(*variants)


def test_a_run_that_keeps_its_revision_keeps_its_label(tmp_path):
    asked = launch_of({"label": "Plain"}, env="Pendulum-v1", revision=2)
    planned = make_plan(SweepFolder(Folder.at(tmp_path), "s"), asked).launch
    assert planned.runs[0].id != asked.runs[0].id
    assert labels_of(planned) == {planned.runs[0].id: "Plain"}


def test_the_plan_shows_labels(tmp_path):
    (tmp_path / "s.yaml").write_text("env: toys:Reach-v0\nvariants: [{label: Plain}]")
    assert "toys:Reach-v0 Plain" in viac("sweep", tmp_path / "s.yaml", "--dry-run", "--storage", tmp_path)
