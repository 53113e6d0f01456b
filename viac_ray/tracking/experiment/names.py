"""Runs' names and colours in MLflow, which cuts a name off after some twenty letters."""

from collections.abc import Sequence

from viac_ray.redact import redact
from viac_ray.runs import Run, Settings, is_users_code
from viac_ray.search.races import FRESH_SEEDS
from viac_ray.storage.labels import group_names
from viac_ray.storage.sweep_folder import Launch

# Any other state goes in the name. MLflow has one icon for failed and diverged, and none beside its charts.
_USUAL = ("pending", "running", "finished")
COLOUR = "mlflow.runColor"  # Without this tag, MLflow often gives two runs the same colour.
FRESH = "(fresh) "
GREY = "#b0b0b0"
_COLOURS = [
    "0072b2",
    "e69f00",
    "009e73",
    "d62728",
    "9467bd",
    "56b4e9",
    "8c564b",
    "e377c2",
    "445461",
    "bcbd22",
]


def colour(index: int) -> str:
    """The first ten are easy to tell apart, and then they repeat."""
    return f"#{_COLOURS[index % len(_COLOURS)]}"


def algorithm_name(settings: Settings) -> str:
    """Such as `TD3`, or `MyAgent` for `my_module:MyAgent`."""
    name = settings["algorithm"]
    return name.rpartition(":")[2] if is_users_code(name) else name.upper()


class Names:
    """A name starts with what varies among the runs, and ends with the task and algorithm if those do not."""

    def __init__(self, launch: Launch, runs: Sequence[Run]) -> None:
        self._is_search = bool(launch.search)
        self._own = {id: redact(name) for id, name in group_names(launch, runs).items()}
        shared = []
        for word in (redact(runs[0].settings["env"]), runs[0].settings["algorithm"]):
            if all(name.startswith(f"{word} ") for name in self._own.values()):
                self._own = {id: name.removeprefix(f"{word} ") for id, name in self._own.items()}
                shared.append(word)
        self._shared = " ".join(shared)
        self._order = {name: index for index, name in enumerate(dict.fromkeys(self._own.values()))}

    def mark(self, run: Run) -> str:
        """What starts a confirmation's names, which keeps MLflow from averaging it with its race."""
        return FRESH if self._is_search and run.seed in FRESH_SEEDS else ""

    def colour_of(self, run: Run) -> str:
        """The colour that the run's seeds share."""
        return colour(self._order[self._own[run.id]])

    def of_run(self, run: Run, state: str) -> str:
        """Such as `expectile=0.75 seed=3, walker-run sac`. A run that ended early says so first."""
        name = self.of_group(run, f"seed={run.seed}" + " (waiting)" * (state == "pending"))
        return name if state in _USUAL else f"({state}) {name}"

    def of_group(self, run: Run, detail: str) -> str:
        """The name that the run's seeds share, with a detail after what varies."""
        shared = f", {self._shared[:40]}" if self._shared else ""
        return f"{self.mark(run)}{self._own[run.id][:150]} {detail}{shared}"
