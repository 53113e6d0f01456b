"""The plan's estimate against the time that sweeps then take. It fails if one is off by more than 30%.

Run it on a quiet machine; it takes about ten minutes. With `--bare` it trains a few seconds of each setting
without Ray, and compares CPU time, which suffers less from other work.
"""

import os
import sys
import tempfile
import time

import viac_ray
from viac_ray.sweep.driver.display import Display

SMALL = {"hidden_size": 64, "batch_size": 128}
CASES = {
    "VI-TD3": {"env": "walker-walk", "expectile": 0.75, "steps": 15_000},
    "SAC": {"env": "humanoid-run", "algorithm": "sac", "steps": 10_000},
    "TD7": {"env": "cheetah-run", "algorithm": "td7", "update_every": 1, "steps": 3000},
    "best of 64": {"env": "hopper-hop", "operator": "best_of_n", "steps": 2000},
    "small networks": {"env": "Pendulum-v1", "steps": 50_000} | SMALL,
    "small SAC": {"env": "finger-spin", "algorithm": "sac", "steps": 25_000} | SMALL,
    "medium networks": {"env": "reacher-easy", "hidden_size": 128, "batch_size": 64, "steps": 25_000},
}
WARM_STEPS = 20


def whole(sweep: viac_ray.Sweep) -> tuple[float, float]:
    estimated, started = sweep.plan().estimate.seconds, time.time()
    sweep.run()
    # Publishing the report comes after the last row, and is no part of the estimate.
    last = max(sweep._folder.run(run).history()[1][-1]["time"] for run in sweep._folder.runs())
    return estimated, last / 1000 - started


def bare(sweep: viac_ray.Sweep) -> tuple[float, float]:
    from viac_ray.training.pack import Pack

    plan = sweep.plan()
    (run,) = plan.runs
    pack = Pack.of([run])
    pack.advance(until=WARM_STEPS)
    started = time.process_time()
    pack.advance()
    taken = (time.process_time() - started) * pack.step / (pack.step - WARM_STEPS)
    pack.close()
    return plan.estimate.core_hours * 3600, taken


def main() -> int:
    is_bare, ratios = "--bare" in sys.argv, []
    for name, case in CASES.items():
        case = case | {"name": "estimate", "learning_starts": 1000, "resources": {"gpus_per_trial": 0}}
        if is_bare:
            case |= {"steps": case["steps"] // 30, "learning_starts": 1, "eval_episodes": 0}
        else:
            case |= {"seeds": os.cpu_count(), "eval_every": min(5000, case["steps"])}
        with tempfile.TemporaryDirectory() as storage:
            sweep = viac_ray.Sweep(case, storage=storage, display=Display(quiet=True))
            estimated, taken = (bare if is_bare else whole)(sweep)
        ratios.append(estimated / taken)
        print(f"{name}: estimated {estimated:.1f} s, took {taken:.1f} s ({ratios[-1] - 1:+.0%})", flush=True)
    return int(any(abs(ratio - 1) > 0.3 for ratio in ratios))


if __name__ == "__main__":
    sys.exit(main())
