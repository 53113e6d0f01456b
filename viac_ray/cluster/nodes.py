"""Asking a connected cluster what nodes it has, and what its autoscaler may add."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from viac_ray.cluster.hardware import Node
from viac_ray.errors import UserError, one_line

ANSWER_SECONDS = 120  # A cold network disk can take a minute to import torch.
# A GPU that is not up yet is taken for a T4, the smallest that clouds commonly offer.
ASSUMED_GPU_MEMORY = 14 * 2**30
Resources = Mapping[str, float]


@dataclass(frozen=True)
class LiveNode:
    id: str
    name: str
    resources: Resources

    @property
    def is_head(self) -> bool:
        return "node:__internal_head__" in self.resources

    @property
    def runs_trials(self) -> bool:
        return self.resources.get("CPU", 0) >= 1


def live_nodes() -> list[LiveNode]:
    return [
        LiveNode(node["NodeID"], f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})", node["Resources"])
        for node in ray.nodes()
        if node["Alive"]
    ]


class Question:
    """A function that is running on one node, however busy that node is."""

    def __init__(self, node: LiveNode, function: Callable[[LiveNode], Any]) -> None:
        self._node, self._deadline = node, time.monotonic() + ANSWER_SECONDS
        # Each call has its own process, so none keeps a CUDA context. It sees GPUs without reserving them.
        visible = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
        there = NodeAffinitySchedulingStrategy(node.id, soft=False)
        remote = ray.remote(num_cpus=0, max_calls=1, max_retries=0, runtime_env=visible)(_call)
        self._reply = remote.options(scheduling_strategy=there).remote(function, node)

    def is_settled(self) -> bool:
        """Whether it has been answered, or its time is up."""
        return time.monotonic() > self._deadline or bool(ray.wait([self._reply], timeout=0)[0])

    def answer(self) -> Any:
        """Waits for what the function returns. It is None if the node has been lost."""
        try:
            return ray.get(self._reply, timeout=max(self._deadline - time.monotonic(), 1))
        except ray.exceptions.RayError as error:
            if self._node.id not in {each.id for each in live_nodes()}:
                return None
            cause = one_line(getattr(error, "cause", None) or error)
            raise UserError(
                f"Node {self._node.name} cannot run viac-ray ({cause}). Give every node the same environment."
            ) from None


def ask(nodes: Sequence[LiveNode], function: Callable[[LiveNode], Any]) -> dict[str, Any]:
    """Runs `function` on all the nodes at once. The answers are by node id, and a lost node has none."""
    asked = {node.id: Question(node, function) for node in nodes}
    return {id: answer for id, each in asked.items() if (answer := each.answer()) is not None}


def _call(function: Callable[[LiveNode], Any], node: LiveNode) -> Any:
    return function(node)


def launcher_config(head: LiveNode) -> dict[str, Any]:
    """On the head, `ray up` leaves cluster.yaml with each node type's resources filled in."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    return (YAML(typ="safe").load(file) if file.exists() else None) or {}


def worker_types(config: Mapping[str, Any]) -> dict[str, tuple[Resources, int]]:
    """By name, the resources of each kind of node that the autoscaler may add, and how many."""
    most = config.get("max_workers", 0)
    return {
        name: (kind.get("resources", {}), min(kind.get("max_workers", most), most))
        for name, kind in config.get("available_node_types", {}).items()
        if name != config["head_node_type"]
    }


def planned_nodes(
    live: Sequence[LiveNode], config: Mapping[str, Any], gpu_memories: Mapping[str, int]
) -> Iterator[Node]:
    """The cluster at its largest, since the autoscaler adds only the nodes that pending trials ask for."""

    def described(resources: Resources) -> Node:
        gpus = int(resources.get("GPU", 0))
        gpu_memory = gpu_memories.get(gpu_model(resources), ASSUMED_GPU_MEMORY) if gpus else 0
        return Node(int(resources.get("CPU", 0)), int(resources.get("memory", 0)), gpus, gpu_memory)

    yield from (described(node.resources) for node in live)
    workers = [described(node.resources) for node in live if not node.is_head]
    room = config.get("max_workers", 0) - len(workers)
    for resources, most in worker_types(config).values():
        if (kind := described(resources)).memory:  # Every trial asks for memory, so no other kind is added.
            up = sum((node.cpus, node.gpus) == (kind.cpus, kind.gpus) for node in workers)
            count = max(min(most - up, room), 0)
            room -= count
            yield from [kind] * count


def gpu_model(resources: Resources) -> str:
    return next((name for name in resources if name.startswith("accelerator_type:")), "")
