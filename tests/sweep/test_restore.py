"""Whichever file of a checkpoint is damaged, a run goes on exactly, or not at all."""

import pytest
from packs import assert_same_state, make_pack
from stored import resumed, store_launch

from viac_ray.errors import UserError
from viac_ray.storage.run_writer import RunWriter
from viac_ray.sweep.trial.checkpointing import Repack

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


def test_a_checkpoint_without_its_replay_is_never_trained_on(sweep):
    writer = RunWriter(sweep.run(sweep.last_launch().runs[0]))
    writer.record(checkpoints=[writer.commit.checkpoints[0] | {"replay": None}])
    with pytest.raises(UserError, match="no replay from step 20"):
        resumed(sweep, new_pack())
