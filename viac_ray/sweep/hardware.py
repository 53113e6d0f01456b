"""The machines that trials can run on."""

import os
import shutil
from dataclasses import dataclass

USABLE_MEMORY = 0.9  # The rest is for Ray, MLflow and the system.


@dataclass(frozen=True)
class Node:
    cpus: int
    memory: int
    gpus: int = 0
    gpu_memory: int = 0  # Of each GPU.


def this_machine() -> Node:
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_num_cpus

    # Ray knows a container's limits, but not a batch job's share of the cores.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cpus = max(min(allowed, int(get_num_cpus(override_docker_cpu_warning=True))), 1)
    gpus = gpu_memories()
    return Node(cpus, int(get_system_memory() * USABLE_MEMORY), len(gpus), min(gpus, default=0))


def gpu_memories() -> list[int]:
    """The memory of each GPU that torch can use here."""
    if not shutil.which("nvidia-smi"):  # Spares a laptop the seconds that importing torch takes.
        return []
    import torch

    return [torch.cuda.get_device_properties(i).total_memory for i in range(torch.cuda.device_count())]
