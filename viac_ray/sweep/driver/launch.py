"""Running a plan: hold the lease, start Ray, Tune and the publisher, and watch until the work is done.

The caller's thread only shows progress, so that it can take a KeyboardInterrupt at any moment. One thread
runs Tune, and another looks after storage.
"""

import threading
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from typing import Any

from viac_ray.cluster.borrowing import logging_to
from viac_ray.cluster.choice import Cluster
from viac_ray.errors import Interrupted, StorageError
from viac_ray.provenance.stored import store_code
from viac_ray.runs import Run
from viac_ray.search.races import DECIDED
from viac_ray.storage.lease import Held, Lease, Superseded, check_held
from viac_ray.storage.logs import LogWriter
from viac_ray.storage.run_folder import ENDED, Commit, State
from viac_ray.storage.sweep_folder import Launch
from viac_ray.sweep.driver.agenda import Agenda
from viac_ray.sweep.driver.display import Display
from viac_ray.sweep.driver.log import Log
from viac_ray.sweep.driver.progress import Progress
from viac_ray.sweep.driver.queue import Queue
from viac_ray.sweep.driver.stopping import Stop
from viac_ray.sweep.plan.packing import Waiting
from viac_ray.sweep.plan.plan import Plan
from viac_ray.tracking.background import BackgroundPublisher
from viac_ray.tracking.lag import describe_lag

TICK_SECONDS = 0.5
STORE_LOG_SECONDS = 3.0
LOG_PROGRESS_SECONDS = 30.0


def launch(plan: Plan, cluster: Cluster, tracking_uri: str, display: Display) -> tuple[Launch, bool]:
    """Returns the launch as decided, and whether it was asked to stop. Trouble raises Interrupted."""
    sweep = plan.sweep
    with ExitStack() as holding:
        try:
            number = holding.enter_context(Lease(sweep.lease, f"The sweep {sweep.name}", say=display.say))
        except Held as held:
            raise Held(f"{held} Wait for it, or run `viac stop {sweep.name}`.") from None
        driver = _Driver(plan, number, display)
        with (
            driver.log.file,
            display.launching(driver.stop, driver.log),
            sweep.folder.hurrying(lambda: driver.stop.overdue),
        ):
            sweep.listen_for_stop(number)
            store_code(sweep, plan.code)
            sweep.save_launch(number, plan.launch)
            waiting = driver.agenda.begin()
            publisher = BackgroundPublisher(sweep, tracking_uri, driver.log.file, driver.say)
            try:
                if waiting:
                    driver.train(waiting, cluster, publisher)
            except KeyboardInterrupt:
                driver.stop.request("Stopping.")  # What remains to be done then waits out no outage.
                raise
            finally:
                # The lease goes first, so that MLflow is told of no run as running or waiting.
                holding.close()
                publisher.finish(hurry=lambda: driver.stop.requested, say=driver.say)
                with suppress(StorageError, Superseded), sweep.folder.hurrying(lambda: driver.stop.requested):
                    check_held(sweep.lease, number)  # A write would bring back a folder that has vanished.
                    driver.log.store()
    if driver.stop.trouble:
        raise Interrupted(f"{driver.stop.trouble}\nThen run `viac resume {sweep.name}`.")
    return driver.agenda.launch, driver.stop.requested


class _Driver:
    def __init__(self, plan: Plan, number: int, display: Display) -> None:
        self.plan, self._number, self._display = plan, number, display
        self.stop, self.log = Stop(), Log(LogWriter(plan.sweep.folder, number))
        self.agenda = Agenda(plan, number, self.stop, self.say)

    def say(self, text: str) -> None:
        self.log.write(text)
        self._display.say(text)

    def train(self, waiting: list[Waiting], cluster: Cluster, publisher: BackgroundPublisher) -> None:
        sweep, launch = self.plan.sweep, self.agenda.launch
        progress, tuned = Progress(launch, sweep.standings(launch.runs)), Future[None]()
        work = (waiting, cluster, publisher, progress, tuned)
        tuner = threading.Thread(target=self._tune, args=work, daemon=True)
        keeper = threading.Thread(target=self._keep_storage, args=(progress, tuned), daemon=True)
        with self._display.progress() as show:
            tuner.start()
            keeper.start()
            interrupt, told = None, False
            while tuner.is_alive() or keeper.is_alive():
                try:
                    (tuner if tuner.is_alive() else keeper).join(TICK_SECONDS)
                    if self.stop.why and not told:
                        told = True
                        self.say(self.stop.why)
                    show(progress)
                except KeyboardInterrupt as error:
                    self.stop.at_once, interrupt = self.stop.at_once or interrupt is not None, error
                    self.stop.request(
                        "Stopping: every run is checkpointing. A second interrupt does not wait."
                    )
        tuned.result()
        if interrupt:
            raise interrupt

    def _tune(
        self,
        waiting: list[Waiting],
        cluster: Cluster,
        publisher: BackgroundPublisher,
        progress: Progress,
        done: Future[None],
    ) -> None:
        plan = self.plan

        def on_decision(launch: Launch, runs: list[Run]) -> None:
            progress.follow(launch, plan.sweep.standings(runs))
            publisher.notify([DECIDED])

        def on_change(id: str, state: State, commit: Commit) -> list[Waiting]:
            progress.on_change(id, state, commit)
            publisher.notify([id])
            if commit.error and state != "stopped":
                self.say(f"Run {id} {'will be retried' if state == 'pending' else state}: {commit.error}")
            return self.agenda.after(id) if state in ENDED else []

        def on_result(result: dict[str, Any]) -> None:
            progress.on_result(result)
            publisher.notify(run.id for run in result["progress"] if run.committed_row is not None)

        try:
            with cluster.running(self.log.write), logging_to("ray.tune", self.log.write):
                from viac_ray.sweep.driver.tuner import run_trials
                from viac_ray.sweep.trial.assignment import Job

                sweep, seconds = plan.sweep, plan.options.checkpoint_seconds
                job = Job(
                    sweep.storage, sweep.name, self._number, seconds, cluster.versions, cluster.workplace
                )
                if not self.stop.requested:
                    self.agenda.on_decision = on_decision
                    queue = Queue(plan, waiting, self._number, cluster.nodes, on_change)
                    run_trials(plan, queue, job, self.stop, on_result)
        except BaseException as error:  # It is raised again in the caller's thread.
            done.set_exception(error)
        else:
            done.set_result(None)

    def _keep_storage(self, progress: Progress, done: Future[None]) -> None:
        """Checks the lease, passes a request to stop between storage and this process, and stores the log."""
        sweep, next_store, next_line = self.plan.sweep, 0.0, time.monotonic() + LOG_PROGRESS_SECONDS / 2
        while wait([done], TICK_SECONDS).not_done:
            with self.stop.on_trouble():
                if sweep.stop_requested(self._number):
                    self.stop.request("Stopping at the request of `viac stop`: every run is checkpointing.")
                elif self.stop.requested:
                    check_held(sweep.lease, self._number)
                    sweep.request_stop(self._number)
                if (now := time.monotonic()) >= next_line:
                    self.log.write(f"{time.strftime('%X')} {progress.line()}")
                    next_line = now + LOG_PROGRESS_SECONDS
                if now >= next_store:
                    check_held(sweep.lease, self._number)
                    self.log.store()
                    uri, rows = self.plan.launch.tracking_uri, progress.committed_rows()
                    progress.footer = describe_lag(sweep, uri, rows, running=True)
                    next_store = now + STORE_LOG_SECONDS
