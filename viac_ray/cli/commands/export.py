"""`viac export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from viac_ray.cli.commands.options import AllRuns, Name, Storage
from viac_ray.errors import UserError


def export(
    name: Name,
    out: Annotated[Path, typer.Option(help="The .csv or .parquet file to write.", show_default=False)],
    all_runs: AllRuns = False,
    storage: Storage = None,
) -> None:
    """Write every metric as a long table: run, the settings, seed, step, metric, value."""
    from viac_ray.storage.results import long_table, read_curves
    from viac_ray.storage.spreadsheet import write_csv
    from viac_ray.storage.sweep_folder import SweepFolder
    from viac_ray.words import count_states, plural

    if out.suffix.lower() not in (".csv", ".parquet"):
        raise UserError(f"`--out` is {out}, but must end in .csv or .parquet.")
    sweep = SweepFolder.existing(name, storage)
    curves = read_curves(sweep, sweep.all_runs() if all_runs else sweep.last_launch().runs)
    table = long_table(curves)
    partial = out.with_name(f".{out.name}.partial")  # An interrupted export must not pass for a whole one.
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.suffix.lower() == ".csv":
            write_csv(table, partial)
        else:
            table.to_parquet(partial, index=False)
        partial.replace(out)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}.") from None
    print(
        f"Wrote {plural(len(table), 'point')} to {out}. Runs: {count_states(each.state for each in curves)}."
    )
    longer = any(each.commit.last_row_step > (each.run.steps or 0) for each in curves)
    if longer or set(sweep.run_ids()) - {each.run.id for each in curves}:
        print("Earlier launches left more runs or steps, which --all includes.", file=sys.stderr)
