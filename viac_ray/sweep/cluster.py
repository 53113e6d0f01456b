"""Where a sweep's trials run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from viac_ray.storage.sweep_folder import Launch
from viac_ray.sweep.hardware import Node, this_machine
from viac_ray.sweep.local_ray import start_local_ray

# Trials keep the user's working folder, and the threads of one trial must not crowd the others.
WORKER_VARIABLES = {"RAY_CHDIR_TO_TRIAL_DIR": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Cluster(Protocol):
    def nodes(self) -> list[Node]:
        """The hardware to plan for. It is asked before Ray starts, and again before each pack is formed."""

    @contextmanager
    def connected(self, launch: Launch) -> Iterator[None]:
        """Connects Ray, for as long as the context lasts."""
        yield


class LocalCluster:
    def __init__(self) -> None:
        self._node = this_machine()

    def nodes(self) -> list[Node]:
        return [self._node]

    @contextmanager
    def connected(self, launch: Launch) -> Iterator[None]:
        import ray

        paths = os.pathsep.join([*filter(None, [os.environ.get("PYTHONPATH")]), *launch.paths])
        start_local_ray(self._node, WORKER_VARIABLES | {"PYTHONPATH": paths})
        try:
            yield
        finally:
            ray.shutdown()
