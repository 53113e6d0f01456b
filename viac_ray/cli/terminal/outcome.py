"""How a sweep has ended, as the terminal shows it and as its exit code."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from viac_ray.cli.terminal.status import search_lines
from viac_ray.errors import EXIT_FAILED, EXIT_STOPPED
from viac_ray.metrics import RETURN_MEAN
from viac_ray.storage.labels import group_names
from viac_ray.storage.run_folder import COMPLETE, ENDED, SETTLED, State
from viac_ray.storage.sweep_folder import SweepFolder, storage_option
from viac_ray.tracking.experiment.links import way_to_curves
from viac_ray.tracking.lag import describe_lag, read_progress
from viac_ray.tracking.location import tracking_uri
from viac_ray.words import columns, count_states

if TYPE_CHECKING:
    from viac_ray.storage.results import Curves

LISTED = 300


def exit_code(states: set[State]) -> int:
    """The exit code of a launch that leaves runs in these states."""
    return EXIT_STOPPED if states - ENDED else 0 if states <= COMPLETE else EXIT_FAILED


def show_outcome(name: str, storage: str) -> set[State]:
    """Prints each setting's last return, the link to the curves, and the commands to run next.

    Returns the runs' states. Since it reads their rows, it also knows those that are damaged past repair.
    """
    from viac_ray.storage.results import read_curves

    sweep = SweepFolder.existing(name, storage)
    launch = sweep.last_launch()
    runs, uri = launch.runs, launch.tracking_uri
    curves = read_curves(sweep, runs)
    states = {each.run.id: each.state for each in curves}
    if races := launch.races():
        print("", *search_lines(races), f"\n{count_states(states.values())}.", sep="\n")
    else:
        print(f"\n{columns(_last_returns(curves, group_names(launch)), LISTED)}")
        print(f"\n{count_states(states.values())}. Returns are means over seeds, +- one standard error.")
    if lag := describe_lag(
        sweep, uri, {each.run.id: each.commit.last_row_step for each in curves}, running=False
    ):
        print(lag)
    if read_progress(sweep, uri).experiment_id:
        print(f"Curves: {way_to_curves(sweep, uri or tracking_uri(sweep.storage))}")
    ended = launch.states(states)
    print("\nNext:")
    print(columns([f"  {each}", f"# {purpose}"] for each, purpose in _next_commands(sweep, ended)))
    return ended


def _last_returns(curves: list["Curves"], names: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for each in curves:
        groups[names[each.run.id]].append(each)
    lines = [["setting", "last return", "seeds", "at step", ""]]
    for group, members in groups.items():
        # Only seeds that have got equally far are averaged; the others are named beside them.
        series = [each.series(RETURN_MEAN) for each in members]
        step = max((steps[-1] for steps, _ in series if len(steps)), default=None)
        returns = [values[-1] for steps, values in series if len(steps) and steps[-1] == step]
        error = f" +- {stdev(returns) / math.sqrt(len(returns)):,.1f}" if len(returns) > 1 else ""
        figures = (
            [f"{fmean(returns):,.1f}{error}", f"{len(returns)}/{len(members)}", f"{step:,}"]
            if returns
            else "---"
        )
        lines.append(
            [group, *figures, count_states(each.state for each in members if each.state != "finished")]
        )
    return lines


def _next_commands(sweep: SweepFolder, states: set) -> Iterable[tuple[str, str]]:
    name = shlex.quote(sweep.name)
    where = storage_option(sweep.storage)
    if states & {"failed", "diverged"}:
        yield f"viac status {name}{where}", "what went wrong"
    if states - SETTLED:
        yield f"viac resume {name}{where}", "run what is missing"
    yield f"viac ui {name}{where}", "the curves, in MLflow"
    yield f"viac report {name} --out report{where}", "figures with error bands"
    yield f"viac export {name} --out {shlex.quote(f'{sweep.name}.csv')}{where}", "every number"
