"""Other people's curves, read from a CSV file with the columns label, env, seed, step and return."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from viac_ray.errors import UserError, one_line
from viac_ray.metrics import RETURN_MEAN
from viac_ray.runs import Run, re_spell_env
from viac_ray.storage.results import Curves
from viac_ray.storage.run_folder import Commit
from viac_ray.words import MB, readable

COLUMNS = ["label", "env", "seed", "step", "return"]
MAX_BYTES = 64 * MB
Outside = dict[tuple[str, str], list[Curves]]  # This holds the seeds of each label and task.


def read_outside(files: Sequence[Path]) -> Outside:
    """The curves of all the files, as finished runs that logged nothing but their return."""
    if not files:
        return {}
    table = pd.concat(map(_read, files), ignore_index=True).drop_duplicates(COLUMNS)
    twice = table.duplicated(COLUMNS[:-1])
    _refuse(table, twice, "step", "which this label, env and seed have already, with another return")
    found: Outside = {}
    for (label, env), own in table.sort_values("step").groupby(["label", "env"]):
        seeds = [rows for _, rows in own.groupby("seed")]
        if not (own.step[own.step > 0].value_counts() == len(seeds)).any():
            raise UserError(
                f"--compare {own.file.iloc[0]}, line {own.line.min()}: the seeds of {label!r} on {env} share "
                "no step after 0. Check its spelling, and give every seed its returns at the same steps."
            )
        found[str(label), str(env)] = [_as_run(rows, seed) for seed, rows in enumerate(seeds)]
    return found


def _as_run(rows: pd.DataFrame, seed: int) -> Curves:
    run = Run({"env": rows.env.iloc[0], "label": rows.label.iloc[0]}, seed)
    return Curves(run, Commit(), "finished", rows.step.to_numpy(), [RETURN_MEAN], rows[["return"]].to_numpy())


def _read(file: Path) -> pd.DataFrame:
    cells = _cells(file)
    header = [str(name).lower() for name in cells.iloc[0]]
    if wrong := [name for name in COLUMNS if header.count(name) != 1]:
        raise UserError(
            f"--compare {file}: its first line must name the columns {', '.join(COLUMNS)}, each once, "
            f"but `{wrong[0]}` is {'repeated' if wrong[0] in header else 'missing'}."
        )
    table = cells.set_axis(header, axis=1).iloc[1:][COLUMNS]
    table = table[(table != "").any(axis=1)].assign(file=str(file), line=lambda rows: rows.index + 1)
    if table.empty:
        raise UserError(f"--compare {file} has no rows under its header.")
    for name in COLUMNS:
        _refuse(table, table[name] == "", name, "but every row needs one")
    numbers = {name: pd.to_numeric(table[name], errors="coerce").astype(float) for name in COLUMNS[2:]}
    step, score = numbers["step"], numbers["return"]
    # In much of the world, 50.000 is fifty thousand.
    whole = step.between(0, 2**53) & (step % 1 == 0) & ~table.step.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}")
    _refuse(table, ~whole, "step", "but must be a whole number with no separators, as 50000")
    _refuse(table, ~np.isfinite(score), "return", "but must be a number with no commas or units, as 1234.5")
    plain = table.label.map(str.isprintable) & (table.label.str.len() <= 80)
    _refuse(table, ~plain, "label", "but must be at most 80 printable characters")
    seed = table.seed.mask(numbers["seed"].notna(), numbers["seed"].astype(str))  # 1 and 1.0 are one seed.
    env = table.env.map(re_spell_env)
    return table.assign(env=env, seed=seed, step=step.astype(np.int64), **{"return": score})


def _cells(file: Path) -> pd.DataFrame:
    """Every cell as text, with single spaces. The index counts the file's lines from 0."""
    try:
        if file.stat().st_size > MAX_BYTES:
            raise UserError(f"--compare {file} is over {readable(MAX_BYTES)}. Keep fewer of its steps.")
        cells = pd.read_csv(
            file,
            sep=None,
            engine="python",
            encoding="utf-8-sig",
            header=None,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            compression=None,
        )
    except OSError as error:
        raise UserError(f"Cannot read --compare {file}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"--compare {file} is not text in UTF-8. Save it again as CSV UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise UserError(
            f"--compare {file} is not a table whose first line names the columns {', '.join(COLUMNS)} "
            f"({one_line(error)})."
        ) from None
    return cells.fillna("").map(lambda cell: " ".join(cell.split()))


def _refuse(table: pd.DataFrame, bad: pd.Series, column: str, reason: str) -> None:
    if bad.any():
        row = table[bad].iloc[0]
        value = repr(str(row[column])[:40]) if row[column] != "" else "empty"
        raise UserError(f"--compare {row.file}, line {row.line}: `{column}` is {value}, {reason}.")
