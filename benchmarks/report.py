"""Time and memory of `viac report` on 12 tasks x 9 expectiles x 10 seeds x 600 evaluations, made up.

Run: python benchmarks/report.py [--keep DIR]
With --coverage, it counts instead how often each interval holds the truth, on simulated seeds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from viac_ray.report.stats import aggregates
from viac_ray.report.stats.intervals import gain, mean_and_band
from viac_ray.report.tables.overestimation import PAPER_TABLE
from viac_ray.runs import Run, resolve
from viac_ray.storage.run_folder import Row
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import Launch, SweepFolder, open_storage

TRIALS = 2000
EXPECTILES = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9)
STEPS = np.arange(0, 3_000_001, 5_000)
# Real rows are this wide, and reading them is much of the time.
OTHER_METRICS = [
    *("eval/return_std", "perf/steps_per_second"),
    *(f"bias/{name}" for name in ("std", "normalized_mean", "normalized_std", "q_mean", "return_mean")),
    *(f"train/{name}" for name in ("episode_return", "critic_loss", "actor_loss", "q_mean")),
]


def made_up_rows(run: Run, task: int, random: np.random.Generator) -> list[Row]:
    expectile = run.settings["expectile"]
    ceiling = (250 + 35 * task) * (1 + 0.5 * np.exp(-(((expectile - 0.72) / 0.12) ** 2)))
    progress = 1 - np.exp(-STEPS / random.uniform(3e5, 9e5))
    columns = {name: random.normal(size=len(STEPS)) for name in OTHER_METRICS} | {
        "eval/return_mean": progress * (ceiling * random.normal(1, 0.15) + random.normal(0, 40, len(STEPS))),
        "bias/mean": progress * (np.exp(9 * (expectile - 0.5)) - 4 + random.normal(0, 3, len(STEPS))),
        "train/gradient_steps": 1.5 * STEPS,
    }
    lines = np.column_stack(list(columns.values())).tolist()
    return [
        Row(step=step, time=0, metrics=dict(zip(columns, line, strict=True)))
        for step, line in zip(STEPS.tolist(), lines, strict=True)
    ]


def store_sweep(storage: Path) -> None:
    sweep, random, runs = SweepFolder(open_storage(storage), "made-up"), np.random.default_rng(0), []
    for task, env in enumerate(PAPER_TABLE):
        for expectile in EXPECTILES:
            settings, _ = resolve({"env": env, "operator": "expectile", "expectile": expectile})
            for seed in range(10):
                runs.append(run := Run(settings, seed, int(STEPS[-1])))
                end = {"step": run.steps, "updates": 0, "state": {"name": "", "crc32": 0}, "replay": None}
                rows = made_up_rows(run, task, random)
                RunWriter(sweep.run(run)).record(rows, state="finished", attempt=1, checkpoints=[end])
    sweep.save_launch(1, Launch(runs, {"name": sweep.name}))


def measure(folder: Path, *options: str) -> None:
    viac = str(Path(sys.executable).with_name("viac"))
    command = [viac, "report", "made-up", "--storage", str(folder), "--out", str(folder / "report"), *options]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("viac report failed")
    seconds, megabytes = time.perf_counter() - started, usage.ru_maxrss / 1024
    print(f"viac report {' '.join(options):<18}{seconds:6.1f} s{megabytes:7.0f} MB at peak")


def coverage(draw: Callable[[tuple[int, ...]], np.ndarray], seeds: int) -> dict[str, float]:
    """`draw` is symmetric about 0, and every setting has the same distribution: no effect is real."""
    offsets = np.linspace(-1, 1, 4)[:, None]

    def grid_holds(tasks: int, *, rescale: bool = False) -> bool:
        returns = draw((9, tasks, seeds))
        baseline, *grid = returns / np.ptp(returns, axis=(0, 2), keepdims=True) if rescale else returns
        return not any(gain(list(sample), list(baseline), len(grid)).excludes_zero for sample in grid)

    def holds(statistic: Callable, samples: int, truth: float) -> bool:
        found = aggregates.with_interval(statistic, list(np.concatenate(offsets + draw((samples, 4, seeds)))))
        return bool(found.low <= truth <= found.high)

    trials = {
        "gains, one task": lambda: grid_holds(1),
        "gains, 4 tasks": lambda: grid_holds(4, rescale=True),
        "IQM": lambda: holds(aggregates.interquartile_mean, 1, 0),
        "improvement": lambda: holds(aggregates.probability_of_improvement, 2, 0.5),
        "profile": lambda: holds(partial(aggregates.performance_profile, thresholds=np.zeros(1)), 1, 0.5),
    }
    _, low, high = mean_and_band(draw((seeds, TRIALS)), "bootstrap")
    shares = {name: sum(trial() for _ in range(TRIALS)) / TRIALS for name, trial in trials.items()}
    return shares | {"band": float(np.mean((low <= 0) & (high >= 0)))}


def print_coverage() -> None:
    random = np.random.default_rng(0)
    draws = {
        "normal": lambda shape: random.normal(size=shape),
        "solved or not": lambda shape: random.choice([-1, 1], shape) + random.normal(0, 0.1, shape),
    }
    for name, draw in draws.items():
        for seeds in (3, 5, 10):
            shares = "  ".join(f"{key} {share:.1%}" for key, share in coverage(draw, seeds).items())
            print(f"{name}, {seeds} seeds:  {shares}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Leave the sweep and its report here.")
    parser.add_argument("--coverage", action="store_true", help="Measure the intervals, not the time.")
    arguments = parser.parse_args()
    if arguments.coverage:
        return print_coverage()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        store_sweep(folder)
        measure(folder, "--band", "bootstrap")
        measure(folder)


if __name__ == "__main__":
    main()
