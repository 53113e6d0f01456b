"""Storage that is moved or copied works in its new place, and never writes to its old one."""

import json
import os
import shutil
import socket
from dataclasses import replace

import pytest
from command import viac
from mlflow.artifacts import download_artifacts
from safetensors import safe_open
from stored import store_launch, store_progress
from sweeps import free_port, in_mlflow

from viac_ray.report import publishing_process
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Held, Lease, live_holder
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.sweep.spec.grid import expand
from viac_ray.tracking import location
from viac_ray.tracking.experiment.owner import owner_of

[RUN] = expand({"env": "toy", "steps": 10})
AWKWARD = "a%20b ?c#1 é日本 'q\" [x]{y}&key=%"


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr(publishing_process, "publish_report", lambda *_: None)


@pytest.fixture
def published(empty_database):
    def publish(storage, database=None):
        uri = database and location.sqlite_uri(database)
        store_progress(store_launch(storage, [RUN], tracking_uri=uri), RUN, [0, 10])
        shutil.copy(empty_database, database or storage)
        viac("sync", "s", "--storage", storage)
        return storage

    return publish


def extend(storage):
    sweep = SweepFolder.existing("s", storage)
    sweep.save_launch(2, replace(sweep.last_launch(), runs=[replace(RUN, steps=20)]))
    store_progress(sweep, RUN, [20])
    return viac("sync", "s", "--storage", storage)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def policy_and_steps(database, name="s"):
    """The step of the policy that MLflow serves, and those of the curve."""
    uri = location.sqlite_uri(database)
    runs, points = in_mlflow(uri, name)
    policy = download_artifacts(f"{runs[RUN.id].info.artifact_uri}/policy/policy.safetensors")
    assert runs[RUN.id].info.artifact_uri.startswith(location.artifact_folder(database).as_uri())
    return json.loads(safe_open(policy, "numpy").metadata()["step"]), [point[2] for point in points]


def test_a_sweep_and_a_new_database_work_under_any_name(tmp_path):
    storage = tmp_path / AWKWARD
    store_progress(store_launch(storage, [RUN], AWKWARD), RUN, [0, 10])
    viac("sync", AWKWARD, "--storage", storage)
    assert policy_and_steps(storage / "mlflow.db", AWKWARD) == (10, [0, 10])
    assert list(tmp_path.iterdir()) == [storage]
    assert "control character" in viac("status", "--storage", tmp_path / "a\tb", code=2)


@pytest.mark.parametrize(
    ("database", "copy_file"),
    [(None, shutil.copy2), (None, os.link), ("runs/own.db", shutil.copy2), ("mlflow.db", shutil.copy2)],
)
def test_a_copy_and_a_move_publish_to_their_own_database(tmp_path, published, database, copy_file):
    original, copy, moved = tmp_path / "old %41", tmp_path / AWKWARD, tmp_path / "moved"
    published(original / "runs", database and original / database)
    database, before = database or "runs/mlflow.db", contents(original)
    shutil.copytree(original, copy, copy_function=copy_file)
    extend(copy / "runs")
    assert policy_and_steps(copy / database) == (20, [0, 10, 20])
    assert "MLflow" not in viac("status", "s", "--storage", copy / "runs")
    assert contents(original) == before

    original.rename(moved)
    viac("sync", "s", "--storage", moved / "runs")
    assert policy_and_steps(moved / database) == (10, [0, 10])
    assert not original.exists()


def test_ui_finds_moved_artifacts_and_sync_replaces_those_left_behind(tmp_path, published, monkeypatch):
    moved = published(tmp_path / "old").rename(tmp_path / "new")
    monkeypatch.setattr(os, "execve", lambda *_: None)
    viac("ui", "--storage", moved, "--port", free_port())
    assert policy_and_steps(moved / "mlflow.db") == (10, [0, 10])
    shutil.copytree(moved, tmp_path / "bare", ignore=shutil.ignore_patterns("*-artifacts"))
    viac("sync", "s", "--storage", tmp_path / "bare")
    assert policy_and_steps(tmp_path / "bare/mlflow.db") == (10, [0, 10])


@pytest.mark.parametrize("on_another_host", [False, True])
def test_a_copy_gets_its_own_experiment_in_a_shared_mlflow(tmp_path, published, monkeypatch, on_another_host):
    (shared := tmp_path / "shared").mkdir()
    original = published(tmp_path / "project/runs", database := shared / "mlflow.db")
    copy = shutil.copytree(original, tmp_path / "project/copy")
    if on_another_host:  # There, the copy has the original's path, and the original cannot be seen.
        monkeypatch.setattr(socket, "gethostname", lambda: "another")
        original.rename(tmp_path / "out of sight")
        copy = copy.rename(original)
    extend(copy)
    assert policy_and_steps(database) == (10, [0, 10])
    own = f"s ({owner_of(SweepFolder.existing('s', copy))[:7]})"
    assert policy_and_steps(database, own) == (20, [0, 10, 20])


@pytest.mark.parametrize("way", ["link", "rename", "another disk", "another host"])
def test_the_same_storage_keeps_its_experiment_however_it_is_reached(tmp_path, published, monkeypatch, way):
    (shared := tmp_path / "shared").mkdir()
    original, reached = published(tmp_path / "project/runs", shared / "mlflow.db"), tmp_path / "project/new"
    if way == "link":
        reached.symlink_to(original)
    elif way == "another disk":
        shutil.copytree(original, reached)
        shutil.rmtree(original)
    else:
        original.rename(reached)
    if way == "another host":
        monkeypatch.setattr(socket, "gethostname", lambda: "another")
    extend(reached)
    assert policy_and_steps(shared / "mlflow.db") == (20, [0, 10, 20])


def test_a_copy_of_a_running_sweep_is_not_running(tmp_path):
    sweep = store_launch(tmp_path / "original", [RUN])
    with Lease(sweep.lease, "it"):
        copy = SweepFolder.existing("s", shutil.copytree(tmp_path / "original", tmp_path / "copy"))
        assert "not running" in viac("stop", "s", "--storage", tmp_path / "copy")
        with Lease(copy.lease, "it") as number:
            assert (number, live_holder(sweep.lease).number) == (3, 2)
        with pytest.raises(Held), Lease(sweep.lease, "it"):
            pass


def test_a_torn_database_is_named_with_its_remedy(tmp_path):
    store_launch(tmp_path, [RUN])
    (tmp_path / "mlflow.db").write_bytes(b"torn" * 1000)
    assert "mlflow.db is damaged" in viac("sync", "s", "--storage", tmp_path, code=2)


def test_a_given_sqlite_uri_keeps_its_options(tmp_path, monkeypatch):
    (folder := tmp_path / "a?b").mkdir()
    monkeypatch.chdir(folder)
    uri = location.tracking_uri(Folder.at(folder), "sqlite:///x.db?timeout=9")
    assert (uri, location.sqlite_file(uri)) == (f"sqlite:///{tmp_path}/a%3Fb/x.db?timeout=9", folder / "x.db")


def test_launching_the_file_again_stays_with_its_mlflow(tmp_path):
    (tmp_path / "s.yaml").write_text("env: toys:Reach-v0")
    store_launch(tmp_path, [RUN], tracking_uri="http://127.0.0.1:9")
    launch = ["sweep", tmp_path / "s.yaml", "--storage", tmp_path, "--dry-run"]
    assert "http://127.0.0.1:9" in viac(*launch)
    assert "http://127.0.0.1:9" not in viac(*launch, "--tracking-uri", f"sqlite:///{tmp_path}/mlflow.db")


@pytest.mark.parametrize(
    "arguments",
    ["status --storage a --storage b", "sweep f --address=a x=1 --address b", "ui --port 1 --port 2"],
)
def test_an_option_with_one_value_cannot_be_given_twice(arguments):
    assert "is given 2 times" in viac(*arguments.split(), code=2)
