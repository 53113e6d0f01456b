"""One holder at a time, across hosts. Each holder takes the next number, which fences off the last."""

import fcntl
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import TracebackType

from viac_ray.errors import StorageError, UserError
from viac_ray.storage.files import Folder, numbered

EXPIRY_SECONDS = 30.0
BEATS_PER_EXPIRY = 6


class Held(UserError):
    """Another live process has the lease."""


class Superseded(Exception):
    """A newer launch or attempt has taken over: this one must write nothing more."""


@dataclass(frozen=True)
class Holder:
    number: int
    host: str
    pid: int
    token: str
    beat: float
    expiry: float
    released: bool = False
    folder: str = ""  # Where the lease was taken, which tells it from a copy of its record.

    @property
    def lock_file(self) -> Path:
        # Not the temporary folder: that differs between the shells and jobs of one host.
        return Path("/tmp") / f"viac-lease-{self.token}"

    def known_alive(self) -> bool | None:
        """None if it is on another host. The kernel drops a dead holder's lock, whoever reuses its pid."""
        if self.released:
            return False
        try:
            with self.lock_file.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            return None
        return False


def latest_holder(folder: Folder) -> Holder | None:
    """Who took the lease last. A process that holds a folder does not hold a copy of it."""
    holder = next((Holder(**record) for _, record in folder.newest_records()), None)
    # On another host, the same path may name another disk.
    if holder and holder.folder and holder.host == socket.gethostname() and folder.is_copy_of(holder.folder):
        return replace(holder, released=True)
    return holder


def live_holder(folder: Folder) -> Holder | None:
    if (holder := latest_holder(folder)) is None:
        return None
    alive = holder.known_alive()
    return holder if (time.time() - holder.beat < holder.expiry if alive is None else alive) else None


def check_held(folder: Folder, number: int) -> None:
    newest = max(folder.numbers(), default=0)
    if newest < number:
        raise StorageError(f"{folder} has vanished, or this machine cannot see it")
    if newest > number:
        raise Superseded(f"launch {newest} has taken over from launch {number}")


class Lease:
    """A context manager that holds the lease in `folder`, and renews it from a thread."""

    def __init__(
        self,
        folder: Folder,
        what: str,
        *,
        expiry: float = EXPIRY_SECONDS,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._folder, self._what, self._expiry, self._say = folder, what, expiry, say
        self._done = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> int:
        """The lease's number."""
        numbers = self._folder.numbers()
        self._wait_until_free()
        number = max(numbers, default=0) + 1
        token = secrets.token_hex(8)
        self._holder = Holder(
            number,
            socket.gethostname(),
            os.getpid(),
            token,
            time.time(),
            self._expiry,
            folder=str(self._folder),
        )
        self._lock = self._holder.lock_file.open("x")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            self._folder.write_record(numbered(number), asdict(self._holder), overwrite=False)
        except (FileExistsError, StorageError) as error:
            self._unlock()
            if isinstance(error, StorageError):
                raise
            raise self._refusal(latest_holder(self._folder) or self._holder) from None
        self._renewer.start()
        return number

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._done.set()
        self._renewer.join()
        # If the release cannot be written, the unlocked file is what tells this host that we are gone.
        if self._write(released=True):
            self._unlock()
        self._lock.close()

    def _wait_until_free(self) -> None:
        if (holder := latest_holder(self._folder)) is None:
            return
        alive = holder.known_alive()
        if alive is None:
            # Watching for a beat, rather than reading its time, needs no agreement between clocks.
            self._say(f"{self._what} was last held on {holder.host}; waiting up to {holder.expiry:.0f} s.")
            deadline, seen = time.monotonic() + holder.expiry, holder
            while seen == holder and time.monotonic() < deadline:
                time.sleep(holder.expiry / 60)
                seen = latest_holder(self._folder) or holder
            alive, holder = seen != holder and not seen.released, seen
        if alive:
            raise self._refusal(holder)

    def _refusal(self, holder: Holder) -> Held:
        return Held(f"{self._what} is held by process {holder.pid} on {holder.host}.")

    def _renew(self) -> None:
        while not self._done.wait(self._expiry / BEATS_PER_EXPIRY):
            self._write(released=False)

    def _write(self, *, released: bool) -> bool:
        with suppress(StorageError, Superseded):
            check_held(self._folder, self._holder.number)
            renewed = replace(self._holder, beat=time.time(), released=released)
            self._folder.write_record(numbered(renewed.number), asdict(renewed), flush=released)
            return True
        return False

    def _unlock(self) -> None:
        self._holder.lock_file.unlink(missing_ok=True)
        self._lock.close()
