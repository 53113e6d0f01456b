"""No run is trained twice in one storage."""

import shutil
from pathlib import Path

import pytest
import toys

from viac_ray.provenance.versions import current_versions
from viac_ray.storage.run_writer import RunWriter


def points(sweep):
    return sweep.results().drop(columns="metric").to_dict()


def checkpoints(sweep):
    folder = sweep._folder
    commits = [(folder.run(run), folder.run(run).latest()) for run in folder.runs()]
    return [
        [run.read(file) for file in run.files(each) if "list" not in file["name"]]
        for run, commit in commits
        for each in commit.checkpoints
    ]


def test_a_finished_run_is_copied_whole_and_outlives_its_source(lab):
    first = lab.launch("first")
    before, trained = (points(first), checkpoints(first)), len(lab.trained)
    second = lab.launch("second", seeds=3)
    assert len(lab.trained) == trained + 100 and "Taking over 2 runs from the sweep first." in lab.said
    assert list(second.status().taken_from.fillna("")) == ["first", "first", ""]
    first.prune()
    first.delete()
    second = lab.launch("second")
    assert (points(second), checkpoints(second)) == before


def test_a_shorter_run_is_continued(lab, other_lab):
    lab.launch("first", steps=40)
    assert points(lab.launch("second")) == points(other_lab.launch())
    assert sorted(lab.trained) == sorted(other_lab.trained)


def test_a_longer_run_gives_its_curve_as_far_as_was_asked_and_no_later_policy(lab, other_lab):
    first = lab.launch("first", steps=200)
    lab.trained.clear()
    for steps in (45, 100):
        second = lab.launch("second", steps=steps)
        assert points(second) == points(other_lab.launch(steps=steps)) and not checkpoints(second)
        assert list(second.status().step) == [steps] * 2 and set(second.status().state) == {"finished"}
    assert not lab.trained and second.prune() == [] and "with no policy" in "".join(lab.said)
    first.delete()
    lab.launch("second", steps=120)
    assert len(lab.trained) == 2 * 120


def test_a_policy_of_ours_is_not_given_up_for_a_curve(lab):
    lab.launch("second", steps=40)
    lab.launch("first", steps=200)
    assert checkpoints(lab.launch("second"))


def test_a_run_of_ours_is_not_given_up_for_one_that_diverged_sooner(lab, other_lab):
    theirs = other_lab.launch("first", steps=20)._folder
    for run in theirs.runs():
        RunWriter(theirs.run(run)).record(state="diverged", error="not finite")
    lab.launch("second", steps=80)
    shutil.copytree(other_lab.storage / "first", lab.storage / "first")
    assert set(lab.launch("second").status().state) == {"finished"}
    assert set(other_lab.launch("second").status().state) == {"diverged"}


def test_a_pruned_source_never_keeps_a_run_from_going_on(lab):
    lab.launch("first").prune()
    assert set(lab.launch("second").status().taken_from) == {"first"}
    lab.trained.clear()
    assert list(lab.launch("second", steps=120).status().step) == [120] * 2 and len(lab.trained) == 2 * 120


@pytest.mark.filterwarnings("ignore:Some runs of s end early")
def test_a_search_over_a_stored_grid_trains_only_its_fresh_seeds(lab, other_lab):
    grid = {"expectile": [0.55, 0.6, 0.85, 0.9]}
    lab.launch("grid", **grid)
    lab.trained.clear()
    found, alone = (each.launch(search={}, **grid) for each in (lab, other_lab))
    assert points(found) == points(alone) and found.search().equals(alone.search())
    assert len(lab.trained) == 2 * 5 * 100


@pytest.mark.parametrize("difference", [None, "library", "module", "damage"])
def test_only_whole_runs_of_the_same_code_are_taken(lab, tmp_path, monkeypatch, difference):
    monkeypatch.chdir(tmp_path)
    module = Path(f"own_{difference}.py")
    module.write_text(
        Path(toys.__file__).read_text().replace('"toys:', f'"{module.stem}:').replace("-v0", "-v7")
    )
    env = f"{module.stem}:Reach-v7"
    lab.launch(
        "first", env=env, versions=current_versions() | {"mujoco": "1"} if difference == "library" else None
    )
    if difference == "module":
        module.write_text(f"{module.read_text()}\nSCALE = 2\n")
    if difference == "damage":
        for folder in lab.storage.glob("first/runs/*/replay"):
            shutil.rmtree(folder)
    lab.trained.clear()
    assert set(lab.launch("second", env=env).status().state) == {"finished"}
    assert len(lab.trained) == (2 * 100 if difference else 0)
