"""The command that brings runs from another storage."""

from typing import Annotated

import typer

from viac_ray.cli.commands.options import Name, SameCode, Storage, opened
from viac_ray.words import plural


def merge(
    source: Annotated[
        str, typer.Argument(help="The other storage: a folder or s3:// URL.", show_default=False)
    ],
    name: Name,
    same_code: SameCode = False,
    storage: Storage = None,
) -> None:
    """Bring in another storage's runs of this sweep. Of two copies of a run, the further one stays."""
    from viac_ray.storage.sweep_folder import SweepFolder

    merged = opened(name, storage).merge(source, same_code=same_code)
    print(
        f"Copied {plural(len(merged.copied), 'run')}, and kept {len(merged.kept)} that had got as far here."
    )
    if SweepFolder.existing(name, storage).last_launch().search:
        print(f"`viac resume {name}` decides the search again, from all of its runs.")
    elif merged.copied:
        print(f"`viac sync {name}` shows them in MLflow.")
