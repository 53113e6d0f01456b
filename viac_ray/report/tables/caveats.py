"""What a reader must know before trusting the numbers: missing runs, early steps, mixed versions."""

import re
from collections import Counter

from viac_ray.redact import redact
from viac_ray.report.compare.groups import last_evaluation, repeat_of
from viac_ray.report.compare.overall import Overall
from viac_ray.report.compare.sources import Sources
from viac_ray.report.compare.study import Study, Task, is_about
from viac_ray.report.compare.variants import OUTSIDE
from viac_ray.report.tables.table import Record, Table, formatted, text
from viac_ray.storage.labels import labelled_groups
from viac_ray.storage.results import Curves
from viac_ray.storage.run_folder import COMPLETE
from viac_ray.words import count_states, plural

_STEP = re.compile(r"\bstep [\d,]*\d")


def gaps_table(study: Study, sources: Sources) -> Table:
    names = labelled_groups([each.run for each in study.runs], sources.labels)

    def record(run: Curves) -> Record:
        return {
            "run": run.run.id,
            "name": redact(f"{names[run.run.id]} seed={run.run.seed}"),
            "state": run.state,
            "last_evaluation": last_evaluation(run) if last_evaluation(run) >= 0 else None,
            "budget": run.run.steps and run.run.steps * repeat_of(run),
            "treatment": _treatment_in_a_search(run, sources) if sources.races else _treatment(run, study),
            "error": redact(run.commit.error or "") if run.state in ("failed", "diverged") else None,
        }

    return Table(
        "gaps",
        "Missing, unfinished, failed and diverged runs",
        "Every run that is not both finished and counted"
        + ", except those that were cut" * bool(sources.races)
        + ".",
        [record(run) for run in study.runs if run.state not in COMPLETE or run.run.id not in study.counted],
        {
            "Run": text("run"),
            "Name": text("name"),
            "State": text("state"),
            "Last evaluation": formatted("last_evaluation", ",.0f"),
            "In this report": text("treatment"),
            "Error": text("error"),
        },
    )


def versions_table(study: Study, sources: Sources) -> Table:
    counts = Counter(
        pair for task in study.tasks for run in task.runs for pair in _versions(run, task, sources)
    )
    return Table(
        "versions",
        "Versions",
        "What the counted runs were trained with, up to the compared step. A run that was resumed after an "
        "upgrade is under both versions.",
        [{"component": name, "version": version, "runs": n} for (name, version), n in sorted(counts.items())],
        {"Component": text("component"), "Version": text("version"), "Runs": formatted("runs", ",")},
    )


def notes_on_runs(study: Study, sources: Sources) -> list[str]:
    """The cautions that hold however the runs are compared."""
    notes = []
    if states := count_states(run.state for run in study.runs if run.state not in COMPLETE):
        notes.append(f"Of {len(study.runs):,} runs, not all finished: {states}.")
    if any(repeat_of(run) > 1 for run in study.runs):
        notes.append(
            "This report counts simulator steps, while `steps`, schedules and exports count actions."
        )
    components = Counter(record["component"] for record in versions_table(study, sources).records)
    if mixed := [name for name, versions in components.items() if versions > 1]:
        notes.append(f"The compared runs differ in their version of: {', '.join(mixed)}. See Versions.")
    return notes + _recorded_notes(study)


def cautions(study: Study, overall: Overall | None, sources: Sources) -> list[str]:
    notes = notes_on_runs(study, sources) + _outside_notes(study, sources)
    if left_out := len(study.runs) - len(study.counted):
        notes.append(f"Left out for want of evaluations: {left_out:,} of {len(study.runs):,} runs.")
    if study.at_step is None:
        notes += _held_back(study)
    if young := [t.name for t in study.tasks if any(0 in group.final_steps for group in t.groups.values())]:
        notes.append(f"With so few evaluations, final values include the one at step 0: {_some(young)}.")
    notes += _widened(study)
    if diverged := sum(len(group.diverged) for task in study.tasks for group in task.groups.values()):
        notes.append(f"Runs that diverged before the compared step, and keep their last score: {diverged:,}.")
    notes += _baseline_notes(study)
    if overall:
        omitted = [task.name for task in study.tasks if task not in overall.tasks]
        omitted += [variant.label for variant in study.variants if variant not in overall.variants]
        if omitted:
            notes.append(f"Scores across tasks need every setting on every task, so omit: {_some(omitted)}.")
        if len({task.step for task in overall.tasks}) > 1:
            notes.append("Scores across tasks combine tasks at different steps. --at-step picks one for all.")
    if sources.repeats:
        notes.append(f"A run that is in several sweeps counts once. Copies set aside: {sources.repeats:,}.")
    return notes


def unused_outside(study: Study, sources: Sources) -> list[str]:
    unused = {env for _, env in sources.outside if not any(is_about(env, task.name) for task in study.tasks)}
    ours = "no runs on fresh seeds" if sources.races else "none of ours"
    return [f"Outside results are left out for tasks that have {ours}: {_some(sorted(unused))}."] * bool(
        unused
    )


def _treatment(run: Curves, study: Study) -> str:
    if task := study.counted.get(run.run.id):
        return (
            "keeps its last score" if last_evaluation(run) < task.step else f"counted at step {task.step:,}"
        )
    if last_evaluation(run) <= 0:
        return "left out: no evaluation after step 0"
    if study.at_step is None:
        return "left out: the task's runs share no evaluation after step 0"
    return f"left out: nothing to compare at step {study.at_step:,}"


def _treatment_in_a_search(run: Curves, sources: Sources) -> str:
    if any(run.run.id in race.decisions.diverged for race in sources.races):
        return "counts with the lowest return seen"
    return "counts only as far as it was ranked"


def _versions(run: Curves, task: Task, sources: Sources) -> set[tuple[str, str]]:
    used = [entry for entry in run.commit.versions if entry["from_step"] * repeat_of(run) < task.step]
    pairs = {(name, str(version)) for entry in used for name, version in entry.items() if name != "from_step"}
    own = sources.own_code[run.run.id].values()
    return pairs | {(f"module {name}", digest) for code in own for name, digest in code.hashes}


def _recorded_notes(study: Study) -> list[str]:
    """What was recorded about the runs as they trained. Notes that differ only in their step count as one."""
    tasks: dict[str, list[str]] = {}
    for run in study.runs:
        task = study.counted.get(run.run.id)
        for note in dict.fromkeys(_STEP.sub("some step", note) for note in run.commit.notes):
            tasks.setdefault(redact(note).rstrip("."), []).append(task.name if task else "")
    return [
        f"{plural(len(names), 'run')} ({_some(sorted({name or 'not counted' for name in names}))}): {note}."
        for note, names in tasks.items()
    ]


def _outside_notes(study: Study, sources: Sources) -> list[str]:
    notes = []
    if windows := [_window(task) for task in study.tasks if any(variant.outside for variant in task.groups)]:
        notes.append(
            f"Results marked {OUTSIDE} were not made here, so their steps and returns may be measured "
            "otherwise. Final values, ours too, use only the evaluations that both sides made: "
            f"{_some(windows)}."
        )
    if drawn := [f"{variant.label} on {task.name}" for task in study.tasks for variant in task.only_drawn]:
        notes.append(f"Drawn but not compared, for want of a common step to compare at: {_some(drawn)}.")
    return notes + unused_outside(study, sources)


def _window(task: Task) -> str:
    return f"{task.name} over steps {next(iter(task.groups.values())).final_steps[0]:,} to {task.step:,}"


def _held_back(study: Study) -> list[str]:
    early = []
    for task in study.tasks:
        if (furthest := max(map(last_evaluation, task.runs))) > task.step:
            early.append(f"{task.name} at step {task.step:,} of {furthest:,}")
    advice = "--at-step compares later, without the runs that are behind."
    return [f"Compared at the last step that all runs share: {_some(early)}. {advice}"] if early else []


def _widened(study: Study) -> list[str]:
    uneven = (task for task in study.tasks if len({run.run.settings["eval_every"] for run in task.runs}) > 1)
    windows = [_window(task) for task in uneven]
    reason = "Runs differ in `eval_every`, so final values use the few evaluations that all share"
    return [f"{reason}: {_some(windows)}."] if windows else []


def _baseline_notes(study: Study) -> list[str]:
    notes = []
    lacking = {
        variant.label: None
        for task in study.tasks
        for variant in task.groups
        if len(task.groups) > 1 and variant not in task.gains and variant not in task.baselines.values()
    }
    if lacking:
        notes.append(f"No baseline with data for: {_some(list(lacking))}. --baseline NAME=VALUE names one.")
    baselines = (baseline for task in study.tasks for baseline in task.baselines.values())
    if any((each.settings["algorithm"], each.expectile) == ("td7", 0.5) for each in baselines):
        notes.append("Expectile 0.5 is not plain TD7, whose loss is Huber's. Add `operator: none` for that.")
    return notes


def _some(names: list[str], most: int = 4) -> str:
    return "; ".join(names[:most]) + (f"; and {len(names) - most} more" if len(names) > most else "")
