"""What a Ray job runs on a cluster's head, with `viac`'s own messages and exit codes."""

import json
import os
import sys
from dataclasses import asdict

import typer

from viac_ray.cli.commands.doctor import show_verdicts
from viac_ray.cli.main import app, main
from viac_ray.cli.terminal.outcome import exit_code
from viac_ray.cli.terminal.terminal import Terminal
from viac_ray.cluster.choice import open_cluster
from viac_ray.cluster.jobs import accepted_job
from viac_ray.report.publishing_process import publish_report
from viac_ray.storage.sweep_folder import Launch, SweepFolder
from viac_ray.sweep.driver.request import Request, carry_out
from viac_ray.sweep.plan.diagnosis import diagnose
from viac_ray.tracking.destination import destination


def job() -> None:
    address = os.environ["RAY_ADDRESS"]
    with accepted_job() as (work, storage, details):
        if work == "nodes":
            with open_cluster(address) as cluster:
                return print(json.dumps([asdict(node) for node in cluster.nodes()]), flush=True)
        launch = details["launch"] and Launch.from_record(details["launch"])
        uri = details["uri"] or os.environ.get("MLFLOW_TRACKING_URI")  # The head's own variable applies.
        if work == "doctor":
            return show_verdicts(diagnose(storage, launch, uri, address))
        sweep, terminal = SweepFolder(storage, launch.options["name"]), Terminal()
        launch, ended = carry_out(
            Request(sweep, launch, uri, address, details["same_code"]), terminal, detach=False
        )
        if ended:
            publish_report(sweep, destination(sweep, uri), terminal.say)
        raise typer.Exit(exit_code(sweep.states(launch)))


if __name__ == "__main__":
    app.command("job")(job)
    sys.argv[1:] = ["job"]
    main()
