"""`viac gpi`: the paper's dynamic programming, as figures."""

from pathlib import Path
from typing import Annotated

import typer

from viac_ray.errors import UserError


def gpi(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the figures; created if missing.")],
) -> None:
    """Draw the paper's tabular results: Figure 8, the counterexamples and a grid world's advantages."""
    from viac_ray.tabular import grid_world
    from viac_ray.tabular.convergence import compare_betas
    from viac_ray.tabular.figures import save_figures

    try:
        if out.exists() and not out.is_dir():
            raise UserError(f"--out {out} is a file; give a folder")
        out.mkdir(parents=True, exist_ok=True)
        world = grid_world()
        comparison = compare_betas(world.mdp)
        paths = save_figures(world, comparison, out)
    except OSError as error:
        raise UserError(f"cannot write the figures to --out {out}: {error}") from error
    print(comparison.table(), end="\n\n")
    for path in paths:
        print(f"Wrote {path}")
