"""Where sweeps and their runs stand, as tables or as JSON."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from textwrap import fill

from viac_ray.redact import redact
from viac_ray.search import summary
from viac_ray.search.races import Race
from viac_ray.storage.files import Folder
from viac_ray.storage.labels import group_names
from viac_ray.storage.lease import live_holder
from viac_ray.storage.sweep_folder import Launch, Standing, SweepFolder, sweep_names
from viac_ray.sweep.driver.display import Display
from viac_ray.sweep.driver.progress import Progress, on_fresh_seeds
from viac_ray.tracking.destination import remembered_uri
from viac_ray.tracking.lag import describe_lag
from viac_ray.words import columns, count_states, plural

WIDTH = 80
WATCH_SECONDS = 2
RANKED = 17  # A race's table has at most this many lines.


def show_sweeps(storage: Folder, *, as_json: bool) -> None:
    sweeps = [SweepFolder(storage, name) for name in sweep_names(storage)]
    states = {sweep.name: [each.state for each in sweep.standings(sweep.runs())] for sweep in sweeps}
    if as_json:
        print(
            json.dumps({"sweeps": [{"name": name, "states": Counter(own)} for name, own in states.items()]})
        )
    elif states:
        table = columns([name, plural(len(own), "run"), count_states(own)] for name, own in states.items())
        print(*map(_wrapped, table.splitlines()), sep="\n")
    else:
        print(f"There are no sweeps in {storage}. Try `viac sweep quickstart`.")


def show_runs(sweep: SweepFolder, *, as_json: bool, all_runs: bool) -> None:
    name, launch, holder = sweep.name, sweep.last_launch(), live_holder(sweep.lease)
    standings, races = sweep.standings(sweep.all_runs() if all_runs else launch.runs), launch.races()
    committed = {each.run.id: each.commit.last_row_step for each in standings}
    lag = redact(describe_lag(sweep, remembered_uri(sweep), committed, running=bool(holder)))
    progress = Progress.stored(sweep, standings)
    whole = progress.figures()
    if as_json:
        held = holder and {"host": holder.host, "pid": holder.pid}
        about: dict[str, object] = {"name": name, "holder": held, "mlflow_lag": lag or None}
        about |= {"steps_per_second": whole.steps_per_second, "seconds_left": whole.seconds_left}
        about |= {"search": summary.record(races) if races else None}
        return print(json.dumps(about | {"runs": [each.record() for each in standings]}))
    print(*_table(standings, launch, progress), sep="\n")
    if races:
        print("", *search_lines(races), sep="\n")
    closing = [f"{name}: {count_states(each.state for each in standings)}."]
    if holder:
        rate, _, left = whole.as_text()
        speed = f", at {rate} steps/s" * (whole.steps_per_second is not None)
        closing += [
            f"{whole.done:.0%} of the steps are done{speed}."
            + f" About {left} left." * (whole.seconds_left is not None),
            f"Process {holder.pid} on {holder.host} is running it.",
        ]
    closing += [lag] * bool(lag)
    if others := len(set(sweep.run_ids()) - {each.run.id for each in standings}):
        closing.append(f"Earlier launches left {others:,} more, which --all shows.")
    if troubled := next((each for each in standings if each.commit.error), None):
        closing.append(f"For a traceback: viac logs {name} {troubled.run.id}")
    print("", *map(_wrapped, closing), sep="\n")


def follow(sweep: SweepFolder, *, all_runs: bool) -> None:
    """Shows the sweep's progress for as long as it runs, or until Ctrl-C."""
    with suppress(KeyboardInterrupt), Display().progress() as show:
        while live_holder(sweep.lease):
            started = time.monotonic()
            show(Progress.stored(sweep, sweep.standings(sweep.runs(all_runs))))
            # A large sweep is read less often, so that watching it does not load its storage.
            time.sleep(max(WATCH_SECONDS, 10 * (time.monotonic() - started)))


def search_lines(races: list[Race]) -> Iterator[str]:
    """Each race's ranking, and under it the race's verdict so far."""
    for race in races:
        rows = [["rank", "state", "score", "at step", "candidate"]] + [
            [str(row["rank"]), row["state"], f"{row['score']:,.1f}", f"{row['step']:,}", row["name"]]
            for row in summary.ranking(race)
            if row["rank"]
        ]
        yield from map(_wrapped, columns(rows, RANKED).splitlines() if rows[1:] else [])
        yield _wrapped(summary.standing(race)) + "\n" * (race is not races[-1])


def _table(standings: list[Standing], launch: Launch, progress: Progress) -> Iterator[str]:
    """A heading for each group, and under it a line for each seed."""
    groups, names = defaultdict(list), group_names(launch, [each.run for each in standings])
    for each in standings:
        name = names[each.run.id] + on_fresh_seeds(launch, each.run)
        groups[f"{name}, to step {each.run.steps:,}"].append(each)
    rows = [["  id", "run", "state", "step", "return", "steps/s", "attempts"]]
    for each in (each for members in groups.values() for each in members):
        rate, latest, _ = progress.figures(each.run.id).as_text()
        figures = [f"{each.commit.step:,}", latest, rate, str(each.commit.attempt)]
        rows.append([f"  {each.run.id}", f"seed={each.run.seed}", each.state, *figures])
    lines = iter(columns(rows).splitlines())
    yield next(lines)
    for heading, members in groups.items():
        yield _wrapped(heading)
        for each in members:
            yield next(lines)
            for remark in filter(None, [each.commit.error, *each.commit.notes]):
                yield _wrapped(redact(remark), "    ")


def _wrapped(text: str, indent: str = "") -> str:
    return fill(text, WIDTH, initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False)
