"""Forming packs, and choosing each one's share of the hardware."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from viac_ray.cluster.hardware import Node
from viac_ray.errors import UserError
from viac_ray.runs import Run
from viac_ray.settings import Resources
from viac_ray.storage.run_folder import START
from viac_ray.sweep.plan.footprint import CUDA_BYTES, TRIAL_BYTES, WORKER_BYTES, Footprint
from viac_ray.words import readable

LARGEST_AUTO_PACK = 128
USABLE_GPU_MEMORY = 0.9


@dataclass(frozen=True)
class Waiting:
    """A run that needs a trial. Runs pack only with others at the same `position`."""

    run: Run
    position: tuple[int, ...] = START
    largest_pack: int | None = None  # It is set once its pack has run out of memory, or kept crashing.
    fruitless: int = 0  # This many attempts in a row have made no progress.


@dataclass(frozen=True)
class Placement:
    members: list[Waiting]
    cpus: int
    gpus: float
    memory: int
    gpu_memory: int


@dataclass(frozen=True)
class Share:
    """What one trial may have, and how many trials run at once."""

    cpus: int
    gpus: float
    memory: float
    gpu_memory: float
    slots: int


def share_of(nodes: Sequence[Node], resources: Resources) -> Share:
    gpus = resources.gpus_per_trial
    gpus = float(any(node.gpus for node in nodes)) if gpus == "auto" else gpus
    usable = [node for node in nodes if node.cpus and (node.gpus or not gpus)]
    if not usable:
        wanted = f"`gpus_per_trial` is {gpus:g}, but no GPU is usable. Set it to auto or 0."
        raise UserError(wanted if gpus else "No node offers CPUs to trials. Add a worker node.")
    cpus = resources.cpus_per_trial
    per_gpu = int(1 / gpus + 1e-9) if gpus else 0
    if cpus == "auto":
        cpus = max(min(node.cpus // (node.gpus * per_gpu) for node in usable), 1) if gpus else 1
    if not (usable := [node for node in usable if node.cpus >= cpus]):
        raise UserError(
            f"`cpus_per_trial` is {cpus}, but the largest node has {max(n.cpus for n in nodes)}. Lower it."
        )
    slots = [min(node.cpus // cpus, node.gpus * per_gpu) if gpus else node.cpus // cpus for node in usable]
    # On CPUs, a trial that needs more than its core's share of memory simply leaves cores idle.
    memory = (
        min(n.memory / s for n, s in zip(usable, slots, strict=True))
        if gpus
        else max(n.memory for n in usable)
    )
    gpu_memory = min(node.gpu_memory for node in usable) * gpus * USABLE_GPU_MEMORY
    return Share(cpus, gpus, memory, gpu_memory, min(sum(slots), resources.max_trials or sum(slots)))


def form_packs(
    waiting: Sequence[Waiting],
    share: Share,
    resources: Resources,
    footprint_of: Callable[[Run], Footprint],
    busy: int = 0,
) -> list[Placement]:
    """Packs as large as fit, unless that would leave idle a slot that is not `busy`."""
    groups: dict[object, list[Waiting]] = defaultdict(list)
    for each in waiting:
        groups[each.run.pack_key, each.position, each.largest_pack].append(each)
    auto = resources.runs_per_trial == "auto"
    largest = LARGEST_AUTO_PACK if share.gpus else 1
    if resources.runs_per_trial != "auto":
        largest = resources.runs_per_trial
    members = list(groups.values())
    counts = [
        math.ceil(
            len(group) / _fitting(group, min(largest, group[0].largest_pack or largest), share, footprint_of)
        )
        for group in members
    ]
    if auto:
        _split_to_fill(members, counts, share.slots - busy)
    packs = [
        group[len(group) * i // count : len(group) * (i + 1) // count]
        for group, count in zip(members, counts, strict=True)
        for i in range(count)
    ]
    return [
        _place(pack, share, footprint_of(pack[0].run), resources.cpus_per_trial == "auto") for pack in packs
    ]


def _split_to_fill(groups: list[list[Waiting]], counts: list[int], slots: int) -> None:
    by_size = [(-len(group) / counts[i], i) for i, group in enumerate(groups)]
    heapq.heapify(by_size)
    for _ in range(slots - sum(counts)):
        if not by_size or by_size[0][0] == -1:
            return
        i = by_size[0][1]
        counts[i] += 1
        heapq.heapreplace(by_size, (-len(groups[i]) / counts[i], i))


def _fitting(
    group: list[Waiting], largest: int, share: Share, footprint_of: Callable[[Run], Footprint]
) -> int:
    footprint = footprint_of(group[0].run)
    for size in range(min(largest, len(group)), 0, -1):
        placed = _place(group[:size], share, footprint, True)
        if placed.memory <= share.memory and placed.gpu_memory <= share.gpu_memory:
            return size
    on_gpu = placed.gpu_memory > share.gpu_memory
    needs, has = (placed.gpu_memory, share.gpu_memory) if on_gpu else (placed.memory, share.memory)
    raise UserError(
        f"One run of {group[0].run.group} needs {readable(needs)} of {'GPU ' * on_gpu}memory, "
        f"but a trial can have {readable(has)}. Lower `buffer_size`, or change `resources`."
    )


def _place(members: list[Waiting], share: Share, footprint: Footprint, trim_cpus: bool) -> Placement:
    runs = len(members)
    simulators = runs * max(members[0].run.settings["eval_episodes"], 1)
    cpus = min(share.cpus, 1 + simulators) if trim_cpus else share.cpus
    host = TRIAL_BYTES + (cpus - 1) * WORKER_BYTES + runs * footprint.envs
    if share.gpus:
        return Placement(members, cpus, share.gpus, host + CUDA_BYTES, CUDA_BYTES + runs * footprint.learner)
    return Placement(members, cpus, 0, host + runs * footprint.learner, 0)
