"""One improvement on a grid world: each action's advantage, and the values before and after."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, Normalize, SymLogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from viac_ray.tabular.checks import Floats
from viac_ray.tabular.evaluation import action_values, advantages, state_values
from viac_ray.tabular.grids import MOVES, GridWorld
from viac_ray.tabular.operators import Operator

STEPS = MOVES[:, ::-1]  # as (x, y)


def draw_improvement(world: GridWorld, policy: Floats, operator: Operator) -> Figure:
    improved = operator(policy, action_values(world.mdp, policy), 1)
    before, after = state_values(world.mdp, policy), state_values(world.mdp, improved)
    scale = Normalize(min(before.min(), after.min()), max(before.max(), after.max()))

    figure = Figure(figsize=(10, 3.7), layout="constrained")
    left, middle, right = figure.subplots(1, 3, sharey=True)
    triangles = _advantages(left, world, advantages(world.mdp, policy))
    _values(middle, world, policy, before, scale)
    image = _values(right, world, improved, after, scale)
    titles = ("Advantage of each action", "Policy and values before", "After one improvement")
    for panel, title in zip((left, middle, right), titles, strict=True):
        _tiles(panel, world)
        panel.set(title=title, xlabel="Column")
    left.set_ylabel("Row")
    figure.colorbar(triangles, ax=left, location="bottom", label="Advantage", format="%g")
    figure.colorbar(image, ax=[middle, right], location="bottom", label="State value", aspect=42)
    return figure


def _advantages(panel: Axes, world: GridWorld, advantage: Floats) -> PolyCollection:
    """A cell is four triangles, each against the edge that its action crosses."""
    live = ~world.mdp.terminal
    along_edge = STEPS[:, ::-1]
    corners = np.stack([0 * STEPS, STEPS + along_edge, STEPS - along_edge], axis=1) / 2
    vertices = world.cells[live, None, None, ::-1] + corners
    # Steps into a goal or a pit dwarf the rest, which a linear scale would leave white.
    limit = np.abs(advantage).max() or 1.0
    scale = SymLogNorm(10 ** np.ceil(np.log10(limit / 100)), vmin=-limit, vmax=limit)
    triangles = PolyCollection(
        list(vertices.reshape(-1, 3, 2)), cmap="RdBu", norm=scale, edgecolors="0.6", linewidths=0.3
    )
    triangles.set_array(advantage[live].ravel())
    panel.add_collection(triangles)
    return triangles


def _values(panel: Axes, world: GridWorld, policy: Floats, values: Floats, scale: Normalize) -> AxesImage:
    """A cell holds its value, and an arrow for each action that is longer the likelier the action."""
    live = ~world.mdp.terminal
    row, column = world.cells[live].T
    picture = np.full(world.tiles.shape, np.nan)
    picture[row, column] = values[live]
    ink = np.where(scale(values[live]) < 0.5, "white", "black")
    for x, y, value, colour in zip(column, row, values[live], ink, strict=True):
        panel.text(x, y + 0.33, f"{value:z.2f}", color=colour, fontsize=7, ha="center", va="center")
    cell, action = np.nonzero(policy[live] > 0.01)
    dx, dy = 0.32 * np.sqrt(policy[live][cell, action]) * STEPS[action].T
    arrow_style: dict = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.005}
    panel.quiver(column[cell], row[cell] - 0.12, dx, dy, color=list(ink[cell]), **arrow_style)
    return panel.imshow(picture, cmap="viridis", norm=scale, interpolation="none")


def _tiles(panel: Axes, world: GridWorld) -> None:
    walls = np.where(world.tiles == "#", 1, np.nan)
    panel.imshow(walls, cmap=ListedColormap(["0.25"]), interpolation="none")
    for tile, name in {"G": "goal\n+1", "X": "pit\n\N{MINUS SIGN}1"}.items():
        for row, column in np.argwhere(world.tiles == tile):
            panel.text(column, row, name, ha="center", va="center", fontsize=8)
    row, column = np.argwhere(world.tiles == "S")[0]
    badge = {"facecolor": "white", "linewidth": 0, "pad": 1}
    panel.text(column - 0.43, row - 0.43, "S", va="top", fontsize=7, bbox=badge)
    panel.spines[:].set_visible(True)
