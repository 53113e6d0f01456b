"""The GPU figures of docs/performance.md: `python benchmarks/gpu.py [SECTION ...]`, on one idle GPU.

`--rehearse` checks this script at toy sizes, with or without a GPU. Its figures mean nothing.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

# One GPU for us and for the baseline alike. Set before torch looks.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

import torch
from measure import UNEVALUATED, WALKER, rates_in_turn, show, show_machine, time_sweep, warm_pack

REHEARSAL = "--rehearse" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CORES = len(os.sched_getaffinity(0))
TOY = {"hidden_size": 8, "batch_size": 8, "learning_starts": 10, "eval_every": 20, "max_episode_steps": 10}
SECONDS = 0.2 if REHEARSAL else 4


def sized(settings: dict, **toy: object) -> dict:
    return settings | TOY | toy if REHEARSAL else settings


def baseline_rate(algorithm: str, processes: int) -> float:
    command = [sys.executable, Path(__file__).with_name("gpu_baseline.py"), algorithm, str(SECONDS), DEVICE]
    running = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        for _ in range(processes)
    ]
    for process in running:
        if b"ready\n" not in process.stdout:  # Its libraries may print first.
            sys.exit("The baseline ended before it was warm.")
    for process in running:  # All are warm: start them together.
        process.stdin.write(b"\n")
    return sum(float(process.communicate()[0].split()[-1]) for process in running)


def grid(algorithm: str, target: int) -> None:
    """100 runs, with every default but the warm-up. At the target rate, the timed steps span a checkpoint."""
    expectiles = [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95]
    settings = WALKER | {"algorithm": algorithm, "expectile": expectiles, "seeds": 10}
    settings |= {"learning_starts": 1000, "steps": 40_000}
    ours = time_sweep(sized(settings, seeds=1, steps=60, resources={"runs_per_trial": 10})).rate
    show(f"VI-{algorithm.upper()}, 100 runs through viac sweep", f"{ours:,.0f} steps/s", f"{target:,}")
    theirs = {
        count: baseline_rate(algorithm, count) for count in ((1,) if REHEARSAL else (1, 2, 4, 8, CORES))
    }
    best = max(theirs, key=theirs.get)
    show(
        f"  against the baseline at its best, {best} processes",
        f"{ours / theirs[best]:.1f}x of {theirs[best]:,.0f}",
        "5x",
    )


def alone() -> None:
    for algorithm, target in (("td3", "1,900"), ("sac", "1,450")):
        settings = WALKER | UNEVALUATED | {"algorithm": algorithm, "eval_every": 1000, "steps": 12_000}
        show(
            f"VI-{algorithm.upper()}, one run, evaluation off",
            f"{time_sweep(sized(settings, steps=60)).rate:,.0f} steps/s",
            target,
        )


def untuned() -> None:
    cases = [({}, runs) for runs in (1, 7, 100)]
    others = [
        *({"env": env} for env in ("humanoid-run", "quadruped-walk", "acrobot-swingup")),
        *({"operator": operator} for operator in ("none", "expectile_value", "best_of_n")),
        {"operator": "policy_gradient", "gradient_steps": 10},
        {"algorithm": "td7"},
        {"precision": "tf32"},
    ]
    for settings, runs in cases + [(each, 100) for each in others]:
        runs = min(runs, 2) if REHEARSAL else runs
        pack = warm_pack(
            sized(WALKER | settings), runs, DEVICE, workers=0 if REHEARSAL else min(CORES - 1, runs)
        )
        rate = rates_in_turn([pack], SECONDS, rounds=2)[0]
        show(f"A pack of {runs}, bare loop {settings or ''}", f"{rate:,.0f} steps/s")
        pack.close()


SECTIONS = {
    "grid_td3": partial(grid, "td3", 50_000),
    "grid_sac": partial(grid, "sac", 35_000),
    "alone": alone,
    "untuned": untuned,
}

if __name__ == "__main__":
    if DEVICE == "cpu" and not REHEARSAL:
        sys.exit("torch finds no GPU. --rehearse checks this script without one.")
    show_machine()
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU")
    for section in [name for name in sys.argv[1:] if name != "--rehearse"] or SECTIONS:
        SECTIONS[section]()
