"""The commands that show how a sweep is getting on: `status` and `logs`."""

from typing import Annotated

import typer

from viac_ray.cli.commands.options import AllRuns, Json, Name, Storage
from viac_ray.errors import UserError


def status(
    name: Annotated[str | None, typer.Argument(help="A sweep's name. Without one, list the sweeps.")] = None,
    json: Json = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Follow the sweep until it ends.")] = False,
    all_runs: AllRuns = False,
    storage: Storage = None,
) -> None:
    """Show where each sweep, or each run of one sweep, stands."""
    from viac_ray.cli.terminal.status import follow, show_runs, show_sweeps
    from viac_ray.storage.sweep_folder import SweepFolder, open_storage

    if watch and (name is None or json):
        raise UserError("--watch follows one sweep, as a table. Give its name, and no --json.")
    if name is None:
        return show_sweeps(open_storage(storage), as_json=json)
    sweep = SweepFolder.existing(name, storage)
    if watch:
        follow(sweep, all_runs=all_runs)
    show_runs(sweep, as_json=json, all_runs=all_runs)


def logs(
    name: Name,
    run: Annotated[str | None, typer.Argument(help="A run's id, or the start of one.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep reading until the sweep ends.")
    ] = False,
    storage: Storage = None,
) -> None:
    """Print a sweep's log, or one run's tracebacks."""
    import time

    from viac_ray.redact import redact
    from viac_ray.storage.lease import live_holder
    from viac_ray.storage.logs import LogReader
    from viac_ray.storage.sweep_folder import SweepFolder

    sweep = SweepFolder.existing(name, storage)
    sweep.all_runs()  # This teaches `redact` the runs' secrets, which logs in storage format 1 may hold.
    reader = LogReader(sweep.run(sweep.find_run(run)).folder if run else sweep.folder)
    print(redact(reader.read_new()) or ("" if follow else "Nothing has been logged.\n"), end="", flush=True)
    while follow:
        follow = live_holder(sweep.lease) is not None
        time.sleep(1)
        print(redact(reader.read_new()), end="", flush=True)
