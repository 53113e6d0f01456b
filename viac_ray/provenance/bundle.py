"""A copy of the user's own modules and the files that they name, to send to a cluster's nodes."""

import ast
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path, PurePath

from viac_ray.envs.faults import is_library
from viac_ray.errors import UserError
from viac_ray.provenance.data_files import literal_strings, parsed
from viac_ray.provenance.user_code import Found, lists_modules, modules_behind, reference_of, references
from viac_ray.runs import FREE_FORM, Run, value_of
from viac_ray.words import MB, readable

LARGEST_BYTES = 100 * MB


@contextmanager
def bundled(runs: Sequence[Run], code: Mapping[str, Found] = {}) -> Iterator[Path]:
    """A folder for Ray's `working_dir`. Not the user's whole folder, which may hold results and secrets."""
    files = {copy: file for path in _wanted(runs, code) for copy, file in _files(path)}
    files |= {
        Path(name): path
        for key, found in code.items()
        for name, path in found.paths.items()
        if not lists_modules(key) and path.is_relative_to(found.base) and path.is_file()
    }
    sizes = {file: file.stat().st_size for file in files.values()}
    if sum(sizes.values()) > LARGEST_BYTES:
        raise UserError(
            f"Your modules and their files take {readable(sum(sizes.values()))}, too much to send; "
            f"the largest is {max(sizes, key=sizes.__getitem__)}.\n"
            "Keep large files on shared storage, and use absolute paths."
        )
    with tempfile.TemporaryDirectory(prefix="viac-bundle-") as folder:
        for copy, file in files.items():
            (folder / copy).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / copy)
        yield Path(folder)


def _wanted(runs: Sequence[Run], code: Mapping[str, Found]) -> Iterator[Path]:
    """Whole packages, lone modules, and whatever lies beside those and is named in their text."""
    configs = {json.dumps(value_of(run.settings, name)) for run in runs for name in FREE_FORM}
    configured = {name for config in configs for name in _names(config.encode())}
    yield from (Path.cwd() / name for name in configured)
    for key in filter(lists_modules, {key for run in runs for key in references(run)}):
        for module, file in (code[key].paths if key in code else modules_behind(reference_of(key))).items():
            spec = find_spec(module.partition(".")[0])
            places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
            for place in (Path(each) for each in places if each and not is_library(each)):
                yield place
                yield from (place.parent / name for name in _names(file.read_bytes()) | configured)


def _names(source: bytes) -> set[str]:
    """The first part of each string that could be a relative path."""
    texts = literal_strings(ast.walk(parsed(source)))
    return {part for text in texts for part in PurePath(text).parts[:1] if not part.startswith(("/", "."))}


def _files(path: Path) -> Iterator[tuple[Path, Path]]:
    """Each file's place in the bundle, and the file. Hidden ones stay behind."""
    if os.path.isfile(path):  # noqa: PTH113 (unlike Path's, it allows any text)
        yield Path(path.name), path
    elif os.path.isdir(path):  # noqa: PTH112
        for folder, inner, names in os.walk(path, followlinks=True):
            inner[:] = [name for name in inner if not name.startswith((".", "__pycache__"))]
            files = (Path(folder, name) for name in names if not name.startswith("."))
            yield from ((file.relative_to(path.parent), file) for file in files if file.is_file())
