"""Inside a worker: holding one object, and calling its methods when asked."""

import mmap
import os
import pdb
import pickle
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import invalidate_caches
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from viac_ray.envs.batched import environments_on
from viac_ray.envs.faults import Faulted
from viac_ray.envs.processes.accesses import AccessLog
from viac_ray.envs.processes.pinning import pin_sources
from viac_ray.envs.seeds import BUILDING_SEED, seed_globals
from viac_ray.envs.slots import board_type
from viac_ray.envs.task import Task
from viac_ray.redact import mask_printing

CARRY_OUT = NOTHING_TO_REPORT = b""  # These two pass at every step, so they are not pickles.
QUIT = b"quit"
_MEMORY: list[int] = []


@dataclass(frozen=True)
class Surroundings:
    """What a worker takes over from the process that asked for it."""

    folder: str
    variables: Mapping[str, str]
    path: Sequence[str]
    sources: Mapping[str, bytes]


@dataclass(frozen=True)
class Exit:
    code: int  # It is negative for a signal.
    last_words: str


def shared_slots(task: Task, indices: range) -> Any:
    """The environments on the board that was passed to this worker."""
    return environments_on(np.frombuffer(mmap.mmap(_MEMORY[0], 0), board_type(task)), task, indices)


def serve(connection: Connection, memory: int) -> None:
    """The first call's result is held, and is the first argument of each later one."""
    _MEMORY.append(memory)
    held: Any = None
    with suppress(EOFError, ConnectionError):
        connection.send(os.getpid())
        _settle_in(connection.recv())
        accesses = AccessLog()
        while (message := connection.recv_bytes()) != QUIT:
            try:
                if message == CARRY_OUT:
                    result = held.carry_out() or None
                elif held is None:
                    held, result = _call(message), None
                else:
                    result = _call(message, held)
            except BaseException as error:  # The environment's code may raise anything, or call sys.exit.
                result = Faulted.of(error)
            if result is None and not accesses.new:
                connection.send_bytes(NOTHING_TO_REPORT)
            else:
                connection.send((result, accesses.take()))
    if held is not None:
        held.close()
        with suppress(OSError):
            connection.send((None, accesses.take()))


def _call(message: bytes, *held: object) -> Any:
    function, arguments = pickle.loads(message)
    return function(*held, *arguments)


def _settle_in(surroundings: Surroundings) -> None:
    os.chdir(surroundings.folder)
    os.environ.clear()
    os.environ.update(surroundings.variables)
    sys.path[:] = surroundings.path
    invalidate_caches()
    # Python checks a cached module only by its size and the second of its last edit, which can miss one.
    sys.dont_write_bytecode = True
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    pdb.set_trace = lambda *args, **kwargs: None  # Breakpoints are for the instance that `--debug` trains.
    mask_printing()
    pin_sources(surroundings.sources)
    seed_globals(BUILDING_SEED)
