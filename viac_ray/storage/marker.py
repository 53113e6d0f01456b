"""Checking that a storage is fit for a sweep, and that another machine shares it."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from viac_ray.errors import UserError
from viac_ray.storage.files import Folder

_STORAGE_FIX = "Pass as --storage a folder that is mounted at one path everywhere, or s3://BUCKET/PATH."


@contextmanager
def marker_file(storage: Folder, content: bytes = b"") -> Iterator[str]:
    """The name of a new file in the storage. A machine that can read it shares that storage."""
    name = f".preflight-{secrets.token_hex(8)}"
    storage.write(name, content, overwrite=False)
    try:
        try:
            storage.write(name, content, overwrite=False)
        except FileExistsError:
            pass
        else:
            raise UserError(
                f"{storage} lets two writers create the same file, so they could corrupt a run. "
                "Use an S3 server that honours If-None-Match, or a shared folder."
            )
        yield name
    finally:
        storage.delete(name)


def storage_problem(storage: Folder, marker: str) -> str | None:
    try:
        storage.read(marker)
    except FileNotFoundError:
        return f"It cannot see the files in {storage}. {_STORAGE_FIX}"
    with marker_file(storage):
        return None
