"""Replays the search's own rule on finished curves, and prints its cost and regret as JSON.

The file has the columns `label, env, seed, step, return`. A candidate's true score is its mean over seeds and
its last three evaluations. Regret is a task's best score less that of the winner, averaged over tasks. Cost
is the steps trained over those of the full grid.
"""

import argparse
import json

import pandas as pd

from viac_ray.runs import Run
from viac_ray.search.course import Result, follow
from viac_ray.search.races import races_of


def replay(curves: pd.DataFrame) -> tuple[str, int]:
    """One task's winner, and the steps that finding it took."""
    returns = {
        key: dict(zip(own.step, own["return"], strict=True)) for key, own in curves.groupby(["label", "seed"])
    }
    steps = int(curves.groupby(["label", "seed"]).step.max().min())
    every = int(curves.step[curves.step > 0].min())
    search = {"steps": steps, "per_task": True, "confirm_seeds": 0}
    [race] = races_of(
        [Run({"label": label, "eval_every": every}, int(seed)) for label, seed in returns], search
    )

    def results(runs: list[Run]) -> list[Result]:
        whole = (returns[run.settings["label"], run.seed] for run in runs)
        return [
            Result({s: v for s, v in each.items() if s <= run.steps})
            for run, each in zip(runs, whole, strict=True)
        ]

    race, _ = follow(race, search, 1, results)
    return race.candidates[race.decisions.winner][0].settings["label"], sum(run.steps for run in race.runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("curves")
    table = pd.read_csv(parser.parse_args().curves, dtype={"label": str}).sort_values("step", kind="stable")
    trained, full, regrets = 0, 0, []
    for env, curves in table.groupby("env"):
        runs = curves.groupby(["label", "seed"])
        scores = runs.tail(3).groupby("label")["return"].mean()
        (winner, steps), grid = replay(curves), int(runs.step.max().sum())
        trained, full = trained + steps, full + grid
        regrets.append(scores.max() - scores[winner])
        print(f"{env}: cost {steps / grid:.2f}, regret {regrets[-1]:.1f}, winner {winner}")
    print(json.dumps({"cost": round(trained / full, 4), "regret": round(sum(regrets) / len(regrets), 2)}))


if __name__ == "__main__":
    main()
