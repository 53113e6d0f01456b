"""Errors that are the user's to fix."""

from collections.abc import Iterable
from difflib import get_close_matches

EXIT_STOPPED = 75  # The exit code of a sweep that stopped early, and can be resumed.


class UserError(ValueError):
    """Bad input or a failed preflight. The message names the cause and the fix; `viac` exits with 2."""


class StorageError(Exception):
    """Storage is full, gone or refusing."""


def nearest(word: object, choices: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the choice closest to a misspelt word."""
    close = get_close_matches(str(word).lower(), list(choices), n=1)
    return f"Did you mean `{close[0]}`?" if close else otherwise


def one_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
