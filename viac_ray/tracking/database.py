"""An MLflow that is a SQLite file, with its artifacts in a folder beside it, wherever the two are moved."""

import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from alembic.script import ScriptDirectory
from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.file_utils import local_file_uri_to_path

from viac_ray.errors import UserError
from viac_ray.storage.stores.disk import flush_to_disk
from viac_ray.tracking.location import artifact_folder, sqlite_uri

_BUSY_SECONDS = 20
# MLflow keeps an absolute URI in each of these columns, and has no call that changes one.
_ARTIFACT_COLUMNS = {"experiments": "artifact_location", "runs": "artifact_uri"}
# These tags say that a policy or a report is in place. Without them, the next pass uploads it again.
_FORGET_UPLOADS = """
    DELETE FROM tags WHERE key = 'viac.policy_step' OR key = 'viac.summary_content'
        AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'viac.summary' AND value = 'report')
"""
# A sweep that was copied with this database has a new owner. It finds its experiment again by its runs.
_FORGET_OWNERS = "DELETE FROM experiment_tags WHERE key IN ('viac.owner', 'mlflow.viac.current_to_launch')"


class DatabaseClient(MlflowClient):
    """A client whose uploads go where this database says, and are on the disk before any tag claims them."""

    def log_artifact(self, run_id: str, local_path: str | Path, artifact_path: str | None = None) -> None:
        """Uploads one file."""
        with self._artifacts(run_id) as artifacts:
            artifacts.log_artifact(os.fspath(local_path), artifact_path)

    def log_artifacts(self, run_id: str, local_dir: str, artifact_path: str | None = None) -> None:
        """Uploads all that a folder holds."""
        with self._artifacts(run_id) as artifacts:
            artifacts.log_artifacts(local_dir, artifact_path)

    @contextmanager
    def _artifacts(self, run_id: str) -> Iterator[Any]:
        # MLflow's own methods cache this URI by the run's id, which a copy shares with its original.
        uri = self.get_run(run_id).info.artifact_uri or ""
        yield get_artifact_repository(uri)
        if uri.startswith(("file:", "/")):
            folder = Path(local_file_uri_to_path(uri))
            flush_to_disk([*folder.rglob("*"), folder, *folder.parents])


def prepare_database(file: Path) -> None:
    """Creates the database, or fits one that we made to its present place and to the installed MLflow."""
    if not file.exists():
        return _create(file)
    try:
        for old in _former_artifact_folders(file):
            _relocate(file, old)
        if _outdated_schema(file):
            _upgrade(file)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        raise UserError(
            f"{file} is damaged, as a copy taken during a write can be. "
            "Move it aside, and `viac sync NAME` will rebuild it from storage."
        ) from None


def _create(file: Path) -> None:
    # It is made aside, because a kill during MLflow's migrations, or two at once, would leave it broken.
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=file.parent) as aside:
        new = Path(aside, file.name)
        SqlAlchemyStore(sqlite_uri(new), artifact_folder(file).as_uri()).engine.dispose()
        with suppress(FileExistsError):
            os.link(new, file)


@cache
def _schemas() -> list[str]:
    """The versions that the installed MLflow knows, newest first."""
    migrations = ScriptDirectory(str(files("mlflow.store.db_migrations")))
    return [each.revision for each in migrations.walk_revisions()]


def _query(file: Path, table: str, columns: str, condition: str = "1") -> list[str]:
    """One column's values. There are none if MLflow has yet to make the table."""
    with closing(sqlite3.connect(file, _BUSY_SECONDS)) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
            return []
        return [value for (value,) in database.execute(f"SELECT {columns} FROM {table} WHERE {condition}")]


def _outdated_schema(file: Path) -> str | None:
    """The database's version, if it is old and we made it. Any other may still serve an older MLflow."""
    first = _query(file, "experiments", "artifact_location", "experiment_id = 0")
    ours = first and Path(local_file_uri_to_path(first[0])).parent.name == artifact_folder(file).name
    [version] = _query(file, "alembic_version", "version_num") or [""]
    if ours and version and version not in _schemas():
        raise UserError(
            f"{file} was made by a newer MLflow. Upgrade MLflow; or move the file aside, and "
            "`viac sync NAME` will rebuild it from storage."
        )
    return version if ours and version != _schemas()[0] else None


def _upgrade(file: Path) -> None:
    """Migrates a copy, as a kill would leave a migration half done. The old file is kept beside the new."""
    with _locked(file.parent), tempfile.TemporaryDirectory(prefix=".mlflow-", dir=file.parent) as aside:
        if not (version := _outdated_schema(file)):  # Another process did it while we waited.
            return
        old, new = Path(aside, "old"), Path(aside, "new")
        with closing(sqlite3.connect(file, _BUSY_SECONDS)) as source, closing(sqlite3.connect(old)) as copy:
            source.backup(copy)
        shutil.copymode(file, old)
        shutil.copy(old, new)
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", sqlite_uri(new)]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise UserError(
                f"MLflow cannot upgrade {file} ({cause}). "
                "Move it aside, and `viac sync NAME` will rebuild it from storage."
            )
        flush_to_disk([old, new])
        old.replace(file.with_name(f"{file.name}.schema-{version}"))
        new.replace(file)
        flush_to_disk([file.parent])


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _former_artifact_folders(file: Path) -> set[str]:
    """The URI of each folder in which this database kept its artifacts when it was somewhere else."""
    found = _query(file, "experiments", "artifact_location", "artifact_location LIKE 'file:%'")
    folders = {uri: Path(local_file_uri_to_path(uri)) for uri in (each.rpartition("/")[0] for each in found)}
    own = artifact_folder(file)
    return {uri for uri, path in folders.items() if path.name == own.name and path.resolve() != own.resolve()}


def _relocate(file: Path, old: str) -> None:
    if file.stat().st_nlink > 1:  # A copy made of hard links shares this very file with its original.
        unshared = file.with_name(f".{file.name}.{os.getpid()}")
        shutil.copy(file, unshared)
        flush_to_disk([unshared])
        unshared.replace(file)
    prefixes = {"old": f"{old}/", "new": f"{artifact_folder(file).as_uri()}/"}
    with closing(sqlite3.connect(file, _BUSY_SECONDS)) as database, database:
        for table, column in _ARTIFACT_COLUMNS.items():
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE instr({column}, :old) = 1",
                prefixes,
            )
        # The artifacts may have been left behind, or copied before the upload that their tags describe.
        database.execute(_FORGET_UPLOADS)
        database.execute(_FORGET_OWNERS)
