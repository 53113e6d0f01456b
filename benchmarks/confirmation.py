"""How often a whole search claims a gain, and how many fresh seeds it uses, on simulated returns.

Each search races eight candidates on three seeds. With `--adastop`, which needs the `adastop` package,
AdaStop (Mathieu et al., 2024) also judges the same fresh seeds.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import optimize, stats

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

from races import STEPS, decided, races

from viac_ray.search.races import FRESH_SEEDS

MOST_SEEDS = 20
# Each draws a run's return, given whether it has the operator.
RETURNS = {
    "normal, no effect": lambda rng, improved: rng.normal(),
    "solved 10% of the time, no effect": lambda rng, improved: float(rng.random() < 0.1),
    "solved 30% of the time, no effect": lambda rng, improved: float(rng.random() < 0.3),
    "solved 50% of the time, no effect": lambda rng, improved: float(rng.random() < 0.5),
    "normal, a gain of one standard deviation": lambda rng, improved: rng.normal() + improved,
}


def fixed_design(power: float) -> float:
    """The seeds with which one t-test at 5% has this power against a gain of one standard deviation."""

    def power_of(seeds: float) -> float:
        return stats.nct.sf(stats.t.isf(0.025, 2 * seeds - 2), 2 * seeds - 2, np.sqrt(seeds / 2))

    return optimize.brentq(lambda seeds: power_of(seeds) - power, 3, 100)


def with_adastop(fresh: np.ndarray, seed: int) -> tuple[bool, bool, int]:
    from adastop import MultipleAgentsComparator

    test = MultipleAgentsComparator(n=5, K=MOST_SEEDS // 5, B=2000, alpha=0.05, seed=seed)
    for seeds in range(5, MOST_SEEDS + 1, 5):
        test.partial_compare({"winner": fresh[1, :seeds], "baseline": fresh[0, :seeds]}, verbose=False)
        if test.is_finished:
            break
    [decision] = test.decisions.values()
    return decision == "larger", decision == "smaller", seeds


def with_search(race, search, fresh: np.ndarray, draw) -> tuple[bool, bool, int]:
    def curve(run) -> list[float]:
        improved = int(run.settings["operator"] != "none")
        value = fresh[improved, FRESH_SEEDS.index(run.seed)] if run.seed in FRESH_SEEDS else draw()
        return [value] * len(STEPS)

    decisions = decided(race, search, curve).decisions
    return decisions.looks[-1].low > 0, decisions.looks[-1].high < 0, decisions.fresh_seeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=2000)
    parser.add_argument("--adastop", action="store_true")
    options = parser.parse_args()
    [race], search = races(expectile={"uniform": [0.55, 0.9]}, search={"candidates": 8})
    for name, returns in RETURNS.items():
        rng, found = np.random.default_rng(0), {"search": [], "AdaStop": []}
        for index in range(options.searches):
            fresh = np.array([[returns(rng, improved) for _ in range(MOST_SEEDS)] for improved in (0, 1)])
            found["search"].append(with_search(race, search, fresh, lambda: returns(rng, 1)))  # noqa: B023
            if options.adastop:
                found["AdaStop"].append(with_adastop(fresh, index))
        for method in filter(found.get, found):
            gains, losses, seeds = np.mean(found[method], axis=0)
            fixed = f"; a fixed design of that power uses {fixed_design(gains):.1f}" if "gain" in name else ""
            print(
                f"{name}, {method}: gain {gains:.1%}, loss {losses:.1%}, {seeds:.1f} seeds{fixed}", flush=True
            )


if __name__ == "__main__":
    main()
