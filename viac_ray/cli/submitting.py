"""Sending a command to a cluster's head, and relaying what it prints."""

import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import typer

from viac_ray.cluster.jobs import Submitted
from viac_ray.cluster.node_checks import witness
from viac_ray.errors import UserError
from viac_ray.redact import redact
from viac_ray.runs import Run
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import live_holder
from viac_ray.storage.sweep_folder import SweepFolder, open_storage


@contextmanager
def submitted(
    address: str,
    command: Callable[[str], None],
    runs: Sequence[Run],
    storage: Folder,
    given_uri: str | None,
    *,
    writes: bool = True,
) -> Iterator[Submitted]:
    if given_uri and redact(given_uri) != given_uri:
        raise UserError(
            "The tracking URI holds a password, and Ray stores all that is sent with a job.\n"
            "Leave it out here, and set MLFLOW_TRACKING_URI on the head node before Ray starts."
        )
    with witness(storage) if writes else nullcontext() as name:
        job = Submitted(address, command, runs, storage, name)
        try:
            yield job
        except KeyboardInterrupt:
            print(f"\nThe Ray job {job.id} goes on. `viac stop` stops a sweep.", file=sys.stderr)
            raise


def follow(job: Submitted, *, json: bool = False, until: Callable[[], bool] = lambda: False) -> None:
    """If the job ends first, exits as it did."""
    failing = False
    for line in job.lines(until):
        # Ray keeps a job's two streams in one log.
        failing = failing or line.startswith("viac: ")
        aside = not line.startswith('{"') if json else failing
        print(redact(line), file=sys.stderr if aside else sys.stdout, flush=True)
    if job.exit_code is not None:
        raise typer.Exit(job.exit_code)


def detach(job: Submitted, sweep: SweepFolder, address: str) -> None:
    """Returns only once the job has passed its preflight, and other commands can find the sweep."""

    def launched() -> bool:
        holder = live_holder(sweep.lease)
        ours = holder and (holder.pid, holder.host) == job.process
        return bool(holder and ours and sweep.has_launch(holder.number))

    follow(job, until=launched)
    where = [] if sweep.storage == open_storage() else ["--storage", str(sweep.storage)]
    print(f"{sweep.name} is running as the Ray job {job.id}, and no longer needs this machine.\n")
    for verb, *rest in (["status"], ["logs", "-f"], ["stop"], ["resume", "--address", address, "--detach"]):
        print(" ", redact(shlex.join(["viac", verb, sweep.name, *rest, *where])))
