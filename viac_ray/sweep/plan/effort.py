"""How much work a run is, and how fast it has gone. Nothing here imports torch or the user's code."""

import json
from collections.abc import Callable
from contextlib import suppress
from statistics import harmonic_mean
from typing import NamedTuple

from viac_ray.metrics import STEPS_PER_SECOND
from viac_ray.runs import Settings, value_of
from viac_ray.storage.files import Damaged
from viac_ray.storage.sweep_folder import Standing, SweepFolder


class Passes(NamedTuple):
    """Forward passes of a batch through one network. A backward pass counts as two more."""

    critics: float  # These are made in every update.
    actor: float  # These are made in each of the actor's steps.
    candidate: float  # These value one more action at the next state.
    one_critic: float = 1

    def with_ensemble(self, settings: Settings) -> "Passes":
        """The figures above are for two critics. TD3's actor climbs one, however many there are."""
        live, drawn = ((value_of(settings, k) - 2) * self.one_critic for k in ("critics", "target_critics"))
        climbed = live * (settings["algorithm"] in ("sac", "td7"))
        return Passes(self.critics + 3 * live + drawn, self.actor + 2 * climbed, self.candidate + drawn)


_PASSES = {"td3": Passes(9, 5, 2), "sac": Passes(9, 7, 2), "td7": Passes(45, 22, 15, 4)}
_OPERATORS: dict[str, Callable[[Settings, Passes], float]] = {
    "expectile": lambda run, passes: (run["target_samples"] - 1) * passes.candidate,
    "expectile_value": lambda run, passes: 3 + (run["target_samples"] - 1) * passes.candidate,
    "best_of_n": lambda run, passes: run["samples"] * passes.candidate,
    "policy_gradient": lambda run, passes: run["gradient_steps"] * passes.actor,
}
_USUAL_INPUTS = 30
_WEIGHTS_PER_UNIT = 25  # A hidden unit's bias and activation take as long as this many weights.


def passes_per_update(settings: Settings) -> float:
    """A user's own algorithm counts as TD3, and a user's own operator as none."""
    passes = _PASSES.get(settings["algorithm"], _PASSES["td3"]).with_ensemble(settings)
    # SAC's actor makes up for the updates that it skips.
    share = 1 if settings["algorithm"] == "sac" else settings.get("actor_steps", 1) / settings["policy_delay"]
    operator = _OPERATORS.get(settings["operator"])
    return passes.critics + share * passes.actor + (operator(settings, passes) if operator else 0)


def flops_per_step(settings: Settings, inputs: int = _USUAL_INPUTS) -> float:
    """The arithmetic of one step's updates, for a task whose observation and action have `inputs` numbers."""
    width, layers = settings["hidden_size"], settings["hidden_layers"]
    weights = width * (inputs + (layers - 1) * width + layers * _WEIGHTS_PER_UNIT)
    return 2 * weights * settings["batch_size"] * passes_per_update(settings) * settings["updates_per_step"]


class LoggedPace(NamedTuple):
    steps_per_second: float = 0
    learning: bool = False  # Steps are many times faster until the updates begin.


def logged_pace(sweep: SweepFolder, standing: Standing) -> LoggedPace:
    """The speed of a run over its last few stored rows. It is 0 if none has been stored."""
    rows, settings = [], standing.run.settings
    for file in standing.commit.row_files[-1:]:
        with suppress(Damaged):  # A running trial may just have replaced the file.
            rows = json.loads(sweep.run(standing.run).read(file))[-5:]
    rates = {
        row["step"]: row["metrics"][STEPS_PER_SECOND] for row in rows if STEPS_PER_SECOND in row["metrics"]
    }
    learning = [
        rate for step, rate in rates.items() if step - settings["eval_every"] >= settings["learning_starts"]
    ]
    return LoggedPace(harmonic_mean(learning or [*rates.values()][-1:] or [0]), bool(learning))


def duration(seconds: float) -> str:
    """A length of time, as roughly as an estimate knows it."""
    units = (("days", 86_400), ("h", 3600), ("min", 60))
    unit, size = next((each for each in units if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds / size:,.{int(size > 1 and seconds < 10 * size)}f} {unit}"
