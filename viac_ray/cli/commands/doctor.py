"""`viac doctor`."""

from typing import Annotated

import typer

from viac_ray.cli.commands.options import Address, Storage, TrackingUri


def doctor(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE] [key=value]...",
            help="A sweep to check as well, and its overrides. With --operator, only settings.",
        ),
    ] = None,
    operator: Annotated[
        str | None, typer.Option(help="Check an operator of yours, my_module:MyOperator, instead.")
    ] = None,
    address: Address = None,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Check the storage, the nodes, their GPUs and MLflow, and name the fix for what is wrong."""
    from viac_ray.cli import diagnosis

    if operator:
        diagnosis.diagnose_operator(operator, arguments or [])
    else:
        diagnosis.diagnose_setup(arguments or [], address, storage, tracking_uri)
