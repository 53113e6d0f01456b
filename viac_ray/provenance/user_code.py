"""Which of the user's modules and files a run depends on, so that stale curves never pass for new."""

import ast
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from viac_ray.envs.faults import is_library
from viac_ray.envs.processes.accesses import hash_of
from viac_ray.envs.task import Task
from viac_ray.errors import UserError
from viac_ray.provenance.data_files import OUTPUTS, READ_BY_PYTHON, named_files, parsed, strings_in
from viac_ray.runs import FREE_FORM, Run, digest, is_users_code, value_of

# The hash of each module or file, by its name. None marks a file that the environment writes.
Fingerprint = dict[str, str | None]
_FILES = " files"


def references(run: Run) -> list[str]:
    """The keys under which a launch records the user's code behind a run.

    `revision/reference` has its modules, by name. The same with ` files` has all else, by path.
    """
    return [key for keys in keys_by_part(run).values() for key in keys]


def keys_by_part(run: Run) -> dict[str, list[str]]:
    """The `references` behind the run's `env` (with its wrappers), its `operator` and its `algorithm`."""
    found = {"env": env_keys(run)}
    for part in ("operator", "algorithm"):
        key = _key(run, value_of(run.settings, part))
        found[part] = [key, key + _FILES] if is_users_code(key) else []
    return found


def env_keys(run: Run) -> list[str]:
    """The last key has the files of both the environment and its wrappers, as one process reads them all."""
    modules = [_key(run, name) for name in _env_code(run)]
    config, wrappers = (value_of(run.settings, name) for name in FREE_FORM)
    given = [config, wrappers] if wrappers else config
    files = _key(run, run.settings["env"]) + _FILES + (f" {digest(given)}" if given else "")
    return [*modules, files] if modules or given else []


def _env_code(run: Run) -> list[str]:
    """Gymnasium's own wrappers are left out, since its version stands for them."""
    wrappers = [name for each in value_of(run.settings, "wrappers") for name in each]
    own = [name for name in wrappers if not name.startswith(("gymnasium.", "gymnasium:"))]
    return list(dict.fromkeys(filter(is_users_code, [run.settings["env"], *own])))


def _key(run: Run, reference: str) -> str:
    return f"{value_of(run.settings, 'revision')}/{reference}"


def reference_of(key: str) -> str:
    return key.partition("/")[2].partition(" ")[0]


def lists_modules(key: str) -> bool:
    return _FILES not in key


@dataclass(frozen=True)
class Found:
    """The modules or files under one key, as they are now."""

    paths: Mapping[str, Path]  # By name.
    base: Path  # A file's name is its path from here.
    written: frozenset[str] = frozenset()
    read_at_start: frozenset[str] = frozenset()  # The environment was seen to read these while it was built.

    @cached_property
    def fingerprint(self) -> Fingerprint:
        hashes = {name: each for name, path in sorted(self.paths.items()) if (each := hash_of(path))}
        return hashes | dict.fromkeys(self.written)


def find_code(run: Run, task: Task, folders: Sequence[str]) -> dict[str, Found]:
    """By key. `folders` are those that the user works in, whose files move with the project."""
    _refuse_untraceable(run, task)
    found, working = {}, Path(task.recipe.folder or Path.cwd())
    for key in references(run):
        reference, is_env = reference_of(key), key in env_keys(run)
        base = base_of(reference, working)
        modules = modules_behind(
            reference, task.code.entry_module if reference == run.settings["env"] else None
        )
        if lists_modules(key):
            found[key] = Found(modules, base)
            continue
        for name in _env_code(run) if is_env else []:
            modules |= modules_behind(name)
        own = [path for path in modules.values() if not is_library(str(path))]
        # Python tells what an environment reads, but not what a simulator's native code does.
        named = named_files(own, [], [base, working], READ_BY_PYTHON if is_env else OUTPUTS)
        texts = strings_in([value_of(run.settings, name) for name in FREE_FORM if is_env])
        named |= named_files([], texts, [working, base], READ_BY_PYTHON)
        seen = {Path(path): each for path, each in task.code.hashes.items()} if is_env else {}
        names = {path: name_of(path, base, folders) for path in (*named, *own, *seen)}
        found[key] = Found(
            {name: path for path, name in names.items() if seen.get(path, "") is not None},
            base,
            frozenset(names[path] for path, each in seen.items() if each is None),
            frozenset(names[path] for path, each in seen.items() if each and path not in own),
        )
    return found


def _refuse_untraceable(run: Run, task: Task) -> None:
    """What only this process knows could be neither stored nor checked for edits."""
    env, home = run.settings["env"], task.code.entry_module or "gymnasium"
    for name in (env, *map(reference_of, references(run))):
        if name.startswith("__main__:") or (name == env and home == "__main__"):
            raise UserError(
                f"{name} is defined in this script or notebook, so a sweep cannot store it. "
                "Put it in a file, and name it as my_module:Name."
            )
    if not is_users_code(env) and home.partition(".")[0] != "gymnasium":
        raise UserError(f"`env`: write {env} after the module that registers it, as in {home}:{env}.")


def base_of(reference: str, otherwise: Path) -> Path:
    """The folder from which the user's module is imported."""
    spec = locate(reference.partition(":")[0].partition(".")[0]) if is_users_code(reference) else None
    place = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]))
    return Path(place).resolve().parent if place and not is_library(place) else otherwise.resolve()


def name_of(path: Path, base: Path, folders: Sequence[str]) -> str:
    """A path from `base` for what moves with it, and else an absolute one. A folder's ends in a slash."""
    projects = [base, *filter(base.is_relative_to, (Path(each).resolve() for each in folders))]
    name = os.path.relpath(path, base) if any(map(path.is_relative_to, projects)) else str(path)
    return name + "/" * path.is_dir()


def modules_behind(reference: str, entry_module: str | None = None) -> dict[str, Path]:
    """By name: the named module, an environment's entry point, and the user's modules that they import."""
    module = reference.rpartition(":")[0]
    found: dict[str, Path] = {}
    queue, seen = [module, entry_module or module] if module else [], set()
    while queue:
        if (current := queue.pop()) in seen:
            continue
        seen.add(current)
        spec = locate(current)
        if not (spec and spec.origin and spec.origin.endswith(".py")):
            continue
        # An installed package counts only if it is the one that the run names.
        package = current.partition(".")[0]
        if package == "viac_ray" or (is_library(spec.origin) and package != module.partition(".")[0]):
            continue
        found[current] = Path(spec.origin).resolve()
        queue += [current.rpartition(".")[0], *_imports(found[current].read_bytes(), spec.parent or "")]
    return found


def changed_modules(before: Fingerprint, now: Fingerprint) -> list[str]:
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


def locate(module: str) -> ModuleSpec | None:
    """Finds a module without running it or its parents."""
    top, *rest = module.split(".")
    spec = None
    if top and top != "__main__" and top not in sys.stdlib_module_names:
        with suppress(ValueError):  # A module that was made by hand has no spec.
            spec = find_spec(top)
    for part in rest:
        if spec is None or spec.submodule_search_locations is None:
            return None
        parent, spec = spec.name, PathFinder.find_spec(part, list(spec.submodule_search_locations))
        if spec:
            spec.name = f"{parent}.{part}"
    return spec


def _imports(source: bytes, package: str) -> Iterator[str]:
    for node in ast.walk(parsed(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
