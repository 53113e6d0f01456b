"""Files on a mounted filesystem, which may be a network's."""

import errno
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from viac_ray.storage.stores.store import Content, Store

# Network filesystems give these while a server is away, or when another host has just replaced a file.
_PASSING = {errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EHOSTDOWN, errno.ENOTCONN, errno.ECONNRESET}
_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.ENOSYS}


class Disk(Store):
    def may_pass(self, error: BaseException) -> bool:
        return isinstance(error, OSError) and error.errno in _PASSING

    def read(self, key: str, span: tuple[int, int] | None) -> bytes:
        def request() -> bytes:
            with Path("/", key).open("rb") as file:
                file.seek(span[0] if span else 0)
                return file.read(span[1] - span[0] if span else -1)

        try:
            return self.patiently(key, request)
        except (IsADirectoryError, NotADirectoryError):
            raise FileNotFoundError(f"/{key}") from None

    def written_at(self, key: str) -> float:
        def request() -> float:
            with Path("/", key).open("rb") as file:  # NFS asks its server afresh only for an opened file.
                return os.fstat(file.fileno()).st_mtime

        return self.patiently(key, request)

    def listing(self, key: str) -> tuple[list[str], list[str]]:
        """The names of a folder's files, and of its folders."""
        try:
            entries = self.patiently(key, lambda: list(os.scandir(f"/{key}")))
        except (FileNotFoundError, NotADirectoryError):
            return [], []
        return [each.name for each in entries if each.is_file()], [e.name for e in entries if e.is_dir()]

    def write(self, key: str, content: Content, *, overwrite: bool, flush: bool) -> None:
        path, aside = Path("/", key), Path("/", f"{key}.{secrets.token_hex(4)}.tmp")
        # A new folder is itself an entry in its parent, and so on upwards.
        folders = [path.parent] if path.parent.is_dir() else path.parents
        try:
            self.patiently(key, lambda: self.put(aside, content))
            flush_to_disk([aside] if flush else [])
            self.patiently(key, lambda: self.rename(aside, path, overwrite))
        finally:
            with suppress(OSError):
                aside.unlink()
        flush_to_disk(folders if flush else [])

    def put(self, path: Path, content: Content) -> None:
        with suppress(FileExistsError):  # A file is in the folder's place, which opening will report.
            path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(content() if callable(content) else [content])

    def rename(self, aside: Path, path: Path, overwrite: bool) -> None:
        if not overwrite:
            try:
                return os.link(aside, path)
            except FileExistsError:
                if path.samefile(aside):  # NFS made our link, lost the reply, and was asked again.
                    return None
                raise
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
            # This claims the name. Until it is filled, readers pass over it as they do a damaged record.
            path.touch(exist_ok=False)
        aside.replace(path)

    def delete(self, keys: list[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                self.patiently(key, Path("/", key).unlink)

    def explain(self, error: Exception) -> str:
        return getattr(error, "strerror", None) or str(error)


def filesystem_type(path: Path) -> str:
    """The type of the mount that a path is on, such as `ext4`. Of two at one place, the later counts."""
    mounts = reversed(psutil.disk_partitions(all=True))
    above = [each for each in mounts if path.resolve().is_relative_to(each.mountpoint)]
    return max(above, key=lambda each: len(each.mountpoint)).fstype if above else ""


def flush_to_disk(paths: Iterable[Path]) -> None:
    """Waits until the disk holds these files' contents and these folders' entries.

    A failed flush is never tried again, since the kernel may have dropped the data and would then succeed.
    """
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
