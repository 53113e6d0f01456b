"""Writing tables to files. A sweep's goes a few runs at a time, so that any size fits in memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from viac_ray.errors import UserError
from viac_ray.storage.labels import labels_of
from viac_ray.storage.results import Curves, describe_runs, long_table, stream_curves
from viac_ray.storage.run_folder import State
from viac_ray.storage.stores.disk import flush_to_disk
from viac_ray.storage.sweep_folder import SweepFolder

BATCH_POINTS = 200_000
_WRITERS = {".csv": pyarrow.csv.CSVWriter, ".parquet": pyarrow.parquet.ParquetWriter}


@dataclass
class Exported:
    """What an export holds."""

    points: int
    states: Counter[State]  # How many of its runs are in each state.
    left_out: bool  # Whether earlier launches stored runs or steps that it lacks.


def export_results(sweep: SweepFolder, out: Path, *, all_runs: bool = False) -> Exported:
    """Writes the table of `load_results` to a .csv or .parquet file, which appears whole or not at all."""
    if (suffix := out.suffix.lower()) not in _WRITERS:
        raise UserError(f"`--out` is {out}, but must end in .csv or .parquet.")
    runs = sweep.runs(all_runs)
    exported = Exported(0, Counter(), bool(set(sweep.run_ids()) - {run.id for run in runs}))
    # All runs decide a column's type, so that the batches agree on it.
    described = describe_runs(runs, labels_of(sweep.last_launch(), runs))

    def convert(batch: list[Curves]) -> pa.Table:
        table = long_table(batch, described.iloc[exported.states.total() :][: len(batch)])
        return _as_arrow(table, suffix)

    schema = convert([]).schema
    # An empty table has no metrics, from which Arrow could tell their type.
    metric = pa.field("metric", pa.dictionary(pa.int16(), pa.string()))
    schema = schema.set(schema.get_field_index("metric"), metric)
    partial = out.with_name(f".{out.name}.partial")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file, _WRITERS[suffix](file, schema) as writer:
                for batch in _batches(stream_curves(sweep, runs)):
                    table = convert(batch)
                    writer.write_table(table.cast(schema))
                    exported.points += len(table)
                    exported.states.update(each.state for each in batch)
                    exported.left_out |= any(
                        each.commit.last_row_step > (each.run.steps or 0) for each in batch
                    )
            flush_to_disk([partial])
            partial.replace(out)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}.") from None
    return exported


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Writes a whole table, without its index."""
    pyarrow.csv.write_csv(_as_arrow(table, ".csv"), path)


def _as_arrow(table: pd.DataFrame, suffix: str) -> pa.Table:
    if suffix == ".csv":
        table = table.rename(columns=_as_text)
        for name in table.select_dtypes(exclude=["number", "bool"]):
            table[name] = table[name].map(_as_text, na_action="ignore")
    return pa.Table.from_pandas(table, preserve_index=False)


def _as_text(cell: object) -> str:
    """A quote goes before any text that a spreadsheet would run as a formula."""
    text = str(cell)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _batches(curves: Iterable[Curves]) -> Iterator[list[Curves]]:
    batch: list[Curves] = []
    points = 0
    for each in curves:
        if points >= BATCH_POINTS:
            yield batch
            batch, points = [], 0
        batch.append(each)
        points += each.values.size
    yield batch
