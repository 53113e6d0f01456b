"""What `viac sweep` and `viac resume` share: show the plan, run it, show the outcome."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial

import typer

from viac_ray.cli import submitting
from viac_ray.cli.terminal import views
from viac_ray.cluster.address import is_dashboard
from viac_ray.cluster.local import Cluster, LocalCluster
from viac_ray.errors import EXIT_STOPPED, UserError
from viac_ray.runs import Run
from viac_ray.storage.files import Folder
from viac_ray.storage.sweep_folder import Launch, SweepFolder
from viac_ray.sweep.plan import preflight
from viac_ray.sweep.plan.packing import form_packs, share_of
from viac_ray.sweep.plan.plan import Plan, make_plan
from viac_ray.tracking.destination import destination
from viac_ray.tracking.location import sqlite_file, tracking_uri, unless_default


@dataclass(frozen=True)
class Request:
    sweep: SweepFolder
    launch: Launch
    given_uri: str | None
    dry_run: bool
    json: bool
    same_code: bool


def carry_out(request: Request, address: str | None, *, detach: bool) -> None:
    if request.json and not request.dry_run:
        raise UserError("--json goes with --dry-run. For a sweep's runs, use `viac status NAME --json`.")
    if detach and is_local(address):
        raise UserError("--detach needs a cluster's --address. On this machine, use tmux or nohup.")
    if address and (detach or is_dashboard(address)):
        _submit(request, address, detach)
    else:
        _drive(request, address)


def is_local(address: str | None) -> bool:
    return not address or address == "local"


def open_cluster(address: str | None, runs: Sequence[Run]) -> Cluster:
    if address is None or is_local(address):
        return LocalCluster()
    from viac_ray.cluster.remote import RemoteCluster

    return RemoteCluster(address, runs)


def drivers_uri(storage: Folder, given_uri: str | None) -> str:
    """The MLflow that a new sweep would publish to from this process."""
    return tracking_uri(storage, _or_drivers_own(given_uri))


def _or_drivers_own(given_uri: str | None) -> str | None:
    """In a job, the head's own variable applies."""
    return given_uri or os.environ.get("MLFLOW_TRACKING_URI")


def _plan(request: Request) -> Plan:
    with redirect_stdout(sys.stderr):  # A user's environment may print.
        return make_plan(request.sweep, request.launch, same_code=request.same_code)


def _submit(request: Request, address: str, detach: bool) -> None:
    sweep, runs = request.sweep, request.launch.runs
    uri = request.given_uri and tracking_uri(sweep.storage, request.given_uri)
    _plan(request)  # Finds most mistakes sooner than the job would, and imports the user's modules.
    command = partial(_drive, replace(request, given_uri=uri))
    with submitting.submitted(address, command, runs, sweep.storage, uri, writes=not request.dry_run) as job:
        if detach and not request.dry_run:
            submitting.detach(job, sweep, address)
        else:
            submitting.follow(job, json=request.json)


def _drive(request: Request, address: str | None) -> None:
    sweep = request.sweep
    uri = destination(sweep, _or_drivers_own(request.given_uri))
    plan = _plan(
        replace(request, launch=replace(request.launch, tracking_uri=unless_default(sweep.storage, uri)))
    )
    cluster, resources = open_cluster(address, plan.launch.runs), plan.options.resources
    share = share_of(cluster.nodes(), resources)
    packs = form_packs(plan.waiting, share, resources, plan.footprint)
    if not request.dry_run:
        # Importing MLflow would delay a local sweep, whose progress line says what MLflow answers.
        server = None if is_local(address) or sqlite_file(uri) else uri
        plan = replace(plan, notes=[*plan.notes, *preflight.clear_for_launch(plan, cluster, server)])
    views.show_plan(plan, packs, share, uri, as_json=request.json)
    if request.dry_run:
        return
    from viac_ray.cli.afterwards import after_sweep
    from viac_ray.sweep.driver.launch import launch as run

    outcome = run(plan, cluster, uri)
    if outcome.trouble:
        print(f"viac: {outcome.trouble}\nThen run `viac resume {sweep.name}`.", file=sys.stderr)
        raise typer.Exit(EXIT_STOPPED)
    states = views.show_outcome(sweep, plan.launch)
    if states - {"finished", "failed", "diverged"}:
        raise typer.Exit(EXIT_STOPPED)
    if not outcome.stopped:
        after_sweep(sweep, uri)
    raise typer.Exit(0 if states == {"finished"} else 1)
