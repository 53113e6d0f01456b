"""Where a sweep's trials run."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from typing import Protocol

from viac_ray.cluster.hardware import Node, gpu_problem, installed_gpus, this_machine
from viac_ray.cluster.local_ray import start_local_ray
from viac_ray.cluster.node_checks import Expected
from viac_ray.cluster.workplace import Workplace, outside_the_users_folder

# Trials keep the user's working folder, and the threads of one trial must not crowd the others.
WORKER_VARIABLES = {"RAY_CHDIR_TO_TRIAL_DIR": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Cluster(Protocol):
    versions: dict[str, str]  # What a node must have, even one that joins after the preflight.
    workplace: Workplace | None  # It is None if trials work in a copy that Ray sends them.

    def nodes(self) -> list[Node]:
        """The hardware to plan for. It is asked before Ray starts, and again before each pack is formed."""

    def examine(self, expected: Expected) -> dict[str, str | None]:
        """By check, what would keep some node from running trials, if anything."""

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Connects Ray, for as long as the context lasts."""
        yield


class LocalCluster:
    def __init__(self) -> None:
        self._node = this_machine()
        self.versions: dict[str, str] = {}
        self.workplace: Workplace | None = Workplace.here()

    def nodes(self) -> list[Node]:
        return [self._node]

    def examine(self, expected: Expected) -> dict[str, str | None]:
        # Unchecked, `auto` would quietly train on the CPUs beside an idle GPU.
        if not (expected.use_gpus and installed_gpus()):
            return {}
        # The check gets a process of its own. Its CUDA context would hold GPU memory for as long as this
        # one lives, and some GPUs allow only one context.
        with ProcessPoolExecutor(1, get_context("spawn")) as aside:
            return {"GPUs": aside.submit(gpu_problem, 1).result()}

    @contextmanager
    def connected(self) -> Iterator[None]:
        import ray

        with outside_the_users_folder():
            start_local_ray(self._node, WORKER_VARIABLES)
        try:
            yield
        finally:
            ray.shutdown()
