"""The loop of the publishing process, which `report/publishing_process.py` starts.

It reads the ids of changed runs from stdin. When that closes, as it does however the sweep ends, it
makes one last pass over every run. It prints the link to the curves on stdout, and trouble on stderr.
"""

import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from viac_ray.errors import StorageError
from viac_ray.redact import redact
from viac_ray.search.races import DECIDED
from viac_ray.storage.lease import Held, Lease, latest_holder
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.tracking.experiment.links import way_to_curves
from viac_ray.tracking.lag import read_progress, record_progress
from viac_ray.tracking.refusal import explain

if TYPE_CHECKING:
    from viac_ray.tracking.experiment.experiment import Experiment
    from viac_ray.tracking.publisher import Publisher

PASS_SECONDS = 2.0
LONGEST_RETRY_SECONDS = 30.0
STALL_SECONDS = 60  # After the sweep has ended, we give up when one run takes this long.
UNSTARTED_PER_PASS = 100  # Curves wait behind these.
SUMMARY_SECONDS = 20.0
SUMMARY_SHARE = 0.03  # Mean curves take at most this share of the time, so a large sweep's move less often.


class Daemon:
    """`summarise` brings the mean curves up to date. Told that this is the last time, it may add the report.

    It returns whether it did.
    """

    def __init__(self, sweep: SweepFolder, uri: str, summarise: "Callable[[Experiment, bool], bool]") -> None:
        self._sweep, self._uri, self._summarise = sweep, uri, summarise
        self._changed: SimpleQueue[str] = SimpleQueue()
        self._ended = threading.Event()
        self._publisher: Publisher | None = None
        self._published = read_progress(sweep, uri)
        # An earlier launch's summaries are corrected at once.
        self._summary_due = time.monotonic() + (0 if self._published.rows else SUMMARY_SECONDS)
        self._summary_problem: str | None = None
        self._unsummarised, self._retry_due, self._told_link = True, 0.0, False

    def run(self) -> None:
        """Returns after the last pass."""
        self._sweep.folder.expect_answers()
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
        pause = PASS_SECONDS
        while True:
            last = self._ended.is_set()
            try:
                self._pass(last)
                pause = PASS_SECONDS
            except Exception as error:  # Whatever MLflow, its database or the network may raise.
                self._publisher, pause = None, min(2 * pause, LONGEST_RETRY_SECONDS)
                self._record(explain(error, self._uri))
            if last:
                return
            self._ended.wait(pause)

    def _pass(self, last: bool) -> None:
        from viac_ray.tracking.publisher import Publisher

        ids = {self._changed.get() for _ in range(self._changed.qsize())}
        self._unsummarised |= bool(ids)
        self._published.has_report = False
        # The last pass looks afresh, to notice what was deleted or restored meanwhile.
        known = None if last else self._publisher
        everything, publisher = known is None, known or Publisher(self._sweep, self._uri)
        self._publisher = publisher
        if DECIDED in ids:
            ids |= publisher.follow_launch()
        if time.monotonic() >= self._retry_due:
            ids |= set(publisher.problems)
            self._retry_due = time.monotonic() + LONGEST_RETRY_SECONDS
        if everything or ids or publisher.backlog:
            limit = None if last else UNSTARTED_PER_PASS
            publisher.publish(None if everything else ids, self._postpone_giving_up, unstarted=limit)
            self._record()
        if last or (self._unsummarised and time.monotonic() >= self._summary_due):
            self._update_summaries(publisher.experiment, last)
            self._record()

    def _update_summaries(self, experiment: "Experiment", last: bool) -> None:
        started = time.monotonic()
        try:
            self._published.has_report = self._summarise(experiment, last)
            self._unsummarised, self._summary_problem = False, None
        except Exception as error:  # The runs' own curves go on without them.
            self._summary_problem = f"the mean curves or the report: {explain(error, self._uri)}"
        self._summary_due = started + max(SUMMARY_SECONDS, (time.monotonic() - started) / SUMMARY_SHARE)

    def _record(self, outage: str | None = None) -> None:
        published, problem = self._published, outage
        if publisher := self._publisher:
            published.rows, published.experiment_id = dict(publisher.rows), publisher.experiment_id
            problem = next(iter(publisher.problems.values()), self._summary_problem)
        if problem and problem != published.problem:
            print(redact(f"MLflow: {problem}"), file=sys.stderr)
        published.problem, published.unreachable = problem, outage is not None
        with suppress(StorageError, BrokenPipeError):  # The pipe breaks if the launch is killed.
            record_progress(self._sweep, self._uri, published)
            if publisher and not self._told_link and not self._ended.is_set():
                self._told_link = True
                print(f"Curves: {way_to_curves(self._sweep, self._uri)}", flush=True)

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
