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
from viac_ray.storage.files import Damaged, Folder, numbered

EXPIRY_SECONDS = 30.0
BEATS_PER_EXPIRY = 6
_SLACK = 32  # A record's time and checksum vary in length by less than this.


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
    # A listing can miss a record at the moment that a beat replaces it, but a read by name cannot.
    with suppress(FileNotFoundError, Damaged):
        holder = Holder(**folder.read_record(numbered(holder.number + 1 if holder else 1)))
    # On another host, the same path may name another disk.
    here = holder and not holder.released and holder.host == socket.gethostname()
    if holder and here and holder.folder and folder.is_copy_of(holder.folder):
        return replace(holder, released=True)
    return holder


def live_holder(folder: Folder) -> Holder | None:
    """Who holds the lease now, if anyone."""
    if (holder := latest_holder(folder)) is None:
        return None
    alive = holder.known_alive()
    return holder if (_beats_on(folder, holder) if alive is None else alive) else None


def next_sign(folder: Folder, holder: Holder, seconds: float) -> Holder | None:
    """The lease's record once it has changed, or None after that many seconds. No clocks are compared."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(holder.expiry / 60)
        if (seen := latest_holder(folder) or holder) != holder:
            return seen
    return None


def _beats_on(folder: Folder, holder: Holder) -> bool:
    """Whether a holder on another host has beaten lately. Our clock may say yes, but never no."""
    if abs(time.time() - holder.beat) < holder.expiry:
        return True
    try:
        folder.write("clock", b"", flush=False)  # The storage stamps this file and the beat by one clock.
        return folder.written_at("clock") - folder.written_at(numbered(holder.number)) < holder.expiry
    except (StorageError, FileNotFoundError):  # We may only read here.
        seen = next_sign(folder, holder, 2 * holder.expiry / BEATS_PER_EXPIRY)
        return bool(seen and not seen.released)


def check_held(folder: Folder, number: int) -> None:
    """Raises Superseded if the lease has passed on from this number, and StorageError if it has vanished."""
    for pause in (0, 0.1, 0.4, 1.5):  # On a network, even a read by name can miss a record being replaced.
        time.sleep(pause)
        newest = max(folder.numbers(), default=0)
        if newest > number:
            raise Superseded(f"launch {newest} has taken over from launch {number}")
        with suppress(FileNotFoundError):
            if newest == number or folder.read(numbered(number)):
                return
    raise StorageError(f"{folder} has vanished, or this machine cannot see it")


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
            self._folder.write_record(numbered(number), asdict(self._holder), overwrite=False, slack=_SLACK)
        except BaseException as error:
            self._unlock()
            if not isinstance(error, FileExistsError):
                raise
            raise self._refusal(latest_holder(self._folder) or self._holder) from None
        self._renewer.start()
        return number

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._done.set()
        with self._folder.hurrying():  # A lease that is not released expires.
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
            self._say(f"{self._what} was last held on {holder.host}; waiting up to {holder.expiry:.0f} s.")
            seen = next_sign(self._folder, holder, holder.expiry)
            alive, holder = bool(seen and not seen.released), seen or holder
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
            self._folder.write_record(numbered(renewed.number), asdict(renewed), flush=released, slack=_SLACK)
            return True
        return False

    def _unlock(self) -> None:
        self._holder.lock_file.unlink(missing_ok=True)
        self._lock.close()
