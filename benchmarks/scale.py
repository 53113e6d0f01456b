"""The commands and the publisher on large sweeps, whose results are made up."""

import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import VIAC_COMMAND, show

from viac_ray.provenance.versions import current_versions
from viac_ray.storage.files import Folder, numbered
from viac_ray.storage.lease import Lease
from viac_ray.storage.run_folder import Checkpoint, Row
from viac_ray.storage.run_writer import RunWriter, Snapshot
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.sweep.plan.plan import read_launch

METRICS = 14


def _launch(folder: str, runs: int) -> SweepFolder:
    grid = {
        "env": "walker-walk",
        "expectile": np.linspace(0.5, 0.9, 10).tolist(),
        "seeds": runs // 10,
        "steps": "3M",
    }
    Path(folder, "big.yaml").write_text(json.dumps(grid))
    sweep = SweepFolder(Folder.at(Path(folder, "viac_runs")), "big")
    with Lease(sweep.lease, "benchmark") as number:
        sweep.save_launch(number, read_launch(f"{folder}/big.yaml"))
    return sweep


def _seconds(folder: str, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([*VIAC_COMMAND, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def commands() -> None:
    for runs in (5000, 50_000):
        with tempfile.TemporaryDirectory() as folder:
            sweep = _launch(folder, runs)
            new = _seconds(folder, "sweep", "big.yaml", "--dry-run")
            first, *others = sweep.last_launch().runs
            writer = RunWriter(sweep.run(first))
            file = {"name": "replay/0001-00000100-0a1b2c-1000000.safetensors", "crc32": 2**31}
            checkpoint = Checkpoint(
                step=2 * 10**6, updates=2 * 10**6, last_row_step=0, state=file, replay=file
            )
            writer.record(
                attempt=1, state="stopped", checkpoints=[checkpoint] * 2, versions=[current_versions()]
            )
            for run in others:
                sweep.run(run).commits.write_record(numbered(1), vars(writer.commit))
            begun, status = (
                _seconds(folder, "sweep", "big.yaml", "--dry-run"),
                _seconds(folder, "status", "big"),
            )
            target = "3 s" if runs == 5000 else ""
            show(
                f"{runs:,} runs: --dry-run when new, and when all have begun",
                f"{new:.1f} s, {begun:.1f} s",
                target,
            )
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            show(f"{runs:,} runs: status", f"{status:.1f} s; largest command {peak:.0f} MiB", target)
    show("viac --help", f"{min(_seconds('.', '--help') for _ in range(3)):.2f} s", "0.5 s")


def publishing(runs: int = 200, evaluations: int = 600) -> None:
    """The publisher and bare `log_batch` take turns, run by run, on databases that grow alike."""
    from mlflow.entities import Metric

    from viac_ray.tracking.location import connect
    from viac_ray.tracking.publisher import Publisher

    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        sweep, client = _launch(folder, runs), connect(f"sqlite:///{folder}/bare.db")
        publisher, ours, bare = Publisher(sweep, f"sqlite:///{folder}/ours.db"), 0.0, 0.0
        for run in sweep.last_launch().runs:
            rows = [
                Row(step=5000 * i, time=i, metrics={f"eval/m{j}": value for j, value in enumerate(values)})
                for i, values in enumerate(random.normal(size=(evaluations, METRICS)).tolist())
            ]
            policy = {"agent.policy.weights": np.zeros(75_000, np.float32)}
            snapshot = Snapshot(3 * 10**6, 0, policy, 3 * 10**6, lambda *_: np.zeros(0))
            RunWriter(sweep.run(run)).record(
                rows, snapshot, attempt=1, state="finished", versions=[current_versions()]
            )
            points = [
                Metric(k, v, row["time"], row["step"]) for row in rows for k, v in row["metrics"].items()
            ]
            target = client.create_run("0").info.run_id
            started = time.perf_counter()
            publisher.publish([run.id])
            between = time.perf_counter()
            client.log_batch(target, points)
            ours, bare = ours + between - started, bare + time.perf_counter() - between
    figure = f"{runs * evaluations * METRICS / ours:,.0f} points/s, {bare / ours:.0%} of bare"
    show(f"Publishing {runs} runs x {evaluations} evaluations to SQLite", figure, "20,000, or 80%")
