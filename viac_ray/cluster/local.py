"""A private Ray on this machine, which starts only once there is something to train."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

from viac_ray.cluster.borrowing import WORKER_VARIABLES, logging_to, quietly, starting_ray
from viac_ray.cluster.hardware import Node, gpu_problem, installed_gpus, this_machine
from viac_ray.cluster.local_ray import start_local_ray
from viac_ray.cluster.node_checks import Expected
from viac_ray.cluster.workplace import Workplace
from viac_ray.ray_internals import stop_printing_workers_output, workers_output_to


class LocalCluster:
    def __init__(self) -> None:
        with quietly():  # In a notebook, importing Ray asks for widgets that we do not use.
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
    def running(self, log: Callable[[str], None]) -> Iterator[None]:
        import ray

        try:
            with logging_to("ray", log), starting_ray():
                start_local_ray(self._node, WORKER_VARIABLES)
            stop_printing_workers_output()
            with workers_output_to(log):
                yield
        finally:
            ray.shutdown()
