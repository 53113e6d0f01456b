"""What a sweep's driver spends on each trial and on each report, with a head and two workers on loopback.

Prints JSON. Each run is a trial of its own, and ends before its first update, since what a trial computes
costs the driver nothing. It still makes its environment, evaluates, checkpoints and is published to MLflow.
The driver's CPU time includes its idle polling, so a figure for each trial or report is an upper bound.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

SUPPORT = str(Path(__file__).parents[1] / "tests/support")
sys.path.append(SUPPORT)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), SUPPORT]))
os.environ["OMP_NUM_THREADS"] = "1"

from clusters import Cluster, is_launched  # noqa: E402
from stored import store_launch, store_progress  # noqa: E402
from sweeps import User, wait_until  # noqa: E402

from viac_ray.sweep.spec.grid import expand  # noqa: E402
from viac_ray.tracking.publisher import Publisher  # noqa: E402

NODES = 2
PARTS = 5  # The trials are also measured in this many parts, which shows whether costs grow.
REPORTS = 500
UPDATES = 100
NURSERY = "viac_ray.envs.processes.nursery"  # Any other child of the driver publishes to MLflow.


class Samples(NamedTuple):
    time: np.ndarray
    driver_mib: np.ndarray
    driver_cpu: np.ndarray
    publisher_cpu: np.ndarray

    def at(self, moments, figure: str) -> np.ndarray:
        return np.interp(moments, self.time, getattr(self, figure))


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def watch(sweep) -> Samples:
    driver, rows = psutil.Process(sweep.pid), []
    while sweep.poll() is None:
        with suppress(psutil.Error):
            publishers = [each for each in driver.children() if NURSERY not in each.cmdline()]
            memory = driver.memory_info().rss / 2**20
            rows.append((time.time(), memory, cpu_seconds(driver), sum(map(cpu_seconds, publishers))))
        time.sleep(0.5)
    return Samples(*np.array(rows).T)


def trial_costs(cluster: Cluster, folder: Path, runs: int) -> dict:
    with User(folder, seeds=runs, steps=5, eval_every=5, checkpoint_seconds=60) as user:
        started = time.time()
        sweep = user.start("sweep", "s.yaml", "--address", cluster.address, **cluster.client)
        samples = watch(sweep)
        user.finish(sweep, 0)
        ended, standings = time.time(), user.standings()
    claims = np.sort([each.commit.started / 1000 for each in standings])
    edges = np.linspace(0, runs - 1, PARTS + 1).astype(int)
    cpu = samples.at(claims[edges], "driver_cpu")
    return {
        "finished_at_first_attempt": sum(s.state == "finished" and s.commit.attempt == 1 for s in standings),
        "seconds_to_first_trial": round(claims[0] - started, 1),
        "seconds_of_trials": round(claims[-1] - claims[0], 1),
        "seconds_after_last_trial": round(ended - claims[-1], 1),
        "worker_ms_per_trial": round(1000 * NODES * (claims[-1] - claims[0]) / (runs - 1)),
        "driver_cpu_ms_per_trial": round(1000 * (cpu[-1] - cpu[0]) / (runs - 1), 1),
        "driver_cpu_ms_per_trial_by_part": (1000 * np.diff(cpu) / np.diff(edges)).round(1).tolist(),
        "driver_mib_at_each_parts_edge": samples.at(claims[edges], "driver_mib").round().tolist(),
        "driver_mib_peak": round(samples.driver_mib.max()),
        "publisher_cpu_ms_per_run": round(1000 * samples.publisher_cpu.max() / runs),
    }


def report_cost(cluster: Cluster, folder: Path) -> dict:
    """At this interval every report follows a commit, so commits count the reports."""
    settings = {"steps": "10M", "learning_starts": "9M", "eval_every": "10M", "checkpoint_seconds": 0.001}
    with User(folder, seeds=NODES, **settings) as user:
        sweep = user.start("sweep", "s.yaml", "--address", cluster.address, **cluster.client)
        wait_until(lambda: is_launched(user))
        user.wait_for_progress(steps=1)
        driver, runs = psutil.Process(sweep.pid), [user.sweep.run(each.run) for each in user.standings()]

        def reports() -> int:
            return sum(max(run.commits.numbers()) for run in runs)

        first, before = reports(), cpu_seconds(driver)
        wait_until(lambda: reports() >= first + REPORTS)
        cost = (cpu_seconds(driver) - before) / (reports() - first)
        sweep.terminate()
        user.finish(sweep, 75)
    return {"driver_cpu_ms_per_report": round(1000 * cost, 1)}


def update_cost(folder: Path) -> dict:
    """Publishing one more checkpoint of a run. With SQLite, the database's work is in this process too."""
    sweep = store_launch(folder, [run := expand({"env": "toys:Reach-v0"})[0]])
    publisher, costs = Publisher(sweep, f"sqlite:///{folder}/mlflow.db"), []
    for step in range(1, UPDATES + 1):
        store_progress(sweep, run, [step], state="running")
        before = time.process_time()
        publisher.publish([run.id])
        costs.append(time.process_time() - before)
    return {"publisher_cpu_ms_per_update": round(1000 * np.median(costs), 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--only-trials", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Cluster() as cluster:
        for _ in range(NODES):
            cluster.add_node()
        figures = trial_costs(cluster, Path(scratch, "trials"), options.runs)
        if not options.only_trials:
            figures |= report_cost(cluster, Path(scratch, "reports")) | update_cost(Path(scratch, "updates"))
    print(json.dumps(figures, indent=2))
