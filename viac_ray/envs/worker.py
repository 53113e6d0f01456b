"""The process behind a Pool: `python -m viac_ray.envs.worker CONNECTION_FD MEMORY_FD`."""

import fcntl
import mmap
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np

from viac_ray.envs.slots import Slots, board_type


def serve(connection: Connection, memory: int) -> None:
    # When the parent's end of stdin closes, the kernel sends SIGIO, which ends even a hung simulator.
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
    with suppress(EOFError, ConnectionError):
        task, indices = connection.recv()
        slots = Slots(task, np.frombuffer(mmap.mmap(memory, 0), board_type(task)), indices)
        try:
            while connection.recv_bytes():
                connection.send(slots.carry_out())
        finally:
            slots.close()


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
