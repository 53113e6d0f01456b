"""The publishing process: `python -m viac_ray.tracking.daemon STORAGE NAME`.

It reads the ids of changed runs from stdin. When that closes, as it does however the sweep ends, it
makes one last pass over every run.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from viac_ray.errors import StorageError, one_line
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Held, Lease, latest_holder
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.lag import record_progress
from viac_ray.tracking.refusal import explain_refusal

PASS_SECONDS = 2.0
LONGEST_RETRY_SECONDS = 30.0
STALL_SECONDS = 60  # After the sweep has ended, give up when one run takes this long.


class Daemon:
    def __init__(self, sweep: SweepFolder, uri: str) -> None:
        self._sweep, self._uri = sweep, uri
        self._changed: SimpleQueue[str] = SimpleQueue()
        self._ended = threading.Event()
        self._rows: dict[str, int] = {}

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        from viac_ray.tracking.publisher import publisher_lease

        deadline = None
        while deadline is None or time.monotonic() < deadline:
            try:
                with Lease(publisher_lease(self._sweep, self._uri), "Publishing"):
                    return self._publish_until_ended()
            except Held:  # By `viac sync`, or by a killed launch's publisher on its last pass.
                time.sleep(1)
                deadline = deadline or (time.monotonic() + STALL_SECONDS if self._ended.is_set() else None)

    def _publish_until_ended(self) -> None:
        from viac_ray.tracking.publisher import Publisher

        publisher, pause, reported = None, PASS_SECONDS, None
        while True:
            last = self._ended.is_set()
            ids = {self._changed.get() for _ in range(self._changed.qsize())}
            if last or ids or publisher is None:
                try:
                    # The last pass looks afresh, to notice what was deleted or restored meanwhile.
                    everything = last or publisher is None
                    publisher = (
                        Publisher(self._sweep, self._uri) if everything or not publisher else publisher
                    )
                    publisher.publish(None if everything else ids, after_each=self._postpone_giving_up)
                    self._rows |= publisher.rows
                    problem = next(iter(publisher.problems.values()), None)
                except Exception as error:  # Whatever MLflow, its database or the network may raise.
                    problem = explain_refusal(error, self._uri) or one_line(error)
                publisher = None if problem else publisher
                pause = min(2 * pause, LONGEST_RETRY_SECONDS) if problem else PASS_SECONDS
                if problem and problem != reported:
                    print(f"MLflow: {problem}", file=sys.stderr)
                reported = problem
                with suppress(StorageError):
                    record_progress(self._sweep, self._uri, self._rows, problem)
            if last:
                return
            self._ended.wait(pause)

    def _listen(self) -> None:
        for line in open(0, closefd=False):  # noqa: SIM115
            self._changed.put(line.strip())
        with suppress(StorageError):
            if (holder := latest_holder(self._sweep.lease)) and not holder.released:
                time.sleep(PASS_SECONDS)  # The launch was killed, and a trial may be in mid-commit.
        self._ended.set()
        self._postpone_giving_up()

    def _postpone_giving_up(self) -> None:
        if self._ended.is_set():
            signal.alarm(STALL_SECONDS)


if __name__ == "__main__":
    os.nice(10)  # Training comes first.
    Daemon(SweepFolder(Folder.at(sys.argv[1]), sys.argv[2]), os.environ["MLFLOW_TRACKING_URI"]).run()
    os._exit(0)  # MLflow's exit handlers are slow, and have nothing to flush.
