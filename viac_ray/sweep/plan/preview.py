"""A plan laid on the hardware, as the user sees it before a launch."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from viac_ray.cluster.hardware import Node
from viac_ray.redact import redact
from viac_ray.runs import Run, short_groups
from viac_ray.storage.labels import TASK_SETTINGS, group_names, labels_of
from viac_ray.sweep.plan.effort import duration
from viac_ray.sweep.plan.estimate import Estimate, estimate
from viac_ray.sweep.plan.packing import form_packs, share_of
from viac_ray.sweep.plan.plan import Plan
from viac_ray.sweep.plan.traffic import traffic
from viac_ray.tracking.experiment.links import way_to_curves
from viac_ray.words import columns, count_states, plural, readable

LISTED = 30


class Preview:
    """What a launch would do. Printing it gives the table of `viac sweep --dry-run`.

    Attributes:
        runs: Every run of the sweep, finished or not.
        trials: The packs that would train the unfinished ones, each with its cores, GPUs and memory.
        memory: About how many bytes of memory the trials would take at a time.
        disk: About how many bytes they would store.
        estimate: About how many `seconds`, `core_hours` and `gpu_hours` they would take.
        notes: What may surprise you.
    """

    def __init__(self, plan: Plan, nodes: Sequence[Node], tracking_uri: str) -> None:
        self.plan, self._uri, resources = plan, tracking_uri, plan.options.resources
        self.runs: list[Run] = plan.launch.runs
        self._share = share_of(nodes, resources)
        self.trials = form_packs(plan.waiting, self._share, resources, plan.footprint)
        self._at_once = min(self._share.slots, len(self.trials))
        self.memory = sum(sorted((pack.memory for pack in self.trials), reverse=True)[: self._at_once])
        self.disk = sum(len(pack.members) * plan.footprint(pack.members[0].run).disk for pack in self.trials)
        self.notes = [*map(redact, plan.notes), *self._short_of_disk()]

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(self.plan, self.trials, self._share)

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
            *(self._work() if self.trials else []),
            ["MLflow", redact(self._uri)],
            ["Curves", way_to_curves(self.plan.sweep, self._uri)],
            *(["Note", note] for note in self.notes),
        ]
        return "\n".join([title, columns(listed, LISTED), columns(lines)])

    def _work(self) -> list[list[str]]:
        packs, gpus = self.trials, self._share.gpus
        steps = sum((each.run.steps or 0) - each.position[0] for pack in packs for each in pack.members)
        counts = [len(pack.members) for pack in packs]
        sizes = "-".join(map(str, sorted({min(counts), max(counts)})))
        hardware = plural(max(pack.cpus for pack in packs), "core") + f" and {gpus:g} GPU" * bool(gpus)
        on_gpu = f", and {readable(max(pack.gpu_memory for pack in packs))} a trial on the GPU" * bool(gpus)
        time = self.estimate
        hours = f"{_rough(time.gpu_hours)} GPU-hours" if gpus else f"{_rough(time.core_hours)} core-hours"
        return [
            ["To do", f"{plural(sum(counts), 'run')}, {steps:,} steps"],
            ["Trials", f"{len(packs):,}, in packs of {sizes}; {self._at_once} at a time, each on {hardware}"],
            ["Time", f"about {duration(time.seconds)}, or {hours} ({time.basis})"],
            *self._costliest(),
            ["Memory", f"about {readable(self.memory)} at a time{on_gpu}"],
            ["Disk", f"about {readable(self.disk)} in {self.plan.sweep.folder}"],
            *self._requests(),
        ]

    def _requests(self) -> list[list[str]]:
        """What a bucket would charge for."""
        if self.plan.sweep.folder.is_local:
            return []
        used = traffic(self.plan, self.trials, self._at_once)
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
        for id, share in self.estimate.shares.items():
            costs[labels.get(id) or names[distinct[repr(runs[id].settings)].id]] += share
        first = sorted(costs, key=lambda name: -costs[name])[:3]
        return [["Costliest", "; ".join(f"{name}: {costs[name]:.0%}" for name in first)]] * (len(costs) > 1)

    def _short_of_disk(self) -> Iterator[str]:
        if (folder := self.plan.sweep.folder).is_local:
            path = Path(str(folder))
            free = shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free
            if free < self.disk:
                yield f"Only {readable(free)} of disk is free. A full disk stops the sweep; see `viac prune`."


def _rough(number: float) -> str:
    """Two significant digits, which is all that an estimate has."""
    return f"{round(float(f'{number:.2g}'), 2):,.12g}"
