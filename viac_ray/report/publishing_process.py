"""The process that gives MLflow a sweep's mean curves and report, so that nothing can hang or fail a command.

With `follow STORAGE NAME` it publishes a running sweep, runs included. With `once STORAGE NAME SECONDS` it
adds the summaries to runs that MLflow already has.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from viac_ray.errors import one_line
from viac_ray.redact import redact
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Lease
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.background import PROGRAM
from viac_ray.tracking.daemon import Daemon
from viac_ray.tracking.lag import read_progress

if TYPE_CHECKING:
    from viac_ray.tracking.experiment.experiment import Experiment

SECONDS = 90
SECONDS_PER_RUN = 0.25


def catch_up(sweep: SweepFolder, uri: str, say: Callable[[str], None], *, restore: bool = True) -> None:
    """Gives MLflow the runs and then the summaries, which one run's trouble does not hold back."""
    from viac_ray.tracking.syncing import Incomplete, sync

    try:
        if sync(sweep, uri, say, restore=restore):
            publish_report(sweep, uri, say)
    except Incomplete:
        publish_report(sweep, uri, say)
        raise


def publish_report(sweep: SweepFolder, tracking_uri: str, say: Callable[[str], None]) -> None:
    """Adds the summaries, unless the launch's publisher has just done so. It tells `say` of any trouble."""
    try:
        problem = _publish_aside(sweep, tracking_uri, say)
    except (Exception, KeyboardInterrupt) as error:
        problem = one_line(error)
    if problem:
        advice = f"`viac sync {sweep.name}` tries again; `viac report` needs no MLflow."
        say(redact(f"MLflow lacks the report or summaries ({problem}). {advice}"))


def _publish_aside(sweep: SweepFolder, uri: str, say: Callable[[str], None]) -> str | None:
    """What went wrong, if anything."""
    published = read_progress(sweep, uri)
    if published.unreachable:
        return "it did not take all of the runs"
    if published.has_report:
        return None
    seconds = _time_limit(sweep)
    say("Adding the report and mean curves to MLflow.")
    done = subprocess.run(
        [*PROGRAM, "once", str(sweep.storage), sweep.name, str(seconds)],
        env=os.environ | {"MLFLOW_TRACKING_URI": uri},  # `ps` would show an argument.
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode == -signal.SIGALRM:
        return f"not done in {seconds} s"
    return (done.stdout.strip() or "interrupted").splitlines()[-1] if done.returncode else None


def _time_limit(sweep: SweepFolder) -> int:
    return round(SECONDS + SECONDS_PER_RUN * len(sweep.run_ids()))


def _once(sweep: SweepFolder, uri: str, seconds: str) -> int:
    # The limit is this process's own, so that it holds even if the command is killed.
    signal.alarm(int(seconds))
    try:
        from viac_ray.tracking.experiment.experiment import Experiment
        from viac_ray.tracking.publisher import publisher_lease

        with Lease(publisher_lease(sweep, uri), "Publishing"):
            experiment = Experiment(sweep, uri)
            from viac_ray.report.publish import publish

            publish(experiment)
    except Exception as error:  # Whatever MLflow, the network or the report may raise.
        print(one_line(error), flush=True)
        return 1
    return 0


def _follow(sweep: SweepFolder, uri: str) -> int:
    def summarise(experiment: "Experiment", last: bool) -> bool:
        if last:
            signal.alarm(_time_limit(sweep))
        from viac_ray.report.publish import publish

        return publish(experiment, report=None if last else False)

    os.nice(10)  # Training comes first.
    Daemon(sweep, uri, summarise).run()
    return 0


if __name__ == "__main__":
    work, storage, name, *limit = sys.argv[1:]
    arguments = SweepFolder(Folder.at(storage), name), os.environ["MLFLOW_TRACKING_URI"]
    # MLflow's exit handlers are slow, and have nothing to flush.
    os._exit(_follow(*arguments) if work == "follow" else _once(*arguments, *limit))
