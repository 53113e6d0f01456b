"""Steps a second without learning, against EnvPool: `python benchmarks/simulators.py [TASK ...]`.

Both step 64 simulators with uniform random actions, on one core, for whole episodes. Seconds are CPU time,
which for us is that of every process of `viac sweep`, Ray's and MLflow's included.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import geometric_mean

import numpy as np
import psutil
from measure import one_core, peer_rate, rows_of_sweep, show, show_machine

from viac_ray.sweep.spec.file import read_document

RUNS, EPISODE, EPISODES = 64, 1000, 2
ENVPOOL = ["envpool==1.2.5"]


def through_sweep(task: str) -> float:
    """The first episode is left out, as it includes the trial's start."""
    steps, readings = (1 + EPISODES) * EPISODE, []
    settings = {
        "env": task,
        "seeds": RUNS,
        "steps": steps,
        "learning_starts": steps + 1,
        "eval_every": EPISODE,
        "eval_episodes": 0,
        "resources": {"runs_per_trial": RUNS, "cpus_per_trial": 1, "gpus_per_trial": 0, "max_trials": 1},
    }
    with ThreadPoolExecutor() as threads:
        sweep = threads.submit(rows_of_sweep, settings)
        while not sweep.done():
            readings.append((time.time(), _childrens_seconds()))
            time.sleep(0.2)
    ends = {row["step"]: row["time"] / 1000 for _, row in sweep.result()}
    first, last = np.interp([ends[EPISODE], ends[steps]], *zip(*readings, strict=True))
    return RUNS * EPISODES * EPISODE / (last - first)


def _childrens_seconds() -> float:
    """The CPU time of all processes below this one. Each also answers for its children that have ended."""
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return total


def main(tasks: list[str]) -> None:
    show_machine()
    ratios = []
    with one_core():
        for task in tasks:
            ours, theirs = through_sweep(task), peer_rate(ENVPOOL, "envpool", task, RUNS, EPISODES * EPISODE)
            ratios.append(ours / theirs)
            show(task, f"{ours:,.0f} / {theirs:,.0f} steps/s; {ratios[-1]:.2f}x")
    show("Geometric mean", f"{geometric_mean(ratios):.2f}x", "1x")


if __name__ == "__main__":
    main(sys.argv[1:] or read_document("figure3", ())[0]["env"])
