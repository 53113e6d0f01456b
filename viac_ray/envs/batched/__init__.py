"""Stepping dm_control's common tasks many at a time, through `mujoco.batch`, with the numbers of shimmy."""

from typing import Any

import numpy as np

from viac_ray.envs.recipe import dm_control_suite
from viac_ray.envs.slots import Slots
from viac_ray.envs.task import Task


def environments_on(board: np.ndarray, task: Task, indices: range) -> Any:
    """What carries out the orders of these environments: one batch if it can, and else `Slots`."""
    if indices and task.recipe.plain_suite and not task.recipe.config:
        dm_control_suite()  # This keeps the next import from looking for a display.
        from viac_ray.envs.batched.simulators import checked_batch

        if batch := checked_batch(task, board, indices):
            return batch
    return Slots(task, board, indices)
