"""`viac init`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from viac_ray.errors import UserError

SCHEMA_FILE = "viac-sweep.schema.json"


def init(
    file: Annotated[Path, typer.Argument(help="The sweep file to create.")] = Path("sweep.yaml"),
) -> None:
    """Write a commented starter sweep file, and the JSON Schema that lets editors check it."""
    from viac_ray.sweep.spec.schema import json_schema, starter_file

    file = file if file.suffix else file.with_name(f"{file.name or 'sweep'}.yaml")
    if file.exists():
        raise UserError(f"{file} exists already. Name another file: viac init my-sweep.yaml")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_name(SCHEMA_FILE).write_text(json.dumps(json_schema(), indent=1) + "\n")
        file.write_text(starter_file(f"./{SCHEMA_FILE}"))
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}.") from None
    print(f"Wrote {file} and {SCHEMA_FILE}. Edit it, then: viac sweep {file} --dry-run")
