"""What each node must be able to do before it is given a trial. This runs on the node."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from viac_ray.cluster.hardware import gpu_problem
from viac_ray.envs.make import load_task
from viac_ray.errors import StorageError, UserError
from viac_ray.provenance.user_code import Fingerprint, changed_modules, find_code, lists_modules
from viac_ray.provenance.versions import version_problem
from viac_ray.runs import Run, operator_settings
from viac_ray.storage.files import Folder
from viac_ray.storage.marker import marker_file as marker_file
from viac_ray.storage.marker import storage_problem


@dataclass(frozen=True)
class Expected:
    """What the driver sees."""

    storage: Folder
    marker: str
    versions: dict[str, str]
    runs: list[Run]  # One for each way in which the sweep uses the user's own code.
    code: dict[str, Fingerprint]
    use_gpus: bool


def examine(expected: Expected, gpus: int) -> dict[str, str | None]:
    """By check, the problem if there is one."""
    checks: dict[str, Callable[[], str | None]] = {
        "versions": partial(version_problem, expected.versions),
        "shared storage": partial(storage_problem, expected.storage, expected.marker),
    }
    if expected.runs:
        checks["your modules"] = partial(_code_problem, expected)
    if gpus and expected.use_gpus:
        checks["GPUs"] = partial(gpu_problem, gpus)
    return {name: problem_in(check) for name, check in checks.items()}


def problem_in(check: Callable[[], str | None]) -> str | None:
    try:
        return check()
    except (UserError, StorageError) as error:
        return str(error)


def _code_problem(expected: Expected) -> str | None:
    for run in expected.runs:
        try:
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
