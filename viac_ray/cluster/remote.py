"""A Ray cluster that is already running, and that this machine is a node of."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import ray

from viac_ray.cluster.address import connect
from viac_ray.cluster.borrowing import WORKER_VARIABLES, starting_ray
from viac_ray.cluster.hardware import Node, gpu_memories
from viac_ray.cluster.node_checks import Expected, examine
from viac_ray.cluster.nodes import ask, gpu_model, launcher_config, live_nodes, planned_nodes, worker_types
from viac_ray.cluster.workplace import Workplace
from viac_ray.provenance.bundle import bundled
from viac_ray.provenance.user_code import Found
from viac_ray.provenance.versions import current_versions
from viac_ray.ray_internals import stop_printing_workers_output, workers_output_to
from viac_ray.runs import Run


@contextmanager
def connected(address: str, runs: Sequence[Run], code: Mapping[str, Found]) -> Iterator["RunningCluster"]:
    """Makes this process a driver of the cluster, and sends the user's files to its nodes."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env", {})
    # Ray refuses whatever a job has set already.
    variables = {k: v for k, v in WORKER_VARIABLES.items() if k not in job.get("env_vars", {})}
    sent = ([], {}) if "working_dir" in job else (runs, code)
    try:
        # Ray takes SIGTERM for itself when it connects from the main thread.
        with bundled(*sent) as folder, starting_ray(), ThreadPoolExecutor(1) as aside:
            files = {"working_dir": str(folder)} if any(folder.iterdir()) else {}
            aside.submit(connect, address, {"env_vars": variables} | files).result()
        stop_printing_workers_output()
        yield RunningCluster(None)
    finally:
        ray.shutdown()


class RunningCluster:
    """The cluster that this process is connected to. With a `workplace`, the caller made that connection."""

    def __init__(self, workplace: Workplace | None) -> None:
        self.workplace = workplace
        self.versions = current_versions()
        live = live_nodes()
        [self._config] = ask([node for node in live if node.is_head], launcher_config).values()
        with_gpus = [node for node in live if node.resources.get("GPU")]
        answers = ask(with_gpus, lambda node: gpu_memories())
        sizes: dict[str, list[int]] = defaultdict(list)
        for node in with_gpus:
            sizes[gpu_model(node.resources)] += answers.get(node.id, [])
        self._gpu_memories = {model: min(each) for model, each in sizes.items() if each}

    def nodes(self) -> list[Node]:
        return list(planned_nodes(live_nodes(), self._config, self._gpu_memories))

    def examine(self, expected: Expected) -> dict[str, str | None]:
        nodes = [node for node in live_nodes() if node.runs_trials]
        if self.workplace:  # No files were sent, and trials will run the launch's stored copy.
            expected = replace(expected, runs=[])
        answers = ask(nodes, lambda node: examine(expected, int(node.resources.get("GPU", 0))))
        failures: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for node in nodes:
            for check, problem in answers.get(node.id, {}).items():
                failures[check] += [(node.name, problem)] if problem else []
        return {check: _summary(each) for check, each in failures.items()} | self._examine_autoscaler()

    def running(self, log: Callable[[str], None]) -> AbstractContextManager[None]:
        return nullcontext() if self.workplace else workers_output_to(log)

    def _examine_autoscaler(self) -> dict[str, str | None]:
        kinds = worker_types(self._config)
        for name, (resources, most) in kinds.items():
            if most and not resources.get("memory"):
                fix = "Add `memory`, in bytes, to its `resources`."
                return {"autoscaler": f"The node type {name} declares no memory, so is never added. {fix}"}
        return {"autoscaler": None} if kinds else {}


def _summary(failures: list[tuple[str, str]]) -> str | None:
    if not failures:
        return None
    (node, problem), others = failures[0], len(failures) - 1
    return f"Node {node}{f' and {others} more' if others else ''}: {problem}"
