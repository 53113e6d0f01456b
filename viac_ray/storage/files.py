"""A folder of files, local or on S3, in which each write is atomic and each read is checked."""

import json
import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from obstore.exceptions import BaseError

from viac_ray.errors import StorageError, UserError
from viac_ray.storage.stores.disk import Disk, flush_to_disk
from viac_ray.storage.stores.s3 import Bucket
from viac_ray.storage.stores.store import Content, T

FORMAT = 2
Item = TypeVar("Item")
_STORES: dict[str, Disk | Bucket] = {}
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")  # obstore cannot hold these in a path.


class Damaged(Exception):
    """A file is missing, or is not what was written."""


@dataclass(frozen=True)
class Folder:
    """A folder, which need not exist yet. `folder / name` is one inside it."""

    root: str  # "/" or "s3://bucket"
    path: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        """The folder at a local path, or at s3://BUCKET/PATH."""
        text = os.fspath(location)
        if "://" not in text:
            text = str(Path(text).expanduser().resolve())
        if _NOT_TEXT.search(text):
            raise UserError(f"The path {text!r} has a control character, or is not UTF-8. Rename it.")
        if text.startswith("s3://"):
            bucket, _, path = text.removeprefix("s3://").partition("/")
            if not bucket or set(bucket) & set(":@"):
                raise UserError(
                    "`--storage` must be s3://BUCKET/PATH. Credentials go in AWS's own variables."
                )
            return cls(f"s3://{bucket}", path.strip("/"))
        if "://" in text:
            raise UserError(
                f"`--storage` must be a folder or s3://BUCKET/PATH, not {text.split('://')[0]}://."
            )
        return cls("/", text.lstrip("/"))

    def __truediv__(self, name: str) -> "Folder":
        return replace(self, path=self._key(name))

    def __str__(self) -> str:
        return f"/{self.path}" if self.is_local else f"{self.root}/{self.path}"

    @property
    def is_local(self) -> bool:
        return self.root == "/"

    def is_copy_of(self, location: str) -> bool:
        """Whether `location`, where this folder's files were written, still holds files of its own."""
        if location == str(self):
            return False
        with suppress(StorageError, OSError):  # A folder that is out of reach is taken to have moved here.
            original = Folder.at(location)
            return bool(original.files() or original.folders()) and not self.is_also(original)
        return False

    def is_also(self, other: "Folder") -> bool:
        """Whether the two name one folder, as they can through a link or two mounts."""
        if not (self.is_local and other.is_local):
            return self == other
        with suppress(StorageError, OSError):  # One of them is missing, or we may not write here.
            here, there = Path(str(self)).stat(), Path(str(other)).stat()
            # Two disks hold two folders. But network and FUSE mounts, whose major number is 0, may be one.
            if here.st_dev == there.st_dev or (os.major(here.st_dev) and os.major(there.st_dev)):
                return os.path.samestat(here, there)
            self.write(probe := f".probe-{secrets.token_hex(8)}", b"", flush=False)
            try:
                return Path(str(other), probe).exists()
            finally:
                self.delete(probe)
        return False

    def expect_answers(self) -> None:
        """Says that another process has reached this storage, so silence is an outage to wait out."""
        self._store().known_to_answer = True

    def hurrying(self, when: Callable[[], bool] = lambda: True) -> AbstractContextManager[None]:
        """While `when()` holds, an outage fails this process's requests in this folder within seconds."""
        return self._store().hurrying(self.path, when)

    def map(self, access: Callable[[Item], T], items: Iterable[Item], at_once: int) -> list[T]:
        """Calls `access`, which uses this folder, on several items at a time."""
        with ThreadPoolExecutor(at_once) as pool:
            try:
                return list(pool.map(access, items))
            except KeyboardInterrupt:
                with self.hurrying():
                    pool.shutdown(cancel_futures=True)
                raise

    def read(self, name: str, span: tuple[int, int] | None = None) -> bytes:
        """The file, or its bytes in `span`. Raises FileNotFoundError if there is no such file."""
        with self._access("read") as store:
            return store.read(self._key(name), span)

    def written_at(self, name: str) -> float:
        """When the file was last written, in seconds by the storage's own clock."""
        with self._access("read") as store:
            return store.written_at(self._key(name))

    def write(self, name: str, data: Content, *, overwrite: bool = True, flush: bool = True) -> None:
        """Without `overwrite`, exactly one of any racing writers wins; the rest get FileExistsError.

        With `flush`, a power cut cannot tear the file, nor take it once this has returned.
        """
        with self._access("write") as store:
            store.write(self._key(name), data, overwrite=overwrite, flush=flush)

    def flush(self, names: Iterable[str]) -> None:
        """Flushes files that were written without `flush`, and their folders up to this one."""
        if self.is_local:
            files = [Path(name) for name in names]
            folders = dict.fromkeys(folder for file in files for folder in file.parents)
            with self._access("write"):
                flush_to_disk(str(self) / each for each in [*files, *folders])

    def delete(self, *names: str) -> None:
        """A file that is not there counts as deleted."""
        with self._access("delete") as store:
            store.delete([self._key(name) for name in names])

    def files(self) -> list[str]:
        with self._access("list") as store:
            return sorted(store.listing(self.path)[0])

    def folders(self) -> list[str]:
        with self._access("list") as store:
            return sorted(store.listing(self.path)[1])

    def write_record(
        self, name: str, record: object, *, overwrite: bool = True, flush: bool = True, slack: int = 0
    ) -> None:
        """Writes plain data, as JSON that carries its format version and checksum.

        A mount that caches a file's size reads no further than that. So a record that is rewritten while
        other hosts read it ends in `slack` spaces, into which it may grow.
        """
        body = json.dumps(record)
        text = f'{{"format": {FORMAT}, "crc32": {zlib.crc32(body.encode())}, "record":\n{body}\n}}\n'
        self.write(name, text.encode() + b" " * slack, overwrite=overwrite, flush=flush)

    def read_record(self, name: str) -> Any:
        try:
            opening, body, _ = self.read(name).split(b"\n", 2)
            header = json.loads(opening + b"0}")
            whole = header["crc32"] == zlib.crc32(body)
        except (ValueError, KeyError, TypeError):
            whole = False
        if not whole:
            raise Damaged(f"{self}/{name} is damaged")
        if header["format"] > FORMAT:
            raise UserError(f"{self}/{name} was written by a newer viac-ray. Upgrade to read it.")
        return json.loads(body)

    def newest_records(self) -> Iterator[tuple[int, Any]]:
        """The whole records among the numbered ones in this folder, newest first."""
        for _ in range(10):
            try:
                for number in reversed(self.numbers()):
                    try:
                        yield number, self.read_record(numbered(number))
                    except Damaged:
                        continue
                return
            except FileNotFoundError:  # A writer replaced it after the listing.
                continue
        raise StorageError(f"The records in {self} keep vanishing")

    def numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in self.files())
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _key(self, name: str) -> str:
        return f"{self.path}/{name}".lstrip("/")

    def _store(self) -> Disk | Bucket:
        return _STORES.get(self.root) or _STORES.setdefault(
            self.root, Disk() if self.is_local else Bucket(self.root)
        )

    @contextmanager
    def _access(self, verb: str) -> Iterator[Disk | Bucket]:
        try:
            yield self._store()
        except FileExistsError:
            raise
        except (BaseError, OSError) as error:
            if verb == "read" and isinstance(error, FileNotFoundError):
                raise FileNotFoundError(str(error).splitlines()[0]) from None
            raise StorageError(f"Cannot {verb} {self}: {self._store().explain(error)}") from None


def numbered(number: int) -> str:
    """The name of a numbered record."""
    return f"{number:08d}.json"
