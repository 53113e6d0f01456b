"""Where MLflow is: the user's server, or a SQLite file of our own."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from viac_ray.errors import UserError
from viac_ray.redact import redact
from viac_ray.runs import digest
from viac_ray.storage.files import Folder
from viac_ray.storage.stores.disk import filesystem_type

_SQLITE = "sqlite:///"
_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql")
_NETWORK_FILESYSTEM = re.compile(r"nfs|cifs|smb|lustre|gpfs|beegfs|ceph|panfs|wekafs|fuse\.|afs")


def tracking_uri(storage: Folder, given: str | None = None) -> str:
    """The given URI, checked and with any path made absolute, or else this storage's default."""
    if not given:
        return sqlite_uri(_default_folder(storage) / "mlflow.db")
    if given.startswith("databricks"):
        raise UserError(
            "Databricks is not supported. Set --tracking-uri or MLFLOW_TRACKING_URI to an MLflow server, "
            "or unset both to use a file in the storage."
        )
    if urlsplit(given).scheme.partition("+")[0] not in _SCHEMES:
        raise UserError(f"`--tracking-uri` is {redact(given)!r}. Write http://HOST:PORT, or sqlite:///FILE.")
    file = sqlite_file(given)
    return sqlite_uri(file) + "".join(given.partition("?")[1:]) if file else given


def unless_default(storage: Folder, uri: str) -> str | None:
    """How a launch remembers its MLflow. The default's path may differ from host to host."""
    return None if uri == tracking_uri(storage) else redact(uri)


def is_default(storage: Folder, uri: str) -> bool:
    """Whether this is the storage's own database, however its path is spelt."""
    file = sqlite_file(uri)
    return file is not None and file.resolve() == (_default_folder(storage) / "mlflow.db").resolve()


def is_server(uri: str) -> bool:
    """Whether this MLflow serves its own UI, as opposed to being a database."""
    return urlsplit(uri).scheme in ("http", "https")


def sqlite_uri(file: Path) -> str:
    """The URI of a database, with whatever would not be read as part of its path escaped."""
    return _SQLITE + re.sub("[%?#&]", lambda found: quote(found[0]), str(file.absolute()))


def sqlite_file(uri: str) -> Path | None:
    """The file that SQLAlchemy opens for this URI, if it opens one."""
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])) if uri.startswith(_SQLITE) else None


def connect(uri: str) -> Any:
    """An MlflowClient. MLflow is imported only now, because that takes seconds."""
    from mlflow import MlflowClient

    if file := sqlite_file(uri):
        from viac_ray.tracking.database import DatabaseClient, prepare_database

        prepare_database(file)
        return DatabaseClient(uri)
    return MlflowClient(uri)


def artifact_folder(database: Path) -> Path:
    """The folder beside a SQLite database that holds its artifacts."""
    return database.with_name(f"{database.name}-artifacts")


def _default_folder(storage: Folder) -> Path:
    """The storage itself, unless that is on a network, where SQLite's locks are unsafe."""
    if storage.is_local and not _on_network(Path(str(storage))):
        return Path(str(storage))
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "viac-ray"
    base = Path(f"/var/tmp/viac-ray-{os.getuid()}") if _on_network(state) else state
    return base / digest(str(storage))


def _on_network(path: Path) -> bool:
    return bool(_NETWORK_FILESYSTEM.match(filesystem_type(path)))
