"""The figures of `viac gpi`. Only this package imports matplotlib, and it never opens a window."""

from pathlib import Path

import matplotlib

from viac_ray.tabular.convergence import Comparison
from viac_ray.tabular.figures.convergence import draw_convergence
from viac_ray.tabular.figures.counterexamples import draw_counterexamples
from viac_ray.tabular.figures.grid import draw_improvement
from viac_ray.tabular.grids import GridWorld
from viac_ray.tabular.operators import greedy

STYLE: dict = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


def save_figures(world: GridWorld, comparison: Comparison, folder: Path) -> list[Path]:
    """Writes each figure as a PNG and as a PDF."""
    paths = []
    with matplotlib.rc_context(STYLE):
        figures = {
            "convergence": draw_convergence(comparison),
            "counterexamples": draw_counterexamples(),
            "improvement": draw_improvement(world, world.mdp.uniform_policy(), greedy),
        }
        for name, figure in figures.items():
            for suffix in ("png", "pdf"):
                paths.append(folder / f"{name}.{suffix}")
                figure.savefig(paths[-1], dpi=150)
                figure.set_layout_engine("none")  # laying it out again would double the time
    return paths
