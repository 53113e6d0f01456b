"""A folder of files, local or on S3, in which each write is atomic and each read is checked."""

import errno
import json
import os
import re
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError, NotFoundError
from obstore.store import LocalStore, S3Store

from viac_ray.errors import StorageError, UserError
from viac_ray.storage.s3 import open_bucket

FORMAT = 2
_STORES: dict[str, LocalStore | S3Store] = {}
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
            if not (self.is_local and original.is_local and Path(location).samefile(str(self))):
                return bool(original.files() or original.folders())
        return False

    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError if there is no such file."""
        with self._access("read") as store:
            return store.get(self._key(name)).bytes().to_bytes()

    def write(self, name: str, data: bytes, *, overwrite: bool = True, flush: bool = True) -> None:
        """Without `overwrite`, exactly one of any racing writers wins; the rest get FileExistsError.

        With `flush`, a power cut cannot tear the file, nor take it once this has returned.
        """
        with self._access("write") as store:
            if not (flush and self.is_local):  # S3 replies only once it has stored the file.
                store.put(self._key(name), data, mode="overwrite" if overwrite else "create")
                return
            path, aside = Path(str(self), name), f"{name}.{secrets.token_hex(4)}.tmp"
            # A new folder is itself an entry in its parent, and so on upwards.
            folders = [path.parent] if path.parent.exists() else path.parents
            store.put(self._key(aside), data)
            try:
                flush_to_disk([Path(str(self), aside)])
                store.rename(self._key(aside), self._key(name), overwrite=overwrite)
            finally:
                Path(str(self), aside).unlink(missing_ok=True)
            flush_to_disk(folders)

    def flush(self, names: Iterable[str]) -> None:
        """Flushes files that were written without `flush`, and their folders up to this one."""
        if self.is_local:
            files = [Path(name) for name in names]
            folders = dict.fromkeys(folder for file in files for folder in file.parents)
            with self._access("write"):
                flush_to_disk(str(self) / each for each in [*files, *folders])

    def delete(self, name: str) -> None:
        try:
            with self._access("delete") as store:
                store.delete(self._key(name))
        except FileNotFoundError:
            pass

    def files(self) -> list[str]:
        return sorted(item["path"].rpartition("/")[2] for item in self._listing()["objects"])

    def folders(self) -> list[str]:
        return sorted(prefix.rstrip("/").rpartition("/")[2] for prefix in self._listing()["common_prefixes"])

    def write_record(self, name: str, record: object, *, overwrite: bool = True, flush: bool = True) -> None:
        """Writes plain data, as JSON that carries its format version and checksum."""
        body = json.dumps(record)
        text = f'{{"format": {FORMAT}, "crc32": {zlib.crc32(body.encode())}, "record":\n{body}\n}}\n'
        self.write(name, text.encode(), overwrite=overwrite, flush=flush)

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

    def _listing(self) -> Any:
        with self._access("list") as store:
            return store.list_with_delimiter(self.path or None)

    def _key(self, name: str) -> str:
        return f"{self.path}/{name}".lstrip("/")

    def _store(self) -> LocalStore | S3Store:
        if self.root not in _STORES:
            _STORES[self.root] = LocalStore() if self.is_local else open_bucket(self.root, self.path)
        return _STORES[self.root]

    @contextmanager
    def _access(self, verb: str) -> Iterator[LocalStore | S3Store]:
        try:
            yield self._store()
        except (FileNotFoundError, NotFoundError) as error:
            if verb in ("read", "delete"):
                raise FileNotFoundError(str(error).splitlines()[0]) from None
            raise StorageError(f"Cannot {verb} {self}: it is gone") from None
        except AlreadyExistsError:
            raise FileExistsError(str(self)) from None
        except (BaseError, OSError) as error:
            raise StorageError(f"Cannot {verb} {self}: {str(error).splitlines()[0]}") from None


def flush_to_disk(paths: Iterable[Path]) -> None:
    """Waits until the disk holds these files' contents and these folders' entries."""
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except (FileNotFoundError, PermissionError):  # It has been deleted, or is someone else's folder.
            continue
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some network filesystems cannot flush a folder.
                raise
        finally:
            os.close(descriptor)


def numbered(number: int) -> str:
    """The name of a numbered record."""
    return f"{number:08d}.json"
