"""The code and libraries that a result came from."""

import platform
from functools import cache
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_LIBRARIES = ("viac-ray", "ray", "torch", "numpy", "gymnasium", "shimmy", "dm_control", "mujoco")


class VersionMismatch(Exception):
    """A node that joined after the preflight would give other results than the rest."""


@cache
def current_versions() -> dict[str, str]:
    """`code` is a hash of the source that computes results, which tells apart commits of one version."""
    code = sha256()
    for part in ("agents", "envs", "training"):
        for path in sorted((Path(__file__).parents[1] / part).rglob("*.py")):
            code.update(path.read_bytes())
    libraries = {name: _version(name) for name in _LIBRARIES}
    return libraries | {"code": code.hexdigest()[:12], "python": platform.python_version()}


def describe_changes(before: dict[str, str], now: dict[str, str]) -> str:
    changed = [name for name in now if name in before and before[name] != now[name] and name != "from_step"]
    return ", ".join(f"{name} {before[name]} -> {now[name]}" for name in changed)


def version_problem(drivers: dict[str, str]) -> str | None:
    # A CPU node may have the +cpu build of the same torch.
    theirs, ours = (
        {k: str(v).partition("+")[0] for k, v in each.items()} for each in (drivers, current_versions())
    )
    differences = describe_changes(theirs, ours)
    fix = "Give every node the same image or environment"
    return f"Versions differ (driver -> node): {differences}. {fix}." if differences else None


def _version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:  # Run from a source tree.
        return "not installed"
