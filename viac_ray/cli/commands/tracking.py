"""The commands that show a sweep in MLflow: `ui` and `sync`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from viac_ray.cli.commands.options import Name, Storage, TrackingUri, opened
from viac_ray.errors import UserError

if TYPE_CHECKING:
    from viac_ray.storage.sweep_folder import SweepFolder


def ui(
    name: Annotated[str | None, typer.Argument(help="A sweep's name. Without one, every sweep.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 5000,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Print the link to a sweep's curves. Unless a server has them, serve MLflow on this machine alone."""
    from viac_ray.redact import redact
    from viac_ray.storage.sweep_folder import SweepFolder, open_storage, sweep_names
    from viac_ray.tracking import location
    from viac_ray.tracking.destination import destination, remembered_uri
    from viac_ray.tracking.server import server_command

    folder = open_storage(storage)
    sweeps = [SweepFolder.existing(each, storage) for each in ([name] if name else sweep_names(folder))]
    uri = destination(sweeps[0], tracking_uri) if name else location.tracking_uri(folder, tracking_uri)
    server = None if location.is_server(uri) else server_command(folder, uri, port)
    for sweep in sweeps:
        if name or remembered_uri(sweep) == location.unless_default(folder, uri):
            print(f"{sweep.name}: {_current_link(sweep, uri, port)}")
        else:
            print(f"{sweep.name} publishes to another MLflow. Name the sweep to get its link.")
    if server is None:
        return print(f"MLflow is already served at {redact(uri)}")
    print(
        f"Starting MLflow at http://127.0.0.1:{port}, which takes a few seconds. Ctrl-C stops it.", flush=True
    )
    command, variables = server
    os.execve(command[0], command, os.environ | variables)


def sync(name: Name, storage: Storage = None, tracking_uri: TrackingUri = None) -> None:
    """Publish to MLflow whatever it lacks, and restore what was deleted there."""
    from viac_ray.storage.sweep_folder import SweepFolder
    from viac_ray.tracking.experiment.links import way_to_curves

    sweep = opened(name, storage, tracking_uri)
    sweep.sync()
    print(f"Curves: {way_to_curves(SweepFolder.existing(name, storage), sweep.tracking_uri)}")


def _current_link(sweep: "SweepFolder", uri: str, port: int) -> str:
    """First sends what a killed publisher could not, so that the link shows nothing stale."""
    from viac_ray.report.publishing_process import catch_up
    from viac_ray.tracking import syncing
    from viac_ray.tracking.experiment.experiment import Experiment
    from viac_ray.tracking.experiment.links import link

    try:
        with syncing.explaining_trouble(uri):
            experiment = Experiment(sweep, uri)
    except UserError as error:
        return str(error)
    if syncing.is_stale(experiment):
        print(f"Bringing MLflow up to date with {sweep.name}.", flush=True)
        try:
            catch_up(sweep, uri, print, restore=False)
        except UserError as error:
            print(error)
    return link(uri, experiment.id, port)
