"""Fingerprints of the user's own environments and operators, so that stale curves never pass for new."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

import gymnasium as gym

from viac_ray.runs import Run, value_of

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def references(run: Run) -> list[str]:
    """A key, `revision/reference`, for each piece of the user's code that a run names."""
    named = (run.settings["env"], run.settings["operator"])
    return [f"{value_of(run.settings, 'revision')}/{reference}" for reference in named if ":" in reference]


def sources(key: str) -> dict[str, bytes]:
    """By module name: the named module, an environment's entry point, and the user's modules they import."""
    module, _, name = key.partition("/")[2].partition(":")
    roots = [module]
    if name in gym.registry and (entry := gym.spec(name).entry_point):
        home = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", module)
        roots.append(home)
    found: dict[str, bytes] = {}
    queue, seen = list(roots), set()
    while queue:
        if (current := queue.pop()) in seen:
            continue
        seen.add(current)
        spec = _locate(current)
        if not (spec and spec.origin and spec.origin.endswith(".py")):
            continue
        # An installed package counts only if it is the one that the run names.
        package = current.partition(".")[0]
        if package == "viac_ray" or (is_installed(spec.origin) and package != module.partition(".")[0]):
            continue
        found[current] = Path(spec.origin).read_bytes().replace(b"\r\n", b"\n")
        queue += [current.rpartition(".")[0], *_imports(found[current], spec.parent or "")]
    return found


def is_installed(path: str) -> bool:
    return path.startswith(_LIBRARIES)


def fingerprint(modules: dict[str, bytes]) -> dict[str, str]:
    return {name: sha256(source).hexdigest()[:16] for name, source in sorted(modules.items())}


def fingerprints(runs: Iterable[Run]) -> dict[str, dict[str, str]]:
    return {key: fingerprint(sources(key)) for key in {key for run in runs for key in references(run)}}


def changed_modules(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


def _locate(module: str) -> ModuleSpec | None:
    """Finds a module without running it or its parents."""
    top, *rest = module.split(".")
    if not top or top == "__main__" or top in sys.stdlib_module_names:
        return None
    spec = find_spec(top)
    for part in rest:
        if spec is None or spec.submodule_search_locations is None:
            return None
        parent, spec = spec.name, PathFinder.find_spec(part, list(spec.submodule_search_locations))
        if spec:
            spec.name = f"{parent}.{part}"
    return spec


def _imports(source: bytes, package: str) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
