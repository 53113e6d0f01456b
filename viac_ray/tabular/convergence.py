"""The experiment of Appendix B.5: how fast values converge as either improvement grows greedier."""

from dataclasses import dataclass
from math import inf

import numpy as np

from viac_ray.tabular.checks import Floats
from viac_ray.tabular.evaluation import expected_return
from viac_ray.tabular.iteration import gpi, value_iteration
from viac_ray.tabular.mdp import MDP
from viac_ray.tabular.operators import Operator, greedy, gumbel_muzero, identity

# The text gives the tolerance, but not the grid or the betas. An infinite beta is the greedy operator.
EVALUATION_TOLERANCE = 5e-4
POLICY_BETAS = (0, 1, 2, 4, 8, inf)
VALUE_BETAS = (0, 16, 32, 64, 128, inf)
FIXED_POLICY_BETA = 2
ITERATIONS = 100
WITHIN = 0.01


@dataclass(frozen=True)
class Curves:
    """Two values of the start state, each `[iteration + 1]`, and the optimum that both should reach."""

    estimate: Floats  # the value table's: the paper's Figure 8
    acting: Floats  # the acting policy's exact return
    optimum: float

    def iterations_needed(self, within: float = WITHIN) -> tuple[int | None, int | None]:
        """The iteration from which the estimate, and the return, stay `within` that share of the optimum."""

        def settles(curve: Floats) -> int | None:
            far = np.abs(curve - self.optimum) > within * abs(self.optimum)
            return None if far[-1] else int(np.flatnonzero(far).max(initial=-1)) + 1

        return settles(self.estimate), settles(self.acting)


@dataclass(frozen=True)
class Comparison:
    by_policy_beta: dict[float, Curves]  # without value improvement
    by_value_beta: dict[float, Curves]  # with FIXED_POLICY_BETA

    def table(self) -> str:
        rows = [(beta, 0.0, curves) for beta, curves in self.by_policy_beta.items()]
        rows += [(FIXED_POLICY_BETA, beta, curves) for beta, curves in self.by_value_beta.items() if beta]
        line = "{:>11}  {:>10}  {:>14}  {:>22}".format
        lines = [
            f"Iterations until the start state stays within {WITHIN:.0%} of its optimal value",
            line("policy beta", "value beta", "value estimate", "acting policy's return"),
        ]
        for policy_beta, value_beta, curves in rows:
            needed = [f">{len(curves.estimate) - 1}" if n is None else n for n in curves.iterations_needed()]
            lines.append(line(beta_name(policy_beta), beta_name(value_beta), *needed))
        return "\n".join(lines)


def measure(
    mdp: MDP, improve_policy: Operator, improve_value: Operator = identity, iterations: int = ITERATIONS
) -> Curves:
    """One pair of operators, from zero values and a uniform policy."""
    acting = [expected_return(mdp, mdp.uniform_policy())]
    result = gpi(
        mdp,
        improve_policy,
        improve_value,
        evaluation_tolerance=EVALUATION_TOLERANCE,
        max_iterations=iterations,
        on_iteration=lambda policy, q: acting.append(expected_return(mdp, policy)),
    )
    after_convergence = (0, iterations - result.iterations)
    return Curves(
        np.pad(result.start_values, after_convergence, mode="edge"),
        np.pad(acting, after_convergence, mode="edge"),
        float(mdp.start @ value_iteration(mdp).max(axis=1)),
    )


def compare_betas(mdp: MDP) -> Comparison:
    def operator(beta: float) -> Operator:
        return greedy if beta == inf else gumbel_muzero(beta)

    return Comparison(
        {beta: measure(mdp, operator(beta)) for beta in POLICY_BETAS},
        {beta: measure(mdp, operator(FIXED_POLICY_BETA), operator(beta)) for beta in VALUE_BETAS},
    )


def beta_name(beta: float) -> str:
    return "greedy" if beta == inf else f"{beta:g}"
