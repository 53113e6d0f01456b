"""A finite Markov decision process, stored as a list of its possible transitions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from viac_ray.tabular.checks import (
    SUM_TOLERANCE,
    Floats,
    Ints,
    as_count,
    as_distribution,
    as_finite,
    as_indices,
)


class Transitions(NamedTuple):
    """Four arrays that broadcast together. Entries that name the same transition add up."""

    state: ArrayLike
    action: ArrayLike
    next_state: ArrayLike
    probability: ArrayLike = 1.0


class MDP:
    """Memory, and the time of a backup, are proportional to the number of transitions.

    `rewards` is `[state, action]`. `start` is a state, or a distribution `[state]`. States listed in
    `terminal` are worth 0: any rewards and transitions given for them are dropped.
    """

    def __init__(
        self,
        transitions: Transitions,
        rewards: ArrayLike,
        discount: float,
        *,
        start: ArrayLike = 0,
        terminal: ArrayLike = (),
    ) -> None:
        if not 0 <= discount <= 1:
            raise ValueError(f"discount must be between 0 and 1, not {discount}")
        if np.ndim(rewards) != 2 or np.size(rewards) == 0:
            raise ValueError(f"rewards must have shape [state, action], not {np.shape(rewards)}")
        self.discount = float(discount)
        self.states, self.actions = self.shape = np.shape(rewards)
        self.start = self.start_distribution(start)
        self.terminal = np.zeros(self.states, dtype=bool)
        self.terminal[as_indices("terminal", terminal, self.states)] = True
        self.rewards = as_finite("rewards", rewards, self.shape)
        self.rewards[self.terminal] = 0

        # One entry per transition. `pair` indexes a flattened [state, action] table.
        self.pair, self.next_state, self.probability = self._checked(transitions)
        self.state = self.pair // self.actions
        self.layers = _layers(self.state, self.next_state, self.states)
        if self.discount == 1 and self.layers is None:
            raise ValueError(
                "a discount of 1 needs a finite horizon, but a state can be visited twice: "
                "build the MDP with a lower discount, then call with_horizon(steps, discount=1)"
            )

    @classmethod
    def from_dense(
        cls,
        transitions: ArrayLike,
        rewards: ArrayLike,
        discount: float,
        *,
        start: ArrayLike = 0,
        terminal: ArrayLike = (),
    ) -> "MDP":
        """From probabilities `[state, action, next state]`."""
        shape = np.shape(rewards)
        if len(shape) != 2:
            raise ValueError(f"rewards must have shape [state, action], not {shape}")
        dense = as_finite("transitions [state, action, next state]", transitions, (*shape, shape[0]))
        state, action, next_state = np.nonzero(dense)
        listed = Transitions(state, action, next_state, dense[state, action, next_state])
        return cls(listed, rewards, discount, start=start, terminal=terminal)

    @property
    def horizon(self) -> int | None:
        """The most steps an episode can last, or None if it can go on for ever."""
        return None if self.layers is None else len(self.layers)

    def with_horizon(self, steps: int, discount: float | None = None) -> "MDP":
        """Ends episodes after `steps`. Time joins the state: `s` at time `t` becomes `t * states + s`."""
        steps = as_count("the horizon", steps)
        offset = self.states * np.arange(steps)[:, None]
        return MDP(
            Transitions(
                offset + self.state,
                self.pair % self.actions,
                offset + self.states + self.next_state,
                self.probability,
            ),
            np.tile(self.rewards, (steps + 1, 1)),
            self.discount if discount is None else discount,
            start=np.pad(self.start, (0, steps * self.states)),
            terminal=np.flatnonzero(np.append(np.tile(self.terminal, steps), np.ones(self.states))),
        )

    def backup(self, values: Floats) -> Floats:
        """r + discount * E[values(s')]: from `[state]` to `[state, action]`."""
        if np.shape(values) != (self.states,):
            raise ValueError(f"values must have shape {(self.states,)}, not {np.shape(values)}")
        weighted = self.probability * np.where(self.terminal, 0, values)[self.next_state]
        expected = np.bincount(self.pair, weighted, minlength=self.rewards.size)
        return self.rewards + self.discount * expected.reshape(self.shape)

    def uniform_policy(self) -> Floats:
        return np.full(self.shape, 1 / self.actions)

    def deterministic_policy(self, actions: ArrayLike) -> Floats:
        """The policy `[state, action]` that takes `actions[state]`."""
        chosen = as_indices("actions", actions, self.actions)
        if chosen.shape != (self.states,):
            raise ValueError(f"actions must have shape {(self.states,)}, not {chosen.shape}")
        return (np.arange(self.actions) == chosen[:, None]).astype(np.float64)

    def start_distribution(self, start: ArrayLike) -> Floats:
        """A state, or a distribution over states, as a distribution `[state]`."""
        if np.ndim(start) == 0:
            start = np.arange(self.states) == as_indices("start", start, self.states)
        return as_distribution("start", start, (self.states,))

    def _checked(self, transitions: Transitions) -> tuple[Ints, Ints, Floats]:
        if not isinstance(transitions, tuple):
            raise ValueError("transitions must be Transitions(...); for an array, use MDP.from_dense")
        state, action, next_state, given = map(np.ravel, np.broadcast_arrays(*transitions))
        state = as_indices("a transition's state", state, self.states)
        pair = state * self.actions + as_indices("a transition's action", action, self.actions)
        next_state = as_indices("a transition's next state", next_state, self.states)
        probability = as_finite("the transition probabilities", given, state.shape)
        if (probability < 0).any():
            s, a = divmod(pair[probability.argmin()], self.actions)
            raise ValueError(f"state {s}, action {a} has a negative transition probability")

        totals = np.bincount(pair, probability, minlength=self.rewards.size).reshape(self.shape)
        wrong = np.argwhere((np.abs(totals - 1) > SUM_TOLERANCE) & ~self.terminal[:, None])
        if wrong.size:
            s, a = wrong[0]
            hint = "" if totals[s].any() else "; if the episode ends there, list the state in `terminal`"
            raise ValueError(f"transitions from state {s}, action {a} sum to {totals[s, a]:.8g}, not 1{hint}")
        kept = (probability > 0) & ~self.terminal[state]
        return pair[kept], next_state[kept], probability[kept] / totals.ravel()[pair[kept]]


def _layers(state: Ints, next_state: Ints, states: int) -> list[Ints] | None:
    """Groups transitions for backward induction, or returns None if they form a cycle.

    A transition into a state lies in a later layer than every transition out of it.
    """
    by_target = np.argsort(next_state, kind="stable")
    bounds = np.searchsorted(next_state[by_target], np.arange(states + 1))
    unplaced = np.bincount(state, minlength=states)
    ready = np.flatnonzero(unplaced == 0)
    layers = []
    while (counts := bounds[ready + 1] - bounds[ready]).any():
        # The ranges bounds[s]:bounds[s + 1] of all ready states, joined without a Python loop.
        layer = by_target[np.repeat(bounds[ready + 1] - counts.cumsum(), counts) + np.arange(counts.sum())]
        layers.append(layer)
        sources, placed = np.unique(state[layer], return_counts=True)
        unplaced[sources] -= placed
        ready = sources[unplaced[sources] == 0]
    return None if unplaced.any() else layers
