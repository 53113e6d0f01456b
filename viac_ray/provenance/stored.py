"""The copy of the user's code that each launch stores: writing it, and running from it."""

import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from viac_ray.envs.faults import is_library
from viac_ray.envs.processes.accesses import hash_of, hash_source
from viac_ray.errors import UserError
from viac_ray.provenance.folders import also_import_from
from viac_ray.provenance.user_code import (
    Fingerprint,
    Found,
    base_of,
    lists_modules,
    locate,
    reference_of,
    references,
)
from viac_ray.runs import Run, digest, is_users_code
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.words import MB

LARGEST_FILE = 100 * MB  # A larger one is checked by its hash, but not copied.
_UNPACKED: dict[str, tempfile.TemporaryDirectory[str]] = {}


def stored_name(key: str, name: str, hash: str | None) -> str:
    return f"{name}-{hash}.py" if lists_modules(key) else f"file-{hash}"


def store_code(sweep: SweepFolder, code: Mapping[str, Found]) -> None:
    copies = {
        stored_name(key, name, hash): (found.paths[name], hash)
        for key, found in code.items()
        for name, hash in found.fingerprint.items()
        if hash and found.paths[name].is_file() and found.paths[name].stat().st_size <= LARGEST_FILE
    }
    for name, (path, hash) in copies.items():
        data = path.read_bytes()
        if hash_of(path) != hash:
            raise UserError(f"{path} changed while the sweep was being planned. Launch it again.")
        (sweep.folder / "code").write(name, data)


@dataclass(frozen=True)
class _Entry:
    """A module or a file, as a launch recorded it."""

    key: str
    name: str
    hash: str

    @property
    def is_source(self) -> bool:
        return lists_modules(self.key) or self.name.endswith(".py")

    def path(self, working: Path) -> Path | None:
        """Where it is now, if anywhere."""
        if lists_modules(self.key):
            spec = locate(self.name)
            return Path(spec.origin).resolve() if spec and spec.origin else None
        path = (base_of(reference_of(self.key), working) / self.name).resolve()
        return path if path.is_file() else None


class StoredCode:
    """The code that a launch recorded for some of its runs."""

    def __init__(self, sweep: SweepFolder, recorded: Mapping[str, Fingerprint], runs: Iterable[Run]) -> None:
        keys = {key for run in runs for key in references(run)} & recorded.keys()
        self._folder = sweep.folder / "code"
        self._entries = [
            _Entry(key, name, hash)
            for key in sorted(keys)
            for name, hash in recorded[key].items()
            if hash and not name.endswith("/")
        ]

    def stand_in(self) -> str | None:
        """Makes the copy importable if the user's own is gone. Returns the folder to work in, if so."""
        found = {each.key for each in self._entries if each.path(Path.cwd())}
        named = {each.key for each in self._entries if each.name == reference_of(each.key).partition(":")[0]}
        lost_module = any(locate(reference_of(key).partition(":")[0]) is None for key in named)
        if lost_module or any(
            not is_users_code(each.key) and each.key not in found for each in self._entries
        ):
            also_import_from([folder := self._unpack()])
            return folder
        return None

    def in_place_of_edits(self) -> tuple[dict[str, bytes], str | None]:
        """The launch's sources, by the paths that they stand in for, and the folder to work in, if another.

        The user's own folder serves while its data files are unchanged, so that what an environment writes
        beside itself stays there.
        """
        folder = None
        if self._beyond_pinning(Path.cwd()):
            sys.path.insert(0, folder := self._unpack())
        working = Path(folder or Path.cwd())
        if changed := self._beyond_pinning(working):
            raise UserError(f"{changed[0].name} has changed since the sweep was launched")
        paths = {each.path(working): each for each in self._entries if each.is_source}
        sources = {str(path): self._source(path, each) for path, each in paths.items() if path}
        return {path: source for path, source in sources.items() if not is_library(path)}, folder

    def edited(self, folder: str | None) -> list[str]:
        """The names of the files that differ from the launch's."""
        paths = ((each.path(Path(folder or Path.cwd())), each) for each in self._entries)
        return sorted({path.name for path, each in paths if path and hash_of(path) != each.hash})

    def _beyond_pinning(self, working: Path) -> list[_Entry]:
        """What is missing here, or has changed and is not a module of the user's."""
        return [
            each
            for each in self._entries
            if not (path := each.path(working))
            or (hash_of(path) != each.hash and (is_library(str(path)) or not each.is_source))
        ]

    def _source(self, path: Path, entry: _Entry) -> bytes:
        source = path.read_bytes()
        return source if hash_source(source) == entry.hash else self._read(entry)

    def _read(self, entry: _Entry) -> bytes:
        with suppress(FileNotFoundError):
            data = self._folder.read(stored_name(entry.key, entry.name, entry.hash))
            if hash_source(data, text=entry.is_source) == entry.hash:
                return data
        raise UserError(
            f"Your files have changed or moved, and the copy of {entry.name} in {self._folder} is damaged, "
            "or was too large to keep. Put them back, and launch again."
        )

    def _unpack(self) -> str:
        """Returns the folder that the copy's modules are imported from."""
        files = {each.name: each for each in self._entries if not lists_modules(each.key)}
        modules = {each.name: each for each in self._entries if lists_modules(each.key)}
        for name, entry in modules.items():
            stem = name.replace(".", "/")
            package = f"{stem}/__init__.py" in files or any(each.startswith(f"{name}.") for each in modules)
            if not _is_installed(name):
                files[f"{stem}/__init__.py" if package else f"{stem}.py"] = entry
        content = digest({name: each.hash for name, each in files.items()})
        unpacked = _UNPACKED.get(content) or tempfile.TemporaryDirectory(prefix="viac-code-")
        # Files may lie above the modules' folder, so that is put as deep as they need.
        depth = max((Path(name).parts.count("..") for name in files), default=0)
        root = Path(unpacked.name).resolve()
        (base := root.joinpath(*["_"] * depth)).mkdir(parents=True, exist_ok=True)
        for name, entry in files.items():
            # A file with an absolute name is read where it lies.
            if content not in _UNPACKED and (path := (base / name).resolve()).is_relative_to(root):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self._read(entry))
        _UNPACKED[content] = unpacked
        return str(base)


def _is_installed(module: str) -> bool:
    spec = locate(module.partition(".")[0])
    return bool(spec and spec.origin and is_library(spec.origin))
