"""Many environments, spread over worker processes or, with none, stepped in this one."""

import mmap
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import cloudpickle
import numpy as np

from viac_ray.envs.make import Task
from viac_ray.envs.slots import Fault, Slots, board_type

HUNG_SECONDS = 300.0


class WorkerLost(RuntimeError):
    """A worker process died or hung."""


class Pool:
    """Write orders on `board`, call `start`, do other work, call `finish`, read the results."""

    def __init__(self, task: Task, size: int, workers: int = 0, hung_seconds: float = HUNG_SECONDS) -> None:
        self.task, self._hung_seconds = task, hung_seconds
        self._workers: list[tuple[subprocess.Popen[bytes], Connection]] = []
        # A file with no name cannot outlive its processes, however they end.
        with tempfile.TemporaryFile(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as memory:
            memory.truncate(size * board_type(task).itemsize)
            self.board = np.frombuffer(mmap.mmap(memory.fileno(), 0), board_type(task))
            workers = min(workers, size)
            for first in range(workers):
                self._spawn(memory.fileno(), range(first, size, workers))
        self._local = None if workers else Slots(task, self.board, range(size))

    def start(self) -> None:
        for process, connection in self._workers:
            try:
                connection.send_bytes(b"go")
            except OSError:
                raise _died(process) from None

    def finish(self) -> dict[int, Fault]:
        """Waits for the orders to be carried out, and clears them. Returns what went wrong, by index."""
        faults = self._local.carry_out() if self._local else {}
        deadline = time.monotonic() + self._hung_seconds
        for process, connection in self._workers:
            try:
                if not connection.poll(max(deadline - time.monotonic(), 1)):
                    raise WorkerLost(f"environment worker {process.pid} hung for {self._hung_seconds:g} s")
                faults |= connection.recv()
            except (EOFError, OSError):
                raise _died(process) from None
        self.board["order"] = 0
        return faults

    def run(self) -> dict[int, Fault]:
        self.start()
        return self.finish()

    def close(self) -> None:
        if self._local:
            self._local.close()
        for _, connection in self._workers:
            connection.close()
        deadline = time.monotonic() + 2
        for process, _ in self._workers:
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                process.kill()
            process.communicate()
        self._workers = []

    def _spawn(self, memory: int, indices: range) -> None:
        ours, theirs = Pipe()
        single_threaded = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        process = subprocess.Popen(
            [sys.executable, "-m", "viac_ray.envs.worker", str(theirs.fileno()), str(memory)],
            stdin=subprocess.PIPE,
            pass_fds=(theirs.fileno(), memory),
            env=os.environ
            | single_threaded
            | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            process_group=0,  # Ctrl-C is for the trial, which needs its workers until it has checkpointed.
        )
        theirs.close()
        ours.send_bytes(cloudpickle.dumps((self.task, indices)))
        self._workers.append((process, ours))


def _died(process: subprocess.Popen[bytes]) -> WorkerLost:
    return WorkerLost(f"environment worker {process.pid} died with exit code {process.wait()}")
