"""A handle on a worker process, which turns its crash or hang into a fault that says where."""

import atexit
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

import cloudpickle

from viac_ray.envs.faults import Fault, Faulted
from viac_ray.envs.processes.accesses import Accesses
from viac_ray.envs.processes.serving import CARRY_OUT, NOTHING_TO_REPORT, QUIT, Exit, Surroundings

STARTING_SECONDS = 300.0  # A cold network disk can take minutes to import torch.
_CLOSING_SECONDS = 10.0
_PARTING_SECONDS = 2.0
_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",  # The order of a set of names would otherwise differ from process to process.
}


class WorkerLost(RuntimeError):
    """A worker was ended from outside, as by the kernel when memory runs out. Its trial is retried."""


class Worker:
    """`send` a call, do other work, and `receive` its result. See `serving.serve`."""

    def __init__(
        self,
        libraries: Sequence[str] = (),
        sources: Mapping[str, bytes] = {},
        *,
        folder: str | None = None,
        memory: int | None = None,
        quiet: bool = False,
    ) -> None:
        self.accesses: Accesses = {}
        self.pid: int | None = None
        self.hung = self._ended = False
        self._connection, theirs = Pipe()
        with theirs:
            passed = [theirs.fileno(), theirs.fileno() if memory is None else memory]
            _nursery(*libraries).request(passed + ([] if quiet else [1, 2]))
        self._ready = select.poll()
        self._ready.register(self._connection, select.POLLIN)
        surroundings = Surroundings(
            folder or str(Path.cwd()), os.environ | _VARIABLES, _absolute(sys.path), sources
        )
        self._send(pickle.dumps(surroundings))

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._send(cloudpickle.dumps((function, arguments)))

    def send_orders(self) -> None:
        self._send(CARRY_OUT)

    def receive(self, seconds: float, *, overdue: bool = False) -> Any:
        """Raises Faulted if the call raised, crashed or took over `seconds`. If `overdue`, those are up."""
        if self.pid is None:
            self.pid = self._next(STARTING_SECONDS)
        if (reply := self._next(seconds, overdue)) is None:
            return None
        result, accesses = reply
        self.accesses |= accesses
        if isinstance(result, Faulted):
            raise result
        return result

    def _send(self, message: bytes) -> None:
        with suppress(OSError):  # The next `receive` says why the process has gone.
            self._connection.send_bytes(message)

    def _next(self, seconds: float, overdue: bool = False) -> Any:
        if hung := not self._answers_within(0.1 if overdue else seconds):
            self.hung = True
            self._signal(signal.SIGABRT)  # faulthandler then prints the stack.
            if not self._answers_within(_PARTING_SECONDS):
                self._signal(signal.SIGKILL)
        message = self._read()
        while hung and not isinstance(message, Exit):
            message = self._read()
        if not isinstance(message, Exit):
            return message
        self._ended = True
        if hung:
            cause = f"the environment hung for over {seconds:g} s (`hang_seconds` sets the limit)"
        elif message.code in (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGIO):
            raise WorkerLost(f"an environment's process died with exit code {message.code}")
        elif message.code < 0:
            cause = f"the environment crashed with {signal.Signals(-message.code).name}"
        else:
            cause = f"the environment ended its process with exit code {message.code}"
        raise Faulted(Fault(cause, message.last_words).located())

    def _read(self) -> Any:
        try:
            data = self._connection.recv_bytes()
        except (EOFError, OSError):
            return Exit(-signal.SIGKILL, "")
        return None if data == NOTHING_TO_REPORT else pickle.loads(data)

    def _answers_within(self, seconds: float) -> bool:
        # Counting short waits leaves out the time for which a job or a laptop was suspended.
        while not self._ready.poll(min(seconds, 1) * 1000):
            if (seconds := seconds - 1) <= 0:
                return False
        return True

    def _signal(self, number: int) -> None:
        if self.pid is None:
            raise WorkerLost("an environment's process did not start")
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def _wait_for_exit(self) -> None:
        with suppress(WorkerLost):
            while not self._ended:
                with suppress(Faulted):
                    self.receive(_CLOSING_SECONDS)
        self._connection.close()


def close_all(workers: Iterable[Worker]) -> None:
    """Lets their environments close, all at once, and ends those that take too long."""
    closing = list(workers)
    for worker in closing:
        worker._send(QUIT)
    for worker in closing:
        worker._wait_for_exit()


class _Nursery:
    """A nursery that has imported these libraries. It starts when needed, and ends with this process."""

    def __init__(self, *libraries: str) -> None:
        self._libraries = libraries
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def request(self, descriptors: list[int]) -> None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            socket.send_fds(self._control, [b"+"], descriptors)

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        path = {"PYTHONPATH": os.pathsep.join(_absolute(sys.path))}
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "viac_ray.envs.processes.nursery",
                    str(theirs.fileno()),
                    *self._libraries,
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={"MUJOCO_GL": "disable"} | dict(os.environ) | _VARIABLES | path,
                process_group=0,  # The trial needs its workers after Ctrl-C, until it has checkpointed.
            )
        atexit.register(self._process.wait)
        atexit.register(self._process.kill)
        atexit.register(self._control.close)


def _absolute(paths: Iterable[str]) -> list[str]:
    return [str(Path(each).absolute()) for each in paths]


_nursery = cache(_Nursery)
