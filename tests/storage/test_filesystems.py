"""What network and foreign filesystems do, imitated at the system call."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from viac_ray.errors import StorageError
from viac_ray.storage.files import Folder


@pytest.mark.parametrize("number", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_without_hard_links_one_of_many_writers_still_creates_a_file(tmp_path, monkeypatch, number):
    def no_link(*args):
        raise OSError(number, os.strerror(number))

    def create(writer):
        with suppress(FileExistsError):
            folder.write("file", bytes([writer]), overwrite=False)
            return writer

    monkeypatch.setattr(os, "link", no_link)
    folder = Folder.at(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        [winner] = filter(None, pool.map(create, range(1, 9)))
    assert (folder.files(), folder.read("file")) == (["file"], bytes([winner]))


def test_a_link_whose_reply_was_lost_is_our_own(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", lambda *paths, link=os.link: [link(*paths), link(*paths)])
    Folder.at(tmp_path).write("file", b"ours", overwrite=False)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"ours"]


def test_a_stale_handle_is_tried_again_and_a_full_disk_is_not(tmp_path, monkeypatch):
    def failing(path, mode, open=Path.open):
        if errors and (number := errors.pop()):
            raise OSError(number, os.strerror(number))
        return open(path, mode)

    folder, errors = Folder.at(tmp_path), [errno.ESTALE, None, errno.ETIMEDOUT]
    monkeypatch.setattr(Path, "open", failing)
    folder.write("file", b"whole")
    assert (folder.read("file"), errors) == (b"whole", [])
    errors.append(errno.ENOSPC)
    with pytest.raises(StorageError, match="No space left"):
        folder.write("file", b"other")
