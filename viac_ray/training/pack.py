"""Runs that train in lockstep. Where the loop is paused, and for how long, changes no result."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from viac_ray.agents.build import build_agent
from viac_ray.envs.episodes import Ending, Episodes
from viac_ray.envs.evaluation import Evaluated, evaluate
from viac_ray.envs.faults import Fault
from viac_ray.envs.make import Task, load_task
from viac_ray.envs.pool import Pool
from viac_ray.envs.state.resuming import episode_state, resume
from viac_ray.metrics import (
    EPISODE_RETURN,
    EVAL_PHYSICS_ERRORS,
    GRADIENT_STEPS,
    PHYSICS_ERRORS,
    RESTARTS,
    RETURN_MEAN,
    STEPS_PER_SECOND,
    TRAIN,
)
from viac_ray.runs import Run
from viac_ray.storage.run_folder import Arrays, Row
from viac_ray.storage.run_writer import Snapshot
from viac_ray.training.engine import Engine

# A checkpoint's arrays with this prefix hold the `step`, `return`, `policy.*` and any `carried` state of the
# run's best evaluation. Storage format 1 has none.
BEST = "best."
_HISTORY_STEPS = 1000  # The replay is copied from the device this many steps at a time.


class Pack:
    """Runs of one shape, with their environments. It steps, updates, evaluates and logs them together.

    `workers` processes step the environments that can share one. With `first_here`, the first run's training
    environment is in this process, for breakpoints.
    """

    def __init__(self, engine: Engine, task: Task, workers: int = 0, *, first_here: bool = False) -> None:
        self.engine, self.runs, self.settings = engine, engine.agent.runs, engine.agent.settings
        self._seeds = [run.seed for run in self.runs]
        evaluations = self.settings.eval_episodes + engine.agent.stochastic
        self.pool = Pool(task, len(self.runs) * (1 + evaluations), workers, first_here=first_here)
        self.episodes = Episodes(self.pool, self._seeds)
        self._rows: list[list[Row]] = [[] for _ in self.runs]
        self._last_row_step = -1
        self._cut_short: set[int] = set()
        self._best: list[Arrays] = [{} for _ in self.runs]
        self.before_evaluation: Callable[[], None] = lambda: None
        self._rate_from = (0, time.perf_counter())

    @classmethod
    def of(
        cls, runs: Sequence[Run], device: str = "cpu", workers: int = 0, task: Task | None = None
    ) -> "Pack":
        """A pack outside RLlib, for checks and measurements."""
        task = task or load_task(runs[0].settings)
        return cls(Engine(build_agent(runs, task.obs_size, task.low, task.high, device)), task, workers)

    @property
    def step(self) -> int:
        return self.engine.replay.steps

    @property
    def endings(self) -> dict[int, Ending]:
        return self.episodes.endings

    @property
    def finished(self) -> bool:
        return (
            self.step == self.runs[0].steps and not self._update_is_due(self.step) and not self._row_is_due()
        )

    def advance(self, until: float = math.inf, seconds: float = math.inf) -> None:
        """Trains up to step `until`, its updates and its row included, or until the time is up."""
        until = min(until, self.runs[0].steps or math.inf)
        deadline = time.perf_counter() + seconds
        with self.engine.arithmetic():
            self.episodes.begin()
            while len(self.endings) < len(self.runs):
                if self._update_is_due(self.step):
                    self.engine.update()
                elif self._row_is_due():
                    self._add_rows()
                elif self.step < until:
                    self._take_step()
                else:
                    break
                if time.perf_counter() >= deadline:
                    break

    def evaluate(self) -> list[dict[str, float] | Ending]:
        """Each run's `eval/` and `bias/` metrics at this step. It leaves training as it was."""
        engine, first_tick = self.engine, self.step * self.pool.task.time_limit
        agent = Evaluated(
            act=lambda obs, tick: engine.evaluation_action(obs, first_tick + tick),
            estimate=engine.estimate,
            episodes=self.settings.eval_episodes,
            sampled_episode=engine.agent.stochastic,
            gamma=np.array(engine.gammas),
            bonus_every=self.settings.n_step,
        )
        self.before_evaluation()
        with engine.arithmetic():
            return evaluate(self.pool, agent, self._seeds, self.step, self.episodes.live)

    def notes(self, run: int) -> list[str]:
        """What a reader of the run's results must know."""
        notes = [*self.pool.task.notes, *self.engine.notes]
        if self.episodes.restarts[run]:
            notes.append("its environment does not replay from a seed, so resuming restarted an episode")
        if run in self._cut_short:
            notes.append("physics errors cut evaluation episodes short, which count with their return so far")
        return notes

    def take_rows(self) -> list[list[Row]]:
        """Each run's metric rows since the last call."""
        rows, self._rows = self._rows, [[] for _ in self.runs]
        return rows

    def end_diverged_runs(self) -> None:
        for run in np.flatnonzero(~self.engine.finite_runs()).tolist():
            self.episodes.end(run, "diverged", Fault("a weight or a loss is not finite"))

    def snapshot(self, run: int) -> Snapshot:
        """All of one run's state. It is valid until the pack advances."""
        arrays = {"last_row_step": np.array(self._last_row_step)}
        for prefix, part in (
            ("agent.", self.engine.state(run)),
            ("episode.", episode_state(self.episodes, run)),
            (BEST, self._best[run]),
        ):
            arrays |= {prefix + name: array for name, array in part.items()}
        replay = self.engine.replay
        return Snapshot(
            self.step,
            self.engine.updates,
            arrays,
            replay.oldest,
            partial(replay.read, run),
            self._last_row_step,
        )

    def restore(self, step: int, states: Sequence[Arrays], endings: Mapping[int, Ending] = {}) -> None:
        """Loads each run's snapshot arrays. Their transitions must be in `engine.replay` already."""

        def part(prefix: str) -> list[Arrays]:
            return [{k.removeprefix(prefix): v for k, v in s.items() if k.startswith(prefix)} for s in states]

        self.engine.restore(part("agent."), step)
        resume(self.episodes, part("episode."), endings, None if self.engine.replay.oldest else self._history)
        self._best = part(BEST)
        self._last_row_step = int(states[0]["last_row_step"])
        self._rate_from = (step, time.perf_counter())

    def continue_from(self, other: "Pack", runs: Sequence[int]) -> None:
        """Takes over the given runs of another pack, as a checkpoint would carry them."""
        snapshots = [other.snapshot(run) for run in runs]
        for run, each in enumerate(snapshots):
            self.engine.replay.write(run, each.oldest, each.transitions(each.oldest, each.step))
        self.restore(other.step, [each.arrays for each in snapshots])

    def close(self) -> None:
        self.pool.close()
        self.before_evaluation = lambda: None  # Its owner may be in a cycle with us, and hold the replay.

    def _history(self) -> Iterator[np.ndarray]:
        for start in range(0, self.step, _HISTORY_STEPS):
            stop = min(start + _HISTORY_STEPS, self.step)
            rows = np.stack([self.engine.replay.read(run, start, stop) for run in range(len(self.runs))], 1)
            yield from rows[..., : self.engine.replay.transition_size]

    def _update_is_due(self, step: int) -> bool:
        settings = self.settings
        collected = (step - settings.learning_starts) // settings.update_every * settings.update_every
        return self.engine.updates < collected * settings.updates_per_step

    def _row_is_due(self) -> bool:
        return self.step % self.settings.eval_every == 0 and self.step > self._last_row_step

    def _take_step(self) -> None:
        # A reset follows its step's row and checkpoint, so neither holds an untrained policy.
        if self.settings.reset_every and self.step % self.settings.reset_every == 0:
            self.end_diverged_runs()  # Fresh weights would hide that.
            self.engine.agent.reset()
        self.episodes.start_step(self.engine.act(self.episodes.obs))
        # The step's first update overlaps the simulators, so on every device it misses this transition.
        if self._update_is_due(self.step + 1):
            self.engine.update()
        self.episodes.finish_step(self.engine.transitions)
        self.engine.store(self.episodes.began)

    def _keep_as_best(self, run: int, score: float) -> None:
        weights = self.engine.agent.policy.state_dict()
        best = {f"policy.{name}": weight[run].cpu().numpy().copy() for name, weight in weights.items()}
        if self.pool.task.offers_state:
            best |= {k: v for k, v in episode_state(self.episodes, run).items() if k == "carried"}
        self._best[run] = best | {"step": np.array(self.step), "return": np.array(score)}

    def _add_rows(self) -> None:
        self.end_diverged_runs()
        episodes, agent = self.episodes, self.engine.agent
        evaluations = self.evaluate() if self.settings.eval_episodes else [{} for _ in self.runs]
        means, common = agent.means.take(), {GRADIENT_STEPS: float(agent.gradient_steps())}
        (since_step, since), now = self._rate_from, time.perf_counter()
        if self.step > since_step:
            common[STEPS_PER_SECOND] = (self.step - since_step) / (now - since)
        for run in np.flatnonzero(episodes.live).tolist():
            if isinstance(evaluation := evaluations[run], Ending):
                episodes.end(run, evaluation.state, evaluation.fault)
                continue
            metrics = evaluation | common | {TRAIN + name: values[run] for name, values in means.items()}
            if episodes.ended[run]:
                metrics[EPISODE_RETURN] = float(episodes.ended_reward[run] / episodes.ended[run])
            for name, counts in (
                (PHYSICS_ERRORS, episodes.physics_errors),
                (RESTARTS, episodes.restarts),
            ):
                if counts[run]:
                    metrics[name] = float(counts[run])
            if not all(map(math.isfinite, metrics.values())):
                episodes.end(run, "diverged", Fault("a metric is not finite"))
                continue
            self._rows[run].append(Row(step=self.step, time=time.time_ns() // 10**6, metrics=metrics))
            if EVAL_PHYSICS_ERRORS in metrics:
                self._cut_short.add(run)
            if metrics.get(RETURN_MEAN, -math.inf) > self._best[run].get("return", -math.inf):
                self._keep_as_best(run, metrics[RETURN_MEAN])
        episodes.ended[:], episodes.ended_reward[:] = 0, 0
        self._last_row_step, self._rate_from = self.step, (self.step, now)
