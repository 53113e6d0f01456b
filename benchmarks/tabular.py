"""Speed and memory of viac_ray.tabular at two sizes, and the time `viac gpi` takes.

Run: python benchmarks/tabular.py
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from viac_ray.tabular import expectation, gpi, random_mdp, state_values
from viac_ray.tabular.operators import expectile, gumbel_muzero

ACTIONS, BRANCHING, DISCOUNT = 4, 5, 0.95


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - started) / repeats


def measure(states: int) -> dict[str, float]:
    tracemalloc.start()
    mdp = random_mdp(states, ACTIONS, branching=BRANCHING, discount=DISCOUNT)
    policy = mdp.uniform_policy()
    state_values(mdp, policy)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    layered = random_mdp(100, ACTIONS, branching=BRANCHING).with_horizon(states // 100)
    operators = gumbel_muzero(1), expectile(0.75)
    return {
        "backups/s": 1 / seconds(lambda: mdp.backup(expectation(policy, mdp.rewards)), repeats=200),
        "Algorithm 2 iterations/s": 20 / seconds(lambda: gpi(mdp, *operators, backups=1, max_iterations=20)),
        "exact evaluation, discounted (ms)": 1e3 * seconds(lambda: state_values(mdp, policy)),
        "exact evaluation, finite horizon (ms)": 1e3
        * seconds(lambda: state_values(layered, layered.uniform_policy()), repeats=10),
        "peak memory to build and evaluate (MB)": peak / 1e6,
    }


def main() -> None:
    for states in (10_000, 100_000):
        print(f"{states:,} states x {ACTIONS} actions x {BRANCHING} outcomes")
        for name, value in measure(states).items():
            print(f"  {name:<40}{value:>8.1f}")
    with tempfile.TemporaryDirectory() as folder:
        command = [str(Path(sys.executable).with_name("viac")), "gpi", "--out", folder]
        print(f"viac gpi: {seconds(lambda: subprocess.run(command, check=True, capture_output=True)):.1f} s")


if __name__ == "__main__":
    main()
