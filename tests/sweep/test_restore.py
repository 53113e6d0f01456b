"""Whichever file of a checkpoint is damaged, a run goes on exactly, or not at all."""

import threading
from types import SimpleNamespace

import pytest
from packs import assert_same_state, make_pack
from stored import resumed, store_launch

from viac_ray.agents.replay import Replay
from viac_ray.errors import UserError
from viac_ray.storage import run_writer
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Lease
from viac_ray.storage.run_folder import RunFolder
from viac_ray.storage.run_writer import RunWriter
from viac_ray.sweep.trial.assignment import Assignment, Job
from viac_ray.sweep.trial.checkpointing import Checkpointer, Repack

STEPS = (30, 45, 60)  # The buffer has wrapped by the last.


def new_pack():
    return make_pack({"seed": 0}, {"seed": 1}, buffer_size=40)


@pytest.fixture
def sweep(tmp_path):
    pack = new_pack()
    sweep = store_launch(tmp_path, pack.runs)
    writers = [RunWriter(sweep.run(run)) for run in pack.runs]
    for step in STEPS:
        pack.advance(step)
        for index, (writer, rows) in enumerate(zip(writers, pack.take_rows(), strict=True)):
            writer.record(rows, pack.snapshot(index), state="stopped", attempt=1)
    return sweep


@pytest.mark.parametrize("lost", [False, True], ids=["truncated", "deleted"])
@pytest.mark.parametrize("which", range(5), ids=["state", "list", "segment 0", "segment 1", "segment 2"])
def test_a_damaged_file_is_never_trained_on(sweep, which, lost):
    run = sweep.last_launch().runs[1]
    folder = sweep.run(run)
    newest, older = folder.latest().checkpoints
    file = folder.files(newest)[which]
    if lost:
        folder.folder.delete(file["name"])
    else:
        folder.folder.write(file["name"], folder.read(file)[:-7])

    with pytest.raises(Repack):
        resumed(sweep, new_pack())
    if file in folder.files(older):
        assert folder.latest().state == "failed"
        assert file["name"] in folder.latest().error
    else:
        again, undisturbed = (make_pack({"seed": 1}, buffer_size=40) for _ in range(2))
        assert resumed(sweep, again).step == STEPS[-2]
        for each in (again, undisturbed):
            each.advance(80)
        assert_same_state(again.snapshot(0), undisturbed.snapshot(0))


def test_gathered_replay_is_read_in_parallel_and_any_order_restores_it_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(run_writer, "BLOCK_STEPS", 25)
    monkeypatch.setattr(run_writer, "SEGMENT_STEPS", 10)
    pack = make_pack({"seed": 0}, buffer_size=40)
    sweep = store_launch(tmp_path, pack.runs)
    writer = RunWriter(sweep.run(pack.runs[0]))
    for step in (20, 30, 45, 58):
        pack.advance(step)
        writer.record(pack.take_rows()[0], pack.snapshot(0), state="running", attempt=1)
    read, write, newest_loaded = RunFolder.arrays, Replay.write, threading.Event()

    def oldest_last(folder, file):
        assert file.get("start") != 10 or newest_loaded.wait(10)
        return read(folder, file)

    def written(replay, run, start, transitions):
        write(replay, run, start, transitions)
        if start + len(transitions) == 58:
            newest_loaded.set()

    assert writer.run.segments(writer.commit.checkpoints[0])[0]["start"] == 10
    monkeypatch.setattr(RunFolder, "arrays", oldest_last)
    monkeypatch.setattr(Replay, "write", written)
    again = resumed(sweep, make_pack({"seed": 0}, buffer_size=40))
    assert again.engine.replay.rows.equal(pack.engine.replay.rows)


def test_a_checkpoint_without_its_replay_is_never_trained_on(sweep):
    writer = RunWriter(sweep.run(sweep.last_launch().runs[0]))
    writer.record(checkpoints=[writer.commit.checkpoints[0] | {"replay": None}])
    with pytest.raises(UserError, match="no replay from step 20"):
        resumed(sweep, new_pack())


def test_an_idle_poll_is_one_read(sweep, monkeypatch):
    pack, asked = new_pack(), []
    with Lease(sweep.lease, "test", expiry=3600) as number:
        sweep.listen_for_stop(number)
        trial = Checkpointer(Assignment(Job(sweep.storage, sweep.name, number, 60), pack.runs, {}, b""))
        trial.begin(pack)
        access = Folder._access
        monkeypatch.setattr(
            Folder, "_access", lambda folder, verb: asked.append(verb) or access(folder, verb)
        )
        result = {"runs": {str(index): {"state": "running"} for index in range(2)}}
        trial.on_train_result(algorithm=SimpleNamespace(pack=pack, new_rows=[[], []]), result=result)
        assert asked == ["read"]
