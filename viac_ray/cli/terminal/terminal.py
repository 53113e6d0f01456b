"""While the command line runs a sweep, it owns the process: its signals, its output and its exit."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING, TextIO

import psutil

from viac_ray.errors import EXIT_STOPPED
from viac_ray.sweep.driver.display import Display

if TYPE_CHECKING:
    from viac_ray.sweep.driver.log import Log
    from viac_ray.sweep.driver.stopping import Stop

EXIT_SECONDS = 28.0  # Slurm and Kubernetes commonly allow 30 s between SIGTERM and SIGKILL.
_SHOW_CURSOR = b"\x1b[?25h\n"


class Terminal(Display):
    """What libraries print goes to the sweep's log, so that only our own lines reach the terminal."""

    _terminal: TextIO | None = None

    @contextmanager
    def launching(self, stop: "Stop", log: "Log") -> Iterator[None]:
        def on_signal(number: int, frame: FrameType | None) -> None:
            if stop.requested and number == signal.SIGINT:
                self._exit()
            stop.request("Stopping: every run is checkpointing. A second Ctrl-C exits at once.")

        deadline = threading.Timer(EXIT_SECONDS, self._exit)
        deadline.daemon, stop.on_request = True, deadline.start
        # Under nohup, a closed terminal is ignored, and must stay so.
        hangup = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
        handlers = {each: signal.signal(each, on_signal) for each in (signal.SIGINT, signal.SIGTERM, *hangup)}
        try:
            with self._capturing(log):
                yield
        finally:
            deadline.cancel()
            for number, handler in handlers.items():
                signal.signal(number, handler)

    @contextmanager
    def _capturing(self, log: "Log") -> Iterator[None]:
        _flush()
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        self._terminal = os.fdopen(originals[1], "w", errors="replace", closefd=False)
        for descriptor in originals:
            os.dup2(log.file.fileno(), descriptor)
        try:
            yield
        finally:
            _flush()
            self._terminal = None
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)

    def _stream(self) -> TextIO:
        return self._terminal or sys.stdout

    def _exit(self) -> None:
        with suppress(OSError):
            if self._stream().isatty():
                os.write(self._stream().fileno(), _SHOW_CURSOR)
        # Some processes of the publisher and of a private Ray are slow to notice that we have gone.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        os._exit(EXIT_STOPPED)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
