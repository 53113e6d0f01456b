"""`viac export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from viac_ray.cli.commands.options import AllRuns, Name, Storage


def export(
    name: Name,
    out: Annotated[Path, typer.Option(help="The .csv or .parquet file to write.", show_default=False)],
    all_runs: AllRuns = False,
    storage: Storage = None,
) -> None:
    """Write every metric as a long table: run, the settings, seed, step, metric, value."""
    from viac_ray.storage.export import export_results
    from viac_ray.storage.sweep_folder import SweepFolder
    from viac_ray.words import count_states, plural

    done = export_results(SweepFolder.existing(name, storage), out, all_runs=all_runs)
    print(f"Wrote {plural(done.points, 'point')} to {out}. Runs: {count_states(done.states.elements())}.")
    if done.left_out:
        print("Earlier launches left more runs or steps, which --all includes.", file=sys.stderr)
