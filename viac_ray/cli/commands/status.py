"""`viac status`."""

import json as json_text
from typing import Annotated

import typer

from viac_ray.cli.commands.options import AllRuns, Json, Storage


def status(
    name: Annotated[str | None, typer.Argument(help="A sweep's name. Without one, list the sweeps.")] = None,
    json: Json = False,
    all_runs: AllRuns = False,
    storage: Storage = None,
) -> None:
    """Show where each sweep, or each run of one sweep, stands."""
    if name is None:
        _list_sweeps(storage, json)
    else:
        _list_runs(name, storage, json, all_runs)


def _list_sweeps(location: str | None, json: bool) -> None:
    from collections import Counter

    from viac_ray.cli.terminal.text import print_columns
    from viac_ray.storage.sweep_folder import SweepFolder, open_storage, sweep_names
    from viac_ray.words import count_states, plural

    storage = open_storage(location)
    sweeps = [SweepFolder(storage, name) for name in sweep_names(storage)]
    states = {
        sweep.name: [each.state for each in sweep.standings(sweep.last_launch().runs)] for sweep in sweeps
    }
    if json:
        print(
            json_text.dumps(
                {"sweeps": [{"name": name, "states": Counter(own)} for name, own in states.items()]}
            )
        )
    elif states:
        print_columns([name, plural(len(own), "run"), count_states(own)] for name, own in states.items())
    else:
        print(f"There are no sweeps in {storage}. Try `viac sweep quickstart`.")


def _list_runs(name: str, storage: str | None, json: bool, all_runs: bool) -> None:
    from viac_ray.cli.terminal.text import print_columns, run_json
    from viac_ray.redact import redact, without_secrets
    from viac_ray.runs import short_groups
    from viac_ray.storage.lease import live_holder
    from viac_ray.storage.sweep_folder import SweepFolder
    from viac_ray.tracking.destination import remembered_uri
    from viac_ray.tracking.lag import describe_lag
    from viac_ray.words import count_states

    sweep = SweepFolder.existing(name, storage)
    launch = sweep.last_launch()
    standings = sweep.standings(sweep.all_runs() if all_runs else launch.runs)
    holder = live_holder(sweep.lease)
    committed = {each.run.id: each.commit.last_row_step for each in standings}
    lag = redact(describe_lag(sweep, remembered_uri(sweep), committed, running=bool(holder)))
    if json:
        held = holder and {"host": holder.host, "pid": holder.pid}
        runs = [run_json(each) for each in standings]
        for shown in runs:  # Masking the whole text instead could hit a number, or break the JSON.
            shown["settings"] = without_secrets(shown["settings"])
            shown["error"] = shown["error"] and redact(shown["error"])
            shown["notes"] = [redact(note) for note in shown["notes"]]
        return print(json_text.dumps({"name": name, "holder": held, "mlflow_lag": lag or None, "runs": runs}))
    lines = [["id", "run", "state", "step", "return", "attempts", ""]]
    names = short_groups(each.run for each in standings)
    for each in standings:
        run, commit = each.run, each.commit
        latest = "-" if commit.latest_return is None else f"{commit.latest_return:,.1f}"
        remarks = "; ".join(filter(None, [commit.error, *commit.notes]))
        lines.append(
            [
                run.id,
                f"{names[run.id]} seed={run.seed}",
                each.state,
                f"{commit.step:,}/{run.steps:,}",
                latest,
                str(commit.attempt),
                remarks and redact(remarks),
            ]
        )
    print_columns(lines)
    running = f" Process {holder.pid} on {holder.host} is running it." if holder else ""
    print(f"\n{name}: {count_states(each.state for each in standings)}.{running} {lag}".rstrip())
    if others := len(set(sweep.run_ids()) - {each.run.id for each in standings}):
        print(f"Earlier launches left {others:,} more, which --all shows.")
    if troubled := next((each for each in standings if each.commit.error), None):
        print(f"For a traceback: viac logs {name} {troubled.run.id}")
