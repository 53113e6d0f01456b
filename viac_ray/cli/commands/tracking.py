"""The commands that show a sweep in MLflow: `ui` and `sync`."""

import os
from typing import Annotated

import typer

from viac_ray.cli.commands.options import Name, Storage, TrackingUri, opened


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 5000,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Serve MLflow's UI on this machine alone."""
    from viac_ray.redact import redact
    from viac_ray.storage.sweep_folder import open_storage
    from viac_ray.tracking import location
    from viac_ray.tracking.server import server_command

    folder = open_storage(storage)
    uri = location.tracking_uri(folder, tracking_uri)
    if uri.startswith(("http", "databricks")):
        return print(f"MLflow is already served at {redact(uri)}")
    command, variables = server_command(folder, uri, port, print)
    page = f"http://127.0.0.1:{port}/#/experiments?workflowType=machine_learning"
    print(f"Open {page} once MLflow has started. Ctrl-C stops it.", flush=True)
    os.execve(command[0], command, os.environ | variables)


def sync(name: Name, storage: Storage = None, tracking_uri: TrackingUri = None) -> None:
    """Publish to MLflow whatever it lacks, and restore what was deleted there."""
    opened(name, storage, tracking_uri).sync()
