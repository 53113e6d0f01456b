"""What the benchmarks share: rates through `viac sweep` and through the bare loop."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import harmonic_mean, median
from typing import Any

import psutil

from viac_ray.runs import Run, resolve
from viac_ray.storage.results import load_results
from viac_ray.training.pack import Pack

VIAC_COMMAND = [sys.executable, "-c", "from viac_ray.cli.main import main; main()"]
WALKER = {"env": "walker-walk", "operator": "expectile"}
# A short warm-up saves time; a step costs the same whenever learning starts.
UNEVALUATED = {"learning_starts": 500, "eval_episodes": 0}


@dataclass(frozen=True)
class SweepTiming:
    rate: float  # Steps a second, summed over runs, from the first row after learning has begun.
    first_step: float  # Seconds from the command to the first trial's start.


def time_sweep(settings: Mapping[str, Any]) -> SweepTiming:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bench.yaml").write_text(json.dumps(dict(settings)))
        started = time.time()
        subprocess.run(
            [*VIAC_COMMAND, "sweep", "bench.yaml"], cwd=folder, check=True, stdout=subprocess.DEVNULL
        )
        table = load_results("bench", Path(folder, "viac_runs"))
        first_rows = (json.loads(path.read_text())[0] for path in Path(folder).glob("*/bench/runs/*/rows/*"))
        first_step = min(row["time"] for row in first_rows) / 1000 - started
    rates = table[(table.metric == "perf/steps_per_second")]
    steady = rates[rates.step - rates.eval_every > rates.learning_starts]
    return SweepTiming(
        sum(harmonic_mean(run.value) for _, run in steady.groupby("run", observed=True)), first_step
    )


def warm_pack(settings: Mapping[str, Any], runs: int = 1, device: str = "cpu", workers: int = 0) -> Pack:
    resolved, _ = resolve(UNEVALUATED | {"update_every": 1} | dict(settings))
    pack = Pack.of([Run(resolved, seed, 100_000) for seed in range(runs)], device, workers)
    pack.advance(resolved["learning_starts"] + 4)
    return pack


def rates_in_turn(packs: Sequence[Pack], seconds: float, rounds: int = 10) -> list[float]:
    """Each pack's median steps a second, over its runs. Taking turns evens out any drift."""
    rates: list[list[float]] = [[] for _ in packs]
    for _ in range(rounds):
        for pack, own in zip(packs, rates, strict=True):
            step, started = pack.step, time.perf_counter()
            while time.perf_counter() - started < seconds / rounds:
                pack.advance(pack.step + 10)
            own.append((pack.step - step) * len(pack.runs) / (time.perf_counter() - started))
    return [median(own) for own in rates]


@contextmanager
def one_core() -> Iterator[None]:
    """Confines this process, and all that it starts, to one core."""
    process = psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[-1:])
    try:
        yield
    finally:
        process.cpu_affinity(cores)


def show(what: str, figure: str, target: str = "") -> None:
    print(f"{what:<62}{figure:<44}{target and 'target '}{target}".rstrip(), flush=True)


def show_machine() -> None:
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    print(
        f"{names[0].partition(': ')[2] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    )
