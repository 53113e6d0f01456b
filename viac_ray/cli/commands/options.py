"""Arguments and options that several commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from viac_ray.api import Sweep

Name = Annotated[str, typer.Argument(help="The sweep's name.", show_default=False)]
Storage = Annotated[
    str | None,
    typer.Option(
        envvar="VIAC_STORAGE", help="The folder or s3:// URL that holds sweeps.", show_default="./viac_runs"
    ),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        envvar="MLFLOW_TRACKING_URI", help="MLflow's address.", show_default="SQLite, in the storage"
    ),
]
Address = Annotated[
    str | None,
    typer.Option(
        envvar="RAY_ADDRESS",
        help="A Ray cluster: http://HOST:8265 or, on one of its nodes, HOST:6379 or auto.",
        show_default="a private Ray on this machine",
    ),
]
Detach = Annotated[bool, typer.Option("--detach", help="Leave the sweep running on the cluster, and return.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and write nothing.")]
SameCode = Annotated[bool, typer.Option("--same-code", help="Your edits to your own code change no result.")]
AllRuns = Annotated[
    bool, typer.Option("--all", help="Include runs and steps that only earlier launches asked for.")
]


def opened(name: str, storage: str | None, tracking_uri: str | None = None) -> "Sweep":
    """The stored sweep that a command's arguments name."""
    from viac_ray.api import Sweep
    from viac_ray.cli.terminal.terminal import Terminal

    return Sweep.open(name, storage=storage, tracking_uri=tracking_uri, display=Terminal())
