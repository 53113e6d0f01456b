"""The order of flushes, which needs no root. tests/cluster/test_power_cut.py cuts a real filesystem."""

import errno
import os
from pathlib import Path

import pytest
from stored import row, snapshot

from viac_ray.errors import StorageError
from viac_ray.storage.files import Folder
from viac_ray.storage.logs import LogWriter
from viac_ray.storage.run_folder import RunFolder
from viac_ray.storage.run_writer import RunWriter


@pytest.fixture
def flushes(tmp_path, monkeypatch):
    """The inode of each flush, and the files that existed at the time."""
    seen = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: seen.append((os.fstat(fd).st_ino, set(tmp_path.rglob("*.*"))))
    )
    return seen


def test_files_are_flushed_before_their_record_appears_and_the_record_before_any_delete(tmp_path, flushes):
    folder = tmp_path / "sweep/runs/id"
    writer = RunWriter(RunFolder(Folder.at(folder)))
    for step in range(1, 5):
        before = set(tmp_path.rglob("*.*"))
        flushes.clear()
        writer.record([row(step)], snapshot(step))
        new = set(tmp_path.rglob("*.*")) - before
        [record] = [path for path in new if path.parent.name == "commits"]
        early = {inode for inode, files in flushes if record not in files}
        late = {inode for inode, files in flushes if record in files and before <= files}
        needed = {folder, *new, *(path.parent for path in new - {record})}
        assert len(new) == 5 and {path.stat().st_ino for path in needed} <= early
        above = [record.parent] if before else record.parents
        assert {path.stat().st_ino for path in above} <= late
    assert not all(map(Path.exists, before))


def test_a_log_is_not_flushed_and_a_refused_write_leaves_nothing(tmp_path, flushes):
    folder = Folder.at(tmp_path)
    LogWriter(folder, 1).append("line")
    assert not flushes
    folder.write("file", b"first", overwrite=False)
    with pytest.raises(FileExistsError):
        folder.write("file", b"second", overwrite=False)
    assert (folder.files(), folder.read("file")) == (["file"], b"first")


def test_a_failed_flush_commits_nothing(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    writer = RunWriter(RunFolder(Folder.at(tmp_path)))
    writer.record([row(1)], snapshot(1))
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StorageError, match="Input/output error"):
        writer.record([row(2)], snapshot(2))
    assert writer.run.latest().step == 1
