"""A launch's log, which gathers in a file here and is copied to storage every few seconds."""

import os
import tempfile
import threading

from viac_ray.storage.logs import LogWriter


class Log:
    def __init__(self, writer: LogWriter) -> None:
        self._writer, self._lock = writer, threading.Lock()
        self.file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._stored = 0

    def write(self, line: str) -> None:
        self.file.write(f"{line}\n".encode(errors="replace"))

    def store(self) -> None:
        """Copies new, whole lines, so that no secret is split and missed."""
        with self._lock:
            size = os.fstat(self.file.fileno()).st_size
            new = os.pread(self.file.fileno(), size - self._stored, self._stored)
            if lines := new[: new.rfind(b"\n") + 1]:
                self._stored += len(lines)
                self._writer.append(lines.decode(errors="replace"))
