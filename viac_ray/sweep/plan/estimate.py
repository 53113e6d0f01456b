"""How long a plan will take, from the sweep's earlier runs or a moment's measuring. It needs no torch."""

import heapq
import math
import time
import timeit
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

import numpy as np

from viac_ray.envs.episodes import Episodes
from viac_ray.envs.faults import Faulted
from viac_ray.envs.make import Task
from viac_ray.envs.pool import Pool
from viac_ray.runs import Run
from viac_ray.sweep.plan.effort import flops_per_step, logged_pace, passes_per_update
from viac_ray.sweep.plan.packing import Placement, Share
from viac_ray.sweep.plan.plan import Plan

STARTUP_SECONDS = 10
_MEASURING_SECONDS = 0.3  # Timing environments, and reading earlier runs, each stop after this long.
_USUAL_ENV_SECONDS = 2e-4
# These were fitted to training on every core. Overheads are counted in calls of a trivial NumPy function.
_SHARE_OF_PEAK = 0.7
_CALLS_PER_ACTION = 300
_CALLS_PER_UPDATE = 400  # This grows with the root of the passes, since many of those share their calls.
# These are for an H100, and come from counting kernels and bytes. They have not been measured.
_GPU_FLOPS = 15e12
_GPU_UPDATE_SECONDS = 1.2e-4


@dataclass(frozen=True)
class Estimate:
    """The time that a plan's trials will take, and what the figure rests on."""

    seconds: float
    core_hours: float
    gpu_hours: float
    shares: dict[str, float]  # By run id, this is the share of all the work.
    basis: str


class _Pace(NamedTuple):
    """A pack's seconds for each step, with its evaluations."""

    before_learning: float
    learning: float


def estimate(plan: Plan, packs: Sequence[Placement], share: Share) -> Estimate:
    """The packs are taken to start in order, each as soon as a slot is free."""
    kinds = [(pack.members[0].run.pack_key, len(pack.members)) for pack in packs]
    examples = dict(zip(kinds, packs, strict=True))
    core, envs = _Core.measured(), _env_seconds(plan, [pack.members[0].run for pack in examples.values()])
    paces = {}
    for kind, pack in examples.items():
        task = plan.task(pack.members[0].run)
        paces[kind] = _pace(pack, task, envs[id(task)], core)
    logged = _logged_paces(plan, {key for key, _ in examples}, on_gpu=bool(share.gpus))
    ratios = {kind: logged[kind[0]] / pace.learning for kind, pace in paces.items() if kind[0] in logged}
    usual = median(ratios.values()) if ratios else 1

    slots, work = [0.0] * min(share.slots, len(packs)), dict[str, float]()
    core_hours = gpu_hours = 0.0
    for kind, pack in zip(kinds, packs, strict=True):
        run, start = pack.members[0].run, pack.members[0].position[0]
        end = run.steps or 0
        learns = min(max(start, run.settings["learning_starts"]), end)
        seconds = (learns - start) * paces[kind].before_learning + (end - learns) * paces[kind].learning
        seconds *= ratios.get(kind, usual)
        heapq.heapreplace(slots, slots[0] + seconds)
        core_hours, gpu_hours = (
            core_hours + seconds * pack.cpus / 3600,
            gpu_hours + seconds * pack.gpus / 3600,
        )
        work |= {each.run.id: seconds / len(pack.members) for each in pack.members}
    total = sum(work.values()) or 1
    basis = "a guess for an H100" if share.gpus else "at the speed of this machine's cores"
    return Estimate(
        seconds=max(slots) + STARTUP_SECONDS if slots else 0,
        core_hours=core_hours,
        gpu_hours=gpu_hours,
        shares={id: seconds / total for id, seconds in work.items()},
        basis="at the speed of earlier runs" if ratios else basis,
    )


class _Core(NamedTuple):
    flops: float
    call_seconds: float

    @classmethod
    def measured(cls) -> "_Core":
        """The best of many short timings, which other work on the machine hardly changes."""
        # BLAS multiplies matrices this small on one thread.
        square, product, few = np.ones((16, 64, 64), "f"), np.empty((16, 64, 64), "f"), np.ones(8, "f")
        multiplying = min(timeit.repeat(lambda: np.matmul(square, square, out=product), number=1, repeat=100))
        calling = min(timeit.repeat("few + few", globals={"few": few}, number=200, repeat=100))
        return cls(_SHARE_OF_PEAK * 2 * 16 * 64**3 / multiplying, calling / 200)


def _pace(pack: Placement, task: Task, env_seconds: float, core: _Core) -> _Pace:
    settings, runs = pack.members[0].run.settings, len(pack.members)
    acting, simulating = _CALLS_PER_ACTION * core.call_seconds, runs * env_seconds / max(pack.cpus - 1, 1)
    # SAC plays one more episode, for its bias.
    episodes = settings["eval_episodes"] and settings["eval_episodes"] + (settings["algorithm"] == "sac")
    ticks = (
        (task.habits.truncates_at or task.evaluation_steps(settings["gamma"]))
        / settings["eval_every"]
        * bool(episodes)
    )
    playing = acting + simulating + ticks * (acting + episodes * simulating)

    flops = runs * flops_per_step(settings, task.obs_size + task.action_size)
    calls = settings["updates_per_step"] * math.sqrt(passes_per_update(settings))
    if pack.gpus:
        updating = (flops / _GPU_FLOPS + calls * _GPU_UPDATE_SECONDS) / pack.gpus
    else:
        calls *= _CALLS_PER_UPDATE
        updating = flops / core.flops + calls * core.call_seconds
    # With cores of their own, the simulators step during the update.
    return _Pace(playing, playing + updating - (min(simulating, updating) if pack.cpus > 1 else 0))


def _env_seconds(plan: Plan, runs: Sequence[Run]) -> dict[int, float]:
    """The seconds of one step, by the `id` of each task. Those not timed are taken to be like the rest."""
    tasks = {id(task): task for task in map(plan.task, runs)}
    timed, deadline = {}, time.perf_counter() + _MEASURING_SECONDS
    for key, task in tasks.items():
        if time.perf_counter() < deadline and (seconds := _time_steps(task)):
            timed[key] = seconds
    return dict.fromkeys(tasks, median(timed.values()) if timed else _USUAL_ENV_SECONDS) | timed


def _time_steps(task: Task) -> float | None:
    """An environment that fails or hangs gives no time. Its runs will report the fault."""
    times: list[float] = []
    with suppress(Faulted), closing(Pool(replace(task, hang_seconds=min(task.hang_seconds, 2)), 1)) as pool:
        episodes, transition = Episodes(pool, [0]), np.empty((1, task.transition_size), np.float32)
        episodes.begin()
        for action in np.random.default_rng(0).uniform(task.low, task.high, (40, 1, task.action_size)):
            if episodes.endings or sum(times) > _MEASURING_SECONDS / 3:
                break
            started = time.perf_counter()
            episodes.start_step(action)
            episodes.finish_step(transition)
            times.append(time.perf_counter() - started)
        if times and not episodes.endings:
            return median(times)
    return None


def _logged_paces(plan: Plan, keys: set[str], *, on_gpu: bool) -> dict[str, float]:
    """By pack key, the seconds for each step of a run that last trained on such a device."""
    found: dict[str, float] = {}
    deadline = time.perf_counter() + _MEASURING_SECONDS
    for each in plan.standings if plan.same_resources else []:
        versions = each.commit.versions
        if time.perf_counter() > deadline or len(found) == len(keys):
            break
        if versions and (versions[-1].get("device") == "cuda") == on_gpu:
            key = each.run.pack_key
            if key in keys and key not in found and (pace := logged_pace(plan.sweep, each)).learning:
                found[key] = 1 / pace.steps_per_second
    return found
