"""A folder of files, local or on S3, in which each write is atomic and each read is checked."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError, NotFoundError
from obstore.store import LocalStore, S3Store

from viac_ray.errors import StorageError, UserError
from viac_ray.storage.s3 import open_bucket

FORMAT = 2
_STORES: dict[str, LocalStore | S3Store] = {}


class Damaged(Exception):
    """A file is missing, or is not what was written."""


@dataclass(frozen=True)
class Folder:
    root: str  # "/" or "s3://bucket"
    path: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        text = os.fspath(location)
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
        return cls("/", str(Path(text).expanduser().resolve()).lstrip("/"))

    def __truediv__(self, name: str) -> "Folder":
        return replace(self, path=self._key(name))

    def __str__(self) -> str:
        return f"/{self.path}" if self.is_local else f"{self.root}/{self.path}"

    @property
    def is_local(self) -> bool:
        return self.root == "/"

    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError if there is no such file."""
        with self._access("read") as store:
            return store.get(self._key(name)).bytes().to_bytes()

    def write(self, name: str, data: bytes, *, overwrite: bool = True) -> None:
        """Without `overwrite`, exactly one of any racing writers wins; the rest get FileExistsError."""
        with self._access("write") as store:
            store.put(self._key(name), data, mode="overwrite" if overwrite else "create")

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

    def write_record(self, name: str, record: object, *, overwrite: bool = True) -> None:
        """Plain data, as JSON that carries its format version and checksum."""
        body = json.dumps(record)
        text = f'{{"format": {FORMAT}, "crc32": {zlib.crc32(body.encode())}, "record":\n{body}\n}}\n'
        self.write(name, text.encode(), overwrite=overwrite)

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


def numbered(number: int) -> str:
    return f"{number:08d}.json"
