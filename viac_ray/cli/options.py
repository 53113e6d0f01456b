"""Arguments and options that several commands share."""

from typing import Annotated

import typer

Name = Annotated[str, typer.Argument(help="The sweep's name.", show_default=False)]
Storage = Annotated[
    str | None,
    typer.Option(envvar="VIAC_STORAGE", help="The folder or s3:// URL that holds sweeps.", show_default="./viac_runs"),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(envvar="MLFLOW_TRACKING_URI", help="MLflow's address.", show_default="SQLite, in the storage"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
