"""Where MLflow is: the user's server, or a SQLite file of our own."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from viac_ray.errors import UserError
from viac_ray.redact import redact
from viac_ray.runs import digest
from viac_ray.storage.files import Folder

_SQLITE = "sqlite:///"
_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql", "databricks")
_NETWORK_FILESYSTEMS = (
    "nfs",
    "cifs",
    "smb",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "panfs",
    "wekafs",
    "fuse.",
    "afs",
)


def tracking_uri(storage: Folder, given: str | None = None) -> str:
    if not given:
        return f"{_SQLITE}{_default_folder(storage) / 'mlflow.db'}"
    if urlsplit(given).scheme.partition("+")[0] not in _SCHEMES and given != "databricks":
        raise UserError(f"`--tracking-uri` is {redact(given)!r}. Write http://HOST:PORT, or sqlite:///FILE.")
    file = sqlite_file(given)
    return f"{_SQLITE}{file.absolute()}" if file else given


def unless_default(storage: Folder, uri: str) -> str | None:
    """How a launch remembers its MLflow. The default's path may differ from host to host."""
    return None if uri == tracking_uri(storage) else redact(uri)


def remembered_uri(given: str | None, remembered: str | None) -> str | None:
    """The given URI, or else the last launch's, so that a sweep's curves stay in one place."""
    if not given and remembered and "***" in remembered:
        raise UserError(
            f"This sweep publishes to {remembered}. Give that, with its secret, as --tracking-uri."
        )
    return given or remembered


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def connect(uri: str) -> Any:
    from mlflow import MlflowClient

    if (file := sqlite_file(uri)) and not file.exists():
        # Made aside: a kill during MLflow's migrations, or two at once, would leave a broken database.
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=file.parent) as aside:
            from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

            store = SqlAlchemyStore(f"{_SQLITE}{aside}/mlflow.db", artifact_folder(file).as_uri())
            store.engine.dispose()
            with suppress(FileExistsError):
                os.link(f"{aside}/mlflow.db", file)
    return MlflowClient(uri)


def artifact_folder(database: Path) -> Path:
    return database.with_name(f"{database.name}-artifacts")


def _default_folder(storage: Folder) -> Path:
    """SQLite's locks are unsafe on network disks."""
    if storage.is_local and not _on_network(Path(str(storage))):
        return Path(str(storage))
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "viac-ray"
    base = Path(f"/var/tmp/viac-ray-{os.getuid()}") if _on_network(state) else state
    return base / digest(str(storage))


def _on_network(path: Path) -> bool:
    mounts = [
        each for each in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(each.mountpoint)
    ]
    innermost = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return innermost is not None and innermost.fstype.startswith(_NETWORK_FILESYSTEMS)
