"""What scheduling costs: many tiny runs, a trial each, on a head and two one-core worker nodes on loopback.

Prints JSON. A trial's turnaround is the time from one run's claim to the next on a core. The overhead is
that, less what the same run takes with no Ray and no storage.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

SUPPORT = str(Path(__file__).parents[1] / "tests/support")
sys.path.append(SUPPORT)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), SUPPORT]))
os.environ["OMP_NUM_THREADS"] = "1"

from clusters import Cluster  # noqa: E402
from sweeps import User, undisturbed  # noqa: E402

NODES = 2
LONGEST_SECONDS = 1800


def measure(runs: int, folder: str) -> dict[str, float]:
    with Cluster() as cluster, User(folder, seeds=runs, steps=25, checkpoint_seconds=60) as user:
        for _ in range(NODES):
            cluster.add_node()
        started = time.time()
        sweep = user.start("sweep", "s.yaml", "--address", cluster.address, **cluster.client)
        driver, samples = psutil.Process(sweep.pid), []
        while sweep.poll() is None and time.time() - started < LONGEST_SECONDS:
            with suppress(psutil.Error):
                samples.append((time.time(), driver.memory_info().rss / 2**20, sum(driver.cpu_times()[:2])))
            time.sleep(0.5)
        user.finish(sweep, 0, seconds=0)
        ended, standings = time.time(), user.standings()
    claims = sorted(each.commit.started / 1000 for each in standings)
    training = [sample for sample in samples if claims[0] <= sample[0] <= claims[-1]]
    turnaround = NODES * (claims[-1] - claims[0]) / (runs - NODES)
    sample = [each.run for each in standings[:20]]
    undisturbed(sample[:1])  # Pays for the imports.
    alone = time.process_time()
    undisturbed(sample)
    alone = (time.process_time() - alone) / len(sample)
    return {
        "finished_at_first_attempt": sum(s.state == "finished" and s.commit.attempt == 1 for s in standings),
        "seconds_to_first_trial": round(claims[0] - started, 1),
        "seconds_of_trials": round(claims[-1] - claims[0], 1),
        "seconds_after_last_trial": round(ended - claims[-1], 1),
        "turnaround_ms": round(1000 * turnaround),
        "overhead_ms": round(1000 * (turnaround - alone)),
        "driver_cpu_ms_per_trial": round(1000 * (training[-1][2] - training[0][2]) / runs),
        "driver_mib_at_first_trial": round(training[0][1]),
        "driver_mib_at_last_trial": round(training[-1][1]),
        "driver_mib_peak": round(max(memory for _, memory, _ in samples)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(parser.parse_args().runs, scratch), indent=2))
