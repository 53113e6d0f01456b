"""Comparing what a sweep asks for with what storage holds. Nothing here writes."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from viac_ray.envs.make import Task, load_task
from viac_ray.envs.state.carried import METHODS
from viac_ray.errors import UserError
from viac_ray.provenance.edits import CodeHistory, by_piece
from viac_ray.provenance.folders import explaining_shadows, folders_now, make_importable
from viac_ray.provenance.stored import StoredCode
from viac_ray.provenance.user_code import Found, find_code, references
from viac_ray.provenance.versions import current_versions, describe_changes
from viac_ray.runs import Run, digest, resolve, users_learning_code, value_of
from viac_ray.search.entry import check_entrants
from viac_ray.search.races import SEARCH
from viac_ray.settings import TASK_SETTINGS, SweepSettings
from viac_ray.storage.labels import LABELS, labels_of
from viac_ray.storage.run_folder import SETTLED
from viac_ray.storage.sweep_folder import Launch, Standing, SweepFolder
from viac_ray.sweep.plan.footprint import Footprint, footprint
from viac_ray.sweep.plan.neighbours import Neighbours, describe_offers
from viac_ray.sweep.plan.packing import Waiting
from viac_ray.sweep.plan.racing import Racing
from viac_ray.sweep.spec.file import read_document
from viac_ray.sweep.spec.grid import grid_of, sweep_settings
from viac_ray.words import plural


def read_launch(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] | Mapping[str, Any] = ()
) -> Launch:
    """What a sweep file, preset or mapping asks for. The user's modules are beside it, or in this folder."""
    document, overridden, path = read_document(source, overrides)
    folders = [*([str(path.absolute().parent)] if path else []), str(Path.cwd())]
    options = sweep_settings(document).model_dump()
    make_importable(folders)
    with explaining_shadows(folders):
        runs, labels, ranges = grid_of(document, overridden)
    if search := options.pop(SEARCH):
        options[SEARCH] = search | {"steps": runs[0].steps, "ranges": ranges}
        check_entrants(runs, options[SEARCH])
    return Launch(runs, options | ({LABELS: labels} if labels else {}), list(dict.fromkeys(folders)))


@dataclass(frozen=True)
class Plan:
    sweep: SweepFolder
    launch: Launch
    options: SweepSettings
    standings: list[Standing]
    tasks: dict[str, Task]
    code: dict[str, Found]  # The user's code behind the runs, by key.
    notes: list[str]
    waiting: list[Waiting]  # These would be trained first. In a plain sweep, they are all that is to do.
    # A search's cost lies between these two, which are equal to `waiting` in a plain sweep.
    least: list[Waiting]
    most: list[Waiting]
    same_resources: bool = True  # If the last launch had other `resources`, its speed says little.

    def task(self, run: Run) -> Task:
        return self.tasks[_task_key(run)]

    def footprint(self, run: Run) -> Footprint:
        return footprint(run, self.task(run))


def make_plan(sweep: SweepFolder, launch: Launch, *, same_code: bool = False) -> Plan:
    """Raises a UserError for whatever would make the launch fail or mislead."""
    options = SweepSettings(**{k: v for k, v in launch.options.items() if k not in (LABELS, SEARCH)})
    launch = launch.decided({})
    folders = folders_now(launch.paths, sweep.storage)
    make_importable(folders)
    stand_in = StoredCode(sweep, launch.code, launch.runs).stand_in()
    distinct = _distinct(launch.runs)
    _check_declared_settings(distinct)
    with explaining_shadows(folders):
        tasks = {
            key: load_task(run.settings, hang_seconds=options.hang_seconds, folder=stand_in)
            for key, run in {_task_key(run): run for run in distinct}.items()
        }
    _check_conflicts(distinct, tasks, options)

    previous = next(iter(sweep.launches()), Launch([], {}))
    users = {tuple(references(run)): run for run in distinct}.values()
    now = {k: v for run in users for k, v in find_code(run, tasks[_task_key(run)], folders).items()}
    history = CodeHistory(sweep, previous.code, by_piece(now))
    asked, launch = launch.runs, _with_runs(launch, history.with_revisions_settled(launch.runs))
    standings = sweep.standings(launch.runs)
    _check_pruned(standings)
    history.commits |= {each.run.id: each.commit for each in standings}
    notes = [
        *history.check(launch.runs, same_code=same_code),
        *["Your code is not where it was launched from, so the sweep's own copy runs."] * bool(stand_in),
        *_kept_revisions(asked, launch.runs),
        *_changed_settings(previous.decided({}), launch),
        *_changed_versions(standings),
        *_surprises(launch.runs, tasks),
    ]
    code = history.code_of(launch.runs)
    launch = replace(launch, code=previous.code | {key: found.fingerprint for key, found in code.items()})
    alike = previous.options.get("resources") == launch.options.get("resources")
    first = least = most = standings
    if launch.search:
        racing = Racing(sweep, launch)
        first, least, most = map(sweep.standings, (racing.follow(), *racing.extremes()))
        _check_pruned(most)
        launch = racing.launch
        standings = sweep.standings(launch.runs)
    neighbours = Neighbours(sweep, code)
    notes += describe_offers(neighbours.offers(most).values())
    work = [neighbours.left_to_train(each) for each in (first, least, most)]
    notes = list(dict.fromkeys(notes))
    return Plan(sweep, launch, options, standings, tasks, code, notes, work[0], work[1], work[2], alike)


def _with_runs(launch: Launch, settled: list[Run]) -> Launch:
    """The launch with its runs at their settled revisions, where they keep their labels."""
    if not (labels := labels_of(launch)):
        return replace(launch, runs=settled)

    def unrevised(run: Run) -> str:
        return digest(run.settings | {"revision": None})

    asked = {run.id for run in launch.runs}
    known = {unrevised(run): labels[run.id] for run in launch.runs if run.id in labels}
    moved = [run for run in settled if run.id not in asked and unrevised(run) in known]
    kept = {digest(run.settings): known[unrevised(run)] for run in moved} | launch.options[LABELS]
    return replace(launch, runs=settled, options=launch.options | {LABELS: kept})


def _task_key(run: Run) -> str:
    return json.dumps([value_of(run.settings, name) for name in TASK_SETTINGS])


def _distinct(runs: Sequence[Run]) -> list[Run]:
    """One run for each setting and budget."""
    return list({(json.dumps(run.settings), run.steps): run for run in runs}.values())


def _check_declared_settings(runs: list[Run]) -> None:
    """`viac resume` brings stored settings, to which a trial would add any new default, and so a new id."""
    for run in runs:
        own = " or ".join(users_learning_code(run))
        now = resolve(run.settings)[0] if own else run.settings
        if digest(now) != digest(run.settings):
            names = [
                name
                for name in now | run.settings
                if repr(now.get(name, ...)) != repr(run.settings.get(name, ...))
            ]
            raise UserError(
                f"{own} has changed its settings (`{names[0]}`) since the sweep was launched. "
                "Undo that to resume, or run `viac sweep` on the file for new runs."
            )


def _check_conflicts(runs: list[Run], tasks: dict[str, Task], options: SweepSettings) -> None:
    alone = options.resources.max_trials == options.resources.runs_per_trial == 1
    for run in runs:
        if (conflict := tasks[_task_key(run)].habits.conflict) and (
            run.settings["eval_episodes"] or not alone
        ):
            raise UserError(conflict)


def _check_pruned(standings: list[Standing]) -> None:
    for each in standings:
        pruned = each.commit.checkpoints and not (each.commit.has_replay or each.commit.taken_from)
        if pruned and each.state != "finished":
            raise UserError(
                f"{each.run.name} was pruned at step {each.commit.step:,}, so `steps` cannot go higher. "
                "Keep `steps`, or start again under another `name`."
            )


def _kept_revisions(asked: list[Run], settled: list[Run]) -> Iterator[str]:
    if kept := len({run.id for run in settled} - {run.id for run in asked}):
        yield f"`revision` leaves {plural(kept, 'run')} as before, since none of their code was edited."


def _changed_settings(previous: Launch, launch: Launch) -> Iterator[str]:
    ids = {run.id for run in launch.runs}
    if not (left := [run for run in previous.runs if run.id not in ids]):
        return

    def values(runs: list[Run]) -> set[tuple[str, str]]:
        return {(name, str(value)) for run in _distinct(runs) for name, value in run.settings.items()}

    changed = (
        ", ".join(sorted({f"`{name}`" for name, _ in values(previous.runs) ^ values(launch.runs)}))
        or "`seeds`"
    )
    new = len(ids - {run.id for run in previous.runs})
    yield (
        f"{changed} changed: {new} runs are new, and {len(left)} of the last launch are no longer in the "
        "sweep. Those stay stored, and `--all` shows them in `viac status` and `viac export`."
    )


def _changed_versions(standings: list[Standing]) -> Iterator[str]:
    started = [each.commit.versions[-1] for each in standings if each.commit.versions]
    if any(each.state not in SETTLED for each in standings):
        for change, count in Counter(describe_changes(old, current_versions()) for old in started).items():
            if change:
                yield f"Versions have changed since {count} runs last trained: {change}."


def _surprises(runs: list[Run], tasks: dict[str, Task]) -> Iterator[str]:
    for run in _distinct(runs):
        settings, steps, task = run.settings, run.steps or 0, tasks[_task_key(run)]
        limit = task.habits.truncates_at or task.time_limit
        yield from (f"{settings['env']}: {note}." for note in task.notes)
        if task.habits.carried and (task.habits.random or steps > settings["buffer_size"]):
            when = "" if task.habits.random else " once it is past `buffer_size`"
            yield (
                f"A run of {settings['env']} may not be resumable{when}, unless it defines {METHODS}. "
                "If nothing that it keeps shapes the task, its state is {}."
            )
        if settings["eval_episodes"] and not task.gives_bias(settings["gamma"]):
            yield (
                f"No bias for {settings['env']}: "
                f"{limit} steps are too few for returns at gamma {settings['gamma']}."
            )
        if steps < settings["learning_starts"] + settings["update_every"]:
            yield (
                f"Nothing will be learned in {steps:,} steps: "
                f"`learning_starts` is {settings['learning_starts']:,}."
            )
        if steps % settings["eval_every"]:
            last = steps - steps % settings["eval_every"]
            yield f"The last metrics are at step {last:,}: {steps:,} is not a multiple of `eval_every`."
