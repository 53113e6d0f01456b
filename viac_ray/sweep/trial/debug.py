"""One run in this very process, with no Ray and no storage, so that breakpoints work."""

import sys
from collections.abc import Sequence

from viac_ray.agents.build import build_agent
from viac_ray.envs.make import load_task
from viac_ray.errors import UserError
from viac_ray.redact import redact
from viac_ray.runs import users_learning_code
from viac_ray.sweep.plan.plan import read_launch
from viac_ray.training.engine import Engine
from viac_ray.training.pack import Pack


def train_in_foreground(file: str, overrides: Sequence[str]) -> bool:
    """Trains the first run with the user's learning code, or else the first. Returns whether it finished."""
    runs = read_launch(file, overrides).runs
    run = next(filter(users_learning_code, runs), runs[0])
    print(f"Training {run.name} here, on the CPU. Nothing is stored.", flush=True)
    try:
        task = load_task(run.settings)
    except UserError as error:
        print(redact("".join(getattr(error, "__notes__", []))), file=sys.stderr)
        raise
    pack = Pack(Engine(build_agent([run], task.obs_size, task.low, task.high)), task, first_here=True)
    pack.engine.record = None  # A replayed graph passes no breakpoint.
    try:
        while not (pack.finished or pack.endings):
            pack.advance(until=pack.step + pack.settings.eval_every)
            for row in pack.take_rows()[0]:
                metrics = "  ".join(f"{name}={value:.4g}" for name, value in sorted(row["metrics"].items()))
                print(f"step {row['step']:,}  {metrics}", flush=True)
    finally:
        pack.close()
    for ending in pack.endings.values():
        print(
            redact(f"{ending.fault.traceback}The run {ending.state}: {ending.fault.cause}"), file=sys.stderr
        )
    return not pack.endings
