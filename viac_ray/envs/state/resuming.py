"""Saving the episodes in flight, and bringing new environments back to where they were.

No simulator's state is stored. An environment is reset with its episode's seed, and given the same actions.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from viac_ray.envs.episodes import COUNTERS, Ending, Episodes
from viac_ray.envs.faults import Fault
from viac_ray.envs.slots import Order, Outcome, Slot
from viac_ray.envs.state.attributes import Imprint, differences
from viac_ray.envs.state.carried import METHODS

State = dict[str, np.ndarray]
# It yields every step's transitions so far, each `[run, transition]`.
History = Callable[[], Iterable[np.ndarray]]
_ROUNDING = 1e-3


def episode_state(episodes: Episodes, run: int) -> State:
    task, age = episodes.pool.task, episodes.age[run]
    state = {name: np.array(getattr(episodes, name)[run]) for name in COUNTERS}
    state |= {"obs": episodes.obs[run].copy(), "actions": episodes.actions[run, :age].copy()}
    if not (task.isolated and episodes.live[run] and episodes.number[run] >= 0):
        return state
    answer = episodes.pool.call(_beyond_the_episode, {run: ()})[run]
    if isinstance(answer, Fault):
        episodes.end(run, "failed", answer)
        return state
    if task.offers_state:
        state["previous_carried"], state["carried"] = map(_as_array, answer[0])
    if task.may_hide_state:
        state["previous_actions"], state["previous_trail"] = episodes.previous[run]
        state |= {"imprint": _as_array(json.dumps(answer[1])), "trail": episodes.trail[run, :age].copy()}
    return state


def _beyond_the_episode(slot: Slot) -> tuple[list[str], Imprint]:
    return slot.carried_states(), slot.imprint()


def resume(
    episodes: Episodes, states: Sequence[State], endings: Mapping[int, Ending], history: History | None
) -> None:
    """Tries ever costlier ways to bring each environment back: a replay, an aimed one, and the whole run's.

    If none does, the run fails, unless chance may be all that differs. Then its episode is restarted, and
    counted. `history` is None once the replay buffer has dropped the run's first steps.
    """
    task = episodes.pool.task
    episodes.endings = dict(endings)
    if task.isolated:
        episodes.pool.renew(range(len(states)))
    for run, state in enumerate(states):
        episodes.live[run] = run not in endings
        for name in COUNTERS:
            getattr(episodes, name)[run] = state[name]
        episodes.obs[run], episodes.actions[run, : episodes.age[run]] = state["obs"], state["actions"]
        episodes.previous[run] = state["actions"][:0], np.empty(0)
        if task.may_hide_state and "trail" in state:
            episodes.previous[run] = state["previous_actions"], state["previous_trail"]
            episodes.trail[run, : episodes.age[run]] = state["trail"]
    plain = _Replay(episodes, states, np.flatnonzero(episodes.live & (episodes.number >= 0)).tolist())
    astray = plain.astray
    if task.isolated and astray:
        aimed = _Replay(episodes, states, astray, plain)
        astray = aimed.astray
        if history and astray and not task.habits.random:
            recovered = _replay_history(episodes, _mask(episodes, astray), history)
            astray = [run for run in astray if not recovered[run]]
        again = _Replay(episodes, states, astray, plain)
        for run in again.astray:
            random = task.habits.random or not np.array_equal(aimed.traces[run], again.traces[run])
            if again.lost[run] or not (random or task.all_declared or again.begins_alike(run)):
                episodes.end(run, "failed", _cannot_resume(again.lost[run], history is not None))
    restarting = _mask(episodes, astray) & episodes.live
    episodes.restarts += restarting
    episodes.next_episode(restarting)


class _Replay:
    """One attempt, on new environments, to replay the last two episodes of some runs.

    Given an `earlier` attempt, it first sets the counts and flags in which that one missed the checkpoint.
    """

    def __init__(
        self, episodes: Episodes, states: Sequence[State], runs: list[int], earlier: "_Replay | None" = None
    ) -> None:
        self._episodes, self._states, self._runs = episodes, states, runs
        self._wanted = {
            run: json.loads(_as_text(states[run]["imprint"])) for run in runs if "imprint" in states[run]
        }
        if earlier:
            episodes.pool.renew(runs)
            self._call(
                Slot.aim_at, {run: (each, earlier.reached.get(run, {})) for run, each in self._wanted.items()}
            )
        # Replaying the episode before shows whether the task is still the same, even if none is in flight.
        # It also leaves behind the same harmless leftovers, such as a last action, as it did then.
        actions, was = zip(*episodes.previous, strict=True)
        having = [run for run in runs if len(actions[run])]
        *_, before = self._play(having, "previous_carried", episodes.number - 1, actions)
        going, rewards, trails = self._play(
            runs, "carried", episodes.number, [each["actions"] for each in states]
        )
        obs = episodes.board["obs"]
        arrived = going & (obs == episodes.obs).all(axis=1)
        # A batch and shimmy, either of which may have made the checkpoint, can differ in a reward's last bit.
        arrived &= np.isclose(rewards, episodes.reward, rtol=1e-12, atol=0)
        arrived &= [np.array_equal(one[-1:], other[-1:]) for one, other in zip(was, before, strict=True)]
        self._trails = {run: (before[run], trails[run]) for run in runs}
        self.traces = {run: np.concatenate([before[run], trails[run], obs[run]]) for run in runs}
        answers = (
            self._call(_beyond_the_episode, dict.fromkeys(runs, ())) if episodes.pool.task.isolated else {}
        )
        self.reached: dict[int, Imprint] = {run: answer[1] for run, answer in answers.items()}
        # These name, for each run, the state that the environment had and now lacks.
        self.lost = {
            run: self._lost(run, offered, reached, arrived[run])
            for run, (offered, reached) in answers.items()
        }
        self.astray = [run for run in runs if episodes.live[run] and (self.lost.get(run) or not arrived[run])]

    def begins_alike(self, run: int) -> bool:
        """Another task differs from the first step on. Rounding and a simulator's caches show later."""
        state = self._states[run]
        stored: list[Any] = [state.get(name, []) for name in ("previous_trail", "trail")]
        pairs = zip(stored, self._trails[run], strict=True)
        firsts = [(was[0], now[0]) for was, now in pairs if len(was) and len(now)]
        return all(np.isclose(*pair, _ROUNDING, _ROUNDING) for pair in firsts[-1:])

    def _lost(self, run: int, offered: list[str], reached: Imprint, arrived: bool) -> list[str]:
        task = self._episodes.pool.task
        if offered[-1] and "carried" not in self._states[run]:  # The methods were added since the checkpoint.
            return ["the state that it now offers"]
        if not task.may_hide_state:
            return []
        if (wanted := self._wanted.get(run)) is None:  # Storage format 1 has no imprint.
            return list(task.habits.carried)
        # After another trajectory, most attributes differ by chance. Counts, and known carriers, do not.
        return [
            name
            for name in differences(wanted, reached)
            if name not in task.habits.volatile
            and (
                arrived
                or name in task.habits.carried
                or (type(wanted.get(name)) is int and not task.habits.random)
            )
        ]

    def _call(self, method: Callable[..., Any], arguments: dict[int, tuple]) -> dict[int, Any]:
        """Ends the runs whose environment faults, and returns the others' answers."""
        episodes = self._episodes
        answers = episodes.pool.call(
            method, {run: each for run, each in arguments.items() if episodes.live[run]}
        )
        for run, answer in answers.items():
            if isinstance(answer, Fault):
                episodes.end(run, "failed", answer)
        return {run: answer for run, answer in answers.items() if episodes.live[run]}

    def _play(
        self, indices: list[int], carried: str, numbers: np.ndarray, actions: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Which runs' episodes are still going after all their actions, their rewards, and their trails."""
        episodes, board, states = self._episodes, self._episodes.board, self._states
        if episodes.pool.task.offers_state:
            self._call(
                Slot.give_state,
                {run: (_as_text(states[run][carried]),) for run in indices if carried in states[run]},
            )
        runs = _mask(episodes, indices)
        lengths = np.array([len(each) for each in actions]) * runs
        going = runs & ~episodes.reset(runs & episodes.live, numbers)
        rewards, trail = np.zeros(len(runs)), np.zeros((len(runs), lengths.max()))
        for age in range(lengths.max()):
            moving = going & episodes.live & (age < lengths)
            for run in np.flatnonzero(moving).tolist():
                board["action"][run] = actions[run][age]
            board["order"][:] = moving * Order.STEP
            episodes.pool.run()
            rewards[moving] += board["reward"][moving]
            trail[moving, age] = episodes.marks()[moving]
            going &= ~moving | (board["outcome"] == Outcome.OK)
        return going, rewards, [each[:length] for each, length in zip(trail, lengths, strict=True)]


def _replay_history(episodes: Episodes, runs: np.ndarray, history: History) -> np.ndarray:
    """Takes new environments through every step so far. Returns the runs that gave the same transitions."""
    episodes.pool.renew(np.flatnonzero(runs).tolist())
    again, task = Episodes(episodes.pool, episodes.seeds), episodes.pool.task
    again.live &= runs
    again.begin()
    for stored in history():
        made = np.zeros_like(stored)
        again.start_step(stored[:, task.obs_size : task.obs_size + task.action_size])
        again.finish_step(made)
        again.live &= (made == stored).all(axis=1)
        if not again.live.any():
            break
    return again.live & (again.obs == episodes.obs).all(axis=1)


def _cannot_resume(lost: list[str], had_history: bool) -> Fault:
    what = f"it carries {', '.join(lost[:3])} between episodes" if lost else "it does not repeat itself"
    why = "replaying the run does not bring that back" if had_history else "the run is past `buffer_size`"
    return Fault(
        f"the environment cannot be put back where it was: {what}, and {why}. Define {METHODS}, and "
        "raise `revision`. If nothing that it keeps shapes the task, return {} and pass --same-code"
    )


def _mask(episodes: Episodes, runs: Iterable[int]) -> np.ndarray:
    return np.isin(np.arange(len(episodes.live)), list(runs))


def _as_array(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8).copy()


def _as_text(array: np.ndarray) -> str:
    return array.tobytes().decode()
