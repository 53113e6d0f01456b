"""Deleting a sweep from its storage."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Lease
from viac_ray.storage.sweep_folder import SweepFolder

# A sweep may be named after a folder that holds the user's own files, so only names that we write are
# deleted, in this order. Each is a pattern, which leads to a folder's layout, or to None for a file.
Layout = Mapping[str, Any]
_ID = "[0-9a-f]{12}"
_RECORDS: Layout = {r"\d{8}\.json|clock": None}
_LOGS: Layout = {r"\d{8}-\d{6}\.log": None}
# The commits go first: a run with none counts as never started, whatever else is left of it.
_RUN: Layout = {"commits": _RECORDS, "state|replay|rows": {r"\d{4,}-\d{8}-.+": None}, "logs": _LOGS}
_SWEEP: Layout = {
    "runs": {_ID: _RUN},
    "code": {r"[\w.]+-[0-9a-f]{16}\.py|file-[0-9a-f]{16}": None},
    "logs": _LOGS,
    "publishers": {f"owner|{_ID}": _RECORDS, rf"{_ID}\.json": None},
    "stop": _RECORDS,
    "decisions": {r"\d+": _RECORDS},
    "launches": _RECORDS,  # Until these go the sweep exists, so an interrupted deletion can be repeated.
}


def delete_sweep(
    sweep: SweepFolder, *, confirm: Callable[[], object], say: Callable[[str], None]
) -> list[str]:
    """Deletes all that a sweep has stored, unless it is running. Returns the names of what else is there.

    `confirm` is called before anything is deleted, and may raise to keep the sweep.
    """
    with Lease(sweep.lease, f"The sweep {sweep.name}", say=say):
        confirm()
        _delete(sweep.folder, _SWEEP)
    _delete(sweep.folder, {"lease": _RECORDS})
    return sorted([*sweep.folder.files(), *sweep.folder.folders()])


def _delete(folder: Folder, layout: Layout) -> None:
    for pattern, inner in layout.items():
        if inner is None:  # A write that was cut short leaves its file under a longer name.
            ours = re.compile(rf"({pattern})(\.[0-9a-f]{{8}}\.tmp)?")
            folder.delete(*filter(ours.fullmatch, folder.files()))
            continue
        for name in filter(re.compile(pattern).fullmatch, folder.folders()):
            if folder.is_local and (path := Path(str(folder), name)).is_symlink():
                path.unlink()  # What a link leads to may be shared with another sweep.
            else:
                _delete(folder / name, inner)
    if folder.is_local:
        with suppress(OSError):  # It holds something else.
            Path(str(folder)).rmdir()
