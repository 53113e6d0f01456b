"""From a run's settings to its task, or to the reason why it cannot be trained on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from viac_ray.envs.faults import Faulted
from viac_ray.envs.recipe import Recipe
from viac_ray.envs.task import Task
from viac_ray.envs.tryout import try_out
from viac_ray.errors import UserError
from viac_ray.runs import Settings
from viac_ray.settings import HANG_SECONDS


def load_task(
    settings: Settings,
    creator: Callable[[Any], Any] | None = None,
    *,
    hang_seconds: float = HANG_SECONDS,
    folder: str | None = None,
) -> Task:
    """Builds the environment, and tries it unless it is plain dm_control. `creator` stands for its name."""
    recipe = Recipe.of(settings, creator, folder)
    try:
        if recipe.plain_suite:
            task = _describe(recipe)
        else:
            task = try_out(recipe, hang_seconds, ("ray.rllib",) if creator else ())
    except Faulted as error:
        fault = error.fault if error.kind is UserError else error.fault.located()
        refusal = UserError(
            f"`env`: cannot use {recipe.name}: {fault.cause}{'.' * (fault.cause[-1] not in '.?')}"
        )
        refusal.add_note(fault.traceback)
        raise refusal from None
    return replace(task, hang_seconds=hang_seconds)


def _describe(recipe: Recipe) -> Task:
    try:
        with recipe.make(sky=False) as env:
            return Task.describing(recipe, env)
    except Exception as error:  # dm_control raises whatever its task makes of `env_config`.
        raise Faulted.of(error) from None
