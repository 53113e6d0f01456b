"""`viac prune`."""

from typing import Annotated

import typer

from viac_ray.cli.commands.options import Name, Storage


def prune(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    storage: Storage = None,
) -> None:
    """Free disk by dropping finished runs' replay. They can then not be trained for longer."""
    from viac_ray.storage.pruning import prune_replay
    from viac_ray.storage.sweep_folder import SweepFolder
    from viac_ray.words import plural

    def confirm(runs: list) -> None:
        print(
            f"This drops the replay of {plural(len(runs), 'finished run')}. Their metrics and policies stay,"
        )
        print("but they can then never be extended with a larger `steps`.")
        if not yes:
            typer.confirm("Prune?", abort=True)

    runs = prune_replay(SweepFolder.existing(name, storage), confirm=confirm, say=print)
    print(f"Pruned {plural(len(runs), 'run')}." if runs else "No finished run has replay to drop.")
