"""Stopping a launch, whether by a signal, by `viac stop`, or because storage or a node is unfit."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import psutil

from viac_ray.errors import EXIT_STOPPED, StorageError
from viac_ray.provenance.versions import VersionMismatch
from viac_ray.storage.lease import Superseded

CHECKPOINT_SECONDS = 20.0  # After this, a trial is ended and falls back on its last checkpoint.
EXIT_SECONDS = 28.0


class Stop:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._since: float | None = None
        self._at_once = False
        self.trouble: str | None = None
        self.before_exit: list[Callable[[], object]] = []

    @property
    def requested(self) -> bool:
        return self._since is not None

    @property
    def elapsed(self) -> float:
        return 0.0 if self._since is None else time.monotonic() - self._since

    @property
    def overdue(self) -> bool:
        return self._at_once or self.elapsed > CHECKPOINT_SECONDS

    def request(self, why: str) -> None:
        if self._since is None:
            self._since = time.monotonic()
            deadline = threading.Timer(EXIT_SECONDS, self._exit)
            deadline.daemon = True
            deadline.start()
            # From a thread, as a signal may have interrupted another message.
            threading.Thread(target=self._say, args=(why,), daemon=True).start()

    def catch_signals(self) -> None:
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Unless under nohup.
            signal.signal(signal.SIGHUP, self._on_signal)

    @contextmanager
    def on_trouble(self) -> Iterator[None]:
        try:
            yield
        except (StorageError, Superseded, VersionMismatch) as error:
            advice = " The last checkpoints are whole." if isinstance(error, StorageError) else ""
            self.trouble = self.trouble or f"{error}.{advice}"
            self._at_once |= not isinstance(error, VersionMismatch)  # Else no trial could checkpoint.
            self.request(f"Stopping: {error}.")

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.requested and number == signal.SIGINT:
            self._exit()
        self.request("Stopping: every run is checkpointing. A second Ctrl-C exits at once.")

    def _exit(self) -> None:
        for action in self.before_exit:
            action()
        # The publisher, and a private Ray, some of whose processes are slow to notice that we have gone.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        os._exit(EXIT_STOPPED)
