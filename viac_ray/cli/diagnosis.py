"""The checks of `viac doctor`. Unlike a launch's preflight, they go on after a problem."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import typer

from viac_ray.cli import submitting
from viac_ray.cli.launching import drivers_uri, open_cluster
from viac_ray.cluster.address import is_dashboard
from viac_ray.cluster.hardware import Node
from viac_ray.cluster.node_checks import problem_in
from viac_ray.errors import StorageError, UserError
from viac_ray.provenance.folders import make_importable
from viac_ray.redact import redact
from viac_ray.settings import Resources
from viac_ray.storage.files import Folder
from viac_ray.storage.sweep_folder import Launch, SweepFolder, open_storage
from viac_ray.sweep.plan import preflight
from viac_ray.sweep.plan.packing import form_packs, share_of
from viac_ray.sweep.plan.plan import Plan, make_plan, read_launch
from viac_ray.sweep.spec.file import override
from viac_ray.tracking.location import tracking_uri
from viac_ray.words import plural, readable

Verdict = tuple[str, str | None]  # A check, and its problem.


def diagnose_operator(reference: str, overrides: Sequence[str]) -> None:
    from viac_ray.training.operator_checks import check_operator

    settings: dict[str, Any] = {}
    override(settings, overrides)
    make_importable([str(Path.cwd())])
    _report(check_operator(reference, settings))


def diagnose_setup(
    arguments: Sequence[str], address: str | None, location: str | None, given_uri: str | None
) -> None:
    storage = open_storage(location)
    launch = read_launch(arguments[0], arguments[1:]) if arguments else None
    uri = given_uri and tracking_uri(storage, given_uri)
    command = partial(_diagnose, storage, launch, uri)
    if not (address and is_dashboard(address)):
        return command(address)
    runs = _plan(storage, launch).launch.runs if launch else []
    with submitting.submitted(address, command, runs, storage, uri) as job:
        submitting.follow(job)


def _diagnose(storage: Folder, launch: Launch | None, given_uri: str | None, address: str | None) -> None:
    plan = _plan(storage, launch) if launch else None
    _report(_verdicts(storage, plan, drivers_uri(storage, given_uri), address))


def _plan(storage: Folder, launch: Launch) -> Plan:
    with redirect_stdout(sys.stderr):
        return make_plan(SweepFolder(storage, launch.options["name"]), launch)


def _verdicts(storage: Folder, plan: Plan | None, uri: str, address: str | None) -> Iterator[Verdict]:
    runs, resources = (plan.launch.runs, plan.options.resources) if plan else ([], Resources())
    cluster = open_cluster(address, runs)
    try:
        yield from preflight.check_nodes(cluster, storage, plan).items()
    except (UserError, StorageError) as error:
        yield "storage and nodes", str(error)
    nodes = cluster.nodes()

    def fit() -> None:
        share = share_of(nodes, resources)
        if plan:
            form_packs(plan.waiting, share, resources, plan.footprint)

    yield f"room for trials on {_describe(nodes)}", problem_in(fit)
    yield f"MLflow at {uri}", problem_in(partial(preflight.mlflow_outage, uri))


def _describe(nodes: Sequence[Node]) -> str:
    kinds = Counter(
        f"{plural(node.cpus, 'core')}, {readable(node.memory)}"
        + f", {plural(node.gpus, 'GPU')}" * bool(node.gpus)
        for node in nodes
    )
    return " and ".join(f"{plural(count, 'node')} ({kind})" for kind, count in kinds.items())


def _report(verdicts: Iterable[Verdict]) -> None:
    failed = False
    for check, problem in verdicts:
        print(redact(f"FAIL  {check}\n      {problem}" if problem else f"ok    {check}"), flush=True)
        failed = failed or bool(problem)
    raise typer.Exit(2 if failed else 0)
