"""What MLflow is given once a sweep has ended: its report, and each group's mean curves.

The work is done in a process of its own, so that nothing in it can hang or fail the command.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable

from viac_ray.errors import one_line
from viac_ray.storage.files import Folder
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.lag import describe_lag

SECONDS = 45
SECONDS_PER_RUN = 0.25


def publish_report(sweep: SweepFolder, tracking_uri: str, say: Callable[[str], None]) -> None:
    try:
        problem = _publish_aside(sweep, tracking_uri, say)
    except (Exception, KeyboardInterrupt) as error:
        problem = one_line(error)
    if problem:
        advice = f"`viac sync {sweep.name}` tries again; `viac report` needs no MLflow."
        say(f"MLflow lacks the report or summaries ({problem}). {advice}")


def _publish_aside(sweep: SweepFolder, uri: str, say: Callable[[str], None]) -> str | None:
    """What went wrong, if anything."""
    if describe_lag(sweep, uri, {}, running=False):
        return "it did not take all of the runs"
    seconds = round(SECONDS + SECONDS_PER_RUN * len(sweep.run_ids()))
    say("Adding the report and mean curves to MLflow.")
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(sweep.storage), sweep.name, str(seconds)],
        env=os.environ | {"MLFLOW_TRACKING_URI": uri},  # `ps` would show an argument.
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode == -signal.SIGALRM:
        return f"not done in {seconds} s"
    return (done.stdout.strip() or "interrupted").splitlines()[-1] if done.returncode else None


def _publish(storage: str, name: str, seconds: str) -> int:
    # The limit is this process's own, so that it holds even if the command is killed.
    signal.alarm(int(seconds))
    try:
        from viac_ray.report.publish import publish

        publish(SweepFolder(Folder.at(storage), name), os.environ["MLFLOW_TRACKING_URI"])
    except Exception as error:  # Whatever MLflow, the network or the report may raise.
        print(one_line(error), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(_publish(*sys.argv[1:]))  # MLflow's exit handlers are slow, and have nothing to flush.
