"""Handing work to a cluster's head as a Ray job, and relaying what it prints."""

import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from viac_ray.cluster.hardware import Node
from viac_ray.cluster.jobs import Submitted
from viac_ray.errors import EXIT_REFUSED, EXIT_STOPPED, Interrupted, UserError
from viac_ray.redact import redact
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import live_holder
from viac_ray.storage.marker import marker_file
from viac_ray.storage.sweep_folder import Launch, open_storage
from viac_ray.sweep.plan.plan import Plan

Say = Callable[[str], None]
_ERROR = "viac: "


def submit_sweep(
    address: str, plan: Plan, launch: Launch, uri: str | None, same_code: bool, say: Say, detach: bool
) -> None:
    """With `detach`, it returns once the job has passed its preflight and stored its launch."""
    sweep = plan.sweep

    def launched() -> bool:
        holder = live_holder(sweep.lease) if detach else None
        ours = holder and (holder.pid, holder.host) == job.process
        return bool(holder and ours and sweep.has_launch(holder.number))

    details = {"launch": launch.record(), "uri": uri, "same_code": same_code}
    with submitted(address, sweep.storage, "run", details, plan) as job:
        try:
            follow(job, say, until=launched)
        except KeyboardInterrupt:
            say(f"\nThe Ray job {job.id} goes on. `viac stop {sweep.name}` stops it.")
            raise
    if job.exit_code is None:
        where = [] if sweep.storage == open_storage() else ["--storage", str(sweep.storage)]
        say(f"{sweep.name} is running as the Ray job {job.id}, and no longer needs this machine.\n")
        for verb, *rest in (
            ["status"],
            ["logs", "-f"],
            ["stop"],
            ["resume", "--address", address, "--detach"],
        ):
            say(f"  {shlex.join(['viac', verb, sweep.name, *rest, *where])}")


def nodes_of(address: str, storage: Folder) -> list[Node]:
    lines: list[str] = []
    follow(Submitted(address, "nodes", storage), lines.append)
    return [Node(**node) for node in json.loads(next(line for line in lines if line.startswith("[{")))]


@contextmanager
def submitted(
    address: str, storage: Folder, work: str, details: Mapping[str, Any], plan: Plan | None
) -> Iterator[Submitted]:
    """The details wait in the storage, since they may hold secrets, and Ray keeps all that a job is sent."""
    if (uri := details["uri"]) and redact(uri) != uri:
        raise UserError(
            "The tracking URI holds a password, which a job would have to store.\n"
            "Leave it out here, and set MLFLOW_TRACKING_URI on the head node before Ray starts."
        )
    with marker_file(storage, json.dumps(details).encode()) as marker:
        runs, code = (plan.launch.runs, plan.code) if plan else ([], {})
        yield Submitted(address, work, storage, marker, runs, code)


def follow(job: Submitted, say: Say, until: Callable[[], bool] = lambda: False) -> None:
    """Raises what the job raised. Ray keeps both streams in one log, so an error is known by its prefix."""
    error: list[str] = []
    for line in job.lines(until):
        (error.append if error or line.startswith(_ERROR) else say)(line.removeprefix(_ERROR))
    if error:
        kinds: dict[int | None, type[Exception]] = {EXIT_REFUSED: UserError, EXIT_STOPPED: Interrupted}
        raise kinds.get(job.exit_code, Interrupted)("\n".join(error))
