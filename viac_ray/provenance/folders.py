"""The folders that the user's modules are imported from. They come after every library's."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from viac_ray.envs.faults import is_library
from viac_ray.errors import UserError
from viac_ray.provenance.user_code import locate
from viac_ray.runs import forget_users_code
from viac_ray.storage.files import Folder

_ADDED: list[str] = []


def make_importable(folders: Sequence[str]) -> None:
    """These take the place of another sweep's folders, whose modules may have the same names."""
    for folder in [each for each in _ADDED if each not in folders]:
        _ADDED.remove(folder)
        sys.path[:] = [each for each in sys.path if each != folder]
        for name, module in list(sys.modules.items()):
            file = str(vars(module).get("__file__")) if isinstance(module, ModuleType) else ""
            top = Path(folder, name.partition(".")[0])
            if file.startswith((f"{top}.", f"{top}/")):
                del sys.modules[name]
                forget_users_code()
    also_import_from(folders)


def also_import_from(folders: Sequence[str]) -> None:
    new = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    sys.path += new
    _ADDED.extend(folder for folder in new if folder not in _ADDED)
    invalidate_caches()


def folders_now(launched_in: Sequence[str], storage: Folder) -> list[str]:
    """Where a launch's folders may be today, most likely first. It ran in the last of `launched_in`."""
    if not (launched_in and storage.is_local):
        return [*launched_in, str(Path.cwd())]
    project, here = Path(launched_in[-1]), Path(str(storage))
    inside = [Path(each).relative_to(project) for each in launched_in if Path(each).is_relative_to(project)]
    moved = [str(here.parent / each) for each in inside]
    # A copy of the project must use its own modules, although the original's are still there.
    copied = (project / here.name).exists() and (project / here.name).resolve() != here
    return [*moved * copied, *launched_in, *moved, str(Path.cwd())]


@contextmanager
def explaining_shadows(folders: Sequence[str]) -> Iterator[None]:
    """If an error names a module of the user's that a library of the same name hides, it says so."""
    try:
        yield
    except UserError as error:
        for name in dict.fromkeys(re.findall(r"(\w+)(?=:\w|' has no)", str(error))):
            own, used = PathFinder.find_spec(name, list(folders)), locate(name)
            hidden = name in sys.stdlib_module_names or (used and used.origin and is_library(used.origin))
            if own and own.origin and hidden:
                raise UserError(
                    f"{own.origin} has the name of a library, which comes first. Rename it."
                ) from None
        raise
