"""Deleting a sweep from its storage."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Lease
from viac_ray.storage.sweep_folder import SweepFolder

# A sweep may be named after a folder that holds the user's own files, so only these are deleted. The
# launches go last: until then the sweep exists, and a deletion that was cut short can be repeated.
OURS = ("runs", "code", "logs", "stop", "publishers", "launches")


def delete_sweep(
    sweep: SweepFolder, *, confirm: Callable[[], object], say: Callable[[str], None]
) -> list[str]:
    """Deletes all that a sweep has stored, unless it is running. Returns the names of what else is there.

    `confirm` is called before anything is deleted, and may raise to keep the sweep.
    """
    with Lease(sweep.lease, f"The sweep {sweep.name}", say=say):
        confirm()
        for name in OURS:
            _delete_all(sweep.folder / name)
    _delete_all(sweep.lease)
    left = sorted([*sweep.folder.files(), *sweep.folder.folders()])
    _remove_if_empty(sweep.folder)
    return left


def _delete_all(folder: Folder) -> None:
    if folder.is_local and (path := Path(str(folder))).is_symlink():
        return path.unlink()  # What a link leads to may be shared with another sweep.
    # A run with no commit counts as never started, whatever else is left of it.
    for name in sorted(folder.folders(), key=lambda name: name != "commits"):
        _delete_all(folder / name)
    folder.delete(*folder.files())
    _remove_if_empty(folder)


def _remove_if_empty(folder: Folder) -> None:
    if folder.is_local:
        with suppress(OSError):
            Path(str(folder)).rmdir()
