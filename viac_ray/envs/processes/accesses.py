"""Which of the user's files an environment reads and writes, as Python's audit events tell."""

import math
import os
import stat
import sys
import time
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from hashlib import file_digest, sha256
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from viac_ray.envs.faults import is_library


class Access(Enum):
    READ = auto()
    WRITTEN = auto()
    FRESH = (
        auto()
    )  # It was read, but is newer than a program that the environment started, so may be its output.


Accesses = dict[str, Access]  # The keys are real paths.

_SYSTEM = (
    "/proc/",
    "/sys/",
    "/dev/",
    "/etc/",
    "/run/",
    "/usr/bin/",
    "/usr/lib",
    "/usr/share/",
    "/var/cache/",
)
# A file that is only opened for both reading and writing, as np.memmap does by default, counts as read.
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CLOCK_TICK_NS = 5_000_000  # A file's time may lag the clock by this much.


class AccessLog:
    """Notes a file when it is first used, and again if it is read after it has changed."""

    def __init__(self) -> None:
        self.new: Accesses = {}
        self._read: dict[str, tuple[int, ...] | None] = {}
        self._written: set[str] = set()
        # Libraries keep caches and settings in the home folder's hidden folders.
        self._foreign = (*_SYSTEM, f"{Path.home()}/.", f"{sys.base_prefix}/lib")
        self._users = tuple(
            f"{os.path.realpath(each)}/" for each in sys.path if each.startswith(self._foreign)
        )
        self._own_folders: tuple[str, ...] = ()
        self._first_program = math.inf
        sys.addaudithook(self._hear)

    def take(self) -> Accesses:
        new, self.new = self.new, {}
        return new

    def _hear(self, event: str, arguments: tuple) -> None:
        if event == "open":
            self._note(arguments[0], bool(arguments[2] & _WRITING))
        elif event == "os.rename":
            self._note(arguments[1], True)
        elif event == "import":  # It names a file only for a compiled module.
            self._note(arguments[1], False)
        elif event == "ctypes.dlopen":
            self._note(arguments[0], False)
        elif event in ("subprocess.Popen", "os.system"):
            for word in arguments[1] if event == "subprocess.Popen" else os.fsdecode(arguments[0]).split():
                self._note(word, False)
            self._first_program = min(self._first_program, time.time_ns() - _CLOCK_TICK_NS)
        elif event == "sqlite3.connect":
            path, _, options = str(arguments[0]).removeprefix("file:").partition("?")
            self._note(path, "mode=ro" not in options and "immutable" not in options)
        elif event == "os.mkdir" and not os.path.lexists(arguments[0]):
            self._own_folders += (f"{os.path.realpath(os.fsdecode(arguments[0]))}/",)
        elif event in ("os.listdir", "os.scandir") and "importlib" not in sys._getframe(1).f_code.co_filename:
            self._note(arguments[0], False, listed=True)

    def _note(self, given: Any, written: bool, listed: bool = False) -> None:
        if not isinstance(given, str | bytes | os.PathLike) or is_library(path := os.fsdecode(given)):
            return
        with suppress(ValueError, OSError):
            path = os.path.realpath(source_from_cache(path) if path.endswith(".pyc") else path)
            foreign = is_library(path) or (
                path.startswith(self._foreign) and not path.startswith(self._users)
            )
            if foreign or path in self._written or f"{path}/".startswith(self._own_folders):
                return
            if written:
                self._written.add(path)
                self.new[path] = Access.WRITTEN
            elif self._counts(path, listed) and self._read.get(path) != (signature := _signature(path)):
                self._read[path] = signature
                fresh = signature and signature[-1] >= self._first_program
                self.new[path] = Access.FRESH if fresh else Access.READ

    def _counts(self, path: str, listed: bool) -> bool:
        """The folders that the user works in gain other files all the time, so their lists do not."""
        return path not in map(os.path.realpath, [".", *sys.path]) if listed else Path(path).is_file()


def hash_of(path: str | Path) -> str | None:
    """Of a file's content, or of the names in a folder, or else None. It is cached until that changes."""
    signature = _signature(path)
    return _hash(str(path), signature) if signature else None


def hash_source(data: bytes, *, text: bool = True) -> str:
    """A module's line endings are no edit."""
    return sha256(data.replace(b"\r\n", b"\n") if text else data).hexdigest()[:16]


def _signature(path: str | Path) -> tuple[int, ...] | None:
    with suppress(OSError, ValueError):
        if stat.S_IFMT((found := Path(path).stat()).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            return found.st_ino, found.st_size, found.st_ctime_ns, found.st_mtime_ns
    return None


@lru_cache(maxsize=100_000)
def _hash(path: str, signature: tuple[int, ...]) -> str:
    if Path(path).is_dir():
        names = sorted(
            each.name for each in Path(path).iterdir() if not each.name.startswith((".", "__pycache__"))
        )
        return hash_source(os.fsencode("/".join(names)))
    if path.endswith(".py"):
        return hash_source(Path(path).read_bytes())
    with Path(path).open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:16]
