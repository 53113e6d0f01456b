"""Stopping a launch: at the user's wish, from any process, or because storage or a node is unfit."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from viac_ray.errors import StorageError, UserError
from viac_ray.provenance.versions import VersionMismatch
from viac_ray.storage.lease import Superseded, latest_holder, live_holder, next_sign
from viac_ray.storage.sweep_folder import SweepFolder

CHECKPOINT_SECONDS = 20.0  # After this, a trial is ended and falls back on its last checkpoint.
WAIT_SECONDS = 65  # This covers a launch's own limit, and then its lease's expiry.


class Stop:
    """Whether a launch should stop, and why. Any thread, or a signal handler, may ask for it."""

    def __init__(self) -> None:
        self._since: float | None = None
        self.why: str | None = None
        self.at_once = False  # If set, no trial is waited for.
        self.trouble: str | None = None
        self.on_request: Callable[[], None] = lambda: None

    @property
    def requested(self) -> bool:
        return self._since is not None

    @property
    def overdue(self) -> bool:
        return self._since is not None and (
            self.at_once or time.monotonic() - self._since > CHECKPOINT_SECONDS
        )

    def request(self, why: str) -> None:
        if self._since is None:
            self._since, self.why = time.monotonic(), why
            self.on_request()

    @contextmanager
    def on_trouble(self) -> Iterator[None]:
        try:
            yield
        except (StorageError, Superseded, VersionMismatch) as error:
            advice = " The last checkpoints are whole." if isinstance(error, StorageError) else ""
            self.trouble = self.trouble or f"{error}.{advice}"
            # Without the storage or the lease, no trial could checkpoint.
            self.at_once |= not isinstance(error, VersionMismatch)
            self.request(f"Stopping: {error}.")


def stop_from_outside(sweep: SweepFolder, say: Callable[[str], None]) -> bool:
    """Asks whoever is running the sweep to stop, and waits. Returns whether anyone was."""
    holder = latest_holder(sweep.lease)
    if holder is None or holder.known_alive() is False:
        return False
    sweep.request_stop(holder.number)
    # A holder whose last beat is old may just have come through an outage, so it is given time for another.
    if not (live_holder(sweep.lease) or next_sign(sweep.lease, holder, holder.expiry / 3)):
        return False
    say(f"Asked process {holder.pid} on {holder.host} to checkpoint and stop.")
    deadline = time.monotonic() + WAIT_SECONDS
    while (now := live_holder(sweep.lease)) and now.number == holder.number:
        if time.monotonic() > deadline:
            raise UserError(f"Process {holder.pid} on {holder.host} does not respond. It is safe to kill it.")
        time.sleep(0.3)
    return True
