import json
import os
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored import row, snapshot

from viac_ray.errors import UserError
from viac_ray.storage import run_writer
from viac_ray.storage.files import Damaged, Folder
from viac_ray.storage.lease import Superseded
from viac_ray.storage.run_folder import RunFolder
from viac_ray.storage.run_writer import RunWriter

STATES = st.sampled_from(["running", "stopped", "finished"])


@pytest.fixture
def run(tmp_path):
    return RunFolder(Folder.at(tmp_path))


def replay_of(run, checkpoint):
    return np.concatenate(
        [run.arrays(segment)["transitions"][:, 0] for segment in run.segments(checkpoint)]
    ).tolist()


@given(
    strides=st.lists(st.tuples(st.integers(1, 12), st.booleans(), STATES), min_size=1, max_size=8),
    capacity=st.integers(1, 40),
)
def test_any_series_of_commits_keeps_all_rows_two_whole_checkpoints_and_nothing_else(strides, capacity):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_writer, "ROWS_PER_FILE", 4)
        patch.setattr(run_writer, "SEGMENT_STEPS", 5)
        patch.setattr(run_writer, "BLOCK_STEPS", 17)
        patch.setattr(run_writer, "LOOSE_FILES", 1)
        run, step = RunFolder(Folder.at(folder)), 0
        writer = RunWriter(run)
        for stride, new_attempt, state in strides:
            writer = RunWriter(run) if new_attempt else writer
            writer.record(
                [row(each) for each in range(step, step + stride)],
                snapshot(step + stride, capacity),
                state=state,
            )
            step += stride
        commit, rows = run.history()
        assert rows == [row(each) for each in range(step)]
        assert len(commit.checkpoints) == min(len(strides), 2)
        for checkpoint in commit.checkpoints:
            held = list(range(max(checkpoint["step"] - capacity, 0), checkpoint["step"]))
            assert replay_of(run, checkpoint)[-len(held) :] == held
        stored = {
            str(path.relative_to(folder))
            for kind in ("state", "replay")
            for path in Path(folder, kind).iterdir()
        }
        assert stored == {file["name"] for each in commit.checkpoints for file in run.files(each)}


def test_a_checkpoint_writes_only_the_new_transitions(run):
    writer = RunWriter(run)
    writer.record(snapshot=snapshot(50_000))
    writer.record(snapshot=snapshot(50_010))
    now, before = (run.files(checkpoint) for checkpoint in writer.commit.checkpoints)
    assert sum(len(run.read(file)) for file in now if file not in before) < 1000


@pytest.mark.parametrize(("steps", "capacity"), [(3000, 100), (3000, 1000), (3000, 10**6), (2990, 10**6)])
def test_a_finished_run_holds_few_files_and_no_checkpoint_grows_with_the_buffer(
    run, tmp_path, monkeypatch, steps, capacity
):
    """A step here stands for a thousand."""
    monkeypatch.setattr(run_writer, "BLOCK_STEPS", run_writer.BLOCK_STEPS // 1000)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    writer, written = RunWriter(run), Counter()
    for step in [*range(27, steps, 27), steps]:
        now = snapshot(step, capacity)

        def counted(start, stop, now=now):
            written[now.step] += stop - start
            return now.transitions(start, stop)

        state = "finished" if step == steps else "running"
        writer.record([row(step)], replace(now, transitions=counted), state=state)
    assert sum(path.is_file() for path in tmp_path.rglob("*")) <= 25
    assert max(written.values()) <= 250 + 27 and written.total() <= 2 * steps
    for checkpoint in writer.commit.checkpoints:
        assert replay_of(run, checkpoint)[-capacity:] == list(range(steps))[-capacity:]
    assert writer.commit.has_finished(steps)


def test_the_first_committed_row_for_a_step_stands(run):
    RunWriter(run).record([row(0, 1.0), row(5, 1.0)])
    RunWriter(run).record([row(5, 2.0), row(10, 2.0)])
    assert run.history()[1] == [row(0, 1.0), row(5, 1.0), row(10, 2.0)]


@pytest.mark.parametrize("newer_commits", [1, 2, 5])
def test_a_stale_writer_can_neither_commit_nor_delete(run, newer_commits):
    stale = RunWriter(run)
    stale.record([row(0)], snapshot(5), attempt=1)
    newer = RunWriter(run)
    for step in range(1, newer_commits + 1):
        newer.record([row(step)], snapshot(5 + step), attempt=2)
    with pytest.raises(Superseded):
        stale.record([row(99)], snapshot(99))
    assert run.history() == (newer.commit, [row(step) for step in range(newer_commits + 1)])
    assert replay_of(run, newer.commit.checkpoints[0]) == list(range(5 + newer_commits))


@pytest.mark.parametrize("kind", ["commits", "rows"])
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"5", b"6")]
)
def test_a_damaged_record_falls_back_to_the_one_before(run, tmp_path, kind, damage):
    writer = RunWriter(run)
    writer.record([row(0)], snapshot(3))
    writer.record([row(5)], snapshot(7))
    newest = max((tmp_path / kind).iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    commit, rows = run.history()
    assert (commit.step, rows, replay_of(run, commit.checkpoints[0])) == (3, [row(0)], [0, 1, 2])
    RunWriter(run).record([row(5)], snapshot(8))
    assert run.history()[1] == [row(0), row(5)]


def test_one_flipped_bit_in_a_checkpoint_is_noticed(run, tmp_path):
    RunWriter(run).record(snapshot=snapshot(3))
    (path,) = (tmp_path / "state").iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"\x41")
    with pytest.raises(Damaged):
        run.arrays(run.latest().checkpoints[0]["state"])


def test_records_are_plain_json_and_a_newer_format_is_refused(run, tmp_path):
    RunWriter(run).record(attempt=1)
    (path,) = (tmp_path / "commits").iterdir()
    assert json.loads(path.read_text())["record"]["attempt"] == 1
    path.write_text(path.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(UserError, match="newer viac-ray"):
        run.latest()
