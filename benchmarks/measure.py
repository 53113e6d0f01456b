"""What the benchmarks share: rates through `viac sweep` and through the bare loop."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from viac_ray.runs import Run, digest, resolve
from viac_ray.storage.run_folder import Row
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.training.pack import Pack

HERE = Path(__file__).parent
PEERS = HERE / ".peers"
VIAC_COMMAND = [sys.executable, "-c", "from viac_ray.cli.main import main; main()"]
WALKER = {"env": "walker-walk", "operator": "expectile"}
# A short warm-up saves time; a step costs the same whenever learning starts.
UNEVALUATED = {"learning_starts": 500, "eval_episodes": 0}


@dataclass(frozen=True)
class SweepTiming:
    rate: float  # Steps a second, summed over runs, from the first row after learning has begun.
    first_step: float  # Seconds from the command to the first trial's start.


def rows_of_sweep(settings: Mapping[str, Any]) -> list[tuple[Run, Row]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bench.yaml").write_text(json.dumps(dict(settings)))
        subprocess.run(
            [*VIAC_COMMAND, "sweep", "bench.yaml"], cwd=folder, check=True, stdout=subprocess.DEVNULL
        )
        sweep = SweepFolder.existing("bench", Path(folder, "viac_runs"))
        return [(run, row) for run in sweep.last_launch().runs for row in sweep.run(run).history()[1]]


def time_sweep(settings: Mapping[str, Any]) -> SweepTiming:
    started = time.time()
    found = rows_of_sweep(settings)
    runs, rows = list({run.id: run for run, _ in found}.values()), [row for _, row in found]
    steady = [row for row in rows if row["step"] > runs[0].settings["learning_starts"]]
    steps, times = [row["step"] for row in steady], [row["time"] / 1000 for row in steady]
    # By the wall clock, so that runs which took turns are not counted as if they ran at once.
    rate = len(runs) * (max(steps) - min(steps)) / (max(times) - min(times))
    return SweepTiming(rate, min(row["time"] for row in rows) / 1000 - started)


def peer_rate(packages: Sequence[str], library: str, *arguments: object) -> float:
    """Runs peers.py, with these packages in a virtual environment of their own."""
    home = PEERS / digest(packages)
    if not (home / "installed").exists():
        venv.create(home, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *packages], check=True)
        (home / "installed").touch()
    command = [home / "bin/python", HERE / "peers.py", library, *map(str, arguments)]
    return float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])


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
    print(f"{what:<61} {figure:<43} {target and 'target '}{target}".rstrip(), flush=True)


def show_machine() -> None:
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    name = names[0].partition(": ")[2] if names else platform.machine()
    print(f"{name}, {len(os.sched_getaffinity(0))} cores")
