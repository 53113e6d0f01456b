import shutil
import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest
from command import viac
from lost_replies import fail_after_call
from mlflow import MlflowClient
from stored import store_launch, store_progress
from sweeps import in_mlflow

from viac_ray.errors import UserError
from viac_ray.report import publishing_process
from viac_ray.storage.files import Folder
from viac_ray.storage.labels import LABELS
from viac_ray.storage.logs import LogWriter
from viac_ray.storage.sweep_folder import Launch
from viac_ray.sweep.spec.grid import expand, grid_of
from viac_ray.tracking import location
from viac_ray.tracking.background import BackgroundPublisher
from viac_ray.tracking.experiment.descriptions import DESCRIPTION
from viac_ray.tracking.experiment.experiment import Deleted
from viac_ray.tracking.experiment.names import Names
from viac_ray.tracking.publisher import Publisher

RUNS = expand({"env": "toy", "expectile": 0.7, "hidden_size": 8, "seeds": 2, "steps": 1500})


@pytest.fixture
def uri(tmp_path, empty_database, monkeypatch):
    monkeypatch.setattr(publishing_process, "publish_report", lambda *_: None)
    return f"sqlite:///{shutil.copy(empty_database, tmp_path)}"


@pytest.fixture
def sweep(tmp_path):
    sweep = store_launch(tmp_path, RUNS)
    store_progress(sweep, RUNS[0], range(1501), versions=[{"mujoco": "4.2.0", "from_step": 0}])
    store_progress(sweep, RUNS[1], range(10), state="running")
    return sweep


def expected_points(last_of_second=9):
    steps = {RUNS[0].id: 1500, RUNS[1].id: last_of_second}
    return sorted(
        (id, "eval/return_mean", step, step / 3) for id, last in steps.items() for step in range(last + 1)
    )


def test_each_run_is_one_named_mlflow_run_with_params_tags_curves_and_policy(sweep, uri):
    Publisher(sweep, uri).publish()
    runs, points = in_mlflow(uri)
    finished, lost = (runs[run.id] for run in RUNS)
    assert points == expected_points()
    assert (finished.info.run_name, finished.info.status, lost.info.status) == (
        "expectile=0.7 seed=0, toy td3",
        "FINISHED",
        "KILLED",
    )
    assert finished.data.params.items() >= {"expectile": "0.7", "seed": "0", "gamma": "0.99"}.items()
    assert (
        finished.data.tags["viac.group"]
        == lost.data.tags["viac.group"]
        == "toy td3 expectile=0.7 hidden_size=8"
    )
    assert finished.data.tags["viac.version.mujoco"] == "4.2.0"
    assert finished.info.end_time == finished.info.start_time  # The made-up rows are older than the run.
    listed = [
        [file.path for file in MlflowClient(uri).list_artifacts(run.info.run_id, "policy")]
        for run in (finished, lost)
    ]
    assert listed == [["policy/policy.safetensors"], []]


@pytest.mark.parametrize("lost_reply", range(9))
def test_a_reply_lost_at_any_point_leaves_no_duplicate_and_no_gap(sweep, uri, lost_reply):
    publisher = Publisher(sweep, uri)
    methods = ("create_run", "log_batch", "log_artifact", "set_terminated")
    fail_after_call(publisher.client, methods, lost_reply, TimeoutError)
    publisher.publish()
    [problem] = publisher.problems.values()
    assert "TimeoutError" in problem
    store_progress(sweep, RUNS[1], range(10, 20), state="stopped")
    publisher.publish([run.id for run in RUNS])
    runs, points = in_mlflow(uri)
    assert points == expected_points(19) and not publisher.problems
    assert [(runs[run.id].info.status, runs[run.id].data.params["seed"]) for run in RUNS] == [
        ("FINISHED", "0"),
        ("KILLED", "1"),
    ]


def test_what_was_deleted_in_mlflow_is_reported_and_sync_restores_it(sweep, uri, tmp_path):
    publisher = Publisher(sweep, uri)
    publisher.publish()
    client, sync = publisher.client, ["sync", "s", "--storage", tmp_path]
    client.delete_run(in_mlflow(uri)[0][RUNS[1].id].info.run_id)
    store_progress(sweep, RUNS[1], range(10, 20), state="stopped")
    publisher = Publisher(sweep, uri)
    publisher.publish()
    assert publisher.problems == {
        RUNS[1].id: f"run {RUNS[1].id} was deleted in MLflow; `viac sync s` restores it"
    }
    assert "Restored toy td3" in viac(*sync)
    client.delete_experiment(publisher.experiment_id)
    with pytest.raises(Deleted, match="viac sync s"):
        Publisher(sweep, uri)
    assert "Restored the experiment s" in viac(*sync)
    assert in_mlflow(uri)[1] == expected_points(19)


def test_one_runs_trouble_does_not_hold_back_the_report(sweep, uri, tmp_path, monkeypatch):
    reported = []
    monkeypatch.setattr(publishing_process, "publish_report", lambda *_: reported.append(True))
    shutil.rmtree(tmp_path / f"s/runs/{RUNS[1].id}/rows")
    with pytest.raises(UserError, match="Published all else"):
        publishing_process.catch_up(sweep, uri, print)
    assert reported


def test_sync_publishes_to_another_server_and_status_shows_the_lag(sweep, uri, tmp_path, empty_database):
    common = ["s", "--storage", tmp_path]
    assert "MLflow is behind on 2 runs. `viac sync s`" in viac("status", *common)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refusal = viac(
            "sync", *common, "--tracking-uri", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}", code=2
        )
    assert "Nothing is lost" in refusal and "secret" not in refusal
    other = f"sqlite:///{shutil.copy(empty_database, tmp_path / 'other.db')}"
    for each in (other, uri):
        assert "MLflow is behind on 2 runs" in viac("status", *common)
        viac("sync", *common, "--tracking-uri", each)
        assert in_mlflow(each)[1] == expected_points()
    assert "MLflow" not in viac("status", *common)


def test_sync_goes_where_the_sweep_was_launched_to(sweep, tmp_path, uri, empty_database):
    other = f"sqlite:///{shutil.copy(empty_database, tmp_path / 'other.db')}"
    sweep.save_launch(2, replace(sweep.last_launch(), tracking_uri=other))
    viac("sync", "s", "--storage", tmp_path)
    assert in_mlflow(other)[1] == expected_points()
    assert "MLflow" not in viac("status", "s", "--storage", tmp_path)
    sweep.save_launch(3, replace(sweep.last_launch(), tracking_uri="http://me:***@server"))
    for command in ("sync", "resume"):
        assert "with its secret" in viac(command, "s", "--storage", tmp_path, code=2)


def test_a_run_trained_again_from_scratch_is_not_spliced_onto_its_old_curve(sweep, uri):
    Publisher(sweep, uri).publish()
    shutil.rmtree(str(sweep.run(RUNS[1]).folder))
    store_progress(sweep, RUNS[1], [0, 20], state="stopped")
    publisher = Publisher(sweep, uri)
    publisher.publish()
    found = publisher.client.search_runs([publisher.experiment_id], f"tags.`viac.run_id` = '{RUNS[1].id}'")
    history = publisher.client.get_metric_history
    lengths = {
        run.data.tags["viac.group"]: len(history(run.info.run_id, "eval/return_mean")) for run in found
    }
    assert lengths == {RUNS[1].group: 2, f"(superseded) {RUNS[1].group}": 10}
    assert sorted(run.info.run_name.startswith("(superseded) ") for run in found) == [False, True]


def test_a_refused_upload_holds_back_no_curve_and_no_other_policy(tmp_path, uri):
    sweep = store_launch(tmp_path, RUNS)
    for run in RUNS:
        store_progress(sweep, run, [0, 1500])
    publisher, calls = Publisher(sweep, uri), iter([False, True, True])
    upload = publisher.client.log_artifact

    def refusing_once(*arguments):
        assert len(in_mlflow(uri)[1]) == 4
        if not next(calls):
            raise PermissionError("the store is read-only")
        upload(*arguments)

    def policies():
        return [run.data.tags.get("viac.policy_step") for _, run in sorted(in_mlflow(uri)[0].items())]

    publisher.client.log_artifact = refusing_once
    publisher.publish()
    assert "read-only" in publisher.problems[RUNS[0].id] and set(policies()) == {None, "1500"}
    publisher.publish(list(publisher.problems))
    assert policies() == ["1500", "1500"] and not publisher.problems


def test_a_waiting_run_is_there_until_it_starts_or_is_no_longer_asked_for(tmp_path, uri):
    sweep = store_launch(tmp_path, RUNS)
    publisher = Publisher(sweep, uri)
    publisher.publish(unstarted=1)
    assert len(in_mlflow(uri)[0]) == len(publisher.backlog) == 1
    publisher.publish([])
    waiting = in_mlflow(uri)[0][RUNS[0].id].info
    assert (waiting.run_name, waiting.status) == ("expectile=0.7 seed=0 (waiting), toy td3", "SCHEDULED")
    store_progress(store_launch(tmp_path, RUNS[:1]), RUNS[0], [0, 1500])
    Publisher(sweep, uri).publish()
    [only] = in_mlflow(uri)[0].values()
    assert (only.info.run_id, only.info.run_name) == (waiting.run_id, "expectile=0.7 seed=0, toy td3")


def test_a_traceback_goes_when_its_run_recovers_and_the_users_own_words_stay(sweep, uri):
    def published():
        Publisher(sweep, uri).publish()
        return in_mlflow(uri)[0][RUNS[1].id]

    client, id = MlflowClient(uri), published().info.run_id
    client.set_tag(id, DESCRIPTION, "Mine.")
    client.set_tag(id, "mlflow.runName", "my run")
    store_progress(sweep, RUNS[1], [10], state="failed", error="OSError: no")
    LogWriter(sweep.run(RUNS[1]).folder, 1).append(
        "line\n" * 9000 + "in fetch http://me:hunter2@host\nOSError: no"
    )
    note = published().data.tags[DESCRIPTION]
    assert "    in fetch http://me:***@host\n    OSError: no\n" in note and note.endswith("\n\nMine.")
    store_progress(sweep, RUNS[1], [1500], error=None)
    assert (published().data.tags[DESCRIPTION], published().info.run_name) == ("Mine.", "my run")


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ({"env": ["a", "b"]}, ["a td3 seed=0", "b td3 seed=0"]),
        ({"algorithm": ["td3", "sac"]}, ["td3 seed=0, toy", "sac seed=0, toy"]),
        ({"gamma": [0.9, 0.8]}, ["gamma=0.9 seed=0, toy td3", "gamma=0.8 seed=0, toy td3"]),
        (
            {"variants": [{"label": "VI a"}, {"label": "VI b", "gamma": 0.9}]},
            ["VI a seed=0, toy", "VI b seed=0, toy"],
        ),
    ],
)
def test_a_name_starts_with_what_varies(given, names):
    runs, labels, _ = grid_of({"env": "toy"} | given)
    named = Names(Launch(runs, {LABELS: labels}), runs)
    assert [named.of_run(run, "finished") for run in runs] == names
    assert named.of_run(runs[0], "cut") == f"(cut) {names[0]}"


def test_databricks_is_refused(sweep, tmp_path):
    for uri in ("databricks", "databricks://profile"):
        assert "Databricks is not supported" in viac(
            "sync", "s", "--storage", tmp_path, "--tracking-uri", uri, code=2
        )


def test_a_server_that_never_answers_blocks_neither_training_nor_stopping(sweep):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        publisher = BackgroundPublisher(sweep, f"http://127.0.0.1:{silent.getsockname()[1]}")
        with silent.accept()[0]:
            publisher.notify([RUNS[0].id] * 100_000)
            publisher.finish(hurry=lambda: True, say=print)
    assert publisher._process.returncode == -9


def test_the_default_database_is_never_on_a_network_disk(tmp_path, monkeypatch):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=str(tmp_path / "nfs"), fstype="nfs4"),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert location.tracking_uri(Folder.at(tmp_path / "disk")) == f"sqlite:///{tmp_path}/disk/mlflow.db"
    for storage in (tmp_path / "nfs/runs", "s3://bucket/runs"):
        assert location.tracking_uri(Folder.at(storage)).startswith(f"sqlite:///{tmp_path}/state/viac-ray/")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "nfs/home"))
    assert location.tracking_uri(Folder.at(tmp_path / "nfs/runs")).startswith("sqlite:////var/tmp/")
