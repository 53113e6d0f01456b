"""Which MLflow a sweep publishes to. It stays with one, and follows a database that moved with it."""

from pathlib import Path

from viac_ray.errors import UserError
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.location import sqlite_file, sqlite_uri, tracking_uri, unless_default


def destination(sweep: SweepFolder, given: str | None = None) -> str:
    """The given URI, or else the last launch's, so that a sweep's curves stay in one place."""
    uri = given or remembered_uri(sweep)
    if not given and "***" in (uri or ""):
        raise UserError(f"This sweep publishes to {uri}. Give that, with its secret, as --tracking-uri.")
    return tracking_uri(sweep.storage, uri)


def remembered_uri(sweep: SweepFolder) -> str | None:
    """The last launch's URI, without its secrets. None stands for the default."""
    uri = next((launch.tracking_uri for launch in sweep.launches()), None)
    if uri and (file := sqlite_file(uri)) and (moved := _moved_with(sweep, file)):
        uri = unless_default(sweep.storage, sqlite_uri(moved) + "".join(uri.partition("?")[1:]))
    return uri


def _moved_with(sweep: SweepFolder, file: Path) -> Path | None:
    """Where a database is now, if it was moved or copied with the storage or with the folder around that."""
    if not sweep.storage.is_local:
        return None
    storage = Path(str(sweep.storage))
    if file.exists() and file.resolve().is_relative_to(storage):
        return None
    for here in (storage, storage.parent):
        for there in file.parents:
            if (found := here / file.relative_to(there)).is_file():
                original = there / storage.relative_to(here) / sweep.name
                if not there.exists() or (original / "launches").exists():
                    return found
    return None
