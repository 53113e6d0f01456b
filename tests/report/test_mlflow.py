import socket
from pathlib import Path

import pytest

from viac_ray import Display
from viac_ray.report import publishing_process
from viac_ray.report.publish import publish
from viac_ray.tracking.location import connect, tracking_uri
from viac_ray.tracking.publisher import Publisher


def test_summaries_follow_the_sweep_and_are_never_repeated(made_up, capsys):
    made_up.add([[0, 10], [0, 30]]).add([[0, 5]], expectile=0.75)
    sweep, uri = made_up.sweep, tracking_uri(made_up.sweep.storage)
    experiment, client = Publisher(sweep, uri).experiment_id, connect(uri)

    def summaries():
        runs = client.search_runs([experiment])
        assert all(run.info.status == "FINISHED" and "viac.run_id" not in run.data.tags for run in runs)
        assert sorted(run.data.tags["viac.summary"] for run in runs) == ["report", "seeds", "seeds"]
        return {run.info.run_name: run.info.run_id for run in runs}

    def curve(run_id, key):
        return sorted((point.step, round(point.value, 6)) for point in client.get_metric_history(run_id, key))

    publishing_process.publish_report(sweep, uri, print)
    assert "viac:" not in capsys.readouterr().err
    first, lone = summaries(), "mean of 1: walker-walk td3 expectile=0.75"
    pair = first["mean of 2: walker-walk td3"]
    assert curve(pair, "summary/return_mean") == [(0, 0), (10, 20)]
    assert curve(pair, "summary/return_se") == [(0, 0), (10, 10)]
    assert client.get_run(first[lone]).data.params["expectile"] == "0.75"
    assert curve(first[lone], "summary/return_se") == []
    page = Path(client.download_artifacts(first["report"], "report/index.html"))
    assert "Runs counted: 3 of 3" in page.read_text()

    publish(sweep, uri)
    assert summaries() == first

    made_up.add([[0, 10, 10], [0, 30, 30], [0, 50, 80]])
    publish(sweep, uri)
    second = summaries()
    assert curve(second["mean of 3: walker-walk td3"], "summary/return_mean") == [(0, 0), (10, 30), (20, 40)]
    assert second[lone] == first[lone]
    assert second["report"] != first["report"]

    client.delete_tag(second[lone], "viac.summary_content")  # As if the process had been killed half way.
    publish(sweep, uri)
    assert summaries()[lone] != second[lone]


def test_a_summary_says_if_it_is_cut_short_or_from_an_earlier_launch(made_up):
    sweep, uri = made_up.add([900]).sweep, tracking_uri(made_up.sweep.storage)
    experiment, client = Publisher(sweep, uri).experiment_id, connect(uri)

    def published():
        publish(sweep, uri)
        runs = client.search_runs([experiment], "tags.`viac.summary` != 'report'")
        return {run.info.run_name: run.data.metrics["summary/return_mean"] for run in runs}

    assert published() == {"mean of 1: walker-walk td3": 900}
    first, made_up.runs = made_up.runs, {}
    made_up.add([300, [100] * 3], state="failed", steps=200, revision=2)
    assert published() == {
        "(earlier launch) mean of 1: walker-walk td3": 900,
        "mean of 2 to step 20: walker-walk td3": 200,
    }
    made_up.runs = first
    made_up.add([[]], state="stopped", first_seed=1)
    assert published()["mean of 1: walker-walk td3"] == 900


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
