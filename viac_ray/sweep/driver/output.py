"""While a sweep runs, what libraries and workers print goes to its log, and only we reach the terminal."""

import os
import sys
import tempfile
import threading
from types import TracebackType
from typing import Self

from rich.console import Console

from viac_ray.redact import redact
from viac_ray.storage.logs import LogWriter


class Output:
    def __init__(self, log: LogWriter) -> None:
        self._log, self._lock = log, threading.Lock()

    def __enter__(self) -> Self:
        _flush()
        self._terminal = [os.dup(1), os.dup(2)]
        stream = os.fdopen(os.dup(1), "w", errors="replace")
        self.console = Console(file=stream, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._spool, self._stored = tempfile.TemporaryFile("a+b"), 0
        for descriptor in (1, 2):
            os.dup2(self._spool.fileno(), descriptor)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        _flush()
        for descriptor, terminal in enumerate(self._terminal, 1):
            os.dup2(terminal, descriptor)
            os.close(terminal)
        self._spool.close()

    def say(self, text: str) -> None:
        self.log(text)
        try:
            self.console.print(redact(text))
        except (OSError, SystemExit):  # The terminal or pipe has closed, which is no reason to stop training.
            self.console.quiet = True

    def log(self, text: str) -> None:
        os.write(2, f"{text}\n".encode(errors="replace"))

    def store(self) -> None:
        """Copies new, whole lines to storage, so that no secret is split and missed."""
        with self._lock:
            _flush()
            size = os.fstat(self._spool.fileno()).st_size
            new = os.pread(self._spool.fileno(), size - self._stored, self._stored)
            if lines := new[: new.rfind(b"\n") + 1]:
                self._stored += len(lines)
                self._log.append(lines.decode(errors="replace"))


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
