"""The address at which a browser shows a sweep's curves. Finding it neither imports nor asks MLflow."""

import shlex
from urllib.parse import urlsplit

from viac_ray.storage.sweep_folder import SweepFolder, storage_option
from viac_ray.tracking.experiment.views import page
from viac_ray.tracking.lag import read_progress
from viac_ray.tracking.location import is_server

UI_PORT = 5000


def link(uri: str, experiment_id: str, port: int = UI_PORT) -> str:
    """It holds no password. A database is taken to be served by `viac ui`, on this `port`."""
    if not is_server(uri):
        return f"http://127.0.0.1:{port}/{page(experiment_id)}"
    parts = urlsplit(uri)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/{page(experiment_id)}"


def way_to_curves(sweep: SweepFolder, uri: str) -> str:
    """The link, with the command that it needs if any. Before the first launch there is only the command."""
    where = storage_option(sweep.storage)
    command = f"`viac ui {shlex.quote(sweep.name)}{where}`"
    if (id := read_progress(sweep, uri).experiment_id) is None:
        return f"{command} gives the link"
    return link(uri, id) if is_server(uri) else f"{link(uri, id)} (served by {command})"
