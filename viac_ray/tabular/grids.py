"""Grid worlds, written as text."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from viac_ray.tabular.checks import Ints
from viac_ray.tabular.mdp import MDP, Transitions

# The actions, as (row, column) steps: up, right, down, left.
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])

LAYOUT = """
    ...#..G
    .#.#.#.
    .#...#.
    ...#...
    S..X...
"""


@dataclass(frozen=True)
class GridWorld:
    mdp: MDP
    tiles: NDArray[np.str_]  # the layout's characters, [row, column]
    cells: Ints  # the row and column of each state, [state, 2]


def grid_world(layout: str = LAYOUT, *, discount: float = 0.95, slip: float = 0.0) -> GridWorld:
    """`S` is the start, `.` floor and `#` wall. Entering `G` pays 1, `X` costs 1, and both end the episode.

    A move into a wall or off the edge stays put. With probability `slip` the move is a random one.
    """
    rows = layout.split()
    if len({len(row) for row in rows}) != 1:
        raise ValueError("the layout needs one or more rows, all of the same length")
    tiles = np.array([list(row) for row in rows])
    if unknown := set("".join(rows)) - set("S.#GX"):
        raise ValueError(f"the layout may hold only S . # G X, not {' '.join(sorted(unknown))}")
    if (starts := (tiles == "S").sum()) != 1:
        raise ValueError(f"the layout needs exactly one S, not {starts}")
    if not 0 <= slip <= 1:
        raise ValueError(f"slip must be between 0 and 1, not {slip}")

    cells, kinds = np.argwhere(tiles != "#"), tiles[tiles != "#"]
    state = np.arange(len(cells))
    state_at = np.full(tiles.shape, -1)
    state_at[tiles != "#"] = state
    target = cells[:, None] + MOVES + 1  # + 1 for the border of wall padded on below
    reached = np.pad(state_at, 1, constant_values=-1)[target[..., 0], target[..., 1]]
    reached = np.where(reached < 0, state[:, None], reached)  # [state, move]

    chance = (1 - slip) * np.eye(len(MOVES)) + slip / len(MOVES)  # [action, move]
    payoff = (kinds == "G").astype(np.float64) - (kinds == "X")
    mdp = MDP(
        Transitions(state[:, None, None], np.arange(len(MOVES))[:, None], reached[:, None], chance),
        payoff[reached] @ chance.T,
        discount,
        start=state[kinds == "S"][0],
        terminal=np.flatnonzero(payoff),
    )
    return GridWorld(mdp, tiles, cells)
