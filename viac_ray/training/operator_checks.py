"""Checks that an operator is safe to pack, to resume and to capture, on small networks and a CPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from viac_ray.errors import UserError, one_line
from viac_ray.runs import Run, operator_settings, per_run_settings, resolve, unused_setting
from viac_ray.training.capture.tape import TapeRecorder
from viac_ray.training.pack import Pack

_SMALL = {
    "env": "Pendulum-v1",
    "hidden_size": 32,
    "batch_size": 24,
    "learning_starts": 40,
    "update_every": 1,
    "target_update_every": 4,
    "eval_episodes": 0,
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
    for settings, _ in resolved:
        for name, check in (("pack", _check_pack), ("resume", _check_resume), ("capture", _check_capture)):
            try:
                problem = check(Run(settings, seed=0))
            except UserError:
                raise
            except Exception as error:  # The operator's own code may raise anything.
                problem = one_line(error)
            yield f"{settings['algorithm']}: {name}", problem


def _check_pack(run: Run) -> str | None:
    # The pack has three runs, since with two a slip in broadcasting could mistake runs for the two critics.
    one, other = (_trained([_varied(run, seed), run, _varied(run, seed + 1)]) for seed in (1, 3))
    if name := _difference(one, 1, other, 1):
        return f"`{name}` depends on the run's packmates. Keep the run axis in every sum, mean and max."
    if name := _difference(one, 1, _trained([run]), 0, tolerance=1e-3):
        return f"`{name}` differs between a pack and a lone run. Is a float setting used as a plain number?"
    return None


def _check_resume(run: Run) -> str | None:
    resumed = Pack.of([run])
    resumed.engine.record = None
    resumed.continue_from(_trained([run], _UPDATES // 2 - 1), [0])
    resumed.advance(run.settings["learning_starts"] + _UPDATES)
    name = _difference(resumed, 0, _trained([run]), 0)
    return (
        name and f"`{name}` differs after a resume. Keep what changes in self.state(), and use self.normal()."
    )


def _check_capture(run: Run) -> str | None:
    name = _difference(_trained([run], record=TapeRecorder()), 0, _trained([run]), 0)
    return name and f"`{name}` differs when updates are replayed. Take what changes from self.updates."


def _varied(run: Run, seed: int) -> Run:
    settings = run.settings
    for name in per_run_settings(settings["operator"]):
        with suppress(UserError):  # The varied value may be outside the setting's range.
            settings, _ = resolve(settings | {name: settings[name] * (1 - seed / 10)})
    return Run(settings, seed)


def _trained(runs: Sequence[Run], updates: int = _UPDATES, record: TapeRecorder | None = None) -> Pack:
    pack = Pack.of(runs)
    pack.engine.record, pack.engine.must_record = record, True
    pack.advance(runs[0].settings["learning_starts"] + updates)
    pack.end_diverged_runs()
    pack.close()
    for ending in pack.endings.values():
        raise RuntimeError(f"the run {ending.state}: {ending.fault.cause}")
    return pack


def _difference(one: Pack, run: int, other: Pack, other_run: int, tolerance: float = 0.0) -> str | None:
    ours, theirs = one.engine.state(run), other.engine.state(other_run)
    return next((k for k in ours if not np.allclose(ours[k], theirs[k], tolerance, tolerance / 10)), None)
