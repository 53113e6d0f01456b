"""Telling a node's fault from a run's, and keeping trials off a node that is alive but unfit."""

import time
from collections import Counter
from dataclasses import dataclass
from functools import partial

from viac_ray.cluster.node_checks import recheck
from viac_ray.cluster.nodes import LiveNode, Question, live_nodes
from viac_ray.errors import UserError
from viac_ray.redact import redact
from viac_ray.sweep.plan.packing import Placement
from viac_ray.sweep.trial.assignment import Job
from viac_ray.sweep.trial.messages import Failure, Kind

# A node may mend, so it is tried again. The rest doubles each time, so that a fault of every node, such as
# full storage, soon finds them all resting, which stops the sweep.
FIRST_REST_MINUTES = 10


@dataclass(frozen=True)
class Suspicion:
    """The node on which something failed, and the check of that node if one is needed."""

    node: LiveNode | None = None
    check: Question | None = None

    @property
    def is_open(self) -> bool:
        return self.check is not None and not self.check.is_settled()


class BadNodes:
    """A `failure` is None here if the trial ended well, though one of its runs failed."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._rests_until: dict[str, float] = {}
        self._rests = Counter[str]()
        self._checks: dict[tuple[str, str | None], Question] = {}

    @property
    def resting(self) -> list[str]:
        """The ids of the nodes that must get no trial for now."""
        return sorted(id for id, until in self._rests_until.items() if time.monotonic() < until)

    def suspect(self, failure: Failure | None, node_id: str | None, pack: Placement) -> Suspicion:
        """Starts to check the node, unless the failure already says who is at fault."""
        live = live_nodes()
        node = next((each for each in live if each.id == node_id), None)
        if node is None or len(live) == 1:  # The node is dead, or it is the driver's own machine.
            return Suspicion()
        if failure and failure.kind is not Kind.OTHER:
            return Suspicion(node)
        # A GPU's fault fails a whole trial, so after a run's own failure no GPU is checked.
        job, gpus = self._job, failure.gpus if failure and pack.gpus else ""
        check = self._checks.get((node.id, gpus))
        if check is None or check.is_settled():  # Trials that fail together share one check.
            check = Question(node, partial(recheck, job.versions, job.sweep, job.launch, gpus))
            self._checks[node.id, gpus] = check
        return Suspicion(node, check)

    def judge(self, failure: Failure | None, suspicion: Suspicion, pack: Placement) -> Failure | None:
        """The failure as the queue should treat it. A node that is at fault begins to rest."""
        node = suspicion.node
        problem = failure.cause if failure and failure.kind in (Kind.STORAGE, Kind.VERSIONS) else None
        if suspicion.check:
            try:
                problem = suspicion.check.answer()
            except UserError as error:
                problem = str(error)
        if not (node and problem):
            return failure
        if node.id not in self.resting:
            self._rests[node.id] += 1
            self._rests_until[node.id] = time.monotonic() + 60 * self._minutes(node)
        problem, trace = redact(problem).removesuffix("."), failure.traceback if failure else ""
        if not any(each.id not in self.resting and _fits(pack, each) for each in live_nodes()):
            return Failure(Kind.LAST_NODE, f"No fit node is left. Node {node.name}: {problem}", trace)
        cause = f"node {node.name} gets no trials for {self._minutes(node)} minutes. {problem}"
        return Failure(Kind.NODE, cause, trace)

    def _minutes(self, node: LiveNode) -> int:
        return FIRST_REST_MINUTES << (self._rests[node.id] - 1)


def _fits(pack: Placement, node: LiveNode) -> bool:
    needs = {"CPU": pack.cpus, "GPU": pack.gpus, "memory": pack.memory}
    return all(node.resources.get(name, 0) >= amount for name, amount in needs.items())
