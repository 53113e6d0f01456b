"""Power cuts on a real ext4 filesystem. Mounting its image needs root.

A copy of a mounted image holds only what the kernel has sent to the disk, and so is what a cut would leave.
"""

import itertools
import os
import subprocess
from contextlib import contextmanager

import pytest
from command import viac
from mlflow import MlflowClient
from stored import row, snapshot, store_launch, store_progress
from sweeps import in_mlflow

from viac_ray.storage.files import Damaged, Folder
from viac_ray.storage.lease import Lease
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.sweep.spec.grid import expand
from viac_ray.tracking.publisher import Publisher

[RUN] = expand({"env": "toy", "steps": 50})
CODE = b"SCALE = 2\n"
FSYNC = os.fsync


@contextmanager
def mounted(image):
    folder = image.with_suffix("")
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-o", "loop,commit=600", image, folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Disk:
    def __init__(self, image, folder):
        self.image, self.folder, self.ticks = image, folder, itertools.count()

    def commit_journal(self):
        """As any program's flush does, this sends out all renames and deletes, but no other file's data."""
        with (self.folder / f"other-{next(self.ticks)}").open("w") as other:
            FSYNC(other.fileno())

    def after_a_cut(self):
        copy = self.image.with_name("cut.img")
        copy.unlink(missing_ok=True)
        subprocess.run(["cp", "--sparse=always", self.image, copy], check=True)
        return mounted(copy)


@pytest.fixture
def disk(tmp_path):
    image = tmp_path / "disk.img"
    options = "lazy_itable_init=0,lazy_journal_init=0"
    subprocess.run(["mkfs.ext4", "-q", "-b", "4096", "-E", options, image, "32M"], check=True)
    with mounted(image) as folder:
        yield Disk(image, folder)


def loss_in(storage, promised):
    """What the storage lacks of what the writes that had returned promised, if anything."""
    sweep = SweepFolder(Folder.at(storage), "s")
    try:
        if promised["launch"] and (sweep.last_launch().runs, sweep.folder.read("code/a.py")) != ([RUN], CODE):
            return "the launch"
        run = sweep.run(RUN)
        commit, rows = run.history()
        for file in (file for checkpoint in commit.checkpoints for file in run.files(checkpoint)):
            run.read(file)
    except (Damaged, OSError, ValueError, IndexError) as error:
        return repr(error)
    if commit.step < promised["step"] or rows != [row(step) for step in range(10, commit.step + 1, 10)]:
        return f"the steps after {commit.step}"
    return (
        "the finish"
        if promised["step"] == RUN.steps and sweep.standings([RUN])[0].state != "finished"
        else None
    )


def losses_over_a_runs_life(disk, monkeypatch, busy):
    """Cuts after every put, rename, delete and flush. Returns the phase and the loss of each cut."""
    storage, promised, cuts = disk.folder / "viac_runs", {"phase": "launch", "launch": False, "step": 0}, []

    def cut():
        if busy:
            disk.commit_journal()
        with disk.after_a_cut() as folder:
            cuts.append((promised["phase"], loss_in(folder / "viac_runs", promised)))

    def then_cut(action):
        def call(*args, **kwargs):
            action(*args, **kwargs)
            cut()

        return call

    store = type(Folder.at(storage)._store())
    for owner, name in ((store, "put"), (store, "rename"), (store, "delete"), (os, "fsync")):
        monkeypatch.setattr(owner, name, then_cut(getattr(owner, name)))
    monkeypatch.setattr(Lease, "_renew", lambda _: None)  # A heartbeat's thread would cut during a cut.

    (Folder.at(storage) / "s/code").write("a.py", CODE)
    writer = RunWriter(store_launch(storage, [RUN]).run(RUN))
    promised["launch"] = True
    for step, state in zip(
        range(10, 51, 10), ["running", "running", "stopped", "running", "finished"], strict=True
    ):
        promised["phase"] = state
        if writer.commit.state != "running":
            writer.record(state="running", attempt=1)
        writer.record([row(step)], snapshot(step, capacity=15), state=state)
        promised["step"] = step
        cut()
    os.sync()  # The run finished long ago.
    promised["phase"] = "prune"
    assert "Pruned 1 run" in viac("prune", "s", "--yes", "--storage", storage)
    return cuts


@pytest.mark.parametrize("busy", [False, True], ids=["quiet disk", "others flush"])
def test_no_cut_loses_a_commit_that_was_made(disk, monkeypatch, busy):
    cuts = losses_over_a_runs_life(disk, monkeypatch, busy)
    assert {phase for phase, _ in cuts} == {"launch", "running", "stopped", "finished", "prune"}
    assert [each for each in cuts if each[1]] == []


def test_without_flushes_the_same_cuts_lose_a_run_in_every_phase(disk, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    cuts = losses_over_a_runs_life(disk, monkeypatch, busy=True)
    assert {phase for phase, loss in cuts if loss} == {"running", "stopped", "finished", "prune"}


def test_mlflow_claims_no_row_or_policy_that_a_cut_took(disk):
    sweep = store_launch(disk.folder, [RUN])
    store_progress(sweep, RUN, [0, 50])
    Publisher(sweep, uri := f"sqlite:///{disk.folder}/mlflow.db").publish()
    # A cut undoes SQLite's last transaction, so one more must follow the claim for it to be tested.
    MlflowClient(uri).set_experiment_tag("0", "later", "write")
    with disk.after_a_cut() as folder:
        stored = SweepFolder.existing("s", folder).run(RUN).history()[1]
        [policy] = folder.rglob("policy.safetensors")
        runs, points = in_mlflow(f"sqlite:///{folder}/mlflow.db")
        assert runs[RUN.id].data.tags["viac.policy_step"] == "50"
        assert [point[2] for point in points] == [each["step"] for each in stored] == [0, 50]
        [uploaded] = disk.folder.rglob("policy.safetensors")
        assert policy.read_bytes() == uploaded.read_bytes() != b""
