"""What each node must be able to do before it is given a trial. This runs on the node."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from viac_ray.cluster.hardware import gpu_problem
from viac_ray.envs.make import load_task
from viac_ray.errors import StorageError, UserError
from viac_ray.provenance.user_code import Fingerprint, changed_modules, find_code, lists_modules
from viac_ray.provenance.versions import version_problem
from viac_ray.runs import Run, algorithm_settings, operator_settings
from viac_ray.storage.files import Folder
from viac_ray.storage.marker import storage_problem
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.words import MB, readable

if TYPE_CHECKING:
    from viac_ray.cluster.nodes import LiveNode

LEAST_FREE_BYTES = 100 * MB  # The user's files, which a node unpacks there, may take this much.


@dataclass(frozen=True)
class Expected:
    """What the driver sees."""

    storage: Folder
    marker: str
    versions: dict[str, str]
    runs: list[Run]  # It holds one run for each way in which the sweep uses the user's own code.
    code: dict[str, Fingerprint]
    use_gpus: bool


def examine(expected: Expected, gpus: int) -> dict[str, str | None]:
    """By check, the problem if there is one."""
    checks: dict[str, Callable[[], str | None]] = {
        "versions": partial(version_problem, expected.versions),
        "shared storage": partial(storage_problem, expected.storage, expected.marker),
        "temporary folder": _disk_problem,
    }
    if expected.runs:
        checks["your modules"] = partial(_code_problem, expected)
    if gpus and expected.use_gpus:
        checks["GPUs"] = partial(gpu_problem, gpus)
    return {name: problem_in(check) for name, check in checks.items()}


def recheck(
    versions: dict[str, str], sweep: SweepFolder, launch: int, gpus: str | None, node: "LiveNode"
) -> str | None:
    """After a trial has failed here, the node's own problem, if it has one.

    `gpus` is that trial's CUDA_VISIBLE_DEVICES, or None if it had GPUs and died without saying which.
    """
    checks: list[Callable[[], str | None]] = [partial(version_problem, versions), _disk_problem]
    checks.append(partial(_launch_problem, sweep, launch))
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
    if gpus != "":
        checks.append(partial(gpu_problem, 1 if gpus else int(node.resources["GPU"])))
    return next(filter(None, map(problem_in, checks)), None)


def problem_in(check: Callable[[], str | None]) -> str | None:
    try:
        return check()
    except (UserError, StorageError) as error:
        return str(error)


def _disk_problem() -> str | None:
    free = shutil.disk_usage(folder := tempfile.gettempdir()).free
    return f"{folder} has only {readable(free)} free. Make room there." if free < LEAST_FREE_BYTES else None


def _launch_problem(sweep: SweepFolder, launch: int) -> str | None:
    return None if sweep.has_launch(launch) else f"It cannot see the files in {sweep.storage}."


def _code_problem(expected: Expected) -> str | None:
    for run in expected.runs:
        try:
            algorithm_settings(run.settings["algorithm"])
            operator_settings(run.settings["operator"])
            task = load_task(run.settings)
        except UserError as error:
            return (
                f"{error} Install what it imports on every node, and keep its data files inside its package."
            )
        for key, found in find_code(run, task, []).items():
            if lists_modules(key) and (changed := changed_modules(expected.code[key], found.fingerprint)):
                return f"It has another version of {', '.join(changed)}. Install the same one on every node."
    return None
