import json
from dataclasses import replace

import pandas as pd
import pytest
from command import viac
from stored import row, store_launch, store_progress
from sweeps import User

from viac_ray.redact import redact
from viac_ray.storage.logs import LogReader, LogWriter
from viac_ray.sweep.spec.grid import expand


def runs(**grid):
    return expand({"env": "=1+1", "steps": 10} | grid)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_export_is_a_long_table_of_exact_values(tmp_path, suffix):
    grid = runs(variants=[{}, {"algorithm": "sac", "expectile": 0.7, "alpha": ["auto", 0.2]}], seeds=[4])
    sweep = store_launch(tmp_path, grid)
    for run in grid[:2]:
        store_progress(sweep, run, [0, 10])
    out = tmp_path / f"new/out.{suffix}"
    assert "2 finished, 1 pending" in viac("export", "s", "--storage", tmp_path, "--out", out)
    table = pd.read_csv(out) if suffix == "csv" else pd.read_parquet(out)
    assert list(table.columns[:5]) == ["run", "env", "algorithm", "operator", "expectile"]
    assert table.iloc[3, -4:].to_dict() == {
        "seed": 4,
        "step": 10,
        "metric": "eval/return_mean",
        "value": 10 / 3,
    }
    assert table.expectile.fillna(0).tolist() == [0, 0, 0.7, 0.7]
    assert set(table.env) == {"'=1+1" if suffix == "csv" else "=1+1"}


def test_older_runs_and_longer_budgets_stay_apart_and_intact(tmp_path):
    old, new = runs(steps=20, gamma=[0.9, 0.5]), runs(gamma=0.5)
    sweep = store_launch(tmp_path, old)
    for run in old:
        store_progress(sweep, run, [0, 10, 20])
    store_launch(tmp_path, new)
    common = ["s", "--storage", tmp_path]
    assert "--all" in viac("export", *common, "--out", tmp_path / "now.csv")
    viac("export", *common, "--out", tmp_path / "all.csv", "--all")
    assert pd.read_csv(tmp_path / "now.csv")[["gamma", "step"]].values.tolist() == [[0.5, 0], [0.5, 10]]
    assert len(pd.read_csv(tmp_path / "all.csv")) == 6
    assert [
        len(json.loads(viac("status", *common, "--json", *more))["runs"]) for more in ([], ["--all"])
    ] == [1, 2]
    assert json.loads(viac("status", *common, "--json"))["runs"][0]["latest_return"] == 10 / 3
    assert viac("status", "--storage", tmp_path).split() == ["s", "1", "run", "1", "finished"]


def test_logs_arrive_whole_across_parts_and_without_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hunter2hunter2")
    folder = store_launch(tmp_path, runs()).folder
    writer, reader, read = LogWriter(folder, 1), LogReader(folder), ""
    lines = [f"{i} {'x' * 100_000}\n" for i in range(7)]
    for i, line in enumerate(lines):
        writer.append(line)
        read += reader.read_new() if i % 3 == 0 else ""
    assert read == "".join(lines)
    writer.append("hunter2hunter2 postgresql://me:p@ss@db/mlflow")
    assert reader.read_new() == "*** postgresql://me:***@db/mlflow"
    assert redact("http://db:5000/x?password=abc&y=1") == "http://db:5000/x?password=***&y=1"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://TOKEN@host/x", "https://***@host/x"),
        ("postgresql://u:pa/ss@host/db", "postgresql://u:***@host/db"),
        ("http://host?a=1&access_token=abc", "http://host?a=1&access_token=***"),
        ("mssql:///?odbc_connect=PWD%3Dabc", "mssql:///?odbc_connect=***"),
        ("http://host:5000/a@b sqlite:////home/a@b/x.db", "http://host:5000/a@b sqlite:////home/a@b/x.db"),
    ],
)
def test_each_form_of_secret_in_a_uri_is_masked(text, shown):
    assert redact(text) == redact(shown) == shown


@pytest.mark.parametrize("kind", ["rows", "commits"])
def test_a_run_with_no_whole_copy_fails_by_name_and_nothing_is_deleted(tmp_path, kind):
    (run,) = runs(env="toys:Reach-v0")
    sweep = store_launch(tmp_path, [run])
    store_progress(sweep, run, [0, 5], state="running").record(state="stopped")
    folder = tmp_path / "s/runs" / run.id
    for path in (folder / kind).iterdir():
        path.write_bytes(path.read_bytes()[:-20])
    stored = {path: path.read_bytes() for path in folder.rglob("*.*")}
    with User(tmp_path) as user:
        output = user.run(
            "resume", "s", "--storage", tmp_path, "--tracking-uri", "http://127.0.0.1:9", code=1
        )
    assert f"{folder}/{kind}" in output and "1 failed" in output
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == stored


def test_a_run_that_diverged_in_an_extension_is_still_finished_at_its_first_budget(tmp_path):
    [run] = runs()
    sweep = store_launch(tmp_path, [run])
    store_progress(sweep, run, [0, 10]).record([row(20)], state="diverged")
    states = [each.state for each in sweep.standings([run, replace(run, steps=50)])]
    assert states == ["finished", "diverged"]
