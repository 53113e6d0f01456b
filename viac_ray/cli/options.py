"""Arguments and options that several commands share."""

from typing import Annotated

import typer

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
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and write nothing.")]
SameCode = Annotated[bool, typer.Option("--same-code", help="Your edits to your own code change no result.")]
AllRuns = Annotated[
    bool, typer.Option("--all", help="Include runs and steps that only earlier launches asked for.")
]
