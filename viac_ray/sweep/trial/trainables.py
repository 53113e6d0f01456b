"""The algorithms, as a sweep's trials run them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from viac_ray.envs.task import Task
from viac_ray.redact import mask_printing
from viac_ray.rllib.algorithms import VISAC, VITD3, VITD7, CustomAlgorithm, PackAlgorithm
from viac_ray.runs import Run
from viac_ray.sweep.trial.messages import Failure, Kind, TrialFailed
from viac_ray.training.capture.guard import ReplayMismatch
from viac_ray.training.engine import is_out_of_memory

TRAINABLES: dict[str, type[PackAlgorithm]] = {"td3": VITD3, "sac": VISAC, "td7": VITD7, "": CustomAlgorithm}


def trainable_of(run: Run) -> type[PackAlgorithm]:
    return TRAINABLES.get(run.settings["algorithm"], CustomAlgorithm)


def in_sweep(algorithm: type[PackAlgorithm]) -> type:
    return type(algorithm.__name__, (_InSweep, algorithm), {})


def failure_of(error: BaseException) -> Failure:
    certain = Kind.CERTAIN if isinstance(error, ReplayMismatch) else Kind.OTHER
    return Failure.of(error, Kind.OUT_OF_MEMORY if is_out_of_memory(error) else certain)


class _InSweep(PackAlgorithm):
    def setup(self, config: Any) -> None:
        _prepare_process()
        # Ray would pass on an error in an actor's constructor only as text, so `train` raises it.
        self._failure = None
        try:
            super().setup(config)
        except (Exception, SystemExit) as error:
            self._failure = failure_of(error)

    def train(self) -> dict[str, Any]:
        if self._failure:
            raise TrialFailed(self._failure)
        with _typing_failures():
            return super().train()

    def step(self) -> dict[str, Any]:
        # Tune copies what a step raises, which fails for an exception with arguments of its own.
        with _typing_failures():
            # Tune may set a trial up in two processes, and the one that it discards must claim no run.
            [checkpointer] = self.callbacks
            if not checkpointer.begun:
                checkpointer.begin(self.pack)
            return super().step()

    def _runs_and_task(self) -> tuple[list[Run], Task]:
        [checkpointer] = self.callbacks
        return checkpointer.assignment.take_up()


@contextmanager
def _typing_failures() -> Iterator[None]:
    try:
        yield
    except TrialFailed:
        raise
    except (Exception, SystemExit) as error:
        raise TrialFailed(failure_of(error)) from None


@cache
def _prepare_process() -> None:
    mask_printing()
    # A reused process collects garbage between trials, and would search all of torch and RLlib each time.
    gc.freeze()
