import json
import tracemalloc
from dataclasses import replace

import pandas as pd
import pytest
from command import viac
from stored import row, snapshot, store_launch, store_progress
from sweeps import User

from viac_ray import Sweep, load_results
from viac_ray.errors import UserError
from viac_ray.redact import redact
from viac_ray.runs import digest
from viac_ray.storage import export
from viac_ray.storage.labels import LABELS
from viac_ray.storage.logs import LogReader, LogWriter
from viac_ray.storage.run_writer import RunWriter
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


@pytest.fixture
def mixed(tmp_path):
    """A baseline for each algorithm and a run with an expectile, whose metrics differ."""
    grid = runs(variants=[{"algorithm": ["td3", "td7"]}, {"expectile": 0.7}])
    sweep = store_launch(tmp_path, grid)
    for index, run in enumerate(grid):
        rows = [row(step) | {"metrics": {"eval/return_mean": index, f"own/{index}": 9}} for step in (0, 10)]
        RunWriter(sweep.run(run)).record(rows, snapshot(10), state="finished", attempt=1)
    return sweep


def test_an_export_in_batches_is_the_table_that_load_results_gives(mixed, tmp_path, monkeypatch):
    export.export_results(mixed, tmp_path / "whole.csv")
    monkeypatch.setattr(export, "BATCH_POINTS", 1)
    for name in ("out.csv", "out.parquet"):
        assert export.export_results(mixed, tmp_path / name).points == 12
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "whole.csv").read_text()
    pd.testing.assert_frame_equal(load_results("s", tmp_path), pd.read_parquet(tmp_path / "out.parquet"))


def test_a_label_column_comes_after_the_settings_only_if_a_run_has_one(mixed, tmp_path):
    assert "label" not in load_results("s", tmp_path)
    launch = mixed.last_launch()
    labels = {digest(launch.runs[2].settings): "Ours"}
    mixed.save_launch(2, replace(launch, options=launch.options | {LABELS: labels}))
    export.export_results(mixed, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(
        table := load_results("s", tmp_path), pd.read_parquet(tmp_path / "out.parquet")
    )
    assert list(table.columns[-5:]) == ["label", "seed", "step", "metric", "value"]
    assert (table.label == "Ours").tolist() == [False] * 8 + [True] * 4


def test_deleting_a_sweep_spares_the_users_files_in_folders_that_it_shares(mixed, tmp_path):
    theirs = ["runs/a/model.pt", "runs/0123456789ab/state/1.pt", "code/train.py", "logs/1.log", "stop/1.json"]
    ours = [
        "code/a.b-0123456789abcdef.py",
        "code/file-0123456789abcdef",
        "launches/00000009.json.0123abcd.tmp",
    ]
    for name in theirs + ours:
        mixed.folder.write(name, b"")
    LogWriter(mixed.run(mixed.runs()[0]).folder, 1).append("Failed.")
    assert Sweep.open("s", storage=tmp_path).delete() == ["code", "logs", "runs", "stop"]
    left = {str(path.relative_to(tmp_path / "s")) for path in tmp_path.rglob("*") if path.is_file()}
    assert left == set(theirs)


def test_a_sweep_with_no_points_exports_its_columns(tmp_path):
    sweep = store_launch(tmp_path, runs())
    for name, read in (("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)):
        export.export_results(sweep, tmp_path / name)
        assert read(tmp_path / name).empty and read(tmp_path / name).columns[-1] == "value"


def test_only_the_named_metrics_are_loaded_and_an_unknown_one_is_refused(mixed, tmp_path):
    assert load_results("s", tmp_path, metrics="own/2").expectile.tolist() == [0.7, 0.7]
    table = load_results("s", tmp_path, metrics=["own/0", "eval/return_mean"])
    assert table.value.tolist() == [0, 9, 0, 9, 1, 1, 2, 2]
    with pytest.raises(UserError, match=r"'return'\. Choose from: eval/return_mean, own/0"):
        load_results("s", tmp_path, metrics=["own/0", "return"])


def test_grouping_by_a_setting_keeps_the_runs_that_lack_it(mixed, tmp_path):
    table = load_results("s", tmp_path)
    returns = table[table.metric == "eval/return_mean"]
    means = returns.groupby(["expectile", "step"]).value.mean().reset_index()
    assert means.fillna(-1).values.tolist() == [[0.7, 0, 2], [0.7, 10, 2], [-1, 0, 0.5], [-1, 10, 0.5]]


def test_memory_follows_the_result_of_loading_and_not_the_size_of_an_export(tmp_path, monkeypatch):
    def peak_of(call):
        tracemalloc.start()
        try:
            return call(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    grid = runs(seeds=60, steps=99)
    sweep = store_launch(tmp_path, grid)
    rows = [row(step) | {"metrics": {f"m{i}": 1.0 for i in range(10)}} for step in range(100)]
    for run in grid:
        RunWriter(sweep.run(run)).record(rows, snapshot(99), state="finished", attempt=1)
    monkeypatch.setattr(export, "BATCH_POINTS", 5000)
    export.export_results(sweep, tmp_path / "out.parquet")  # This imports all that the measured calls need.
    for metrics in ("m0", None):
        table, peak = peak_of(lambda: load_results("s", tmp_path, metrics=metrics))  # noqa: B023
        assert peak < 2 * table.memory_usage().sum()
    _, peak = peak_of(lambda: export.export_results(sweep, tmp_path / "out.parquet"))
    assert peak < table.memory_usage().sum() / 3


def test_no_secret_reaches_an_export_a_policy_file_or_the_status(tmp_path):
    [run] = runs(env_config={"api_key": "hunter2hunter2", "size": 3})
    sweep = store_launch(tmp_path, [run])
    writer = store_progress(sweep, run, [0, 5], state="failed", error="Refused hunter2hunter2")
    export.export_results(sweep, tmp_path / "out.csv")
    shown = [viac("status", "s", "--storage", tmp_path, *more) for more in ([], ["--json"])]
    shown += [(tmp_path / "out.csv").read_text(), str(writer.run.policy_file(run, writer.commit))]
    assert all("***" in text and "hunter2" not in text for text in shown)


def test_an_unknown_kind_of_file_is_refused(tmp_path):
    store_launch(tmp_path, runs())
    assert ".csv or .parquet" in viac("export", "s", "--storage", tmp_path, "--out", "f.xlsx", code=2)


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
