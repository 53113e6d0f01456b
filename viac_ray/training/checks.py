"""Checks that a user's operator or algorithm is safe to pack, to resume and to capture, on small networks."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from viac_ray.agents.build import agent_class, build_agent
from viac_ray.agents.operators import Operator
from viac_ray.envs.make import Task, load_task
from viac_ray.errors import UserError, one_line
from viac_ray.runs import (
    SCOPES,
    Run,
    algorithm_settings,
    digest,
    floats_of,
    is_users_code,
    operator_settings,
    per_run_settings,
    resolve,
    typed_settings,
    unused_setting,
    users_learning_code,
)
from viac_ray.training.capture.tape import TapeRecorder
from viac_ray.training.engine import Engine

Check = Callable[[Run, Task], str | None]
Outcome = dict[str, np.ndarray]
_ROWS = 40
_SMALL = {"hidden_size": 32, "batch_size": 24, "target_update_every": 4}
_SMALL |= {"buffer_size": _ROWS, "learning_starts": _ROWS}
_UPDATES = 12
# Every algorithm has these settings, but only its own code can follow them. Each has two values to try.
_LEFT_TO_THE_ALGORITHM: dict[str, tuple[Any, Any]] = {
    "layer_norm": (False, True),
    "critics": (2, 3),
    "target_critics": (1, 2),
    "policy_delay": (1, 2),
    "actor_lr": (1e-3, 2e-3),
    "critic_lr": (1e-3, 2e-3),
}


def check_code(given: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Each check's name, and its problem or None, for the settings that name an operator or an algorithm.

    An operator is tried with each algorithm that it is defined for. An algorithm is also tried with the
    expectile operator, if it takes that.
    """
    variants: dict[str, dict[str, str]]
    if "algorithm" not in given:
        variants = {each: {"algorithm": each} for each in operator_settings(given["operator"]).algorithms}
    elif "operator" in given:
        variants = {given["algorithm"]: {}}
    else:
        variants = {given["algorithm"]: {}}
        taken = algorithm_settings(resolve({"env": ""} | dict(given))[0]["algorithm"]).operators
        if taken is None or "expectile" in taken:
            variants[f"{given['algorithm']} with expectile"] = {"operator": "expectile"}
    resolved = {k: resolve({"env": "Pendulum-v1", **_SMALL, **given, **v}) for k, v in variants.items()}
    first = next(iter(resolved.values()))[0]
    if unused := set(given).difference(*(used for _, used in resolved.values())):
        raise unused_setting(min(unused), {first["operator"]}, [first["algorithm"]])
    task = load_task(first)
    for title, (settings, _) in resolved.items():
        own = is_users_code(settings["algorithm"])
        floats = floats_of(settings) if own else per_run_settings(settings["operator"])
        checks: dict[str, Check] = {
            "pack": partial(_check_pack, differing=floats),
            "resume": _check_resume,
            "capture": _check_capture,
        }
        for name, check in (checks | {"settings": _check_settings} if own else checks).items():
            try:
                problem = check(Run(settings, seed=0), task)
            except UserError:
                raise
            except Exception as error:  # The user's code may raise anything.
                problem = one_line(error)
            yield f"{title}: {name}", problem


def refuse_if_unsound(packs: Sequence[Sequence[Run]], task_of: Callable[[Run], Task]) -> None:
    """Before a launch: refuses an operator or an algorithm of the user's that would give wrong numbers.

    What the code raises for a lone run is left to the run, since it may need the run's own sizes.
    """
    kinds: dict[tuple, list[Sequence[Run]]] = {}
    for pack in packs:
        if users_learning_code(pack[0]):
            settings, floats = pack[0].settings, floats_of(pack[0].settings)
            # Each of the user's own switches may lead to other code.
            switches = digest({k: v for k, v in settings.items() if k not in SCOPES and k not in floats})
            kinds.setdefault((settings["operator"], settings["algorithm"], switches), []).append(pack)
    for (operator, algorithm, _), alike in kinds.items():
        agent_class(algorithm)
        largest = max(alike, key=len)[0]
        mates = [(pack[0].settings, run.settings) for pack in alike for run in pack[1:]]
        differing = {name for one, other in mates for name in one if one[name] != other[name]}
        differing |= set(per_run_settings(operator))
        runs = [run for pack in alike for run in pack]
        trials: list[tuple[Check, Run]] = [(_check_resume, largest)]
        trials += [(partial(_check_pack, differing=differing), largest)] * bool(mates)
        # One run stands for all that schedule the same settings, or that need the algorithm to follow them.
        trials += [(_check_settings, run) for run in {_demands(run): run for run in runs}.values()]
        for check, run in trials:
            small = {name: value for name, value in _SMALL.items() if name in run.settings}
            try:
                problem = check(Run(run.settings | small, seed=0), task_of(run))
            except UserError:
                raise
            except Exception:
                continue
            if problem:
                part, name = ("algorithm", algorithm) if is_users_code(algorithm) else ("operator", operator)
                raise UserError(f"`{part}`: with {name}, {problem}")


def _check_pack(run: Run, task: Task, differing: Collection[str]) -> str | None:
    alone = _trained(_engine([run], task))
    # The pack has three runs, since with two a slip in broadcasting could mistake runs for the two critics.
    packs = [[_varied(run, seed, differing), run, _varied(run, seed + 1, differing)] for seed in (1, 3)]
    hint = "A float setting is a [run, 1, 1] tensor where runs differ in it. Or set `runs_per_trial: 1`."
    try:
        one, other = (_trained(_engine(pack, task)) for pack in packs)
    except Exception as error:
        return f"a pack raises {one_line(error)}. {hint}"
    if name := _difference(one, other):
        return f"`{name}` depends on the run's packmates. Keep the run axis in every sum, mean and max."
    if name := _difference(one, alone, tolerance=1e-3):
        return f"`{name}` differs between a pack and a lone run. {hint}"
    return None


def _check_resume(run: Run, task: Task) -> str | None:
    _trained(first := _engine([run], task), _UPDATES // 2 - 1)
    (resumed := _engine([run], task)).restore([first.state(0)], _ROWS)
    name = _difference(_trained(resumed), _trained(_engine([run], task)))
    advice = "Keep what changes in state or buffers, use viac_ray.Adam, and draw from the run's own noise."
    return name and f"`{name}` differs after a resume. {advice}"


def _check_capture(run: Run, task: Task) -> str | None:
    name = _difference(_trained(_engine([run], task, TapeRecorder())), _trained(_engine([run], task)))
    return name and f"`{name}` differs when updates are replayed. Take what changes from self.updates."


def _check_settings(run: Run, task: Task) -> str | None:
    """An algorithm that ignores a setting would put one method's results under two names."""
    # Building the engine refuses a schedule that it cannot follow.
    engine, demands = _engine([run], task), _demands(run)
    if not is_users_code(run.settings["algorithm"]):
        return None
    operator = engine.agent.operator
    with (
        patch.object(operator, "bootstrap", wraps=operator.bootstrap) as bootstrap,
        patch.object(operator, "critic_loss", wraps=operator.critic_loss) as critic_loss,
    ):
        outcome = _trained(engine)
    for name, method in {"bootstrap": bootstrap, "critic_loss": critic_loss}.items():
        if not method.called and getattr(type(operator), name) is not getattr(Operator, name):
            return f"the operator's {name}() is never called. Use update_critics(), or `operator: none`."
    if "n_step" in demands:
        sample = (myopic := _engine([run], task)).replay.sample
        with patch.object(myopic.replay, "sample") as patched:
            patched.side_effect = lambda *args: (batch := sample(*args))._replace(discount=0 * batch.discount)
            if not _difference(outcome, _trained(myopic)):
                return "`n_step` needs targets that use `batch.discount`, and not `gamma`."
    for name in (name for name in _LEFT_TO_THE_ALGORITHM if name in demands):
        ensemble = {"critics": 2, "target_critics": 2} if "critics" in name else {}
        one, other = (Run(run.settings | ensemble | {name: each}, 0) for each in _LEFT_TO_THE_ALGORITHM[name])
        if not _difference(_trained(_engine([one], task)), _trained(_engine([other], task))):
            plain = "Set it to `critics`" if name == "target_critics" else "Leave it out"
            return f"`{name}` changes nothing. {plain}, or make the algorithm follow it."
    return None


def _demands(run: Run) -> frozenset[str]:
    """The settings that follow a schedule, and those that an algorithm must follow and are no default."""
    settings = typed_settings(run.settings)
    usual = {name: field.default for name, field in type(settings).model_fields.items()}
    usual |= {"target_critics": settings.critics, "n_step": 1, "layer_norm": False}
    changed = [name for name in [*_LEFT_TO_THE_ALGORITHM, "n_step"] if getattr(settings, name) != usual[name]]
    scheduled = [name for name in floats_of(run.settings) if isinstance(run.settings[name], dict)]
    return frozenset(changed + scheduled)


def _varied(run: Run, seed: int, differing: Collection[str]) -> Run:
    settings = run.settings
    for name in sorted(set(differing) & set(floats_of(settings))):
        value = settings[name]["from"] if isinstance(settings[name], dict) else settings[name]
        for factor in (1 + seed / 10, 1 - seed / 10):
            with suppress(UserError):  # The varied value may be outside the setting's range.
                settings, _ = resolve(settings | {name: value * factor or seed / 10})
    return Run(settings, seed)


def _engine(runs: Sequence[Run], task: Task, record: TapeRecorder | None = None) -> Engine:
    """It learns from made-up transitions of the task's shape, so that only the user's code can differ."""
    engine = Engine(build_agent(runs, task.obs_size, task.low, task.high))
    engine.record, engine.must_record = record, True
    for index, run in enumerate(runs):
        rows = np.random.default_rng(run.seed).uniform(-1, 1, (_ROWS, engine.replay.rows.shape[-1]))
        flags = [task.transition_size - task.obs_size - 1, *range(task.transition_size, rows.shape[1])]
        rows[:, flags] = rows[:, flags] > 0.8  # These columns say where episodes end and begin.
        engine.replay.write(index, 0, rows.astype(np.float32))
    engine.replay.set_steps(_ROWS)
    return engine


def _trained(engine: Engine, updates: int = _UPDATES) -> Outcome:
    """The middle run's state and last action, after that many updates."""
    runs = len(engine.agent.runs)
    with engine.arithmetic():
        while engine.updates < updates:
            engine.update()
            action = engine.act(np.full((runs, engine.agent.shape.obs_size), 0.5))
    if not engine.finite_runs().all():
        raise RuntimeError("the run diverged: a weight or a loss is not finite")
    return engine.state(runs // 2) | {"the action": action[runs // 2].copy()}


def _difference(one: Outcome, other: Outcome, tolerance: float = 0.0) -> str | None:
    for name in one | other:
        alike = name in one and name in other and one[name].shape == other[name].shape
        if not (alike and np.allclose(one[name], other[name], tolerance, tolerance / 10)):
            return name
    return None
