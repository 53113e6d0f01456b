"""`viac logs`."""

import time
from typing import Annotated

import typer

from viac_ray.cli.commands.options import Name, Storage


def logs(
    name: Name,
    run: Annotated[str | None, typer.Argument(help="A run's id, or the start of one.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep reading until the sweep ends.")
    ] = False,
    storage: Storage = None,
) -> None:
    """Print a sweep's log, or one run's tracebacks."""
    from viac_ray.storage.lease import live_holder
    from viac_ray.storage.logs import LogReader
    from viac_ray.storage.sweep_folder import SweepFolder

    sweep = SweepFolder.existing(name, storage)
    reader = LogReader(sweep.run(sweep.find_run(run)).folder if run else sweep.folder)
    text = reader.read_new()
    print(text or ("" if follow else "Nothing has been logged.\n"), end="", flush=True)
    while follow:
        follow = live_holder(sweep.lease) is not None
        time.sleep(1)
        print(reader.read_new(), end="", flush=True)
