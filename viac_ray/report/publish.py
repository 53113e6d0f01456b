"""A sweep's mean curves, verdict and report, as MLflow shows them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from viac_ray.redact import redact
from viac_ray.report.compare.groups import BIAS, RETURN, SHORT_NAMES, Group, repeat_of, seed_range
from viac_ray.report.compare.overall import compare_overall
from viac_ray.report.compare.races import Search
from viac_ray.report.compare.sources import Sources, read_sources
from viac_ray.report.compare.study import Study, plan_study
from viac_ray.report.options import Options
from viac_ray.report.stats.intervals import standard_error
from viac_ray.report.tables.verdict import headline
from viac_ray.runs import digest
from viac_ray.search import summary
from viac_ray.storage.labels import labels_of
from viac_ray.storage.run_folder import ENDED, SETTLED
from viac_ray.storage.sweep_folder import Standing
from viac_ray.tracking.experiment.descriptions import describe_sweep
from viac_ray.tracking.experiment.experiment import Experiment
from viac_ray.tracking.experiment.names import COLOUR, FRESH, GREY, Names, algorithm_name, colour
from viac_ray.tracking.experiment.summaries import Summaries, Summary
from viac_ray.tracking.experiment.views import save_views
from viac_ray.tracking.syncing import ended_launch, mark_current

# Every chart's legend lists every run, so a search keeps its last two colours for the fresh seeds.
_RACE_COLOURS = 8


def publish(experiment: Experiment, *, report: bool | None = True) -> bool:
    """Returns whether MLflow has the report. With `report=None`, one is made only if every run has ended."""
    sweep, ended = experiment.sweep, ended_launch(experiment.sweep)
    sources, launch = read_sources([sweep]), sweep.last_launch()
    # A search may have asked for more runs since the experiment was opened.
    names = Names(launch, list((experiment.runs | {each.run.id: each.run for each in sources.runs}).values()))
    if sources.races:
        study, verdict = (search := Search(sources)).whole, ""
        means = [*_settings(search.confirmed, FRESH), *_candidates(search)]
    else:
        study = plan_study(sources)
        means, verdict = list(_settings(study)), headline(study, compare_overall(study))
    means += [_seeds(group, names) for task in study.tasks for group in task.groups.values()]
    state = [(r.run.id, r.run.steps, r.commit.origin, r.commit.last_row_step, r.state) for r in sources.runs]
    made_from = digest([sorted(state), labels_of(launch), *filter(None, [launch.decisions])])
    page = Summary("report", "report", "report", sources=made_from, write_artifacts=partial(_write, sources))

    summaries = Summaries(experiment)
    page_id = summaries.current(page)
    summaries.keep_only([*means, page] if page_id else means)
    for each in means:
        summaries.publish(each)
    save_views(experiment, has_means=bool(means))
    standings = [Standing(each.run, each.commit, each.state) for each in sources.runs]
    describe_sweep(experiment, standings, verdict, page_id)
    over = launch.states({each.run.id: each.state for each in standings}) <= ENDED
    if not page_id and (over if report is None else report):
        page_id = summaries.publish(page)
        describe_sweep(experiment, standings, verdict, page_id)
    mark_current(experiment, ended)
    return page_id is not None


def _settings(study: Study, mark: str = "") -> Iterator[Summary]:
    """A run for each setting, with a metric for each task, so that each chart compares like with like."""
    for index, variant in enumerate(study.variants):
        groups = {task.name: task.groups[variant] for task in study.tasks if variant in task.groups}
        # A name starts with what varies, so an algorithm that all of them start with goes last.
        algorithm = f"VI-{algorithm_name(variant.settings)}"
        shared = all(each.label.startswith(f"{algorithm} ") for each in study.variants)
        own = variant.label.removeprefix(f"{algorithm} ") if shared else variant.label
        name = f"{own[:180]} ({_count_seeds(list(groups.values()))})" + f", {algorithm}" * shared
        tags, curves = {COLOUR: colour(index + _RACE_COLOURS if mark else index)}, _by_task(groups, mark)
        yield Summary("setting", f"setting {variant.id}{mark}", mark + name, tags=tags, curves=curves)


def _candidates(search: Search) -> Iterator[Summary]:
    """A run for each candidate of each race. Its name starts with its rank, by which the view is sorted."""
    for race in search.races:
        places = {key: index for index, key in enumerate(race.candidates)}
        by_name = {name: key for key, name in summary.names(race).items()}
        # MLflow cuts a name off early, so an algorithm that all of the candidates have is left out.
        algorithm, *others = {run.settings["algorithm"] for run in race.runs}
        shared = "" if others else f"{algorithm} "
        for row in summary.ranking(race):
            key, cut = by_name[row["name"]], row["state"] == "cut"
            if groups := {task.name: group for task, group in search.groups_of(race.candidates[key]).items()}:
                own = row["name"].removeprefix(shared)[:150]
                rank = f"{row['rank']:0{len(str(len(places)))}} " if row["rank"] else ""
                name = f"{rank}{row['state']}: {own} ({_count_seeds(list(groups.values()))})"
                shade = GREY if cut else colour(places[key] % _RACE_COLOURS)
                tags = {COLOUR: shade, "viac.race": row["state"]}
                subject, curves = f"candidate {race.key} {key}", _by_task(groups)
                yield Summary("setting", subject, f"{name}, {row['task']}", tags=tags, curves=curves)


def _by_task(groups: Mapping[str, Group], mark: str = "") -> dict[str, list[tuple[int, float]]]:
    """The mean curves, with a metric for each task. Those on fresh seeds get charts of their own."""
    curves = {}
    for (task, group), metric in product(groups.items(), (RETURN, BIAS)):
        key = f"{SHORT_NAMES[metric]}/{_as_key(task)}" + (" on fresh seeds" if mark else "")
        curves[key] = _points(group, group.curves(metric).mean(axis=0))
    return curves


def _count_seeds(groups: Sequence[Group]) -> str:
    states = [run.state for group in groups for run in group.runs]
    unfinished = "" if SETTLED.issuperset(states) else ", unfinished"
    diverged = f", {states.count('diverged')} diverged" if "diverged" in states else ""
    return f"mean of {seed_range(groups, '-')}{unfinished}{diverged}"


def _seeds(group: Group, names: Names) -> Summary:
    curves = {}
    # Summaries have keys of their own, so that MLflow never averages a summary in with its seeds.
    for metric, key in SHORT_NAMES.items():
        values = group.curves(metric)
        curves[f"summary/{key}_mean"] = _points(group, values.mean(axis=0))
        curves[f"summary/{key}_se"] = _points(group, standard_error(values))
    first = group.runs[0].run
    tags = {
        "viac.summary_group": redact(names.mark(first) + first.group),
        "viac.seeds": str(len(group.runs)),
        "viac.diverged_seeds": str(sum(run.state == "diverged" for run in group.runs)),
    }
    # MLflow's table shows only the last value, so the name says if that is not the final one.
    at_the_end = all(run.state in ("finished", "diverged") for run in group.runs)
    reach = "" if at_the_end else f" to step {_steps(group)[-1]:,}"
    name = names.of_group(first, f"(mean of {len(group.runs)}{reach})")
    return Summary("seeds", names.mark(first) + digest(first.settings), name, first.settings, tags, curves)


def _steps(group: Group) -> np.ndarray:
    """MLflow's charts count stored steps, for means as for the runs themselves."""
    return group.steps // repeat_of(group.runs[0])


def _points(group: Group, line: np.ndarray) -> list[tuple[int, float]]:
    known = np.isfinite(line)
    return list(zip(_steps(group)[known].tolist(), line[known].tolist(), strict=True))


def _as_key(task: str) -> str:
    """A task's name in the letters that a metric's may have. Two tasks never get the same."""
    plain = " ".join(re.sub(r"[^\w.:-]", " ", task, flags=re.ASCII).split())[:200].strip(".")
    return task if plain == task else f"{plain} {digest(task)[:6]}"


def _write(sources: Sources, folder: Path) -> None:
    # These imports wait until now, so that a report which MLflow already has never loads matplotlib.
    from viac_ray.report.build import build_report
    from viac_ray.report.files import write_report

    write_report(build_report(sources, Options()), folder)
