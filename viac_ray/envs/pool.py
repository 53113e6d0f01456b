"""Many environments: each in a process of its own, or several to a process, or in this one."""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from viac_ray.envs.batched import environments_on
from viac_ray.envs.faults import Fault, Faulted
from viac_ray.envs.processes.accesses import Access, hash_of
from viac_ray.envs.processes.serving import shared_slots
from viac_ray.envs.processes.worker import Worker, WorkerLost, close_all
from viac_ray.envs.slots import Order, Outcome, Slot, Slots, board_type
from viac_ray.envs.state.attributes import Imprint
from viac_ray.envs.task import Task
from viac_ray.errors import UserError

BUILDING_ALLOWANCE = 5  # Building an environment may take this many times `hang_seconds`.


class Pool:
    """Write orders on `board`, call `start`, do other work, call `finish`, read the results.

    Environments that can share a process are spread over `workers` of them or, with none, stepped in this
    one. With `first_here`, the first is in this process whatever it is, so that breakpoints work.
    """

    def __init__(self, task: Task, size: int, workers: int = 0, *, first_here: bool = False) -> None:
        self.task = task
        self.files = dict(task.code.hashes)  # The user's files that the environments have used so far.
        # Native code may read these at any reset, and Python would not see it.
        self._unseen = {path for path in self.files if not path.endswith(".py")}
        # A file with no name cannot outlive its processes, however they end.
        self._memory = tempfile.TemporaryFile(dir="/dev/shm" if Path("/dev/shm").is_dir() else None)  # noqa: SIM115
        self._memory.truncate(size * board_type(task).itemsize)
        self.board = np.frombuffer(mmap.mmap(self._memory.fileno(), 0), board_type(task))
        self._orders = self.board["order"]
        # Environment i is in process `i % self._processes`, unless it is here.
        self._processes = size if task.isolated else min(workers, size)
        self._here = range(int(first_here and task.isolated) if self._processes else size)
        self._local = environments_on(self.board, task, self._here)
        self._workers: dict[int, Worker] = {}
        self._unbuilt: set[int] = set()
        self._busy: Sequence[int] = ()
        self._settled: dict[int, Imprint] = {}

    def start(self) -> None:
        if self.task.isolated:
            self._busy = [index for index in self._orders.nonzero()[0].tolist() if index not in self._here]
        else:
            self._busy = range(self._processes)
        for number in self._busy:
            self._worker(number).send_orders()

    def finish(self) -> dict[int, Fault]:
        """Waits for the orders to be carried out, and clears them. Returns what went wrong, by index."""
        faults = self._local.carry_out()
        for number, answer in self._answers(self._busy).items():
            if isinstance(answer, Fault):
                faults[number], self.board["outcome"][number] = answer, Outcome.ERROR
            elif answer:
                faults |= answer
        if self._unseen and len(reset := np.flatnonzero(self._orders == Order.RESET)):
            for fault in islice(filter(None, map(self._changed, self._unseen)), 1):
                faults |= dict.fromkeys(reset.tolist(), fault)
                self.board["outcome"][reset] = Outcome.ERROR
        self._orders[:] = 0
        return faults

    def run(self) -> dict[int, Fault]:
        self.start()
        return self.finish()

    def call(self, method: Callable[..., Any], arguments: dict[int, tuple]) -> dict[int, Any]:
        """A Slot's method on isolated environments, by index and all at once. A result may be a Fault."""
        apart = [index for index in arguments if index not in self._here]
        for index in apart:
            self._worker(index).send(Slots.call, index, method, *arguments[index])
        here = {i: self._local.call(i, method, *given) for i, given in arguments.items() if i in self._here}
        return here | self._answers(apart)

    def renew(self, indices: Iterable[int]) -> None:
        """These isolated environments will be built anew, in new processes."""
        close_all(self._workers.pop(index) for index in indices if index in self._workers)

    def forget_episodes(self, indices: Sequence[int]) -> None:
        """Renews those of the environments on which their earlier episodes have left a mark."""
        used = self.call(Slot.settle, {index: () for index in indices if index in self._workers})
        self.renew(index for index, imprint in used.items() if imprint != self._settled.get(index))
        self._settled |= self.call(Slot.settle, {i: () for i in indices if i not in self._workers})

    def close(self) -> None:
        self._local.close()
        self.renew(list(self._workers))
        self._memory.close()

    def _worker(self, number: int) -> Worker:
        if number not in self._workers:
            if self._workers and (conflict := self.task.habits.conflict):
                raise UserError(conflict)
            task, memory = self.task, self._memory.fileno()
            worker = Worker(
                task.habits.libraries, task.code.sources, folder=task.recipe.folder, memory=memory
            )
            self._workers[number] = worker
            worker.send(shared_slots, self.task, range(number, len(self.board), self._processes))
            self._unbuilt.add(number)
        return self._workers[number]

    def _answers(self, numbers: Iterable[int]) -> dict[int, Any]:
        answers, overdue = {}, False
        for number in numbers:
            worker, seconds = self._workers[number], self.task.hang_seconds
            try:
                if number in self._unbuilt or not self.task.isolated:
                    seconds *= BUILDING_ALLOWANCE
                if number in self._unbuilt:
                    self._unbuilt.remove(number)
                    worker.receive(seconds, overdue=overdue)
                answers[number] = worker.receive(seconds, overdue=overdue)
                if worker.accesses:
                    self._check_files(worker)
            except Faulted as error:
                if not self.task.isolated:  # Other runs' environments have gone with the process.
                    raise WorkerLost(error.fault.cause) from None
                answers[number], overdue = error.fault, overdue or worker.hung
                self.renew([number])
        return answers

    def _check_files(self, worker: Worker) -> None:
        accesses, worker.accesses = worker.accesses, {}
        for path, access in accesses.items():
            self._unseen.discard(path)
            if access is Access.WRITTEN or (access is Access.FRESH and path not in self.files):
                self.files[path] = None
            # Only a traceback reads a module whose stored source runs.
            elif path not in self.task.code.sources and (now := hash_of(path)):
                self.files.setdefault(path, now)
                if fault := self._changed(path):
                    raise Faulted(fault)

    def _changed(self, path: str) -> Fault | None:
        """A folder's list of names is left to the next launch, as another run may be writing there."""
        if self.files[path] not in (None, hash_of(path)) and not Path(path).is_dir():
            return Fault(f"{path} has changed since the sweep was launched")
        return None
