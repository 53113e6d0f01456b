"""Freeing disk by dropping the replay of finished runs."""

from collections.abc import Callable

from viac_ray.errors import UserError
from viac_ray.runs import Run
from viac_ray.storage.files import Damaged
from viac_ray.storage.lease import Lease
from viac_ray.storage.run_folder import Checkpoint
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import SweepFolder


def prune_replay(
    sweep: SweepFolder,
    *,
    confirm: Callable[[list[Run]], object] = lambda _: None,
    say: Callable[[str], None] = lambda _: None,
) -> list[Run]:
    """Drops the replay of each finished run, which can then never be extended, and returns those runs.

    `confirm` is shown the runs before anything is dropped, and may raise to keep them as they are.
    """
    with Lease(sweep.lease, f"The sweep {sweep.name}", say=say):
        standings = sweep.standings(list(sweep.runs_by_id().values()))
        finished = [each for each in standings if each.state == each.commit.state == "finished"]
        if runs := [each.run for each in finished if each.commit.has_replay]:
            confirm(runs)
        for run in runs:
            try:
                writer = RunWriter(sweep.run(run))
            except Damaged as damage:
                raise UserError(str(damage)) from None
            if writer.commit.state == "finished":
                last: Checkpoint = {**writer.commit.checkpoints[0], "replay": None}
                writer.record(checkpoints=[last])
                writer.record()  # The record that is kept in reserve must name no deleted file.
    return runs
