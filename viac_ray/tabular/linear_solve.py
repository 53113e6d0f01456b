"""Solves the linear system of a policy to rounding error, without a dense matrix when that is large."""

import numpy as np

from viac_ray.tabular.checks import Floats
from viac_ray.tabular.mdp import MDP

# A dense solve is cubic in time and quadratic in memory: 8 MB here, 80 GB at 100,000 states.
DENSE_STATES = 1000


def solve(mdp: MDP, policy: Floats, constant: Floats, *, transpose: bool = False) -> Floats:
    """The `x[state]` with x = constant + discount * P x, where P is the policy's transition matrix.

    Values flow back along P. Visits flow forward, along its transpose.
    """
    weights = mdp.discount * mdp.probability * policy.ravel()[mdp.pair]
    rows, columns = (mdp.next_state, mdp.state) if transpose else (mdp.state, mdp.next_state)
    solution = constant.copy()

    if mdp.layers is not None:
        for layer in reversed(mdp.layers) if transpose else mdp.layers:
            np.add.at(solution, rows[layer], weights[layer] * solution[columns[layer]])
        return solution

    if mdp.states <= DENSE_STATES:
        matrix = np.eye(mdp.states)
        np.subtract.at(matrix, (rows, columns), weights)
        return np.linalg.solve(matrix, constant).astype(np.float64)

    # The geometric series, until all that is left of it is below rounding error.
    norm = 1 if transpose else np.inf  # the one in which P contracts
    negligible = np.finfo(np.float64).eps * (1 - mdp.discount) * np.linalg.norm(constant, norm)
    term = constant
    while np.linalg.norm(term, norm) > negligible:
        term = np.bincount(rows, weights * term[columns], minlength=mdp.states).astype(np.float64)
        solution += term
    return solution
