"""Which of the user's files an environment reads and writes, as Python's audit events tell."""

import os
import stat
import sys
from contextlib import suppress
from functools import lru_cache
from hashlib import file_digest, sha256
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from viac_ray.envs.faults import is_library

Accesses = dict[str, bool]  # By a file's real path, whether it was written.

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
_WRITING = os.O_WRONLY | os.O_RDWR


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
        elif event == "subprocess.Popen":
            for word in arguments[1]:
                self._note(word, False)

    def _note(self, given: Any, written: bool) -> None:
        if not isinstance(given, str | bytes | os.PathLike) or is_library(path := os.fsdecode(given)):
            return
        with suppress(ValueError, OSError):
            path = os.path.realpath(source_from_cache(path) if path.endswith(".pyc") else path)
            foreign = is_library(path) or (
                path.startswith(self._foreign) and not path.startswith(self._users)
            )
            if foreign or path in self._written:
                return
            if written:
                self._written.add(path)
                self.new[path] = True
            elif self._read.get(path) != (signature := _signature(path)):
                self._read[path], self.new[path] = signature, False


def hash_of(path: str | Path) -> str | None:
    """None unless there is a plain file. It is read again only once it has changed."""
    signature = _signature(path)
    return _hash(str(path), signature) if signature else None


def hash_source(data: bytes, *, text: bool = True) -> str:
    """A module's line endings are no edit."""
    return sha256(data.replace(b"\r\n", b"\n") if text else data).hexdigest()[:16]


def _signature(path: str | Path) -> tuple[int, ...] | None:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := Path(path).stat()).st_mode):
            return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return None


@lru_cache(maxsize=100_000)
def _hash(path: str, signature: tuple[int, ...]) -> str:
    if path.endswith(".py"):
        return hash_source(Path(path).read_bytes())
    with Path(path).open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:16]
