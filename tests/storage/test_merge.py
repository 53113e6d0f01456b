"""Two sites share out a grid, and one brings in the other's runs."""

import shutil
from dataclasses import replace

import pytest
from command import viac
from stored import row, snapshot, store_launch, store_progress

from viac_ray import Sweep
from viac_ray.errors import UserError
from viac_ray.storage import run_writer
from viac_ray.storage.lease import Held, Lease
from viac_ray.storage.run_writer import RunWriter
from viac_ray.sweep.spec.grid import expand

RUNS = expand({"env": "toy", "steps": 30, "seeds": 4})


def merge(tmp_path, **options):
    return Sweep.open("s", storage=tmp_path / "here").merge(tmp_path / "there", **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def whole(sweep, run):
    folder = sweep.run(run)
    commit, rows = folder.history()
    stored = [
        (each["step"], folder.read(each["state"]), *map(folder.read, folder.segments(each)))
        for each in commit.checkpoints
    ]
    return commit.state, commit.origin, rows, stored


def test_each_run_ends_as_its_further_copy_and_a_second_merge_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(run_writer, "SEGMENT_STEPS", 4)
    here = store_launch(tmp_path / "here", RUNS[:2])
    store_launch(tmp_path / "there", RUNS[3:])
    there = store_launch(tmp_path / "there", RUNS[:3])
    for sweep, reached in ((here, [30, 10]), (there, [20, 30, 20, 30])):
        for run, last in zip(RUNS, reached, strict=False):
            for step in range(10, last + 1, 10):
                state = "finished" if step == 30 else "stopped"
                writer = RunWriter(sweep.run(run))
                writer.record([row(step, len(reached))], snapshot(step, 15), state=state, attempt=1)
    expected = [whole(here, RUNS[0]), *(whole(there, run) for run in RUNS[1:])]
    source = contents(tmp_path / "there")

    assert "Copied 3 runs, and kept 1" in viac(
        "merge", tmp_path / "there", "s", "--storage", tmp_path / "here"
    )
    merged = contents(tmp_path / "here/s/runs")
    assert merge(tmp_path).copied == []
    assert (contents(tmp_path / "there"), contents(tmp_path / "here/s/runs")) == (source, merged)
    shutil.rmtree(tmp_path / "there")
    assert [whole(here, run) for run in RUNS] == expected
    assert (here.runs(), {run.id for run in here.all_runs()}) == (RUNS[:3], {run.id for run in RUNS})
    store_progress(here, RUNS[2], [30])
    assert [each["step"] for each in here.run(RUNS[2]).history()[1]] == [10, 20, 30]


def test_a_pruned_copy_does_not_replace_one_that_can_be_extended(tmp_path):
    here, there = (store_launch(tmp_path / site, RUNS[:2]) for site in ("here", "there"))
    for sweep, run in ((here, RUNS[0]), (there, RUNS[0]), (there, RUNS[1])):
        store_progress(sweep, run, [30])
    Sweep.open("s", storage=tmp_path / "there").prune()
    assert merge(tmp_path).kept == RUNS[:1]
    assert [bool(here.run(run).latest().checkpoints[0]["replay"]) for run in RUNS[:2]] == [True, False]


@pytest.mark.parametrize("forked", [False, True])
def test_a_copy_that_went_on_apart_is_another_training(tmp_path, forked):
    here = store_launch(tmp_path / "here", RUNS)
    writer = store_progress(here, RUNS[0], [10], state="stopped")
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    if forked:
        writer.record([row(20, -1.0)], snapshot(20))
    store_progress(store_launch(tmp_path / "there", RUNS), RUNS[0], [20, 30])
    merge(tmp_path)
    commit, rows = here.run(RUNS[0]).history()
    assert (rows, commit.origin != writer.commit.origin) == ([row(10), row(20), row(30)], forked)


def test_a_damaged_copy_replaces_nothing_and_holds_back_no_other(tmp_path):
    here, there = (store_launch(tmp_path / site, RUNS) for site in ("here", "there"))
    store_progress(here, RUNS[0], [10], state="stopped")
    before = whole(here, RUNS[0])
    store_progress(there, RUNS[1], [30])
    [checkpoint] = store_progress(there, RUNS[0], [30]).commit.checkpoints
    there.run(RUNS[0]).folder.write(checkpoint["state"]["name"], b"torn")
    with pytest.raises(UserError, match=r"Copied 1 run, but left 1 out:\n.* is damaged"):
        merge(tmp_path)
    assert (whole(here, RUNS[0]), whole(here, RUNS[1])) == (before, whole(there, RUNS[1]))


@pytest.mark.parametrize("differing", ["module", "data"])
@pytest.mark.parametrize("other_task", ["mine:A", "mine:B"])
def test_runs_of_other_code_are_refused(tmp_path, differing, other_task):
    for seed, (site, task) in enumerate({"here": "mine:A", "there": other_task}.items()):
        run = replace(RUNS[seed], settings=RUNS[0].settings | {"env": task})
        hashes = {"module": "same", "data": "same", differing: site}
        sweep = store_launch(tmp_path / site, [run])
        sweep.save_launch(1, replace(sweep.last_launch(), code={f"1/{task}": {"module": hashes["module"]}}))
        (sweep.folder / "code").write(f"module-{site}.py", b"")
        store_progress(sweep, run, [30], files={"data": hashes["data"]})
    with pytest.raises(UserError, match=f"Your code differs .*: {differing}\\."):
        merge(tmp_path)
    assert len(Sweep.open("s", storage=tmp_path / "here").status(all_runs=True)) == 1
    assert merge(tmp_path, same_code=True).copied == [run]
    assert (tmp_path / "here/s/code/module-there.py").exists()


def test_a_running_absent_or_identical_source_is_refused(tmp_path):
    here = store_launch(tmp_path / "here", RUNS)
    with pytest.raises(UserError, match="no sweep 's'"):
        merge(tmp_path)
    with pytest.raises(UserError, match="own storage"):
        Sweep.open("s", storage=tmp_path / "here").merge(tmp_path / "here")
    there = store_launch(tmp_path / "there", RUNS)
    with Lease(there.lease, "it"), pytest.raises(UserError, match="is being run"):
        merge(tmp_path)
    with Lease(here.lease, "it"), pytest.raises(Held):
        merge(tmp_path)


def test_a_sweep_of_storage_format_1_merges_into_an_empty_storage(tmp_path, request):
    shutil.copytree(request.path.with_name("format_1"), tmp_path / "there")
    released = Sweep.open("s", storage=tmp_path / "there")
    merged = Sweep({"name": "s", "env": "cartpole-balance", "steps": 10}, storage=tmp_path).merge(
        released.storage
    )
    assert len(merged.copied) == 3
    assert Sweep.open("s", storage=tmp_path).status().equals(released.status())
