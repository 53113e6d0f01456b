"""The algorithms, as a sweep's trials run them."""

import gc
from functools import cache
from typing import Any

from viac_ray.envs.task import Task
from viac_ray.redact import mask_printing
from viac_ray.rllib.algorithms import VISAC, VITD3, VITD7, PackAlgorithm
from viac_ray.runs import Run

TRAINABLES: dict[str, type[PackAlgorithm]] = {"td3": VITD3, "sac": VISAC, "td7": VITD7}


def in_sweep(algorithm: type[PackAlgorithm]) -> type:
    return type(algorithm.__name__, (_InSweep, algorithm), {})


class _InSweep(PackAlgorithm):
    def setup(self, config: Any) -> None:
        _freeze_imports()
        mask_printing()
        super().setup(config)

    def _runs_and_task(self) -> tuple[list[Run], Task]:
        [checkpointer] = self.callbacks
        return checkpointer.assignment.take_up()

    def step(self) -> dict[str, Any]:
        # Not in `setup`: Tune may set a trial up in two processes, and the discarded one must claim no run.
        [checkpointer] = self.callbacks
        if not checkpointer.begun:
            checkpointer.begin(self.pack)
        return super().step()


@cache
def _freeze_imports() -> None:
    """A reused process collects garbage between trials, and would search all of torch and RLlib each time."""
    gc.freeze()
