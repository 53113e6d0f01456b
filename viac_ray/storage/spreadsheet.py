"""CSV files in which users' text stays text when a spreadsheet opens them."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Writes a whole table, without its index."""
    pyarrow.csv.write_csv(pa.Table.from_pandas(without_formulas(table), preserve_index=False), path)


def without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """The table with a quote before any text that a spreadsheet would run as a formula."""
    safe = table.rename(columns=_as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_as_text, na_action="ignore")
    return safe


def _as_text(cell: object) -> str:
    text = str(cell)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
