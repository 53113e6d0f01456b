"""`viac doctor`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from viac_ray.cli.commands.options import Address, Storage, TrackingUri
from viac_ray.errors import EXIT_REFUSED


def doctor(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE] [key=value]...",
            help="A sweep to check as well, and its overrides. With the next two options, only settings.",
        ),
    ] = None,
    operator: Annotated[
        str | None, typer.Option(help="Check an operator of yours, my_module:MyOperator, instead.")
    ] = None,
    algorithm: Annotated[
        str | None, typer.Option(help="Check an algorithm of yours, my_module:MyAgent, instead.")
    ] = None,
    address: Address = None,
    storage: Storage = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Check the storage, the nodes, their GPUs and MLflow, and name the fix for what is wrong."""
    if named := {part: name for part, name in (("operator", operator), ("algorithm", algorithm)) if name}:
        _check_code(named, arguments or [])
    else:
        _check_setup(arguments or [], address, storage, tracking_uri)


def show_verdicts(verdicts: Iterable[tuple[str, str | None]]) -> None:
    from viac_ray.redact import redact

    failed = False
    for check, problem in verdicts:
        print(redact(f"FAIL  {check}\n      {problem}" if problem else f"ok    {check}"), flush=True)
        failed = failed or bool(problem)
    raise typer.Exit(EXIT_REFUSED if failed else 0)


def _check_code(named: dict[str, str], overrides: list[str]) -> None:
    from viac_ray.provenance.folders import make_importable
    from viac_ray.sweep.spec.file import read_document
    from viac_ray.training.checks import check_code

    make_importable([str(Path.cwd())])
    show_verdicts(check_code(read_document({}, overrides)[0] | named))


def _check_setup(arguments: list[str], address: str | None, location: str | None, uri: str | None) -> None:
    from viac_ray.cluster.address import is_dashboard
    from viac_ray.storage.sweep_folder import SweepFolder, open_storage
    from viac_ray.sweep.driver.submitting import follow, submitted
    from viac_ray.sweep.plan.diagnosis import diagnose
    from viac_ray.sweep.plan.plan import make_plan, read_launch
    from viac_ray.tracking.location import tracking_uri

    storage = open_storage(location)
    launch = read_launch(arguments[0], arguments[1:]) if arguments else None
    if not (address and is_dashboard(address)):
        return show_verdicts(diagnose(storage, launch, uri, address))
    plan = make_plan(SweepFolder(storage, launch.options["name"]), launch) if launch else None
    details = {"launch": launch and launch.record(), "uri": uri and tracking_uri(storage, uri)}
    with submitted(address, storage, "doctor", details, plan) as job:
        follow(job, print)
    raise typer.Exit(job.exit_code or 0)
