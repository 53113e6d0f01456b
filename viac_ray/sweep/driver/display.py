"""Where a sweep's messages and progress go: to standard output, or to the cell of a notebook."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from viac_ray.redact import redact

if TYPE_CHECKING:
    from rich.console import Console

    from viac_ray.sweep.driver.log import Log
    from viac_ray.sweep.driver.progress import Progress
    from viac_ray.sweep.driver.stopping import Stop

PLAIN_LINE_SECONDS = 30.0
_NOTEBOOK_ROWS = 40
Show = Callable[["Progress"], None]


class Display:
    """Shows a sweep's plan, progress and messages. With `quiet`, it shows nothing."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._live: Console | None = None  # While a table is shown, messages must go above it.

    def say(self, text: str) -> None:
        if self._quiet:
            return
        try:
            if self._live:
                self._live.print(redact(text))
            else:
                print(redact(text), file=self._stream(), flush=True)
        except (OSError, SystemExit):  # The terminal or pipe has closed, which is no reason to stop training.
            self._quiet = True

    @contextmanager
    def launching(self, stop: "Stop", log: "Log") -> Iterator[None]:
        """Lasts for as long as a launch. The command line takes the process's signals and output here."""
        yield

    @contextmanager
    def progress(self) -> Iterator[Show]:
        """Yields a function to call twice a second."""
        from rich.console import Console

        console = Console(file=self._stream(), highlight=False, markup=False, emoji=False, soft_wrap=True)
        if self._quiet or not (console.is_jupyter or console.is_terminal):
            yield self._lines()
        elif console.is_jupyter:
            yield _cell()
        else:
            with self._table(console) as show:
                yield show

    def _stream(self) -> TextIO:
        return sys.stdout

    def _lines(self) -> Show:
        due = time.monotonic() + PLAIN_LINE_SECONDS / 2

        def show(progress: "Progress") -> None:
            nonlocal due
            if time.monotonic() >= due:
                self.say(f"{time.strftime('%X')} {progress.line()}")
                due = time.monotonic() + PLAIN_LINE_SECONDS

        return show

    @contextmanager
    def _table(self, console: "Console") -> Iterator[Show]:
        from rich.live import Live

        live = Live(
            console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False, transient=True
        )

        def show(progress: "Progress") -> None:
            with suppress(OSError):
                console.size = os.get_terminal_size(console.file.fileno())
            with suppress(OSError):
                live.update(progress.table(console.height), refresh=True)

        live.start()
        self._live = console
        try:
            yield show
        finally:
            self._live = None
            with suppress(OSError):
                live.stop()


def _cell() -> Show:
    from IPython.display import display
    from rich.padding import Padding

    handle = display("Starting Ray.", display_id=True)
    # Padding can draw itself in a notebook, which the table's Group cannot.
    return lambda progress: handle.update(Padding(progress.table(_NOTEBOOK_ROWS), 0))
