"""Carrying out a request to plan or run a sweep: in this process, or as a job on a cluster's head."""

from dataclasses import dataclass, replace

from viac_ray.cluster.address import is_dashboard
from viac_ray.cluster.choice import address_or_default, open_cluster
from viac_ray.errors import UserError
from viac_ray.storage.run_folder import ENDED
from viac_ray.storage.sweep_folder import Launch, SweepFolder
from viac_ray.sweep.driver import submitting
from viac_ray.sweep.driver.display import Display
from viac_ray.sweep.plan.plan import Plan, make_plan
from viac_ray.sweep.plan.preflight import clear_for_launch
from viac_ray.sweep.plan.preview import Preview
from viac_ray.tracking.destination import destination
from viac_ray.tracking.location import sqlite_file, tracking_uri, unless_default


@dataclass(frozen=True)
class Request:
    sweep: SweepFolder
    launch: Launch
    given_uri: str | None
    address: str | None
    same_code: bool


def preview(request: Request) -> Preview:
    address, uri = address_or_default(request.address), destination(request.sweep, request.given_uri)
    plan = _plan(request, uri)
    if address and is_dashboard(address):
        return Preview(plan, submitting.nodes_of(address, request.sweep.storage), uri)
    with open_cluster(address) as cluster:
        return Preview(plan, cluster.nodes(), uri)


def carry_out(request: Request, display: Display, *, detach: bool) -> tuple[Launch, bool]:
    """Returns what was launched, and whether this process saw every run to its end."""
    sweep, address = request.sweep, address_or_default(request.address)
    if detach and address in (None, "local"):
        raise UserError("Detaching needs a cluster's --address. On this machine, use tmux or nohup.")
    if address and (detach or is_dashboard(address)):
        # Planning here finds most mistakes sooner than the job would, and finds the files to send.
        plan = make_plan(sweep, request.launch, same_code=request.same_code)
        given = request.given_uri and tracking_uri(sweep.storage, request.given_uri)
        submitting.submit_sweep(address, plan, request.launch, given, request.same_code, display.say, detach)
        return plan.launch, False
    from viac_ray.sweep.driver.launch import launch

    uri = destination(sweep, request.given_uri)
    plan = _plan(request, uri)
    with open_cluster(address, plan.launch.runs, plan.code) as cluster:
        shown = Preview(plan, cluster.nodes(), uri)
        # Importing MLflow would delay a local sweep, whose progress line says what MLflow answers.
        server = None if address in (None, "local") or sqlite_file(uri) else uri
        shown.notes += clear_for_launch(plan, shown.costliest_trials, cluster, server)
        display.say(f"{shown}\n")
        launched, stopped = launch(plan, cluster, uri, display)
    return launched, not stopped and sweep.states(launched) <= ENDED


def _plan(request: Request, uri: str) -> Plan:
    launch = replace(request.launch, tracking_uri=unless_default(request.sweep.storage, uri))
    return make_plan(request.sweep, launch, same_code=request.same_code)
