import shutil
import socket
from collections import Counter
from pathlib import Path

import pytest
from lost_replies import fail_after_call
from mlflow import MlflowClient
from sweeps import wait_until

from viac_ray import Display
from viac_ray.report import publish as publishing
from viac_ray.report import publishing_process
from viac_ray.search.races import DECIDED
from viac_ray.storage.lease import Lease
from viac_ray.tracking.background import BackgroundPublisher
from viac_ray.tracking.experiment.descriptions import DESCRIPTION
from viac_ray.tracking.experiment.experiment import Experiment
from viac_ray.tracking.location import connect, tracking_uri
from viac_ray.tracking.publisher import Publisher


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    connect(f"sqlite:///{(path := tmp_path_factory.mktemp('mlflow') / 'mlflow.db')}")
    return path


class Shown:
    """What MLflow has of a made-up sweep."""

    def __init__(self, sweep):
        self.sweep, self.uri = sweep, tracking_uri(sweep.storage)
        self.client = MlflowClient(self.uri)

    def publish(self, report=False):
        publishing.publish(Experiment(self.sweep, self.uri), report=report)
        return self

    def named(self, kind):
        experiment = Experiment(self.sweep, self.uri)
        runs = list(experiment.search(f"tags.`viac.summary` = '{kind}'"))
        assert all(run.info.status == "FINISHED" and "viac.run_id" not in run.data.tags for run in runs)
        assert len({run.info.run_name for run in runs}) == len(runs)
        return {run.info.run_name: run.info.run_id for run in runs}

    def curve(self, run_id, key):
        return sorted(
            (each.step, round(each.value, 6)) for each in self.client.get_metric_history(run_id, key)
        )

    def description(self):
        return Experiment(self.sweep, self.uri).tags[DESCRIPTION]


@pytest.fixture
def shown(made_up, empty_database):
    Path(str(made_up.sweep.storage)).mkdir()
    shutil.copy(empty_database, str(made_up.sweep.storage))
    return Shown(made_up.sweep)


def test_the_report_is_published_once_and_marked_when_the_sweep_moves_on(made_up, shown):
    made_up.add([[0, 10], [0, 30]]).add([[0, 5]], expectile=0.75)
    [report] = shown.publish(report=None).named("report").values()
    page = Path(shown.client.download_artifacts(report, "report/index.html"))
    assert "Runs counted: 3 of 3" in page.read_text()
    assert shown.publish(report=True).named("report") == {"report": report}
    assert "3 finished; 30 of 30 steps" in shown.description() and report in shown.description()
    assert "Verdict: On walker-walk at step 10" in shown.description()

    made_up.add([[0, 7]], state="stopped", first_seed=2)
    assert shown.publish(report=None).named("report") == {}
    assert shown.named("earlier") == {"(out of date) report": report}
    assert "So far: " in shown.description() and report not in shown.description()


def test_means_grow_in_place_and_are_replaced_when_a_point_changes(made_up, shown):
    made_up.add([[0, 10], [0, 30]], state="stopped").add([[0, 5]], expectile=0.75)
    first, lone = shown.publish().named("seeds"), "td3 expectile=0.75 (mean of 1), walker-walk"
    pair = first["td3 (mean of 2 to step 10), walker-walk"]
    assert shown.curve(pair, "summary/return_mean") == [(0, 0), (10, 20)]
    assert shown.curve(pair, "summary/return_se") == [(0, 0), (10, 10)]
    assert shown.client.get_run(first[lone]).data.params["expectile"] == "0.75"
    assert shown.curve(first[lone], "summary/return_se") == []
    setting = shown.named("setting")["TD3 (mean of 2, unfinished)"]

    made_up.add([[0, 10, 10], [0, 30, 30]])
    assert shown.publish().named("seeds") == {"td3 (mean of 2), walker-walk": pair, lone: first[lone]}
    assert shown.named("setting")["TD3 (mean of 2)"] == setting
    assert shown.curve(setting, "return/walker-walk") == [(0, 0), (10, 20), (20, 20)]

    made_up.add([[0, 50, 80]], first_seed=2)
    settings = shown.publish().named("setting")
    assert len(settings) == 2
    assert shown.curve(settings["TD3 (mean of 3)"], "return/walker-walk") == [(0, 0), (10, 30), (20, 40)]


@pytest.mark.parametrize("killed_at", range(5))
def test_a_kill_at_any_write_leaves_no_wrong_mean_in_the_view(made_up, shown, killed_at):
    made_up.add([[0, 10]])
    shown.publish()
    made_up.add([[0, 30]], first_seed=1)
    experiment = Experiment(made_up.sweep, shown.uri)
    methods = ("delete_run", "create_run", "set_terminated", "log_batch")
    fail_after_call(experiment.client, methods, killed_at, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        publishing.publish(experiment, report=False)
    right = [(0, 0), (10, 20)]
    assert all(shown.curve(id, "return/walker-walk") == right for id in shown.named("setting").values())
    [id] = shown.publish().named("setting").values()
    assert shown.curve(id, "return/walker-walk") == right and not shown.named("incomplete")


def test_a_summary_says_if_it_is_cut_short_or_from_an_earlier_launch(made_up, shown):
    made_up.add([900])
    assert list(shown.publish().named("seeds")) == ["td3 (mean of 1), walker-walk"]
    first, made_up.runs = made_up.runs, {}
    made_up.add([300, [100] * 3], state="failed", steps=200, gamma=0.9)
    [(name, id)] = shown.publish().named("seeds").items()
    assert "(mean of 2 to step 20)" in name and shown.curve(id, "summary/return_mean")[-1] == (20, 200)
    assert "(earlier launch) td3 (mean of 1), walker-walk" in shown.named("earlier")
    made_up.runs = first
    made_up.add([[]], state="stopped", first_seed=1)
    [id] = shown.publish().named("seeds").values()
    assert shown.curve(id, "summary/return_mean")[-1] == (100, 900)


def test_mlflow_follows_a_search_and_never_pools_its_fresh_seeds_with_the_race(lucky_search, shown):
    lucky_search(turns=0)
    (publisher := Publisher(shown.sweep, shown.uri)).publish()
    assert "So far on walker-walk: 3 candidates to race." in shown.description()
    lucky_search(turns=1)
    assert len(publisher.follow_launch()) == 4
    assert list(shown.publish(report=None).named("report")) == []
    assert "1 racing: expectile=0.8 (mean of 2, unfinished), walker-walk" in shown.named("setting")

    lucky_search()
    publisher.publish(publisher.follow_launch() | set(shown.sweep.run_ids()))
    runs = list(publisher.experiment.search("tags.`viac.run_id` != ''"))
    assert Counter((run.data.tags["viac.state"], run.info.status) for run in runs) == {
        ("cut", "KILLED"): 4,
        ("finished", "FINISHED"): 12,
    }
    assert sorted(Counter(run.data.tags["viac.group"] for run in runs).values()) == [2, 2, 2, 5, 5]
    means = shown.publish().named("setting")
    assert [name.partition(" (mean")[0] for name in sorted(means)] == [
        "(fresh) Baseline",
        "(fresh) Winner",
        "1 winner: expectile=0.8",
        "2 cut: expectile=0.7",
        "3 cut: expectile=0.6",
    ]
    _, fresh, raced, cut, _ = (means[name] for name in sorted(means))
    assert shown.curve(fresh, "return/walker-walk on fresh seeds")[-1] == (100, 102)
    assert shown.curve(raced, "return/walker-walk")[-1] == (100, 800.5)
    assert shown.curve(cut, "return/walker-walk")[-1] == (10, 700.5)
    assert len(shown.named("seeds")) == 5
    assert (
        "Verdict on walker-walk: td3 expectile=0.8 won. 5 fresh seeds show a gain over" in shown.description()
    )
    assert "baseline: +50.0," in shown.description()


@pytest.mark.slow
def test_the_publishing_process_learns_of_cuts_while_the_search_runs(lucky_search, shown):
    def states():
        runs = Experiment(shown.sweep, shown.uri).search("tags.`viac.state` != ''")
        return Counter(run.data.tags["viac.state"] for run in runs)

    lucky_search(turns=0)
    with Lease(shown.sweep.lease, "test"):
        publisher = BackgroundPublisher(shown.sweep, shown.uri)
        try:
            wait_until(lambda: states() == {"pending": 6})
            lucky_search(turns=2)
            publisher.notify([DECIDED])
            wait_until(lambda: states()["cut"] == 4 and states().total() == 16)
        finally:
            publisher.finish(hurry=lambda: True, say=print)


def test_tasks_that_differ_in_letters_that_mlflow_refuses_get_a_chart_each(made_up, shown):
    made_up.add([1], env_config={"a": "é/../="}).add([2], env_config={"a": "è/../="})
    [id] = shown.publish().named("setting").values()
    assert sorted(shown.client.get_run(id).data.metrics.values()) == [1, 2]


@pytest.mark.parametrize("listening, problem", [(True, "not done in 3 s"), (False, "MlflowException")])
def test_a_silent_or_absent_mlflow_costs_only_a_message(made_up, monkeypatch, capsys, listening, problem):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
            monkeypatch.setattr(publishing_process, "SECONDS", 3)
        publishing_process.publish_report(
            made_up.add([1]).sweep, f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}", Display().say
        )
    _, message = capsys.readouterr().out.splitlines()
    assert problem in message
    assert "viac sync grid" in message
    assert "hunter2" not in message
