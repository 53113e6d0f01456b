"""Checks that an operator is safe to pack, to resume and to capture, on small networks and a CPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from viac_ray.agents.build import build_agent
from viac_ray.envs.make import Task, load_task
from viac_ray.errors import UserError, one_line
from viac_ray.runs import Run, operator_settings, per_run_settings, resolve, unused_setting
from viac_ray.training.capture.tape import TapeRecorder
from viac_ray.training.engine import Engine

_ROWS = 40
_SMALL = {
    "env": "Pendulum-v1",
    "hidden_size": 32,
    "batch_size": 24,
    "buffer_size": _ROWS,
    "target_update_every": 4,
}
_UPDATES = 12


def check_operator(reference: str, overrides: Mapping[str, Any] = {}) -> Iterator[tuple[str, str | None]]:
    """Each check's name, and its problem or None, for each algorithm that the operator is defined for."""
    algorithms = (
        [overrides["algorithm"]] if "algorithm" in overrides else operator_settings(reference).algorithms
    )
    resolved = [
        resolve(_SMALL | dict(overrides) | {"operator": reference, "algorithm": each}) for each in algorithms
    ]
    if unused := set(overrides) - set().union(*(used for _, used in resolved)):
        raise unused_setting(min(unused), {reference})
    task = load_task(resolved[0][0])
    for settings, _ in resolved:
        for name, check in (("pack", _check_pack), ("resume", _check_resume), ("capture", _check_capture)):
            try:
                problem = check(Run(settings, seed=0), task)
            except UserError:
                raise
            except Exception as error:  # The operator's own code may raise anything.
                problem = one_line(error)
            yield f"{settings['algorithm']}: {name}", problem


def refuse_if_unsound(run: Run, task: Task, *, packed: bool) -> None:
    """Before a launch: refuses an operator that would give wrong numbers with no sign.

    Whatever the operator raises is left to the run, since it may need the run's own sizes.
    """
    small = {name: value for name, value in _SMALL.items() if name != "env" and name in run.settings}
    for check in (_check_resume, *[_check_pack] * packed):
        problem = None
        with suppress(Exception):
            problem = check(Run(run.settings | small, seed=0), task)
        if problem:
            raise UserError(f"`operator`: with {run.settings['operator']}, {problem}")


def _check_pack(run: Run, task: Task) -> str | None:
    # The pack has three runs, since with two a slip in broadcasting could mistake runs for the two critics.
    one, other = (_trained([_varied(run, seed), run, _varied(run, seed + 1)], task) for seed in (1, 3))
    if name := _difference(one, 1, other, 1):
        return f"`{name}` depends on the run's packmates. Keep the run axis in every sum, mean and max."
    if name := _difference(one, 1, _trained([run], task), 0, tolerance=1e-3):
        return f"`{name}` differs between a pack and a lone run. Is a float setting used as a plain number?"
    return None


def _check_resume(run: Run, task: Task) -> str | None:
    resumed = _trained([run], task, start=_trained([run], task, _UPDATES // 2 - 1))
    name = _difference(resumed, 0, _trained([run], task), 0)
    return (
        name and f"`{name}` differs after a resume. Keep what changes in self.state(), and use self.normal()."
    )


def _check_capture(run: Run, task: Task) -> str | None:
    name = _difference(_trained([run], task, record=TapeRecorder()), 0, _trained([run], task), 0)
    return name and f"`{name}` differs when updates are replayed. Take what changes from self.updates."


def _varied(run: Run, seed: int) -> Run:
    settings = run.settings
    for name in per_run_settings(settings["operator"]):
        with suppress(UserError):  # The varied value may be outside the setting's range.
            settings, _ = resolve(settings | {name: settings[name] * (1 - seed / 10)})
    return Run(settings, seed)


def _trained(
    runs: Sequence[Run],
    task: Task,
    updates: int = _UPDATES,
    record: TapeRecorder | None = None,
    start: Engine | None = None,
) -> Engine:
    """It learns from made-up transitions of the task's shape, so that only the operator can differ."""
    engine = Engine(build_agent(runs, task.obs_size, task.low, task.high))
    engine.record, engine.must_record = record, True
    for index, run in enumerate(runs):
        rows = np.random.default_rng(run.seed).uniform(-1, 1, (_ROWS, task.transition_size))
        rows[:, -task.obs_size - 1] = rows[:, -task.obs_size - 1] > 0.8  # This column is `terminated`.
        engine.replay.write(index, 0, rows.astype(np.float32))
    engine.restore([(start or engine).state(index) for index in range(len(runs))], _ROWS)
    with engine.arithmetic():
        while engine.updates < updates:
            engine.update()
    if not engine.finite_runs().all():
        raise RuntimeError("the run diverged: a weight or a loss is not finite")
    return engine


def _difference(one: Engine, run: int, other: Engine, other_run: int, tolerance: float = 0.0) -> str | None:
    ours, theirs = one.state(run), other.state(other_run)
    return next((k for k in ours if not np.allclose(ours[k], theirs[k], tolerance, tolerance / 10)), None)
