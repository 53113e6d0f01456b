"""The plan and the outcome of a sweep, as the terminal shows them."""

import json
import math
import os
import shlex
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev

from viac_ray.cli.terminal.text import print_columns, run_json
from viac_ray.redact import redact
from viac_ray.runs import short_groups
from viac_ray.storage.run_folder import SETTLED
from viac_ray.storage.sweep_folder import Launch, SweepFolder, open_storage
from viac_ray.sweep.plan.packing import Placement, Share
from viac_ray.sweep.plan.plan import Plan
from viac_ray.tracking.lag import describe_lag
from viac_ray.words import count_states, plural, readable

LISTED = 30


def show_plan(plan: Plan, packs: Sequence[Placement], share: Share, uri: str, *, as_json: bool) -> None:
    sweep, runs = plan.sweep, plan.launch.runs
    at_once = min(share.slots, len(packs))
    memory = sum(sorted((pack.memory for pack in packs), reverse=True)[:at_once])
    disk = sum(len(pack.members) * plan.footprint(pack.members[0].run).disk for pack in packs)
    notes = [*map(redact, plan.notes), *_short_of_disk(sweep, disk)]
    if as_json:
        trials = [
            {
                "runs": [m.run.id for m in pack.members],
                "cpus": pack.cpus,
                "gpus": pack.gpus,
                "memory": pack.memory,
            }
            for pack in packs
        ]
        described = {
            "name": sweep.name,
            "runs": [run_json(each) for each in plan.standings],
            "trials": trials,
        }
        return print(json.dumps(described | {"memory": memory, "disk": disk, "notes": notes}))
    names = short_groups(runs)
    groups = Counter((names[run.id], run.steps) for run in runs)
    print(f"Sweep {sweep.name}: {plural(len(runs), 'run')} of {plural(len(groups), 'setting')}")
    listed = [
        [f"  {name}", plural(seeds, "seed"), f"{steps:,} steps"] for (name, steps), seeds in groups.items()
    ]
    print_columns(listed, limit=LISTED)
    steps = sum((each.run.steps or 0) - each.position[0] for pack in packs for each in pack.members)
    shared = [word for word in runs[0].group.split(" ") if word not in names[runs[0].id].split(" ")]
    lines = [["All with", " ".join(shared)]] * bool(shared)
    lines += [["Stored", count_states(each.state for each in plan.standings)]]
    if packs:
        sizes = "-".join(
            map(str, sorted({min(len(p.members) for p in packs), max(len(p.members) for p in packs)}))
        )
        hardware = plural(max(pack.cpus for pack in packs), "core") + f" and {share.gpus:g} GPU" * bool(
            share.gpus
        )
        on_gpu = f", and {readable(max(pack.gpu_memory for pack in packs))} a trial on the GPU" * bool(
            share.gpus
        )
        lines += [
            ["To do", f"{plural(len(plan.waiting), 'run')}, {steps:,} steps"],
            ["Trials", f"{len(packs):,}, in packs of {sizes}; {at_once} at a time, each on {hardware}"],
            ["Memory", f"about {readable(memory)} at a time{on_gpu}"],
            ["Disk", f"about {readable(disk)} in {sweep.folder}"],
        ]
    print_columns([*lines, ["MLflow", redact(uri)], *(["Note", note] for note in notes)])
    print(flush=True)


def show_outcome(sweep: SweepFolder, launch: Launch) -> set[str]:
    """Returns the states that the runs are in."""
    from viac_ray.storage.results import read_curves

    runs, uri = launch.runs, launch.tracking_uri
    curves = read_curves(sweep, runs)
    groups, names = defaultdict(list), short_groups(runs)
    for each in curves:
        groups[names[each.run.id]].append(each)
    lines = [["setting", "last return", "seeds", "at step", ""]]
    for name, members in groups.items():
        # Only seeds that have got equally far are averaged; the others are named beside them.
        series = [each.series("eval/return_mean") for each in members]
        step = max((steps[-1] for steps, _ in series if len(steps)), default=None)
        returns = [values[-1] for steps, values in series if len(steps) and steps[-1] == step]
        error = f" +- {stdev(returns) / math.sqrt(len(returns)):,.1f}" if len(returns) > 1 else ""
        figures = (
            [f"{fmean(returns):,.1f}{error}", f"{len(returns)}/{len(members)}", f"{step:,}"]
            if returns
            else "---"
        )
        lines.append(
            [name, *figures, count_states(each.state for each in members if each.state != "finished")]
        )
    print_columns(lines, limit=10 * LISTED)
    states = [each.state for each in curves]
    print(f"\n{count_states(states)}. Returns are means over seeds, +- one standard error.")
    if lag := describe_lag(
        sweep, uri, {each.run.id: each.commit.last_row_step for each in curves}, running=False
    ):
        print(lag)
    print("\nNext:")
    print_columns(
        [f"  {command}", f"# {purpose}"] for command, purpose in _next_commands(sweep, set(states), uri)
    )
    return set(states)


def _next_commands(sweep: SweepFolder, states: set, uri: str | None) -> Iterable[tuple[str, str]]:
    name = shlex.quote(sweep.name)
    where = "" if sweep.storage == open_storage() else f" --storage {shlex.quote(str(sweep.storage))}"
    in_environment = uri == redact(os.environ.get("MLFLOW_TRACKING_URI", ""))
    tracking = f" --tracking-uri {shlex.quote(uri)}" if uri and not in_environment else ""
    if states & {"failed", "diverged"}:
        yield f"viac status {name}{where}", "what went wrong"
    if states - SETTLED:
        yield f"viac resume {name}{where}", "run what is missing"
    yield f"viac ui{where}{tracking}", "the curves, in MLflow"
    yield f"viac report {name} --out report{where}", "figures with error bands"
    yield f"viac export {name} --out {shlex.quote(f'{sweep.name}.csv')}{where}", "every number"


def _short_of_disk(sweep: SweepFolder, needed: int) -> Iterable[str]:
    if sweep.folder.is_local:
        path = Path(str(sweep.folder))
        free = shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free
        if free < needed:
            yield f"Only {readable(free)} of disk is free. A full disk stops the sweep; see `viac prune`."
