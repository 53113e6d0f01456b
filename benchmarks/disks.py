"""What exports take in memory, and checkpoints in time: `python benchmarks/disks.py [SECTION ...]`.

The results are made up. The files go under TMPDIR, which must be on the disk that is to be measured.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
from measure import show, show_machine

from viac_ray.settings import SweepSettings
from viac_ray.storage.run_folder import Row
from viac_ray.storage.run_writer import RunWriter, Snapshot
from viac_ray.storage.sweep_folder import Launch, SweepFolder, open_storage
from viac_ray.sweep.spec.grid import expand

ROWS, METRICS = 600, 14
# The peak comes from /proc, because a child's `ru_maxrss` starts at its parent's.
MEASURED = """
import json, re, time
from pathlib import Path
from viac_ray.cli.main import app
from viac_ray.storage.results import load_results
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
before = peak()
table = {call}
size = 0 if table is None else int(table.memory_usage(deep=True).sum())
print(json.dumps([before / 1e6, peak() / 1e6, size / 1e6, time.process_time()]))
"""


def _launch(folder: str, runs: int) -> SweepFolder:
    grid = {"env": "walker-walk", "algorithm": ["td3", "sac"], "expectile": [0.5, 0.6, 0.7, 0.8, 0.9]}
    launch = Launch(
        expand(grid | {"seeds": runs // 10, "steps": "3M"}), SweepSettings(name="big").model_dump()
    )
    sweep = SweepFolder(open_storage(Path(folder, "viac_runs")), "big")
    sweep.save_launch(1, launch)
    return sweep


def _rows(count: int, first: int = 1) -> list[Row]:
    points = np.random.default_rng(0).normal(size=(count, METRICS)).tolist()
    return [
        Row(step=5000 * i, time=i, metrics={f"eval/m{j}": value for j, value in enumerate(values)})
        for i, values in enumerate(points, first)
    ]


def _measure(folder: str, call: str) -> list[float]:
    command = [sys.executable, "-c", MEASURED.format(call=call)]
    done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def exports(runs: int = 1080) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sweep = _launch(folder, runs)
        first, *others = [sweep.run(run) for run in sweep.last_launch().runs]
        end = Snapshot(3 * 10**6, 0, {}, 3 * 10**6, lambda *_: np.zeros(0))
        RunWriter(first).record(_rows(ROWS), end, attempt=1, state="finished")
        for run in others:
            shutil.copytree(str(first.folder), str(run.folder), copy_function=os.link)
        size = f"{runs:,} runs x {ROWS} rows"
        for out in ("out.parquet", "out.csv"):
            _, peak, _, seconds = _measure(
                folder, f"app(['export', 'big', '--out={out}'], standalone_mode=False)"
            )
            show(f"{size}: export to {out}", f"{peak:,.0f} MB, {seconds:.0f} s of CPU", "500 MB")
            Path(folder, out).unlink()
        # All the metrics of a larger sweep would not fit in a laptop's memory.
        for metrics in ["eval/m0", None] if runs <= 1080 else ["eval/m0"]:
            before, peak, result, _ = _measure(folder, f"load_results('big', metrics={metrics!r})")
            figure = f"{peak - before:,.0f} MB for {result:,.0f} MB; {peak:,.0f} MB in all"
            show(f"{size}: load_results(metrics={metrics!r})", figure, "twice the result")


def large_exports() -> None:
    """The CSV file takes 17 GB of disk."""
    exports(10_800)


def checkpoints(rounds: int = 7) -> None:
    """Each run has the 3.7 MB of state of TD3 on walker-walk, one new row and 5,000 new transitions."""
    arrays, transitions = {"state": np.ones(920_000, np.float32)}, np.ones((5000, 56), np.float32)
    for runs in (1, 100):
        with tempfile.TemporaryDirectory() as folder:
            sweep = _launch(folder, 100)
            writers = [RunWriter(sweep.run(run)) for run in sweep.last_launch().runs[:runs]]
            seconds: list[float] = []
            for turn in range(1, 2 * rounds + 1):
                os.sync()  # No turn may pay for what the last one left unflushed.
                rows, snapshot = _rows(1, turn), Snapshot(5000 * turn, 0, arrays, 0, lambda *_: transitions)
                with patch("os.fsync", os.fsync if turn % 2 else lambda _: None):
                    started = time.perf_counter()
                    for writer in writers:
                        writer.record(rows, snapshot)
                    seconds.append(time.perf_counter() - started)
        figure = f"{median(seconds[::2]) * 1000:,.0f} ms, or {median(seconds[1::2]) * 1000:,.0f} ms unflushed"
        show(f"A checkpoint of a pack of {runs}", figure)


SECTIONS = {each.__name__: each for each in (exports, large_exports, checkpoints)}

if __name__ == "__main__":
    show_machine()
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
