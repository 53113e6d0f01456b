"""Checking that a storage is fit for a sweep, and that another machine shares it.

A FUSE mount may answer from its own cache, and a stale answer can lose a run. So where one is in use, the
other machine asks the marker's owner to change some files, and must see the changes at once.
"""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from viac_ray.errors import StorageError, UserError
from viac_ray.storage.files import Folder
from viac_ray.storage.stores.disk import filesystem_type

ANSWER_SECONDS = 0.6  # FUSE's caches last a second unless they are set otherwise.
TRIES = 8  # A busy machine may be slow to answer.
_PREFIX, _ON_FUSE = ".preflight-", "-fuse"
_STORAGE_FIX = "Pass as --storage a folder that is mounted at one path everywhere, or s3://BUCKET/PATH."


@contextmanager
def marker_file(storage: Folder, content: bytes = b"") -> Iterator[str]:
    """The name of a new file in the storage. A machine that can read it shares that storage."""
    name = _PREFIX + secrets.token_hex(8) + _ON_FUSE * bool(_fuse_type(storage))
    _check_exclusive_writes(storage, name)
    storage.write(name, content, overwrite=False)
    done = threading.Event()
    answering = threading.Thread(target=_answer, args=(storage, name, done), daemon=True)
    answering.start()
    try:
        yield name
    finally:
        done.set()
        with storage.hurrying(), suppress(StorageError):
            answering.join()
            storage.delete(name)


def storage_problem(storage: Folder, marker: str) -> str | None:
    """What keeps this machine from sharing the storage with the one that holds `marker_file` open."""
    try:
        storage.read(marker)
    except FileNotFoundError:
        return f"It cannot see the files in {storage}. {_STORAGE_FIX}"
    _check_exclusive_writes(storage, _PREFIX + secrets.token_hex(8))
    if not (marker.startswith(_PREFIX) and (marker.endswith(_ON_FUSE) or _fuse_type(storage))):
        return None
    # One prompt answer may be a cache that happened to expire, but two in a row cannot.
    if any(_is_answered(storage, marker) and _is_answered(storage, marker) for _ in range(TRIES)):
        return None
    return (
        f"It sees other machines' changes to {storage} late, as a FUSE mount caches them, which could lose "
        "a run. Mount it without caches (attr_timeout=0,entry_timeout=0,negative_timeout=0), or use NFS or s3://BUCKET/PATH."
    )


def _check_exclusive_writes(storage: Folder, stem: str) -> None:
    """It also shows that files may be deleted, without which a sweep would fill the storage."""
    name, link = f"{stem}.test", f"{stem}.link"
    storage.write(name, b"")
    try:
        if kind := _fuse_type(storage):
            # A link is made by the server. A mount without links decides alone whether a name is free.
            try:
                os.link(Path(str(storage), name), Path(str(storage), link))
            except OSError:
                raise UserError(
                    f"{storage} is on a {kind} mount without hard links, where two machines could both "
                    "create one file and corrupt a run. Use a disk or NFS, or a bucket as s3://BUCKET/PATH."
                ) from None
        with suppress(FileExistsError):
            storage.write(name, b"", overwrite=False)
            raise UserError(
                f"{storage} lets two writers create the same file, so they could corrupt a run. "
                "Use an S3 server that honours If-None-Match, or a shared folder."
            )
    finally:
        storage.delete(name, link)


def _fuse_type(storage: Folder) -> str | None:
    """The type of the FUSE mount that the storage is on. A local disk's is `fuseblk`, and does not count."""
    kind = filesystem_type(Path(str(storage))) if storage.is_local else ""
    return kind if kind.partition(".")[0] == "fuse" else None


def _is_answered(storage: Folder, marker: str) -> bool:
    """Whether a file's new size, a new file, and that file's entry in a listing all show here promptly."""
    question = f"{marker}.{secrets.token_hex(4)}.ask"
    reply, deadline = f"{question}.reply", time.monotonic() + ANSWER_SECONDS
    try:
        with suppress(FileNotFoundError):
            storage.read(reply)  # A mount that remembers absence now does.
        storage.write(question, b"?", flush=False)
        while time.monotonic() < deadline:
            with suppress(FileNotFoundError):
                if storage.read(question) == b"yes" and reply in storage.files() and not storage.read(reply):
                    return True
            time.sleep(0.02)
        return False
    finally:
        storage.delete(question, reply)


def _answer(storage: Folder, marker: str, done: threading.Event) -> None:
    answered: set[str] = set()
    while storage.is_local and not done.wait(0.1):
        with suppress(StorageError):
            for name in set(storage.files()) - answered:
                if name.startswith(marker) and name.endswith(".ask"):
                    answered.add(name)
                    storage.write(name, b"yes", flush=False)
                    storage.write(f"{name}.reply", b"", flush=False)
    with suppress(StorageError):  # An answer may have come after its asker had cleaned up.
        storage.delete(*answered, *(f"{name}.reply" for name in answered))
