"""CSV files in which users' text stays text when a spreadsheet opens them."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv


def write_csv(table: pd.DataFrame, path: Path) -> None:
    safe = table.rename(columns=_as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_as_text, na_action="ignore")
    pyarrow.csv.write_csv(pa.Table.from_pandas(safe, preserve_index=False), path)


def _as_text(cell: object) -> str:
    text = str(cell)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
