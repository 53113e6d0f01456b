"""One run in this very process, with no Ray and no storage, so that breakpoints work."""

from viac_ray.runs import Run
from viac_ray.sweep.trial.trainables import TRAINABLES


def train_in_foreground(run: Run) -> None:
    print(f"Training {run.name} here, on the CPU. Nothing is stored.", flush=True)
    config = TRAINABLES[run.settings["algorithm"]].get_default_config()
    config.environment(run.settings["env"]).training(steps=run.steps).learners(num_gpus_per_learner=0)
    algorithm = config.pack([run.settings | {"seed": run.seed}]).build_algo()
    algorithm.pack.engine.record = None  # A replayed graph passes no breakpoint.
    try:
        while not algorithm.pack.finished:
            algorithm.train()
            for row in algorithm.new_rows[0]:
                metrics = "  ".join(f"{name}={value:.4g}" for name, value in sorted(row["metrics"].items()))
                print(f"step {row['step']:,}  {metrics}", flush=True)
    finally:
        algorithm.stop()
