"""Running a plan: hold the lease, start Ray, Tune and the publisher, and watch until the work is done."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from rich.live import Live

from viac_ray.cluster.local import Cluster
from viac_ray.errors import StorageError
from viac_ray.provenance.stored import store_code
from viac_ray.runs import Run
from viac_ray.storage.files import Damaged
from viac_ray.storage.lease import Held, Lease, Superseded, check_held
from viac_ray.storage.logs import LogWriter
from viac_ray.storage.run_folder import Commit, State
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import Standing
from viac_ray.sweep.driver.output import Output
from viac_ray.sweep.driver.progress import Progress
from viac_ray.sweep.driver.queue import Queue
from viac_ray.sweep.driver.stopping import Stop
from viac_ray.sweep.plan.plan import Plan
from viac_ray.tracking.background import BackgroundPublisher
from viac_ray.tracking.lag import describe_lag

PLAIN_LINE_SECONDS = 30.0
STORE_LOG_SECONDS = 3.0


@dataclass(frozen=True)
class Outcome:
    stopped: bool
    trouble: str | None


def launch(plan: Plan, cluster: Cluster, tracking_uri: str) -> Outcome:
    sweep = plan.sweep
    with ExitStack() as holding:
        try:
            number = holding.enter_context(Lease(sweep.lease, f"The sweep {sweep.name}", say=print))
        except Held as held:
            raise Held(f"{held} Wait for it, or run `viac stop {sweep.name}`.") from None
        with Output(LogWriter(sweep.folder, number)) as output:
            stop = Stop(output.say)
            stop.catch_signals()
            store_code(sweep, plan.code)
            sweep.save_launch(number, plan.launch)
            plan = replace(plan, standings=_checked_standings(plan, output))
            publisher = BackgroundPublisher(sweep, tracking_uri)
            try:
                if plan.waiting:
                    _train(plan, number, cluster, stop, output, publisher)
            finally:
                holding.close()  # First, so that MLflow is told of no run as running or waiting.
                publisher.finish(hurry=lambda: stop.requested, say=output.say)
                with suppress(StorageError, Superseded):
                    check_held(sweep.lease, number)  # A write would bring back a folder that has vanished.
                    output.store()
    return Outcome(stop.requested, stop.trouble)


def _checked_standings(plan: Plan, output: Output) -> list[Standing]:
    """Read afresh, as the last holder may have gone on while we planned. Runs past repair are left out."""
    sweep = plan.sweep

    def is_usable(run: Run) -> bool:
        try:
            writer = RunWriter(sweep.run(run))
        except Damaged as damage:
            output.say(f"Run {run.id} failed: {damage}")
            return False
        # A writer starts from the newest commit whose rows are whole, so this reopens a damaged run.
        if writer.commit != writer.run.latest():
            writer.record(state="stopped")
        return True

    return sweep.standings(list(compress(plan.launch.runs, sweep.map(is_usable, plan.launch.runs))))


def _train(
    plan: Plan, number: int, cluster: Cluster, stop: Stop, output: Output, publisher: BackgroundPublisher
) -> None:
    progress = Progress(plan.standings)

    def on_change(id: str, state: State, commit: Commit) -> None:
        progress.on_change(id, state, commit)
        publisher.notify([id])
        if commit.error and state != "stopped":
            output.say(f"Run {id} {'will be retried' if state == 'pending' else state}: {commit.error}")

    def on_result(result: dict[str, Any]) -> None:
        publisher.notify(progress.on_result(result))

    with _watching(plan, number, stop, output, progress), cluster.connected():
        from viac_ray.sweep.driver.tuner import run_trials
        from viac_ray.sweep.trial.assignment import Job

        stop.catch_signals()  # Again: Ray takes SIGTERM for itself.
        sweep, seconds = plan.sweep, plan.options.checkpoint_seconds
        job = Job(sweep.storage, sweep.name, number, seconds, cluster.versions, cluster.workplace)
        if not stop.requested:
            run_trials(plan, Queue(plan, number, cluster.nodes, on_change), job, stop, on_result)


@contextmanager
def _watching(plan: Plan, number: int, stop: Stop, output: Output, progress: Progress) -> Iterator[None]:
    """From a thread: shows progress, stores the log, and relays a request to stop."""
    sweep, console, done = plan.sweep, output.console, threading.Event()
    live = Live(
        console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False, transient=True
    )

    def watch() -> None:
        next_line, next_store = time.monotonic() + PLAIN_LINE_SECONDS / 2, 0.0
        while not done.wait(0.5):
            now = time.monotonic()
            with stop.on_trouble():
                check_held(sweep.lease, number)
                if sweep.stop_requested(number):
                    stop.request("Stopping at the request of `viac stop`: every run is checkpointing.")
                elif stop.requested:
                    sweep.request_stop(number)
                if now >= next_store:
                    output.store()
                    progress.footer = describe_lag(
                        sweep, plan.launch.tracking_uri, progress.committed_rows(), running=True
                    )
                    next_store = now + STORE_LOG_SECONDS
            if now >= next_line:
                (output.log if console.is_terminal else output.say)(
                    f"{time.strftime('%X')} {progress.line()}"
                )
                next_line = now + PLAIN_LINE_SECONDS
            if console.is_terminal:
                with suppress(OSError):
                    console.size = os.get_terminal_size(console.file.fileno())
                    live.update(progress.table(console.height), refresh=True)

    watcher = threading.Thread(target=watch, daemon=True)
    if console.is_terminal:
        live.start()
        stop.before_exit.append(lambda: os.write(console.file.fileno(), b"\x1b[?25h\n"))
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        with suppress(OSError):
            live.stop()
