"""Publishing to a real server that asks for a password, keeps artifacts in S3 and is busy."""

import os
import random
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from urllib.parse import quote

import alembic.command
import alembic.config
import pytest
import requests
from command import viac
from mlflow import MlflowClient
from protected_mlflow import protected_mlflow
from stored import store_launch, store_progress
from sweeps import free_port, in_mlflow, wait_until

from viac_ray.report import publishing_process
from viac_ray.storage.lease import Lease
from viac_ray.sweep.spec.grid import expand
from viac_ray.tracking import client as patient
from viac_ray.tracking.background import BackgroundPublisher
from viac_ray.tracking.experiment.descriptions import DESCRIPTION
from viac_ray.tracking.lag import read_progress
from viac_ray.tracking.location import sqlite_uri, tracking_uri

RUNS = expand({"env": "toy", "seeds": 2, "steps": 1500, "eval_every": 10})
POINTS = sorted((run.id, "eval/return_mean", step, step / 3) for run in RUNS for step in range(1501))


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr(publishing_process, "publish_report", lambda *_: None)


@pytest.fixture(scope="module")
def server(tmp_path_factory, s3):
    flags = ["--artifacts-destination=s3://sweeps/through-mlflow"]
    with protected_mlflow(tmp_path_factory.mktemp("mlflow"), flags=flags, variables=s3.variables) as server:
        yield server


@pytest.fixture
def signed_in(server, monkeypatch):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)


def sync(storage, name, uri, code=0):
    sweep = store_launch(storage, RUNS, name)
    for run in RUNS:
        store_progress(sweep, run, range(1501))
    return viac("sync", name, "--storage", storage, "--tracking-uri", uri, code=code)


def policies(s3, prefix):
    found = s3.client.list_objects_v2(Bucket="sweeps", Prefix=prefix).get("Contents", [])
    return sum(each["Key"].endswith("/policy/policy.safetensors") for each in found)


def test_a_password_in_the_address_works_and_is_never_shown(tmp_path, server, s3):
    assert "MLFLOW_TRACKING_PASSWORD" in sync(tmp_path, "s", server.uri, code=2)
    password = quote(server.variables["MLFLOW_TRACKING_PASSWORD"], safe="")
    said = sync(tmp_path, "s", uri := server.uri.replace("//", f"//admin:{password}@"))
    assert password not in said and f"Curves: {server.uri}/#/experiments/" in said
    assert in_mlflow(uri)[1] == POINTS
    assert policies(s3, f"through-mlflow/{MlflowClient(uri).get_experiment_by_name('s').experiment_id}/") == 2


def test_artifacts_may_go_straight_to_s3_and_a_refusal_there_costs_no_curve(tmp_path, server, s3, signed_in):
    MlflowClient(server.uri).create_experiment("direct", "s3://sweeps/direct")
    sync(tmp_path, "direct", server.uri)
    assert policies(s3, "direct/") == 2
    MlflowClient(server.uri).create_experiment("refused", "s3://sweeps/refused")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", "nobody")
        patch.setattr("boto3.DEFAULT_SESSION", None)
        patch.setenv(
            "MLFLOW_S3_ENDPOINT_URL", s3.variables["AWS_ENDPOINT_URL"]
        )  # MLflow caches a client by this.
        assert "Published all else" in sync(tmp_path, "refused", server.uri, code=2)
    runs, points = in_mlflow(server.uri, "refused")
    assert points == POINTS and {run.info.status for run in runs.values()} == {"FINISHED"}


def test_a_user_who_may_not_write_to_an_experiment_of_that_name_gets_another(
    tmp_path, server, signed_in, monkeypatch
):
    MlflowClient(server.uri).create_experiment("taken")
    user = {"username": "bob", "password": "a-password-of-his-own"}
    admin = tuple(server.variables.values())
    requests.post(f"{server.uri}/api/2.0/mlflow/users/create", json=user, auth=admin).raise_for_status()
    for name, value in zip(server.variables, user.values(), strict=True):
        monkeypatch.setenv(name, value)
    sync(tmp_path, "taken", server.uri)
    [his] = MlflowClient(server.uri).search_experiments(filter_string="name LIKE 'taken (%'")
    assert in_mlflow(server.uri, his.name)[1] == POINTS


@contextmanager
def busy(uri):
    """A proxy that answers 429 to a quarter of the requests, and 503 to a quarter after passing them on."""
    chance = random.Random(0)

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            turn, body = chance.randrange(4), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = (429, 503, None, None)[turn], b"busy"
            if turn:
                headers = {key: value for key, value in self.headers.items() if key != "Host"}
                reply = requests.request(self.command, uri + self.path, headers=headers, data=body)
                status, content = (status, content) if status else (reply.status_code, reply.content)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def test_429_and_503_are_waited_out_and_nothing_is_made_twice(tmp_path, server, signed_in, monkeypatch):
    monkeypatch.setattr(patient, "FIRST_PAUSE_SECONDS", 0.001)
    with busy(server.uri) as uri:
        assert "has all of 2 runs" in sync(tmp_path, "busy", uri)
    runs, points = in_mlflow(server.uri, "busy")
    assert points == POINTS and {run.data.tags["viac.policy_step"] for run in runs.values()} == {"1500"}


def test_the_default_database_is_upgraded_with_mlflow_and_the_old_one_is_kept(tmp_path):
    sync(tmp_path / "new", "s", sqlite_uri(tmp_path / "new/mlflow.db"))
    storage = shutil.copytree(tmp_path / "new", tmp_path / "old")
    config = alembic.config.Config()
    config.set_main_option("script_location", str(files("mlflow.store.db_migrations")))
    config.set_main_option("sqlalchemy.url", uri := sqlite_uri(storage / "mlflow.db"))
    alembic.command.downgrade(config, "-1")
    viac("sync", "s", "--storage", storage)
    ids = [
        {run.info.run_id for run in in_mlflow(each)[0].values()}
        for each in (uri, uri.replace("/old/", "/new/"))
    ]
    assert ids[0] == ids[1] and in_mlflow(uri)[1] == POINTS
    assert len(list(storage.glob("mlflow.db.schema-*"))) == 1

    with closing(sqlite3.connect(storage / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'future'")
    assert "made by a newer MLflow" in viac("sync", "s", "--storage", storage, code=2)


def test_means_follow_a_running_sweep_whichever_process_is_killed(tmp_path, monkeypatch):
    sweep, said = store_launch(tmp_path, RUNS), []
    uri = tracking_uri(sweep.storage)

    def shown():
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name("s")
        means = client.search_runs([experiment.experiment_id], "tags.`viac.summary` = 'setting'")
        statuses = {run.info.status for run in in_mlflow(uri)[0].values()}
        return [run.data.metrics["return/toy"] for run in means], statuses, experiment.tags.get(DESCRIPTION)

    def train_to(step):
        for run in RUNS:
            store_progress(sweep, run, range(0, step + 1, 10), state="running", launch=number)
        publisher.notify(run.id for run in RUNS)
        wait_until(lambda: read_progress(sweep, uri).rows and shown()[:2] == ([step / 3], {"RUNNING"}))

    def kill():
        publisher._process.kill()
        publisher._process.wait()

    with Lease(sweep.lease, "the launch") as number:
        publisher = BackgroundPublisher(sweep, uri, say=said.append)
        try:
            train_to(30)
            assert "viewStateShareKey" in said[0]
            kill()
            train_to(60)
            wait_until(lambda: "2 running; 120 of 3,000 steps. It was running then" in shown()[2])
        finally:
            kill()
    monkeypatch.setattr(os, "execve", lambda *_: None)
    assert "up to date" in viac("ui", "s", "--storage", tmp_path, "--port", free_port())
    assert shown()[1] == {"KILLED"} and "2 stopped; 120 of 3,000 steps. It is not running" in shown()[2]
