"""What each node must be able to do before it is given a trial. This runs on the node."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from viac_ray.cluster.hardware import gpu_problem
from viac_ray.envs.make import load_task
from viac_ray.errors import StorageError, UserError
from viac_ray.provenance.user_code import Fingerprint, changed_modules, find_code, lists_modules
from viac_ray.provenance.versions import version_problem
from viac_ray.runs import Run, operator_settings
from viac_ray.storage.files import Folder

_STORAGE_FIX = "Pass as --storage a folder that is mounted at one path everywhere, or s3://BUCKET/PATH."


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


@contextmanager
def marker_file(storage: Folder, content: bytes = b"") -> Iterator[str]:
    """The name of a new file in the storage. A machine that can read it shares that storage."""
    name = f".preflight-{secrets.token_hex(8)}"
    storage.write(name, content, overwrite=False)
    try:
        try:
            storage.write(name, content, overwrite=False)
        except FileExistsError:
            pass
        else:
            raise UserError(
                f"{storage} lets two writers create the same file, so they could corrupt a run. "
                "Use an S3 server that honours If-None-Match, or a shared folder."
            )
        yield name
    finally:
        storage.delete(name)


def storage_problem(storage: Folder, marker: str) -> str | None:
    try:
        storage.read(marker)
    except FileNotFoundError:
        return f"It cannot see the files in {storage}. {_STORAGE_FIX}"
    with marker_file(storage):
        return None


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
