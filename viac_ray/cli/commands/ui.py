"""`viac ui`."""

import os
import socket
import sqlite3
import sys
from typing import Annotated

import typer

from viac_ray.cli.commands.options import Storage, TrackingUri
from viac_ray.errors import UserError


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 5000,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Serve MLflow's UI on this machine alone."""
    from viac_ray.redact import redact
    from viac_ray.storage.sweep_folder import open_storage, sweep_names
    from viac_ray.tracking import location

    folder = open_storage(storage)
    uri = location.tracking_uri(folder, tracking_uri)
    if uri.startswith(("http", "databricks")):
        return print(f"MLflow is already served at {redact(uri)}")
    if database := location.sqlite_file(uri):
        from viac_ray.tracking.database import prepare_database

        if not database.exists():
            if not sweep_names(folder):
                raise UserError(f"There are no sweeps in {folder}. Launch one, or pass --storage.")
            print("This machine's MLflow database is new. For a sweep that has ended, run `viac sync NAME`.")
        try:
            prepare_database(database)
        except (sqlite3.Error, OSError) as error:
            raise UserError(f"Cannot set up {database} for its present place: {error}.") from None
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UserError(
            f"Cannot use port {port}: {os.strerror(error.errno or 0)}. Pass another --port."
        ) from None
    page = f"http://127.0.0.1:{port}/#/experiments?workflowType=machine_learning"
    print(f"Open {page} once MLflow has started. Ctrl-C stops it.", flush=True)
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = ["mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1", "--no-serve-artifacts"]
    if database:
        server.append(f"--default-artifact-root={location.artifact_folder(database).as_uri()}")
    os.execve(
        sys.executable,
        [sys.executable, "-P", "-m", *server, "--uvicorn-opts=--log-level=warning"],
        os.environ | settings,
    )
