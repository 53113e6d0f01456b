"""What a filesystem and a bucket have in common: how long a request that fails is tried again."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, wait_random_exponential

OUTAGE_SECONDS = 120
FIRST_CONTACT_SECONDS = 8  # A store that has never answered is more likely misnamed than away.
HURRIED_SECONDS = 5
LONGEST_PAUSE_SECONDS = 2
# A file that is too large for memory is given as a function that yields its pieces, afresh for each try.
Content = bytes | Callable[[], Iterable[bytes]]
T = TypeVar("T")


class Store:
    """Holds files by key. A key is a path from the store's root, with no leading slash."""

    def __init__(self) -> None:
        self.known_to_answer = False
        self._silent_since: float | None = None  # When the oldest request began that no answer has followed.
        self._hurries: list[tuple[str, Callable[[], bool]]] = []

    def may_pass(self, error: BaseException) -> bool:
        """Whether a later try might not meet this error."""
        raise NotImplementedError

    @contextmanager
    def hurrying(self, folder: str, when: Callable[[], bool]) -> Iterator[None]:
        """While `when()` holds, no thread waits out an outage for a key in this folder."""
        self._hurries.append(hurry := (f"{folder}/".lstrip("/"), when))
        try:
            yield
        finally:
            self._hurries.remove(hurry)

    def cannot_wait(self, key: str) -> bool:
        """Whether someone is in a hurry. Requests share one allowance, so that their waits do not add up."""
        since, now = self._silent_since, time.monotonic()
        if since is None:
            self._silent_since = since = now
        return now - since > HURRIED_SECONDS and any(
            f"{key}/".startswith(folder) and when() for folder, when in list(self._hurries)
        )

    def patiently(self, key: str, request: Callable[[], T]) -> T:
        """Repeats the request until it is answered, fails for good, or runs out of time."""
        self._silent_since = self._silent_since or time.monotonic()
        seconds = OUTAGE_SECONDS if self.known_to_answer else FIRST_CONTACT_SECONDS
        retrying = Retrying(
            retry=retry_if_exception(self.may_pass),
            wait=wait_random_exponential(0.1, LONGEST_PAUSE_SECONDS),
            stop=lambda tries: (tries.seconds_since_start or 0) > seconds or self.cannot_wait(key),
            reraise=True,
        )
        try:
            answer = retrying(request)
        except Exception as error:
            if self.may_pass(error):
                self.known_to_answer = False  # The outage has been waited for once.
            else:
                self._silent_since = None
            raise
        self.known_to_answer, self._silent_since = True, None
        return answer
