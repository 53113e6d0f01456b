"""Where sweeps and their runs stand, as tables or as JSON."""

import json
from collections import Counter

from viac_ray.redact import redact
from viac_ray.storage.files import Folder
from viac_ray.storage.labels import group_names
from viac_ray.storage.lease import live_holder
from viac_ray.storage.sweep_folder import SweepFolder, sweep_names
from viac_ray.tracking.destination import remembered_uri
from viac_ray.tracking.lag import describe_lag
from viac_ray.words import columns, count_states, plural


def show_sweeps(storage: Folder, *, as_json: bool) -> None:
    sweeps = [SweepFolder(storage, name) for name in sweep_names(storage)]
    states = {sweep.name: [each.state for each in sweep.standings(sweep.runs())] for sweep in sweeps}
    if as_json:
        print(
            json.dumps({"sweeps": [{"name": name, "states": Counter(own)} for name, own in states.items()]})
        )
    elif states:
        print(columns([name, plural(len(own), "run"), count_states(own)] for name, own in states.items()))
    else:
        print(f"There are no sweeps in {storage}. Try `viac sweep quickstart`.")


def show_runs(sweep: SweepFolder, *, as_json: bool, all_runs: bool) -> None:
    name, standings, holder = sweep.name, sweep.standings(sweep.runs(all_runs)), live_holder(sweep.lease)
    committed = {each.run.id: each.commit.last_row_step for each in standings}
    lag = redact(describe_lag(sweep, remembered_uri(sweep), committed, running=bool(holder)))
    if as_json:
        held = holder and {"host": holder.host, "pid": holder.pid}
        runs = [each.record() for each in standings]
        return print(json.dumps({"name": name, "holder": held, "mlflow_lag": lag or None, "runs": runs}))
    lines = [["id", "run", "state", "step", "return", "attempts", ""]]
    names = group_names(sweep.last_launch(), [each.run for each in standings])
    for each in standings:
        run, commit = each.run, each.commit
        latest = "-" if commit.latest_return is None else f"{commit.latest_return:,.1f}"
        remarks = "; ".join(filter(None, [commit.error, *commit.notes]))
        figures = [f"{commit.step:,}/{run.steps:,}", latest, str(commit.attempt)]
        lines.append(
            [run.id, f"{names[run.id]} seed={run.seed}", each.state, *figures, remarks and redact(remarks)]
        )
    print(columns(lines))
    running = f" Process {holder.pid} on {holder.host} is running it." if holder else ""
    print(f"\n{name}: {count_states(each.state for each in standings)}.{running} {lag}".rstrip())
    if others := len(set(sweep.run_ids()) - {each.run.id for each in standings}):
        print(f"Earlier launches left {others:,} more, which --all shows.")
    if troubled := next((each for each in standings if each.commit.error), None):
        print(f"For a traceback: viac logs {name} {troubled.run.id}")
