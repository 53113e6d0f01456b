"""A plan laid on the hardware, as the user sees it before a launch."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from viac_ray.cluster.hardware import Node
from viac_ray.redact import redact
from viac_ray.runs import Run, short_groups
from viac_ray.search.confirmation import looks_at
from viac_ray.search.cuts import ranking_steps
from viac_ray.search.summary import standing
from viac_ray.settings import TASK_SETTINGS
from viac_ray.storage.labels import group_names, labels_of
from viac_ray.sweep.plan.effort import duration
from viac_ray.sweep.plan.estimate import Estimate, estimate
from viac_ray.sweep.plan.packing import Waiting, form_packs, share_of
from viac_ray.sweep.plan.plan import Plan
from viac_ray.sweep.plan.traffic import traffic
from viac_ray.tracking.experiment.links import way_to_curves
from viac_ray.words import columns, count_states, plural, readable

LISTED = 30


class Preview:
    """What a launch would do. Printing it gives the table of `viac sweep --dry-run`.

    Attributes:
        runs: Every run of the sweep, finished or not.
        trials: The packs that would train the unfinished ones, each with its cores, GPUs and memory. In a
            search, they are those up to the next decision.
        steps: The least and the most steps that are left to train. Only in a search do they differ.
        memory: About how many bytes of memory the trials would take at a time.
        disk: About how many bytes they would store.
        estimate: About how many `seconds`, `core_hours` and `gpu_hours` they would take. Like `disk`, it
            is the most that a search can.
        notes: What may surprise you.
    """

    def __init__(self, plan: Plan, nodes: Sequence[Node], tracking_uri: str) -> None:
        self.plan, self._uri, resources = plan, tracking_uri, plan.options.resources
        self.runs: list[Run] = plan.launch.runs
        self._share = share_of(nodes, resources)
        self.trials, self._cheapest_trials, self.costliest_trials = (
            form_packs(each, self._share, resources, plan.footprint)
            for each in (plan.waiting, plan.least, plan.most)
        )
        self.steps = _steps(plan.least), _steps(plan.most)
        self._at_once = min(self._share.slots, len(self.trials))
        self.memory = sum(sorted((pack.memory for pack in self.trials), reverse=True)[: self._at_once])
        self.disk = sum(
            len(pack.members) * plan.footprint(pack.members[0].run).disk for pack in self.costliest_trials
        )
        self.notes = [*map(redact, plan.notes), *self._short_of_disk()]

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(self.plan, self.costliest_trials, self._share)

    def record(self) -> dict[str, Any]:
        """The object that `viac sweep --dry-run --json` prints."""
        trials = [
            {
                "runs": [each.run.id for each in pack.members],
                "cpus": pack.cpus,
                "gpus": pack.gpus,
                "memory": pack.memory,
            }
            for pack in self.trials
        ]
        runs = [each.record() for each in self.plan.standings]
        sizes: dict[str, float] = {"memory": self.memory, "disk": self.disk}
        sizes |= dict(zip(("least_steps", "most_steps"), self.steps, strict=True))
        sizes |= {name: getattr(self.estimate, name) for name in ("seconds", "core_hours", "gpu_hours")}
        return {"name": self.plan.sweep.name, "runs": runs, "trials": trials, **sizes, "notes": self.notes}

    def __repr__(self) -> str:
        runs, names = self.runs, group_names(self.plan.launch)
        groups = Counter((names[run.id], run.steps) for run in runs)
        title = (
            f"Sweep {self.plan.sweep.name}: {plural(len(runs), 'run')} of {plural(len(groups), 'setting')}"
        )
        costs: dict[tuple, float] = defaultdict(float)
        for run in runs:
            costs[names[run.id], run.steps] += self.estimate.shares.get(run.id, 0)
        listed = [
            [
                f"  {name}",
                plural(groups[name, steps], "seed"),
                f"{steps:,} steps",
                f"{cost:.0%} of the work" * (cost > 0),
            ]
            for (name, steps), cost in sorted(costs.items(), key=lambda item: -item[1])
        ]
        own = short_groups(runs)[runs[0].id].split(" ")
        shared = [word for word in runs[0].group.split(" ") if word not in own]
        lines = [
            *[["All with", " ".join(shared)]] * bool(shared),
            ["Stored", count_states(each.state for each in self.plan.standings)],
            *self._search(),
            *(self._work() if self.costliest_trials else []),
            ["MLflow", redact(self._uri)],
            ["Curves", way_to_curves(self.plan.sweep, self._uri)],
            *(["Note", note] for note in self.notes),
        ]
        return "\n".join([title, columns(listed, LISTED), columns(lines)])

    def _search(self) -> list[list[str]]:
        if not (races := self.plan.launch.races()):
            return []
        sizes = _span(map(str, sorted(len(race.candidates) for race in races)))
        steps = ranking_steps(races[0].steps, races[0].example.settings["eval_every"])
        ranked = "; ".join(f"{step:,}" for step in steps)
        seeds = self.plan.launch.search["confirm_seeds"]
        confirmation = (
            f"each winner against its baseline, on {_span(map(str, looks_at(seeds) or [0]))} fresh seeds"
        )
        return [
            ["Search", f"{plural(len(races), 'race')} of {sizes}, ranked at steps {ranked}"],
            *[["Confirm", confirmation]] * bool(seeds),
            *(["So far", standing(race)] for race in races[:LISTED] if race.decisions.rounds),
        ]

    def _work(self) -> list[list[str]]:
        packs, gpus = self.trials or self.costliest_trials, self._share.gpus
        counts = [len(pack.members) for pack in packs]
        sizes = "-".join(map(str, sorted({min(counts), max(counts)})))
        hardware = plural(max(pack.cpus for pack in packs), "core") + f" and {gpus:g} GPU" * bool(gpus)
        on_gpu = f", and {readable(max(pack.gpu_memory for pack in packs))} a trial on the GPU" * bool(gpus)
        times, first = [self.estimate], " at first" * bool(self.plan.launch.search)
        if first:
            times.insert(0, estimate(self.plan, self._cheapest_trials, self._share))
        clock = _span(duration(each.seconds) for each in times)
        hours = _span(_rough(each.gpu_hours if gpus else each.core_hours) for each in times)
        runs = _span(f"{len(each):,}" for each in (self.plan.least, self.plan.most))
        return [
            ["To do", f"{runs} run{'s' * (runs != '1')}, {_span(f'{each:,}' for each in self.steps)} steps"],
            [
                "Trials",
                f"{len(packs):,}{first}, in packs of {sizes}; {self._at_once} at a time, each on {hardware}",
            ],
            ["Time", f"about {clock}, or {hours} {'GPU' if gpus else 'core'}-hours ({self.estimate.basis})"],
            *self._costliest(),
            ["Memory", f"about {readable(self.memory)} at a time{on_gpu}"],
            ["Disk", f"about {readable(self.disk)} in {self.plan.sweep.folder}"],
            *self._requests(),
        ]

    def _requests(self) -> list[list[str]]:
        """What a bucket would charge for."""
        if self.plan.sweep.folder.is_local:
            return []
        used = traffic(self.plan, self.costliest_trials, self._at_once)
        requests = used.requests + used.requests_per_hour * self.estimate.seconds / 3600
        return [["Bucket", f"about {_rough(used.files)} files and {_rough(requests)} requests"]]

    def _costliest(self) -> list[list[str]]:
        """The costliest settings summed over tasks, which the list of each task's settings would hide."""
        if len(self.plan.tasks) < 2:
            return []
        labels = labels_of(self.plan.launch)
        runs = {
            run.id: Run({k: v for k, v in run.settings.items() if k not in TASK_SETTINGS} | {"env": ""}, 0)
            for run in self.runs
        }
        distinct = {repr(run.settings): run for run in runs.values()}
        names, costs = short_groups(distinct.values()), defaultdict[str, float](float)
        for id, run in runs.items():
            if share := self.estimate.shares.get(id):
                costs[labels.get(id) or names[distinct[repr(run.settings)].id]] += share
        first = sorted(costs, key=lambda name: -costs[name])[:3]
        return [["Costliest", "; ".join(f"{name}: {costs[name]:.0%}" for name in first)]] * (len(costs) > 1)

    def _short_of_disk(self) -> Iterator[str]:
        if (folder := self.plan.sweep.folder).is_local:
            path = Path(str(folder))
            free = shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free
            if free < self.disk:
                yield f"Only {readable(free)} of disk is free. A full disk stops the sweep; see `viac prune`."


def _steps(waiting: Sequence[Waiting]) -> int:
    return sum((each.run.steps or 0) - each.position[0] for each in waiting)


def _span(values: Iterable[str]) -> str:
    """The first value and, if it differs, the last."""
    every = list(values)
    return " to ".join(dict.fromkeys([every[0], every[-1]]))


def _rough(number: float) -> str:
    """Two significant digits, which is all that an estimate has."""
    return f"{round(float(f'{number:.2g}'), 2):,.12g}"
