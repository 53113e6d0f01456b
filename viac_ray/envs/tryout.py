"""Trying two instances of an environment for a moment, to learn what its name and spaces do not tell."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

from viac_ray.envs.faults import Fault, Faulted
from viac_ray.envs.pool import BUILDING_ALLOWANCE
from viac_ray.envs.processes.accesses import Access, hash_of
from viac_ray.envs.processes.worker import Worker, WorkerLost, close_all
from viac_ray.envs.recipe import Recipe
from viac_ray.envs.slots import INTERFACE, OBSERVATION, Outcome, Slot, board_type
from viac_ray.envs.state.attributes import Imprint, differences
from viac_ray.envs.state.carried import METHODS, offered_state
from viac_ray.envs.task import Code, Habits, Task
from viac_ray.envs.wrapping import layers
from viac_ray.errors import UserError

EPISODE_SECONDS = 0.02  # An episode is tried for this long, within the next two limits.
FEWEST_STEPS, MOST_STEPS = 4, 1000
_SEED = 1
_LATE_SECONDS = 2.0  # A call that takes this much longer than the first ones did is left to the run to judge.
_SLOW_TO_IMPORT = ("torch", "mujoco", "dm_control.suite", "scipy", "pandas", "ray.rllib")
_ROUNDING = 1e-3


def try_out(recipe: Recipe, hang_seconds: float, libraries: tuple[str, ...] = ()) -> Task:
    """Raises Faulted if the environment cannot be trained on. A fault after its first step is the run's."""
    with _Tryout(recipe, hang_seconds, libraries).closing() as tryout:
        task = tryout.run()
    if task.habits.random and "torch" in task.habits.libraries and "torch" not in libraries:
        # torch was imported too late to be seeded before the environment was built.
        return try_out(recipe, hang_seconds, task.habits.libraries)
    return task


@dataclass(frozen=True)
class _Episode:
    values: np.ndarray  # [step, obs and reward], from the reset on.
    outcome: int
    imprint: Imprint

    def equals(self, other: "_Episode") -> bool:
        return np.array_equal(self.values, other.values, equal_nan=True)

    def begins_like(self, other: "_Episode") -> bool:
        """Up to rounding, which later steps may amplify."""
        return np.allclose(self.values[:2], other.values[:2], _ROUNDING, _ROUNDING, equal_nan=True)


class _Subject:
    """An instance on trial. It lives in a worker."""

    def __init__(self, recipe: Recipe) -> None:
        env = recipe.make(sky=False)
        self._task = Task.describing(recipe, env)
        if any(isinstance(layer, gym.wrappers.NormalizeReward) for layer in layers(env)):
            raise UserError(
                "NormalizeReward would make its returns depend on what it has seen, so no two could be "
                "compared. Remove it, and any NormalizeObservation, or scale by fixed numbers"
            )
        self._row = np.zeros(1, board_type(self._task))
        self.slot = Slot(self._task, self._row, env)

    def describe(self) -> Task:
        spec, task = self.slot.env.unwrapped.spec, self._task
        entry = spec and spec.entry_point
        module = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", None)
        return replace(
            task,
            recipe=Recipe("", {}, None),  # The real one may not pickle on its way back.
            env_bytes=psutil.Process().memory_full_info().uss if task.isolated else task.env_bytes,
            habits=Habits(libraries=tuple(name for name in _SLOW_TO_IMPORT if name in sys.modules)),
            code=Code(entry_module=module),
        )

    def reset(self, style: int = 0) -> None:
        self._row["seed"], self._row["reward"], self._style = _SEED, 0, style
        self._actions = np.random.default_rng(0)
        self._outcome, self._values = self.slot.reset(), [np.append(self._row["obs"], 0)]

    def play(self, steps: int, seconds: float = np.inf) -> int:
        """Goes on up to step `steps`, or for `seconds`. Returns the steps that the episode has."""
        deadline, task = time.perf_counter() + seconds, self._task
        while self._outcome == Outcome.OK and (age := len(self._values) - 1) < steps:
            if age >= FEWEST_STEPS and time.perf_counter() > deadline:
                break
            self._row["action"] = task.high if self._style else self._actions.uniform(task.low, task.high)
            self._outcome = self.slot.step()
            self._values.append(np.append(self._row["obs"], self._row["reward"]))
        return len(self._values) - 1

    def episode(self) -> _Episode:
        return _Episode(np.array(self._values), self._outcome, self.slot.imprint())

    def state(self) -> str:
        return offered_state(self.slot.env)

    def give_state(self, text: str) -> None:
        self.slot.give_state(text)

    def close(self) -> None:
        self.slot.env.close()


class _Tryout:
    def __init__(self, recipe: Recipe, hang_seconds: float, libraries: tuple[str, ...]) -> None:
        self._recipe, self._libraries = recipe, libraries
        self._seconds = self._building_seconds = hang_seconds * BUILDING_ALLOWANCE
        self._workers: list[Worker] = []
        self._steps = 0

    @contextmanager
    def closing(self) -> Iterator["_Tryout"]:
        try:
            yield self
        finally:
            close_all(self._workers)

    def run(self) -> Task:
        conflict = None
        try:
            first, second = self._build(2)
        except Faulted as error:
            if error.kind is UserError:
                raise
            [first], conflict = self._build(1), f"fails beside another ({error.fault.located().cause})"
        started = time.perf_counter()
        with _citing_the_interface():
            self._ask(first, _Subject.reset)
        task = self._ask(first, _Subject.describe)
        # What it reads later depends on how far this trial gets, so the runs note those files themselves.
        hashes = {path: hash_of(path) for path in first.accesses}
        # A nursery that is running already serves best, if it has imported any library.
        habits = replace(task.habits, conflict=conflict, libraries=self._libraries or task.habits.libraries)
        with _leaving_faults_to_the_run():
            with _citing_the_interface():
                self._ask(first, _Subject.play, 1)
            self._seconds = min(_LATE_SECONDS + 20 * (time.perf_counter() - started), self._seconds)
            self._steps = self._ask(first, _Subject.play, MOST_STEPS, EPISODE_SECONDS)
            if not conflict:
                habits = self._compare(task, first, second)
        close_all(self._workers)  # It may write as it closes.
        accesses = [pair for each in self._workers for pair in each.accesses.items()]
        written = {path: None for path, access in accesses if access is not Access.READ}
        if habits.conflict:
            advice = "Give each instance its own simulator or port, or train one at a time"
            one = "eval_episodes=0 resources.max_trials=1 resources.runs_per_trial=1"
            conflict = (
                f"`env`: {self._recipe.name} {habits.conflict}, even in another process. {advice}: {one}."
            )
        code = replace(task.code, hashes={path: each for path, each in hashes.items() if each} | written)
        return replace(task, recipe=self._recipe, habits=replace(habits, conflict=conflict), code=code)

    def _compare(self, task: Task, first: Worker, second: Worker) -> Habits:
        """Both play one episode three times: the first alone, and the second with the first in between."""
        alone = [self._ask(first, _Subject.episode), *(self._episode(first) for _ in range(2))]
        beside = [self._episode(second, between=first) for _ in range(3)]
        pairs = list(zip(alone, beside, strict=True))
        volatile = frozenset(name for one, other in pairs for name in differences(one.imprint, other.imprint))
        habits = replace(task.habits, volatile=volatile)
        if not all(one.equals(other) for one, other in pairs):
            [lone] = self._build(1)
            if all(self._episode(lone).equals(each) for each in alone):
                return replace(habits, conflict="gives other results while a second instance runs")
            habits = replace(habits, random=True)
        elif task.offers_state:
            self._check_offered_state(first, second)
        elif not alone[1].begins_like(alone[2]):
            self._check_memory(alone)
        ends = {(len(each.values) - 1, each.outcome) for each in (*alone, *beside)}
        if ends == {(self._steps, Outcome.TRUNCATED)} and self._steps < task.time_limit:
            other = self._episode(self._workers[-1], style=1)
            if (len(other.values) - 1, other.outcome) in ends:
                habits = replace(habits, truncates_at=self._steps)
        carried = set(differences(alone[1].imprint, alone[2].imprint)) - volatile
        if task.offers_state:  # What it offers may well change what it observes.
            carried.discard(OBSERVATION)
        if habits.random:  # A random flag can agree between instances by chance, but a count also moves on.
            carried &= {*differences(alone[0].imprint, alone[1].imprint)}
            carried &= {*differences(alone[0].imprint, alone[2].imprint)}
        return replace(habits, carried=tuple(sorted(carried)) if task.may_hide_state else ())

    def _check_memory(self, alone: list[_Episode]) -> None:
        """Refuses an environment on which an episode's actions leave a lasting mark."""
        [other] = self._build(1)
        played = [self._episode(other, style) for style in (1, 0, 0)]
        as_long = all(len(a.values) == len(b.values) for a, b in zip(played, alone, strict=True))
        if as_long and not played[2].begins_like(alone[2]):
            cause = (
                "what it observes or pays depends on earlier episodes, as with NormalizeObservation, so "
                "evaluation would see another task than training. "
                f"Scale by fixed numbers, or define {METHODS}"
            )
            raise Faulted(Fault(cause), UserError)

    def _check_offered_state(self, first: Worker, second: Worker) -> None:
        self._ask(second, _Subject.give_state, self._ask(first, _Subject.state))
        if not self._episode(first).begins_like(self._episode(second)):
            cause = f"{METHODS} leave out something that shapes its episodes. Add all that reset() keeps"
            raise Faulted(Fault(cause), UserError)

    def _episode(self, worker: Worker, style: int = 0, between: Worker | None = None) -> _Episode:
        self._ask(worker, _Subject.reset, style)
        if between:
            self._ask(between, _Subject.reset, 1)
            self._ask(between, _Subject.play, 2)
        self._ask(worker, _Subject.play, self._steps)
        return self._ask(worker, _Subject.episode)

    def _build(self, count: int) -> list[Worker]:
        """New instances, in place of all earlier ones."""
        close_all(self._workers)
        new = [Worker(self._libraries, folder=self._recipe.folder, quiet=True) for _ in range(count)]
        self._workers += new
        for worker in new:
            worker.send(_Subject, self._recipe)
        for worker in new:
            worker.receive(self._building_seconds)
        return new

    def _ask(self, worker: Worker, method: Any, *arguments: object) -> Any:
        worker.send(method, *arguments)
        return worker.receive(self._seconds)


@contextmanager
def _citing_the_interface() -> Iterator[None]:
    """A call with other arguments or results than Gymnasium's raises one of these, in whatever wraps it."""
    try:
        yield
    except Faulted as error:
        if error.kind not in (ValueError, TypeError, KeyError, IndexError):
            raise
        fault = error.fault.located()
        raise Faulted(replace(fault, cause=f"{fault.cause}. {INTERFACE}"), UserError) from None


@contextmanager
def _leaving_faults_to_the_run() -> Iterator[None]:
    try:
        with suppress(WorkerLost):
            yield
    except Faulted as error:
        if error.kind is UserError:
            raise
