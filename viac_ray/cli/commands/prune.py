"""`viac prune`."""

from typing import Annotated

import typer

from viac_ray.cli.commands.options import Name, Storage
from viac_ray.errors import UserError


def prune(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    storage: Storage = None,
) -> None:
    """Free disk by dropping finished runs' replay. They can then not be trained for longer."""
    from viac_ray.storage.files import Damaged
    from viac_ray.storage.lease import Lease
    from viac_ray.storage.run_folder import Checkpoint
    from viac_ray.storage.run_writer import RunWriter
    from viac_ray.storage.sweep_folder import SweepFolder
    from viac_ray.words import plural

    sweep = SweepFolder.existing(name, storage)
    with Lease(sweep.lease, f"The sweep {name}", say=print):
        standings = sweep.standings(list(sweep.runs_by_id().values()))
        finished = [each for each in standings if each.state == each.commit.state == "finished"]
        if not (runs := [each.run for each in finished if each.commit.checkpoints[0]["replay"] is not None]):
            return print("No finished run has replay to drop.")
        print(
            f"This drops the replay of {plural(len(runs), 'finished run')}. Their metrics and policies stay,"
        )
        print("but they can then never be extended with a larger `steps`.")
        if not yes:
            typer.confirm("Prune?", abort=True)
        for run in runs:
            try:
                writer = RunWriter(sweep.run(run))
            except Damaged as damage:
                raise UserError(str(damage)) from None
            if writer.commit.state == "finished":
                last: Checkpoint = {**writer.commit.checkpoints[0], "replay": None}
                writer.record(checkpoints=[last])
                writer.record()  # So that the record kept in reserve names no deleted file.
    print(f"Pruned {plural(len(runs), 'run')}.")
