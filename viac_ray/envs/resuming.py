"""Saving the episodes in flight, and bringing new environments back to where they were.

No simulator's state is stored. An environment is reset with its episode's seed, and given the same actions.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from viac_ray.envs.carried import METHODS, differences
from viac_ray.envs.episodes import COUNTERS, Ending, Episodes
from viac_ray.envs.faults import Fault
from viac_ray.envs.slots import Order, Outcome, Slot

State = dict[str, np.ndarray]
# It yields every step's transitions so far, each `[run, transition]`.
History = Callable[[], Iterable[np.ndarray]]
_ROUNDING = 1e-4


def episode_state(episodes: Episodes, run: int) -> State:
    task, age = episodes.pool.task, episodes.age[run]
    state = {name: np.array(getattr(episodes, name)[run]) for name in COUNTERS}
    state |= {"obs": episodes.obs[run].copy(), "actions": episodes.actions[run, :age].copy()}
    if not (task.isolated and episodes.live[run] and episodes.number[run] >= 0):
        return state
    [answer] = episodes.pool.call(
        Slot.carried_state if task.offers_state else Slot.imprint, {run: ()}
    ).values()
    if isinstance(answer, Fault):
        episodes.end(run, "failed", answer)
    elif task.offers_state:
        state["carried"] = _as_array(answer)
    else:
        state["imprint"] = _as_array(json.dumps(answer))
        state["previous_actions"], state["previous_trail"] = episodes.previous[run]
        state["trail"] = episodes.trail[run, :age].copy()
    return state


def resume(
    episodes: Episodes, states: Sequence[State], endings: Mapping[int, Ending], history: History | None
) -> None:
    """A run whose environment does not come back to where it was fails, unless chance is all that differs.

    Then its episode is restarted, and counted. `history` is None once the replay has dropped its first steps.
    """
    episodes.endings = dict(endings)
    if episodes.pool.task.isolated:
        episodes.pool.renew(range(len(states)))
    for run, state in enumerate(states):
        episodes.live[run] = run not in endings
        for name in COUNTERS:
            getattr(episodes, name)[run] = state[name]
        episodes.obs[run], episodes.actions[run, : episodes.age[run]] = state["obs"], state["actions"]
        episodes.previous[run] = state["actions"][:0], np.empty(0)
        if episodes.pool.task.may_hide_state and "trail" in state:
            episodes.previous[run] = state["previous_actions"], state["previous_trail"]
            episodes.trail[run, : episodes.age[run]] = state["trail"]
    begun = episodes.live & (episodes.number >= 0)
    replay = _Replay(episodes, states, begun)
    astray = begun & ~replay.arrived
    if suspects := replay.suspects():
        if history and not episodes.pool.task.habits.random:
            recovered = _replay_history(episodes, _mask(episodes, suspects), history)
            astray &= ~recovered
            suspects = {run: names for run, names in suspects.items() if not recovered[run]}
        _fail_unless_by_chance(episodes, states, replay, suspects, history is not None)
    episodes.restarts += astray & episodes.live
    episodes.next_episode(astray & episodes.live)


class _Replay:
    """One attempt, on new environments, to replay each run's episode in flight."""

    def __init__(self, episodes: Episodes, states: Sequence[State], runs: np.ndarray) -> None:
        self._episodes, self._states, self._runs = episodes, states, np.flatnonzero(runs).tolist()
        pool = episodes.pool
        if pool.task.offers_state:
            given = {
                run: (_as_text(states[run]["carried"]),) for run in self._runs if "carried" in states[run]
            }
            for run, fault in pool.call(Slot.give_state, given).items():
                if fault:
                    episodes.end(run, "failed", fault)
        # Replaying the episode before shows whether the task is still the same, even if none is in flight.
        # It also leaves behind the same harmless leftovers, such as a last action, as it did then.
        earlier, was = zip(*episodes.previous, strict=True)
        *_, before = self._play(runs & [len(each) > 0 for each in earlier], episodes.number - 1, earlier)
        on_track, rewards, trails = self._play(runs, episodes.number, [state["actions"] for state in states])
        obs = episodes.board["obs"]
        self.arrived = on_track & (obs == episodes.obs).all(axis=1) & (rewards == episodes.reward)
        self.arrived &= [np.array_equal(one[-1:], other[-1:]) for one, other in zip(was, before, strict=True)]
        self.traces = {run: np.concatenate([before[run], trails[run], obs[run]]) for run in self._runs}

    def suspects(self) -> dict[int, list[str]]:
        """The runs whose environment may have lost state, each with any attributes that show it."""
        pool, states = self._episodes.pool, self._states
        runs = [run for run in self._runs if self._episodes.live[run]]
        if pool.task.offers_state:  # The methods may have been added since the checkpoint.
            offered = pool.call(Slot.carried_state, {run: () for run in runs if "carried" not in states[run]})
            return {run: ["the state that it now offers"] for run, state in offered.items() if state}
        if not pool.task.isolated:
            return {}
        found = {}
        for run, imprint in pool.call(Slot.imprint, dict.fromkeys(runs, ())).items():
            names = list(pool.task.habits.carried)
            if self.arrived[run] and "imprint" in states[run] and not isinstance(imprint, Fault):
                names = differences(json.loads(_as_text(states[run]["imprint"])), imprint)
                # The checkpoint's own list of volatile attributes came from another tryout.
                names = [name for name in names if name not in pool.task.habits.volatile]
            if names or not self.arrived[run]:
                found[run] = names
        return found

    def differs_by_rounding(self, run: int) -> bool:
        """Another kind of CPU rounds differently, which shows as a tiny first difference that then grows."""
        state = self._states[run]
        now = self.traces[run]
        was = np.concatenate([state.get("previous_trail", []), state.get("trail", []), state["obs"]])
        now = now[len(now) - len(was) :]  # Storage format 1 has no trails.
        first = np.flatnonzero(was != now)[:1]
        return np.allclose(was[first], now[first], _ROUNDING, _ROUNDING)

    def _play(
        self, runs: np.ndarray, numbers: np.ndarray, actions: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Which runs' episodes are still going after all their actions, their rewards, and their trails."""
        episodes, board = self._episodes, self._episodes.board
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


def _fail_unless_by_chance(
    episodes: Episodes, states: Sequence[State], first: _Replay, suspects: dict[int, list[str]], whole: bool
) -> None:
    episodes.pool.renew(suspects)
    second = _Replay(episodes, states, _mask(episodes, suspects) & episodes.live)
    for run in second.traces:
        names, random_already = suspects[run], episodes.pool.task.habits.random
        random = random_already or not np.array_equal(first.traces[run], second.traces[run])
        if names or not (random or first.differs_by_rounding(run)):
            what = (
                f"it carries {', '.join(names[:3])} between episodes"
                if names
                else "it does not repeat itself"
            )
            why = "replaying the run does not bring that back" if whole else "the run is past `buffer_size`"
            cause = (
                f"the environment cannot be put back where it was: {what}, and {why}. Define {METHODS}, and "
                "raise `revision`. If nothing that it keeps shapes the task, return {} and pass --same-code"
            )
            episodes.end(run, "failed", Fault(cause))


def _mask(episodes: Episodes, runs: Iterable[int]) -> np.ndarray:
    return np.isin(np.arange(len(episodes.live)), list(runs))


def _as_array(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8).copy()


def _as_text(array: np.ndarray) -> str:
    return array.tobytes().decode()
