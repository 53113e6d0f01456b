"""The machines that trials can run on."""

import os
import shutil
import subprocess
from dataclasses import dataclass

import psutil

from viac_ray import ray_internals
from viac_ray.errors import one_line

USABLE_MEMORY = 0.9  # The rest is for Ray, MLflow and the system.


@dataclass(frozen=True)
class Node:
    """One machine. Memory is in bytes, and `gpu_memory` is that of each GPU."""

    cpus: int
    memory: int
    gpus: int = 0
    gpu_memory: int = 0


def this_machine() -> Node:
    """What this process may use."""
    # Ray knows a container's limits, but not a batch job's share of the machine.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share, gpus = slurm_share(), gpu_memories()
    cpus = max(min(allowed, ray_internals.usable_cpus(), share.cpus), 1)
    memory = min(ray_internals.system_memory(), share.memory)
    return Node(cpus, int(memory * USABLE_MEMORY), len(gpus), min(gpus, default=0))


def slurm_share() -> Node:
    """What Slurm has given this job on this machine. Cores and memory that it does not limit count whole."""

    def given(name: str) -> int:
        return int(os.environ.get(f"SLURM_{name}") or 0)

    cpus, gpus = given("CPUS_ON_NODE") or os.cpu_count() or 1, given("GPUS_ON_NODE")
    mebibytes = given("MEM_PER_GPU") * gpus or given("MEM_PER_CPU") * cpus or given("MEM_PER_NODE")
    return Node(cpus, mebibytes * 2**20 or psutil.virtual_memory().total, gpus)


def gpu_memories() -> list[int]:
    """The memory of each GPU that torch can use here."""
    if not shutil.which("nvidia-smi"):  # This spares a laptop the seconds that importing torch takes.
        return []
    import torch

    try:
        return [torch.cuda.get_device_properties(i).total_memory for i in range(torch.cuda.device_count())]
    except RuntimeError:  # The driver may be too old. If a GPU is wanted, `gpu_problem` says so.
        return []


def installed_gpus() -> int:
    """How many GPUs the driver offers this process, whether or not torch can use them."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return 0
    listed = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU ") for line in listed.splitlines())


def gpu_problem(expected: int) -> str | None:
    """Why torch cannot compute on that many GPUs here."""
    import torch

    from viac_ray.training.rehearsal import rehearse

    try:
        rehearse("cuda")
        found = torch.cuda.device_count()
        cause = f"it finds {found} of {expected}" if found < expected else None
    except (AssertionError, RuntimeError) as error:
        cause = one_line(error)
    return cause and (
        f"torch {torch.__version__} cannot use the GPU ({cause}). Install a torch built for the CUDA that "
        "`nvidia-smi` shows, or pass resources.gpus_per_trial=0."
    )
