"""A random name for one sweep in one storage, by which it knows its own experiment in a shared MLflow."""

import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from viac_ray.storage.files import Folder, numbered
from viac_ray.storage.sweep_folder import SweepFolder


def owner_of(sweep: SweepFolder) -> str:
    """The sweep keeps this name when it is moved, or reached from another host. A copy gets a new one."""
    records, here = sweep.folder / "publishers" / "owner", _place(sweep.folder)
    while True:
        number = max(records.numbers(), default=0)
        _, known = next(records.newest_records(), (0, None))
        if known and (known["folder"], known["inode"]) == (here["folder"], here["inode"]):
            return known["owner"]
        owner = known["owner"] if known and _has_moved(sweep.folder, known, here) else secrets.token_hex(8)
        with suppress(FileExistsError):  # Another process has just decided, so its record is read.
            records.write_record(numbered(number + 1), here | {"owner": owner}, overwrite=False)
            return owner


def _place(folder: Folder) -> dict[str, Any]:
    # A folder on a network disk has the same inode on every host, and a copy has another even at one path.
    inode = Path(str(folder)).stat().st_ino if folder.is_local else None
    return {"host": socket.gethostname(), "folder": str(folder), "inode": inode}


def _has_moved(folder: Folder, known: dict[str, Any], here: dict[str, Any]) -> bool:
    """Only the host that saw the old folder can tell that it is gone."""
    if known["host"] == here["host"]:
        return not folder.is_copy_of(known["folder"])
    return folder.is_local and known["inode"] == here["inode"]
