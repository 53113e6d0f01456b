"""Comparing what a sweep asks for with what storage holds. Nothing here writes."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from viac_ray.envs.bias import usable_steps
from viac_ray.envs.make import Task, load_task
from viac_ray.errors import UserError
from viac_ray.provenance import user_code
from viac_ray.provenance.versions import current_versions, describe_changes
from viac_ray.runs import Run, digest, resolve, value_of
from viac_ray.settings import SweepSettings
from viac_ray.storage.run_folder import SETTLED
from viac_ray.storage.sweep_folder import Launch, Standing, SweepFolder
from viac_ray.sweep.plan.footprint import Footprint, footprint
from viac_ray.sweep.plan.packing import Waiting
from viac_ray.sweep.spec.file import find_file, override, read_file
from viac_ray.sweep.spec.grid import expand, sweep_settings


def read_launch(file: str, overrides: Sequence[str] = ()) -> Launch:
    """What a sweep file or preset asks for. The user's modules are found beside it, or in this folder."""
    path = find_file(file)
    document = read_file(path)
    overridden = override(document, overrides)
    paths = list(dict.fromkeys([str(path.absolute().parent), str(Path.cwd())]))
    launch = Launch([], sweep_settings(document).model_dump(), paths)
    launch.make_importable()
    return replace(launch, runs=expand(document, overridden))


@dataclass(frozen=True)
class Plan:
    sweep: SweepFolder
    launch: Launch
    options: SweepSettings
    standings: list[Standing]
    tasks: dict[str, Task]
    notes: list[str]

    @property
    def waiting(self) -> list[Waiting]:
        todo = [each for each in self.standings if each.state not in SETTLED]
        return [Waiting(each.run, each.commit.position) for each in todo]

    def footprint(self, run: Run) -> Footprint:
        return footprint(run, self.tasks[_task_key(run)])


def make_plan(sweep: SweepFolder, launch: Launch, *, same_code: bool = False) -> Plan:
    """Raises a UserError for whatever would make the launch fail or mislead."""
    launch.make_importable()
    distinct = _distinct(launch.runs)
    _check_operator_settings(distinct)
    one_of_each = {_task_key(run): run for run in distinct}
    tasks = {key: load_task(run.settings) for key, run in one_of_each.items()}
    standings = sweep.standings(launch.runs)
    for each in standings:
        pruned = each.commit.checkpoints and each.commit.checkpoints[0]["replay"] is None
        if pruned and each.state != "finished":
            raise UserError(
                f"{each.run.name} was pruned at step {each.commit.step:,}, so `steps` cannot go higher. "
                "Keep `steps`, or start again under another `name`."
            )
    previous = next(iter(sweep.launches()), Launch([], {}))
    code = user_code.fingerprints(distinct)
    notes = [
        *_edits(sweep, previous, launch, code, same_code),
        *_changed_settings(previous, launch),
        *_changed_versions(standings),
        *_surprises(launch.runs, tasks),
    ]
    launch = replace(launch, code=previous.code | code)
    return Plan(sweep, launch, SweepSettings(**launch.options), standings, tasks, list(dict.fromkeys(notes)))


def _task_key(run: Run) -> str:
    return json.dumps([value_of(run.settings, name) for name in ("env", "env_config", "max_episode_steps")])


def _distinct(runs: Sequence[Run]) -> list[Run]:
    """One run for each setting and budget."""
    return list({(json.dumps(run.settings), run.steps): run for run in runs}.values())


def _check_operator_settings(runs: list[Run]) -> None:
    """`viac resume` brings stored settings, to which a trial would add any new default, and so a new id."""
    for run in runs:
        operator = run.settings["operator"]
        now = resolve(run.settings)[0] if ":" in operator else run.settings
        if digest(now) != digest(run.settings):
            names = [
                name
                for name in now | run.settings
                if repr(now.get(name, ...)) != repr(run.settings.get(name, ...))
            ]
            raise UserError(
                f"{operator} has changed its settings (`{names[0]}`) since the sweep was launched. "
                "Undo that to resume, or run `viac sweep` on the file for new runs."
            )


def _edits(
    sweep: SweepFolder, previous: Launch, launch: Launch, code: dict[str, dict[str, str]], same_code: bool
) -> Iterator[str]:
    stored = set((sweep.folder / "code").files()) if code else set()
    for key, now in code.items():
        # The launch that recorded the key may be damaged, but each launch also stores its sources.
        seen = {name: now[name] for name in now if f"{name}-{now[name]}.py" in stored}
        if not (changed := ", ".join(user_code.changed_modules(previous.code.get(key, seen), now))):
            continue
        users = [run for run in [*sweep.all_runs(), *launch.runs] if key in user_code.references(run)]
        commits = [each.commit for each in sweep.standings(users)]
        if not any(each.checkpoints or each.row_files or each.state in SETTLED for each in commits):
            continue
        if not same_code:
            unused = max(int(known.partition("/")[0]) for known in previous.code | code) + 1
            raise UserError(
                f"Your code has changed since {key.partition('/')[2]} made this sweep's results: {changed}.\n"
                f"Set `revision: {unused}` for new runs, or pass --same-code if the edit changes no result."
            )
        yield f"Your edit to {changed} is taken to change no result."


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
        settings, steps, limit = run.settings, run.steps or 0, tasks[_task_key(run)].time_limit
        if settings["eval_episodes"] and not usable_steps(limit, settings["gamma"]):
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
