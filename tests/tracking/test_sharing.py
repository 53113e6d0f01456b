"""Two people's sweeps of one name, with the same runs, in one MLflow."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from stored import store_launch, store_progress
from sweeps import in_mlflow

from viac_ray.report.publish import publish
from viac_ray.sweep.spec.grid import expand
from viac_ray.tracking.publisher import Publisher

RUNS = expand({"env": "toy", "seeds": 2, "steps": 10, "eval_every": 10})


@pytest.fixture
def uri(tmp_path, empty_database):
    return f"sqlite:///{shutil.copy(empty_database, tmp_path)}"


def trained(storage):
    sweep = store_launch(storage, RUNS)
    for run in RUNS:
        store_progress(sweep, run, [0, 10])
    return sweep


def publish_all(sweep, uri):
    publisher = Publisher(sweep, uri, restore=True)
    publisher.publish()
    publish(publisher.experiment, report=False)
    assert not publisher.problems
    return publisher.experiment_id


def everything_in(uri, experiment):
    runs = MlflowClient(uri).search_runs([experiment], run_view_type=ViewType.ALL)
    return {run.info.run_id: (run.info.lifecycle_stage, run.data.to_dictionary()) for run in runs}


def as_release_0_2_left_it(uri, *statements):
    """That release marked no owner, and made no summary of a setting."""
    with closing(sqlite3.connect(uri.removeprefix("sqlite:///"))) as database, database:
        database.execute("DELETE FROM experiment_tags")
        database.execute(
            "DELETE FROM tags WHERE run_uuid IN (SELECT run_uuid FROM tags WHERE value = 'setting')"
        )
        database.execute("DELETE FROM tags WHERE key IN ('viac.owner', 'viac.launch')")
        database.execute("UPDATE tags SET value = 'old' WHERE key = 'viac.summary_content'")
        for statement in statements:
            database.execute(statement)


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize("released", [False, True])
def test_the_second_sweep_of_a_name_leaves_the_firsts_experiment_as_it_is(tmp_path, uri, released, deleted):
    ada, bob = trained(tmp_path / "ada"), trained(tmp_path / "bob")
    hers = publish_all(ada, uri)
    if released:
        as_release_0_2_left_it(uri)
    if deleted:
        MlflowClient(uri).delete_experiment(hers)
    before = everything_in(uri, hers)
    his = publish_all(bob, uri)
    assert everything_in(uri, hers) == before
    assert publish_all(ada, uri) == hers != his == publish_all(bob, uri)
    assert in_mlflow(uri, MlflowClient(uri).get_experiment(his).name)[1] == in_mlflow(uri)[1]
    summaries = MlflowClient(uri).search_runs([hers], "tags.`viac.summary` = 'seeds'")
    assert len(summaries) == 1


def test_in_an_experiment_that_two_shared_under_release_0_2_each_touches_only_their_own(tmp_path, uri):
    ada, bob = trained(tmp_path / "ada"), trained(tmp_path / "bob")
    shared, his = publish_all(ada, uri), publish_all(bob, uri)
    his_runs = set(everything_in(uri, his))
    move = f"UPDATE runs SET experiment_id = {shared}"
    as_release_0_2_left_it(uri, move, f"DELETE FROM experiments WHERE experiment_id = {his}")

    def of_bob():
        return {id: run for id, run in everything_in(uri, shared).items() if id in his_runs}

    before = of_bob()
    assert publish_all(ada, uri) == shared != publish_all(bob, uri)
    assert of_bob() == before
    assert len(MlflowClient(uri).search_runs([shared], "tags.`viac.launch` = 'last'")) == 2


@pytest.mark.parametrize("in_use", [False, True])
def test_an_experiment_made_by_hand_is_used_only_if_it_is_empty(tmp_path, uri, in_use):
    client = MlflowClient(uri)
    made = client.create_experiment("s", (tmp_path / "artifacts").as_uri())
    if in_use:
        client.create_run(made)
    assert (publish_all(trained(tmp_path / "ada"), uri) != made) == in_use
