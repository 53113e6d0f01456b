"""A plan laid on the hardware, as the user sees it before a launch."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from viac_ray.cluster.hardware import Node
from viac_ray.redact import redact
from viac_ray.runs import Run, short_groups
from viac_ray.storage.labels import group_names
from viac_ray.sweep.plan.packing import form_packs, share_of
from viac_ray.sweep.plan.plan import Plan
from viac_ray.words import columns, count_states, plural, readable

LISTED = 30


class Preview:
    """What a launch would do. Printing it gives the table of `viac sweep --dry-run`.

    Attributes:
        runs: Every run of the sweep, finished or not.
        trials: The packs that would train the unfinished ones, each with its cores, GPUs and memory.
        memory: About how many bytes of memory the trials would take at a time.
        disk: About how many bytes they would store.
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
        sizes = {"memory": self.memory, "disk": self.disk}
        return {"name": self.plan.sweep.name, "runs": runs, "trials": trials, **sizes, "notes": self.notes}

    def __repr__(self) -> str:
        runs, names = self.runs, group_names(self.plan.launch)
        groups = Counter((names[run.id], run.steps) for run in runs)
        title = (
            f"Sweep {self.plan.sweep.name}: {plural(len(runs), 'run')} of {plural(len(groups), 'setting')}"
        )
        listed = [
            [f"  {name}", plural(seeds, "seed"), f"{steps:,} steps"]
            for (name, steps), seeds in groups.items()
        ]
        own = short_groups(runs)[runs[0].id].split(" ")
        shared = [word for word in runs[0].group.split(" ") if word not in own]
        lines = [
            *[["All with", " ".join(shared)]] * bool(shared),
            ["Stored", count_states(each.state for each in self.plan.standings)],
            *(self._work() if self.trials else []),
            ["MLflow", redact(self._uri)],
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
        return [
            ["To do", f"{plural(sum(counts), 'run')}, {steps:,} steps"],
            ["Trials", f"{len(packs):,}, in packs of {sizes}; {self._at_once} at a time, each on {hardware}"],
            ["Memory", f"about {readable(self.memory)} at a time{on_gpu}"],
            ["Disk", f"about {readable(self.disk)} in {self.plan.sweep.folder}"],
        ]

    def _short_of_disk(self) -> Iterator[str]:
        if (folder := self.plan.sweep.folder).is_local:
            path = Path(str(folder))
            free = shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free
            if free < self.disk:
                yield f"Only {readable(free)} of disk is free. A full disk stops the sweep; see `viac prune`."
