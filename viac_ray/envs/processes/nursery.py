"""The process that forks workers: `python -m viac_ray.envs.processes.nursery SOCKET_FD [LIBRARY...]`.

A fork takes milliseconds and shares its libraries' memory, where a new Python would take a third of a
second. The nursery never runs the user's code, so each worker starts clean. multiprocessing's forkserver
does the same, but runs the caller's script again in each child.
"""

import atexit
import faulthandler
import fcntl
import gc
import io
import os
import resource
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import IO, NamedTuple

from viac_ray.envs.processes.serving import Exit, serve

_LAST_WORDS_BYTES = 16_384


class _Child(NamedTuple):
    connection: Connection  # The nursery keeps a copy of the child's end, to report how the child ended.
    last_words: IO[bytes]
    lifeline: int

    def close(self) -> None:
        self.connection.close()
        self.last_words.close()
        os.close(self.lifeline)


class Nursery:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._children: dict[int, _Child] = {}

    def run(self) -> None:
        """Each request brings a connection, shared memory, and any streams for output."""
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        signal.signal(signal.SIGCHLD, lambda *_: self._reap())
        while True:
            _, descriptors, *_ = socket.recv_fds(self._control, 1, 4)
            if not descriptors:
                os._exit(0)
            self._fork(*descriptors)

    def _fork(self, connection: int, *others: int) -> None:
        theirs, ours = os.pipe()
        child = _Child(Connection(connection), tempfile.TemporaryFile("a+b"), ours)  # noqa: SIM115
        gc.freeze()  # Collecting the inherited objects would copy their pages.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        if pid := os.fork():
            self._children[pid] = child
            for descriptor in (theirs, *others):
                os.close(descriptor)
        else:
            self._become_worker(child, theirs)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        if not pid:
            memory, *streams = others
            for number, stream in enumerate(streams or [child.last_words.fileno()] * 2, 1):
                os.dup2(stream, number)
            try:
                serve(child.connection, memory)
            finally:
                _exit_quickly()

    def _become_worker(self, child: _Child, lifeline: int) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        atexit._clear()
        self._control.close()
        os.close(child.lifeline)
        for sibling in self._children.values():
            sibling.close()
        # When the nursery's end closes, the kernel sends this group SIGIO, which ends even a hung process.
        os.setpgid(0, 0)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        # Under Slurm, SIGTERM is blocked until trials checkpoint, and a simulator must not inherit that.
        if signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []):
            signal.signal(signal.SIGTERM, lambda *_: None)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable(child.last_words, all_threads=False)

    def _reap(self) -> None:
        for pid in list(self._children):
            # This handler may interrupt itself, and then finds some children gone.
            with suppress(ChildProcessError):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    self._report(pid, os.waitstatus_to_exitcode(status))

    def _report(self, pid: int, code: int) -> None:
        child = self._children.pop(pid)
        with suppress(OSError):  # The environment may have left a simulator's process behind.
            os.killpg(pid, signal.SIGKILL)
        start = max(os.fstat(child.last_words.fileno()).st_size - _LAST_WORDS_BYTES, 0)
        words = os.pread(child.last_words.fileno(), _LAST_WORDS_BYTES, start).decode(errors="replace")
        with suppress(OSError):
            child.connection.send(Exit(code, words))
        child.close()


def _exit_quickly() -> None:
    """Python's own exit takes far longer than a fork, as it takes every inherited library apart."""
    atexit._run_exitfuncs()
    for each in (*gc.get_objects(), sys.stdout, sys.stderr):
        if issubclass(type(each), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()
    os._exit(0)


if __name__ == "__main__":
    for library in sys.argv[2:]:
        with suppress(ImportError):
            import_module(library)
    Nursery(socket.socket(fileno=int(sys.argv[1]))).run()
