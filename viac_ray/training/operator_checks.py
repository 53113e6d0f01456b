"""The launch's check of one run's operator."""

from viac_ray.envs.task import Task
from viac_ray.runs import Run
from viac_ray.training import checks


def refuse_if_unsound(run: Run, task: Task, *, packed: bool) -> None:
    checks.refuse_if_unsound([[run] * (1 + packed)], lambda _: task)
