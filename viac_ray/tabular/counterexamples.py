"""The counterexamples of the paper's Appendix A. States and actions count from 0 here, from 1 there."""

from dataclasses import dataclass

import numpy as np

from viac_ray.tabular.checks import Floats, as_count, as_indices
from viac_ray.tabular.evaluation import expectation, state_values
from viac_ray.tabular.iteration import gpi
from viac_ray.tabular.mdp import MDP, Transitions
from viac_ray.tabular.operators import Operator, greedy, gumbel_muzero, inadequate, least_improving


@dataclass(frozen=True)
class Counterexample:
    mdp: MDP
    policy: Floats  # where it starts
    operator: Operator

    def policies(self, iterations: int) -> Floats:
        """Policy iteration with exact evaluation, from the starting policy: `[iteration, state, action]`."""
        visited = [self.policy]
        gpi(
            self.mdp,
            self.operator,
            policy=self.policy,
            max_iterations=iterations,
            on_iteration=lambda policy, q: visited.append(policy),
        )
        return np.array(visited)


def improvement_is_not_enough(alpha: float = 0.5) -> Counterexample:
    """A.1: every iteration improves the policy, and its limit is softmax(q)."""
    mdp = _bandit()
    return Counterexample(mdp, mdp.uniform_policy(), inadequate(alpha))


def improvement_without_greedification(seed: int = 7) -> Counterexample:
    """A.2: the optimal first action looks the worst to the starting policy.

    Random search takes it at once with some seeds, the default among them.
    """
    mdp = _tree([[1, 2, 3], [4] * 3, [4] * 3, [4] * 3], [[0, 0, 0], [2, -1, 0], [1, 0, 0], [3, -2, 0]])
    return Counterexample(mdp, mdp.deterministic_policy([0, 1, 1, 1, 0]), random_search(mdp, seed))


def oscillation() -> Counterexample:
    """A.3: two poor actions keep overtaking each other, so the first state never tries its best one."""
    mdp = _tree([[1, 2, 3], [3] * 3, [3] * 3], [[0, 0, 3], [1, 0, 0], [1, 0, 0]])
    policy = np.array([[1, 0, 0], [1 / 2, 1 / 2, 0], [2 / 3, 1 / 3, 0], [1, 0, 0]])
    return Counterexample(mdp, policy, _leapfrog)


def decaying_beta(beta: float = 0.5, decay: float = 0.75) -> Counterexample:
    """A.6: the betas have a finite sum, so the limit is softmax(q * beta / (1 - decay))."""
    mdp = _bandit()
    return Counterexample(mdp, mdp.uniform_policy(), gumbel_muzero(beta, decay))


def actions_on_alternating_q(first_action: int, iterations: int) -> list[int]:
    """A.3 and A.7: what `least_improving` picks on q_n = [1 + (-1/2)^n, 1 - (-1/2)^n, 2], n = 1, 2, ..."""
    if as_count("iterations", iterations) > 45:
        raise ValueError("after 45 iterations, the difference between the first two actions is rounding")
    actions = [int(as_indices("first_action", first_action, 3))]
    for n in range(1, iterations + 1):
        q = np.array([[1 + (-0.5) ** n, 1 - (-0.5) ** n, 2]])
        actions.append(int(least_improving(np.eye(3)[actions[-1:]], q).argmax()))
    return actions


def random_search(mdp: MDP, seed: int = 0, draws: int = 1000) -> Operator:
    """The first random deterministic policy that is nowhere worse and somewhere better. It ignores q."""

    def operator(policy: Floats, q: Floats, iteration: int = 1) -> Floats:
        rng = np.random.default_rng([seed, iteration])
        values = state_values(mdp, policy)
        for _ in range(draws):
            candidate = mdp.deterministic_policy(rng.integers(mdp.actions, size=mdp.states))
            gain = state_values(mdp, candidate) - values
            if gain.min() > -1e-12 and gain.max() > 1e-12:
                return candidate
        return policy

    return operator


def _leapfrog(policy: Floats, q: Floats, iteration: int = 1) -> Floats:
    """`least_improving` in state 0. Of the other states, the least greedy moves part of the way to greedy.

    Its gap goes from 1/n to 1/(n + 2). On a fixed q every gap vanishes, as Definition 3 demands, but
    slowly enough that states 1 and 2 stay distinct in floating point.
    """
    gaps = q.max(axis=1) - expectation(policy, q)
    state = 1 + gaps[1:].argmax()
    kept = 1 / (1 + 2 * gaps[state])
    improved = policy.copy()
    improved[0] = least_improving(policy, q)[0]
    improved[state] = kept * policy[state] + (1 - kept) * greedy(policy, q)[state]
    return improved


def _bandit() -> MDP:
    return _tree([[1, 1]], [[1, 2]])


def _tree(next_states: list[list[int]], rewards: list[list[int]]) -> MDP:
    """Deterministic and undiscounted. One more state, the last, stands for all the terminal ones."""
    state, action = np.indices(np.shape(next_states))
    padded = np.pad(rewards, ((0, 1), (0, 0)))
    return MDP(Transitions(state, action, next_states), padded, discount=1, terminal=[len(rewards)])
