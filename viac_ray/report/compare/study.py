"""Decides what is compared with what, at which step, and which runs are left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from viac_ray.errors import UserError
from viac_ray.report.compare.baselines import Wanted, find_baselines, read_baseline
from viac_ray.report.compare.editions import Code, name_editions
from viac_ray.report.compare.groups import Group, last_evaluation, repeat_of, shared_steps
from viac_ray.report.compare.outside import Outside
from viac_ray.report.compare.sources import Sources
from viac_ray.report.compare.variants import Variant, task_name, variant_id, variants_by_run, without_repeat
from viac_ray.report.stats.intervals import Gain, gain
from viac_ray.runs import Run, Settings, secrets_mark, value_of
from viac_ray.storage.labels import task_id
from viac_ray.storage.results import Curves


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    step: int
    groups: dict[Variant, Group]  # This holds only those with a run that counts.
    baselines: dict[Variant, Variant]  # A baseline that has no data yet is not swapped for another.
    only_drawn: dict[Variant, Group]  # These outside results have no step at which to be compared.

    def baseline_of(self, variant: Variant) -> Group | None:
        return self.groups.get(self.baselines[variant]) if variant in self.baselines else None

    @cached_property
    def gains(self) -> dict[Variant, Gain]:
        pairs = {v: baseline for v in self.groups if (baseline := self.baseline_of(v))}
        return {v: gain([self.groups[v].returns], [b.returns], len(pairs)) for v, b in pairs.items()}

    @property
    def runs(self) -> list[Curves]:
        """Our own runs that count."""
        return [run for variant, group in self.groups.items() if not variant.outside for run in group.runs]


@dataclass(frozen=True)
class Study:
    runs: list[Curves]  # These are all that were asked for, whether or not they count.
    tasks: list[Task]
    at_step: int | None
    unlabelled: dict[str, Variant]  # By run id, this is the variant that the run would be with no label.

    @cached_property
    def by_settings(self) -> "Study":
        """The same comparisons, with each labelled group back in its place on the grid of settings."""
        tasks = []
        for task in self.tasks:
            own = {v: self.unlabelled.get(group.runs[0].run.id, v) for v, group in task.groups.items()}
            groups = {own[v]: replace(group, variant=own[v]) for v, group in task.groups.items()}
            baselines = {own.get(v, v): own.get(b, b) for v, b in task.baselines.items()}
            tasks.append(replace(task, groups=groups, baselines=baselines))
        return replace(self, tasks=tasks)

    @cached_property
    def variants(self) -> list[Variant]:
        return sorted({v for task in self.tasks for v in task.groups}, key=lambda v: v.order)

    @cached_property
    def baselines(self) -> set[Variant]:
        return {baseline for task in self.tasks for baseline in task.baselines.values()}

    @cached_property
    def counted(self) -> dict[str, Task]:
        """The task of each run that counts, by the run's id."""
        return {run.run.id: task for task in self.tasks for run in task.runs}


def name_of(groups: Sequence[Group], tasks: Iterable[Task], otherwise: str) -> str:
    """The groups' label, if on these tasks it is theirs and theirs alone."""
    label = groups[0].label
    labelled = {group for task in tasks for group in task.groups.values() if group.label == label}
    return label if label and labelled == set(groups) else otherwise


def plan_study(sources: Sources, baseline: Sequence[str] = (), at_step: int | None = None) -> Study:
    """Splits the runs into tasks, and each task's runs into the seeds of each variant."""
    runs, task_names = sources.runs, _name_tasks(sources)
    settings = _variant_settings(sources, task_names)
    variants = variants_by_run(settings, sources.labels)
    planned: dict[str, dict[Variant, list[Curves]]] = {}
    for run in sorted(runs, key=lambda run: (variants[run.run.id].order, run.run.seed)):
        planned.setdefault(task_names[run.run.id], {}).setdefault(variants[run.run.id], []).append(run)
    _add_outside(planned, sources.outside)
    every = sorted({variant for groups in planned.values() for variant in groups}, key=lambda v: v.order)
    wanted = read_baseline(baseline, [*every, *variants.values()]) if baseline else {}
    tasks = [
        task
        for name, groups in sorted(planned.items())
        if (task := _plan_task(name, groups, wanted, at_step, sources.labels))
    ]
    if at_step is not None and not tasks:
        furthest = max(0, *map(last_evaluation, runs))
        raise UserError(
            f"--at-step is {at_step:,}, but no evaluation after step 0 can be compared there. "
            f"The furthest is at step {furthest:,}."
        )
    plain = variants_by_run(settings, {}) if sources.labels else variants
    return Study(runs, tasks, at_step, plain)


def is_about(env: str, task: str) -> bool:
    """Whether outside results that name this `env` belong with the task."""
    return env in (task, without_repeat(task))


def _add_outside(planned: dict[str, dict[Variant, list[Curves]]], outside: Outside) -> None:
    theirs = sorted({env for _, env in outside})
    if theirs and not any(is_about(env, task) for env in theirs for task in planned):
        raise UserError(
            f"--compare: no `env` in it is a task of the sweep. It has {', '.join(theirs[:6])}; "
            f"the sweep has {', '.join(sorted(planned)[:6])}."
        )
    # Curves that name a task's repeat come later in this order, and so stand over those that do not.
    for ((label, env), seeds), task in product(sorted(outside.items()), planned):
        if is_about(env, task):
            planned[task][Variant.from_outside(label)] = seeds


def _name_tasks(sources: Sources) -> dict[str, str]:
    """Each run's task, by the run's id. Each version of an environment's code makes a task of its own."""
    tasks = defaultdict(list)
    for each in sources.runs:
        tasks[task_id(each.run.settings)].append(each.run)
    plain = {key: task_name(runs[0].settings) for key, runs in tasks.items()}
    uses, names = Counter(plain.values()), {}
    for key, runs in tasks.items():
        mark = [secrets_mark(runs[0].settings) or f"#{key[:6]}"] if uses[plain[key]] > 1 else []
        editions = name_editions(sources.own_code[run.id]["env"] for run in runs)
        for run in runs:
            words = editions[sources.own_code[run.id]["env"]]
            names[run.id] = " ".join([plain[key], *mark, *map("=".join, words.items())])
    return names


def _variant_settings(sources: Sources, task_names: dict[str, str]) -> dict[str, Settings]:
    """Each run's settings, by its id. They hold a revision only if it tells apart runs otherwise equal."""
    runs = [each.run for each in sources.runs]
    algorithms, operators = (_editions(runs, sources, part) for part in ("algorithm", "operator"))
    found, alike = {}, defaultdict(list)
    for run in runs:
        found[run.id] = {name: value for name, value in run.settings.items() if name != "revision"}
        # As a setting of its own, this keeps a baseline from being one that other code of the algorithm made.
        found[run.id] |= {f"algorithm {name}": value for name, value in algorithms[run.id].items()}
        alike[variant_id(found[run.id])].append(run)
    for same in alike.values():
        trained = {(task_names[run.id], value_of(run.settings, "revision")) for run in same}
        repeated = len(trained) > len({task for task, _ in trained})
        for run in same:
            if repeated or "revision" in operators[run.id]:
                found[run.id]["revision"] = value_of(run.settings, "revision")
            if "code" in operators[run.id]:
                found[run.id]["operator code"] = operators[run.id]["code"]
    return found


def _editions(runs: Sequence[Run], sources: Sources, part: str) -> dict[str, Mapping[str, str]]:
    """By run id, the words that set its operator's or algorithm's code apart from other versions of it.

    All runs that use it are compared, so that a grid over one of its settings never mixes two versions.
    """
    codes: dict[str, set[Code]] = defaultdict(set)
    for run in runs:
        codes[run.settings[part]].add(sources.own_code[run.id][part])
    names = {name: name_editions(each) for name, each in codes.items()}
    return {run.id: names[run.settings[part]][sources.own_code[run.id][part]] for run in runs}


def _plan_task(
    name: str,
    planned: dict[Variant, list[Curves]],
    wanted: Wanted,
    at_step: int | None,
    labels: dict[str, str],
) -> Task | None:
    counted = {
        v: [run for run in runs if _counts(run, at_step)] for v, runs in planned.items() if not v.outside
    }
    if not (everyone := [run for runs in counted.values() for run in runs]):
        return None
    steps = shared_steps(everyone)
    steps = steps[steps <= (np.inf if at_step is None else at_step)]
    # Diverged runs alone cannot show that a task has reached `at_step`.
    waiting = at_step and all(run.state == "diverged" and last_evaluation(run) < at_step for run in everyone)
    if waiting or not steps.any():
        return None
    only_drawn = {}
    for variant, runs in ((variant, runs) for variant, runs in planned.items() if variant.outside):
        theirs = shared_steps(runs)
        if (common := np.intersect1d(steps, theirs)).any() and (at_step is None or theirs[-1] >= steps[-1]):
            steps, counted[variant] = common, runs
        else:
            only_drawn[variant] = Group(variant, runs, steps[:0])
    groups = {v: Group(v, runs, steps, labels.get(runs[0].run.id)) for v, runs in counted.items() if runs}
    revisions = {v: value_of(runs[0].run.settings, "revision") for v, runs in planned.items()}
    return Task(name, int(steps[-1]), groups, find_baselines(revisions, wanted), only_drawn)


def _counts(run: Curves, at_step: int | None) -> bool:
    if run.state == "diverged":
        return last_evaluation(run) >= 0
    # It has made every evaluation up to `at_step`. An untrained policy's score says nothing.
    every = run.run.settings["eval_every"] * repeat_of(run)
    due = (at_step or 0) // every * every
    return last_evaluation(run) >= max(due, 1)
