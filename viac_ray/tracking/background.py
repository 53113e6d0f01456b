"""The sweep's handle on its publishing process, which no slow or absent MLflow can block."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO

from viac_ray.storage.sweep_folder import SweepFolder

HURRIED_SECONDS = 8.0
PATIENCE_SECONDS = 5.0
# The process starts in `report`, whose statistics make the mean curves. This package cannot import that one.
PROGRAM = [sys.executable, "-P", "-m", "viac_ray.report.publishing_process"]


class BackgroundPublisher:
    """Starts the process, and starts it again if it is killed. `say` is given the link to the curves."""

    def __init__(
        self,
        sweep: SweepFolder,
        uri: str,
        log: IO[bytes] | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._sweep, self._uri, self._log, self._say = sweep, uri, log, say
        self._start()

    def notify(self, run_ids: Iterable[str]) -> None:
        """Tells the process that these runs have new commits."""
        self._revive()
        with suppress(OSError):  # A lost notice is made good by the run's next, or by the last pass.
            for id in run_ids:
                os.write(self._pipe, f"{id}\n".encode())

    def finish(self, hurry: Callable[[], bool], say: Callable[[str], None]) -> None:
        """Waits for the last pass, but not for long once `hurry` says so."""
        self._revive()
        os.close(self._pipe)
        started, hurried, told = time.monotonic(), 0.0, False
        while self._process.poll() is None and hurried < HURRIED_SECONDS:
            time.sleep(0.05)
            hurried += 0.05 * hurry()
            if not told and not hurry() and time.monotonic() - started > PATIENCE_SECONDS:
                say("Adding the last curves and the report to MLflow. Ctrl-C leaves that to `viac sync`.")
                told = True
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        reading, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self._process = subprocess.Popen(
            [*PROGRAM, "follow", str(self._sweep.storage), self._sweep.name],
            stdin=reading,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | {"MLFLOW_TRACKING_URI": self._uri},  # `ps` would show an argument.
            process_group=0,  # Ctrl-C does not reach it, so it can mark the runs as stopped.
        )
        os.close(reading)
        threading.Thread(target=self._relay, args=(self._process.stdout,), daemon=True).start()

    def _relay(self, output: IO[str]) -> None:
        with output:
            for line in output:
                if line.startswith("Curves: "):  # MLflow prints lines of its own.
                    self._say(line.strip())

    def _revive(self) -> None:
        # A process that ended by itself, for want of MLflow perhaps, would only do so again.
        if (self._process.poll() or 0) < 0:
            os.close(self._pipe)
            self._start()
