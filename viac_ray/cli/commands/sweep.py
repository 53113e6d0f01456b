"""`viac sweep`."""

from typing import Annotated

import typer

from viac_ray.cli.commands.options import Address, Detach, DryRun, Json, SameCode, Storage, TrackingUri


def sweep(
    file: Annotated[str, typer.Argument(help="A sweep file, or a preset's name such as quickstart.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="key=value, laid over the file.")] = None,
    dry_run: DryRun = False,
    json: Json = False,
    same_code: SameCode = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Train one run in this process; store nothing.")
    ] = False,
    address: Address = None,
    detach: Detach = False,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run whatever a sweep file asks for that is not there yet."""
    from viac_ray.cli.launching import Request, carry_out
    from viac_ray.storage.sweep_folder import SweepFolder, open_storage
    from viac_ray.sweep.plan.plan import read_launch

    launch = read_launch(file, overrides or [])
    if debug and not dry_run:
        from viac_ray.sweep.trial.debug import train_in_foreground

        own = [run for run in launch.runs if ":" in run.settings["operator"]]
        raise typer.Exit(0 if train_in_foreground((own or launch.runs)[0]) else 1)
    folder = SweepFolder(open_storage(storage), launch.options["name"])
    carry_out(Request(folder, launch, tracking_uri, dry_run, json, same_code), address, detach=detach)
