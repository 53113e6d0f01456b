"""The commands that start and stop sweeps: `init`, `sweep`, `resume` and `stop`."""

import sys
from contextlib import redirect_stdout
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from viac_ray.cli.commands.options import (
    Address,
    Detach,
    DryRun,
    Json,
    Name,
    SameCode,
    Storage,
    TrackingUri,
    opened,
)
from viac_ray.errors import EXIT_FAILED, UserError

if TYPE_CHECKING:
    from viac_ray.api import Sweep


def init(
    file: Annotated[Path, typer.Argument(help="The sweep file to create.")] = Path("sweep.yaml"),
) -> None:
    """Write a commented starter sweep file, and the JSON Schema that lets editors check it."""
    from viac_ray.sweep.spec.schema import SCHEMA_FILE, write_starter

    file = write_starter(file)
    print(f"Wrote {file} and {SCHEMA_FILE}. Edit it, then: viac sweep {file} --dry-run")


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
    from viac_ray.api import Sweep
    from viac_ray.cli.terminal.terminal import Terminal

    if debug and not dry_run:
        from viac_ray.sweep.trial.debug import train_in_foreground

        raise typer.Exit(0 if train_in_foreground(file, overrides or []) else EXIT_FAILED)
    with redirect_stdout(sys.stderr):  # The user's operator may print as it is imported.
        asked = Sweep(
            file, overrides=overrides or [], storage=storage, tracking_uri=tracking_uri, display=Terminal()
        )
    _plan_or_run(asked, dry_run, json, same_code, address, detach)


def resume(
    name: Name,
    dry_run: DryRun = False,
    json: Json = False,
    same_code: SameCode = False,
    address: Address = None,
    detach: Detach = False,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run what is missing from a sweep as it was last launched, failed runs included."""
    _plan_or_run(opened(name, storage, tracking_uri), dry_run, json, same_code, address, detach)


def stop(name: Name, storage: Storage = None) -> None:
    """Checkpoint every run of a sweep, and stop it."""
    was_running = opened(name, storage).stop()
    print(f"Stopped. `viac resume {name}` continues." if was_running else f"{name} is not running.")


def _plan_or_run(
    sweep: "Sweep", dry_run: bool, json: bool, same_code: bool, address: str | None, detach: bool
) -> None:
    from viac_ray.cli.terminal.outcome import exit_code, show_outcome
    from viac_ray.storage.lease import live_holder
    from viac_ray.storage.sweep_folder import SweepFolder

    if json and not dry_run:
        raise UserError("--json goes with --dry-run. For a sweep's runs, use `viac status NAME --json`.")
    if dry_run:
        with redirect_stdout(sys.stderr):
            plan = sweep.plan(address=address, same_code=same_code)
        return print(dumps(plan.record()) if json else plan)
    sweep.run(address=address, detach=detach, same_code=same_code)
    if not (detach and live_holder(SweepFolder.existing(sweep.name, sweep.storage).lease)):
        raise typer.Exit(exit_code(show_outcome(sweep.name, sweep.storage)))
