"""A launch's log and a run's tracebacks, in storage that cannot append."""

from viac_ray.redact import redact
from viac_ray.storage.files import Folder

PART_BYTES = 256 * 1024


class LogWriter:
    """Rewrites the current part until it is full, then starts the next."""

    def __init__(self, owner: Folder, number: int) -> None:
        self._folder, self._number = owner / "logs", number
        self._part, self._text = 0, b""

    def append(self, text: str) -> None:
        if len(self._text) > PART_BYTES:
            self._part, self._text = self._part + 1, b""
        self._text += redact(text).encode(errors="replace")
        self._folder.write(f"{self._number:08d}-{self._part:06d}.log", self._text, flush=False)


class LogReader:
    def __init__(self, owner: Folder) -> None:
        self._folder = owner / "logs"
        self._name, self._offset = "", 0

    def read_new(self) -> str:
        """All that has been logged since the last call."""
        parts = []
        for name in self._folder.files():
            if name >= self._name and name.endswith(".log"):
                data = self._folder.read(name)
                parts.append(data[self._offset if name == self._name else 0 :])
                self._name, self._offset = name, len(data)
        return b"".join(parts).decode(errors="replace")
