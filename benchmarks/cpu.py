"""The CPU figures of docs/performance.md: `python benchmarks/cpu.py [SECTION ...]`, on idle Linux."""

import sys
import time
from multiprocessing import get_context
from statistics import median

import psutil
import scale
import torch
from measure import (
    UNEVALUATED,
    WALKER,
    one_core,
    peer_rate,
    rates_in_turn,
    show,
    show_machine,
    time_sweep,
    warm_pack,
)
from torch.utils.flop_counter import FlopCounterMode

from viac_ray.agents.operators.expectile import Expectile

PEER_PACKAGES = [
    *("torch==2.13.0", "stable-baselines3==2.9.2", "sbx-rl==0.28.0"),
    *("shimmy[dm-control]==2.1.0", "dm_control==1.0.54", "mujoco==4.2.0"),
]
ROUNDS = 3
TARGETS = {("sb3", "td3"): "1.25x", ("sb3", "sac"): "1.4x", ("sbx", "td3"): "1.2x", ("sbx", "sac"): "1.05x"}


def peers() -> None:
    """Everything, Ray and MLflow included, shares one core. Each sweep lasts past a default checkpoint."""
    for algorithm, steps in (("td3", 11_000), ("sac", 7500)):
        with one_core():
            rounds = [_round_against_peers(algorithm, steps) for _ in range(ROUNDS)]
        for library in ("sb3", "sbx"):
            ours, theirs = (median(each[name] for each in rounds) for name in ("ours", library))
            ratios = _summary([each["ours"] / each[library] for each in rounds], ".2f")
            show(
                f"VI-{algorithm.upper()} through viac sweep, against {library}",
                f"{ours:.0f} / {theirs:.0f} steps/s; {ratios}",
                TARGETS[library, algorithm],
            )
        costs = _summary([1 - each["ours"] / each["bare"] for each in rounds], ".1%")
        bare = median(each["bare"] for each in rounds)
        show("  Ray, checkpoints and MLflow, against the bare loop", f"{costs} of {bare:.0f}", "3%")


def _round_against_peers(algorithm: str, steps: int) -> dict[str, float]:
    settings = WALKER | UNEVALUATED | {"algorithm": algorithm, "eval_every": 500}
    rates = {"ours": time_sweep(settings | {"steps": steps}).rate}
    pack = warm_pack(settings)  # The very same steps, since their cost drifts as the policy learns.
    pack.advance(1000)
    started = time.perf_counter()
    pack.advance(steps)
    rates["bare"] = (steps - 1000) / (time.perf_counter() - started)
    for library in ("sbx", "sb3"):
        rates[library] = peer_rate(PEER_PACKAGES, library, algorithm, 2000)
    return rates


def _summary(values: list[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def startup() -> None:
    timing = time_sweep(WALKER | {"learning_starts": 10, "eval_episodes": 0, "eval_every": 20, "steps": 60})
    show("viac sweep to the first step", f"{timing.first_step:.1f} s", "15 s")


def operators() -> None:
    """The limit is the rate at which the step's matrix products alone would run."""
    cases = {
        "VI-TD3, expectile": ({}, ""),
        "TD3, no operator": ({"operator": "none"}, "1.02x at most"),
        "expectile_value": ({"operator": "expectile_value"}, ""),
        "policy_gradient, 10 steps": ({"operator": "policy_gradient", "gradient_steps": 10}, "0.17x"),
        "best_of_n, 64 samples": ({"operator": "best_of_n"}, "0.07x"),
        "expectile as a user's own operator": ({"operator": f"{Expectile.__module__}:Expectile"}, ""),
        "VI-TD7": ({"algorithm": "td7"}, "0.2x"),
        "VI-SAC": ({"algorithm": "sac"}, ""),
    }
    with one_core():
        packs = [warm_pack(WALKER | settings) for settings, _ in cases.values()]
        rates, peak = rates_in_turn(packs, seconds=6, rounds=15), _peak_flops()
    print(f"256 x 256 matrix products run at {peak / 1e9:.0f} GFLOP/s")
    for (name, (_, target)), pack, rate in zip(cases.items(), packs, rates, strict=True):
        with FlopCounterMode(display=False) as counter:
            pack.advance(pack.step + 2)
        show(
            name,
            f"{rate:.1f} steps/s, {rate / rates[0]:.3f}x; limit {2 * peak / counter.get_total_flops():.1f}",
            target,
        )


def _peak_flops() -> float:
    torch.set_num_threads(1)
    square, times = torch.randn(256, 256), []
    for _ in range(500):
        started = time.perf_counter()
        square @ square
        times.append(time.perf_counter() - started)
    return 2 * 256**3 / sorted(times)[len(times) // 2]


def untuned() -> None:
    with one_core():
        envs = ("walker-walk", "humanoid-run", "quadruped-walk", "acrobot-swingup")
        for env, rate in zip(
            envs, rates_in_turn([warm_pack(WALKER | {"env": env}) for env in envs], 3), strict=True
        ):
            show(f"VI-TD3 on {env}", f"{rate:.0f} steps/s")
        for runs in (7, 100):
            pack = warm_pack(WALKER | {"learning_starts": 20}, runs)
            show(f"VI-TD3, a pack of {runs}", f"{rates_in_turn([pack], 3, rounds=1)[0]:.0f} steps/s")


def memory() -> None:
    """What one more run adds to a pack's process, and whether training adds to that."""
    process, packs = psutil.Process(), []
    used = []
    for runs in (1, 1, 9):  # The first pays for the libraries.
        before = process.memory_info().rss
        packs.append(
            warm_pack(WALKER | {"learning_starts": 990, "eval_every": 1000, "eval_episodes": 3}, runs)
        )
        packs[-1].advance(1020)
        used.append(process.memory_info().rss - before)
    replay = packs[0].engine.replay.rows[0, 0].nbytes * 10**6
    extra = used[2] / 9
    show(
        "Memory per run beyond its replay of 1M steps",
        f"{extra / 2**20:.0f} MiB, {extra / replay:.1%}",
        "10%",
    )
    pack = warm_pack(
        WALKER
        | {"hidden_size": 32, "batch_size": 32, "buffer_size": 500, "eval_every": 1000, "eval_episodes": 1}
    )
    pack.advance(1000)
    before = process.memory_info().rss
    pack.advance(10_000)
    show(
        "Growth from step 1,000 to 10,000, with a full buffer",
        f"{(process.memory_info().rss - before) / 2**20:.1f} MiB",
        "flat",
    )


SECTIONS = {
    each.__name__: each
    for each in (peers, startup, operators, untuned, memory, scale.commands, scale.publishing)
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"No section {unknown.pop()}. Choose from: {' '.join(SECTIONS)}")
    show_machine()
    for section in sys.argv[1:] or SECTIONS:
        # A process each, so that none finds memory that another has freed.
        process = get_context("spawn").Process(target=SECTIONS[section])
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)
