"""The sweep's handle on its publishing process, which no slow or absent MLflow can block."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO

from viac_ray.storage.sweep_folder import SweepFolder

HURRIED_SECONDS = 8.0
PATIENCE_SECONDS = 5.0


class BackgroundPublisher:
    def __init__(self, sweep: SweepFolder, uri: str, log: IO[bytes] | None = None) -> None:
        reading, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "viac_ray.tracking.daemon", str(sweep.storage), sweep.name],
            stdin=reading,
            stdout=log,
            stderr=log,
            env=os.environ | {"MLFLOW_TRACKING_URI": uri},  # Not an argument, which `ps` would show.
            process_group=0,  # Out of Ctrl-C's reach, so that it can mark the runs as stopped.
        )
        os.close(reading)

    def notify(self, run_ids: Iterable[str]) -> None:
        with suppress(OSError):  # A lost notice is made good by the run's next, or by the last pass.
            for id in run_ids:
                os.write(self._pipe, f"{id}\n".encode())

    def finish(self, hurry: Callable[[], bool], say: Callable[[str], None]) -> None:
        """Waits for the last pass, but not for long once `hurry` says so."""
        os.close(self._pipe)
        started, hurried, told = time.monotonic(), 0.0, False
        while self._process.poll() is None and hurried < HURRIED_SECONDS:
            time.sleep(0.05)
            hurried += 0.05 * hurry()
            if not told and not hurry() and time.monotonic() - started > PATIENCE_SECONDS:
                say("Waiting for MLflow to catch up. Ctrl-C leaves that to `viac sync`.")
                told = True
        self._process.kill()
        self._process.wait()
