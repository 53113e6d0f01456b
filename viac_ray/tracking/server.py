"""Serving MLflow's UI from a database, on this machine alone."""

import os
import socket
import sqlite3
import sys

from viac_ray.errors import UserError
from viac_ray.storage.files import Folder
from viac_ray.storage.sweep_folder import sweep_names
from viac_ray.tracking.database import prepare_database
from viac_ray.tracking.location import artifact_folder, sqlite_file


def server_command(storage: Folder, uri: str, port: int) -> tuple[list[str], dict[str, str]]:
    """Prepares the database, and returns the command and the environment variables that serve it."""
    flags = ["--host=127.0.0.1", f"--port={port}", "--workers=1", "--no-serve-artifacts"]
    if database := sqlite_file(uri):
        if not database.exists() and not sweep_names(storage):
            raise UserError(f"There are no sweeps in {storage}. Launch one, or pass --storage.")
        try:
            prepare_database(database)
        except (sqlite3.Error, OSError) as error:
            raise UserError(f"Cannot set up {database} for its present place: {error}.") from None
        flags.append(f"--default-artifact-root={artifact_folder(database).as_uri()}")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UserError(
            f"Cannot use port {port}: {os.strerror(error.errno or 0)}. Pass another --port."
        ) from None
    command = [sys.executable, "-P", "-m", "mlflow", "server", *flags, "--uvicorn-opts=--log-level=warning"]
    return command, {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
