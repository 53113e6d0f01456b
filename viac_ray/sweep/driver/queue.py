"""The runs that still need a trial, and what becomes of them when a trial ends."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from viac_ray.cluster.hardware import Node
from viac_ray.errors import StorageError
from viac_ray.provenance.versions import VersionMismatch
from viac_ray.storage.files import Damaged
from viac_ray.storage.lease import Superseded, check_held
from viac_ray.storage.logs import LogWriter
from viac_ray.storage.run_folder import ENDED, Commit, State
from viac_ray.storage.run_writer import RunWriter
from viac_ray.storage.sweep_folder import state_of
from viac_ray.sweep.plan.packing import Placement, Waiting, form_packs, share_of
from viac_ray.sweep.plan.plan import Plan
from viac_ray.sweep.trial.messages import Failure, Kind

_NODES_FAULT = (Kind.NODE, Kind.LAST_NODE)


class Queue:
    """`on_change` is told each run's new state, and returns any runs that are now to be trained."""

    def __init__(
        self,
        plan: Plan,
        waiting: list[Waiting],
        launch: int,
        nodes: Callable[[], Sequence[Node]],
        on_change: Callable[[str, State, Commit], list[Waiting]],
    ) -> None:
        self._plan, self._launch, self._nodes, self._on_change = plan, launch, nodes, on_change
        self._unpacked = list(waiting)
        self._packs: deque[Placement] = deque()
        self._share = share_of(nodes(), plan.options.resources)
        self.out = 0  # This many packs have been handed out and have not come back.

    def __bool__(self) -> bool:
        return bool(self._unpacked or self._packs)

    @property
    def slots(self) -> int:
        return self._share.slots

    def take(self) -> Placement | None:
        resources = self._plan.options.resources
        if not self or self.out >= (resources.max_trials or math.inf):
            return None
        share = self._share
        with suppress(ValueError):  # While lost nodes are being replaced, plan for the ones we had.
            share = share_of(self._nodes(), resources)
        if share != self._share:
            self._unpacked += [member for pack in self._packs for member in pack.members]
            self._packs, self._share = deque(), share
        if self._unpacked:
            busy = self.out + len(self._packs)
            self._packs.extendleft(
                reversed(form_packs(self._unpacked, share, resources, self._plan.footprint, busy))
            )
            self._unpacked = []
        self.out += 1
        return self._packs.popleft()

    def give_back(self, pack: Placement, failure: Failure | None, *, stopping: bool) -> None:
        """Requeues the runs that have not ended. Raises a failure that would meet every run of the sweep."""
        self.out -= 1
        if failure and failure.kind in (Kind.STORAGE, Kind.VERSIONS):
            raise (StorageError if failure.kind is Kind.STORAGE else VersionMismatch)(failure.cause)
        check_held(self._plan.sweep.lease, self._launch)
        bad_node = failure is not None and failure.kind in _NODES_FAULT
        if not bad_node and (stopping or (failure and failure.kind is Kind.REPACK)):
            failure = None
        for member in pack.members:
            folder = self._plan.sweep.run(member.run)
            commit = folder.latest()
            state = state_of(member.run, commit, self._launch)
            if state not in ENDED or (bad_node and state == "failed"):
                retry = self._next_try(member, commit, len(pack.members), failure)
                state = "stopped" if stopping else "pending" if retry else "failed"
                if commit.state == "running" or failure:
                    try:
                        commit = self._close_attempt(member, state, failure)
                    except Damaged as damage:
                        retry, state, commit = None, "failed", replace(commit, error=str(damage))
                self._unpacked += [retry] if retry else []
            self._unpacked += self._on_change(member.run.id, state, commit)

    def _next_try(
        self, member: Waiting, commit: Commit, pack_size: int, failure: Failure | None
    ) -> Waiting | None:
        position = commit.position
        out_of_memory = failure and failure.kind is Kind.OUT_OF_MEMORY
        if failure and failure.kind is Kind.CERTAIN:
            return None
        to_blame = failure is not None and failure.kind not in _NODES_FAULT
        fruitless = 0 if position > member.position else member.fruitless + to_blame
        exhausted = to_blame and fruitless > self._plan.options.retries
        # Halving also isolates a run that crashes its process, so that its packmates go on.
        if pack_size > 1 and (exhausted or out_of_memory):
            return replace(member, position=position, largest_pack=math.ceil(pack_size / 2))
        return None if exhausted else replace(member, position=position, fruitless=fruitless)

    def _close_attempt(self, member: Waiting, state: State, failure: Failure | None) -> Commit:
        while True:
            writer = RunWriter(self._plan.sweep.run(member.run))
            # A trial that died before it claimed the run has not counted its own attempt.
            last = writer.commit
            claimed = last.state == "running" or (last.state, last.launch) == ("failed", self._launch)
            attempt = last.attempt if claimed else last.next_attempt
            with suppress(Superseded):  # The lost trial committed once more. Our next try shuts it out.
                error = failure.cause if failure else None
                writer.record(launch=self._launch, attempt=attempt, state=state, error=error)
                if failure:
                    LogWriter(writer.run.folder, writer.number).append(
                        f"Attempt {attempt}:\n{failure.traceback}\n"
                    )
                return writer.commit
