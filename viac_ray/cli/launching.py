"""What `viac sweep` and `viac resume` share: show the plan, run it, show the outcome."""

import sys
from contextlib import redirect_stdout

import typer

from viac_ray.cli import views
from viac_ray.errors import UserError
from viac_ray.storage.sweep_folder import Launch, SweepFolder
from viac_ray.sweep.cluster import LocalCluster
from viac_ray.sweep.packing import form_packs, share_of
from viac_ray.sweep.plan import make_plan
from viac_ray.sweep.stopping import EXIT_STOPPED
from viac_ray.tracking.location import tracking_uri


def carry_out(
    sweep: SweepFolder, launch: Launch, given_uri: str | None, *, dry_run: bool, json: bool, same_code: bool
) -> None:
    if json and not dry_run:
        raise UserError("--json goes with --dry-run. For a sweep's runs, use `viac status NAME --json`.")
    uri = tracking_uri(sweep.storage, given_uri)
    with redirect_stdout(sys.stderr):  # A user's environment may print.
        plan = make_plan(sweep, launch, same_code=same_code)
    cluster, resources = LocalCluster(), plan.options.resources
    share = share_of(cluster.nodes(), resources)
    packs = form_packs(plan.waiting, share, resources, plan.footprint)
    views.show_plan(plan, packs, share, uri, as_json=json)
    if dry_run:
        return
    from viac_ray.cli.afterwards import after_sweep
    from viac_ray.sweep.launch import launch as run

    outcome = run(plan, cluster, uri)
    if outcome.trouble:
        print(f"viac: {outcome.trouble}\nThen run `viac resume {sweep.name}`.", file=sys.stderr)
        raise typer.Exit(EXIT_STOPPED)
    states = views.show_outcome(sweep, launch.runs, given_uri)
    if states - {"finished", "failed", "diverged"}:
        raise typer.Exit(EXIT_STOPPED)
    if not outcome.stopped:
        after_sweep(sweep, uri)
    raise typer.Exit(0 if states == {"finished"} else 1)
