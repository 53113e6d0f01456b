"""Steps a second without learning, against EnvPool: `python benchmarks/simulators.py [TASK ...]`.

Both step 64 simulators with uniform random actions, on one core of an idle Linux, for whole episodes.
"""

import sys
from statistics import geometric_mean

from measure import one_core, peer_rate, rows_of_sweep, show, show_machine

from viac_ray.sweep.spec.file import read_document

RUNS, EPISODE, EPISODES = 64, 1000, 2
ENVPOOL = ["envpool==1.2.5"]


def through_sweep(tasks: list[str]) -> dict[str, float]:
    """Ray and MLflow share the core. The first episode is left out, as it includes the start."""
    steps = (1 + EPISODES) * EPISODE
    rows = rows_of_sweep(
        {"env": tasks, "seeds": RUNS, "steps": steps, "learning_starts": steps + 1}
        | {"eval_every": EPISODE, "eval_episodes": 0}
        | {"resources": {"runs_per_trial": RUNS, "cpus_per_trial": 1, "gpus_per_trial": 0, "max_trials": 1}}
    )
    times = {(run.settings["env"], row["step"]): row["time"] / 1000 for run, row in rows}
    return {task: RUNS * EPISODES * EPISODE / (times[task, steps] - times[task, EPISODE]) for task in tasks}


def main(tasks: list[str]) -> None:
    show_machine()
    ratios = []
    with one_core():
        for task, ours in through_sweep(tasks).items():
            theirs = peer_rate(ENVPOOL, "envpool", task, RUNS, EPISODES * EPISODE)
            ratios.append(ours / theirs)
            show(task, f"{ours:,.0f} / {theirs:,.0f} steps/s; {ratios[-1]:.2f}x")
    show("Geometric mean", f"{geometric_mean(ratios):.2f}x", "1x")


if __name__ == "__main__":
    main(sys.argv[1:] or read_document("figure3", ())[0]["env"])
