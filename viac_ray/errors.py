"""Errors that are the user's to fix."""

import re
import textwrap
from collections.abc import Iterable
from difflib import get_close_matches

# These are the exit codes of `viac`, by which a job on a cluster also tells its sender how it ended.
EXIT_FAILED = 1
EXIT_REFUSED = 2
EXIT_STOPPED = 75


class UserError(ValueError):
    """Bad input or a failed preflight. The message names the cause and the fix; `viac` exits with 2."""


class StorageError(Exception):
    """Storage is full, gone or refusing."""


class Interrupted(Exception):
    """Storage or the cluster stopped a sweep early. Its checkpoints are whole, and it can be resumed."""


def nearest(word: object, choices: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the choice of which `word` is a misspelling, or else `otherwise`.

    A name that merely looks alike is not offered, since it often means something else.
    """
    alike = [choice for choice in choices if _is_misspelling(str(word), choice)]
    close = get_close_matches(str(word), alike, n=1, cutoff=0)
    return f"Did you mean `{close[0]}`?" if close else otherwise


def one_line(error: BaseException) -> str:
    """An error's type and first line. It is cut between words, since half a secret would escape masking."""
    lines = str(error).strip().splitlines()
    text = textwrap.shorten(lines[0][:1000], 300, break_on_hyphens=False) if lines else ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _is_misspelling(typed: str, choice: str) -> bool:
    """Whether they differ only in case, separators, a Gymnasium version, and one slip in each word."""
    ours, theirs = (re.findall(r"[^\W_]+", re.sub(r"-v\d+$", "", name.lower())) for name in (typed, choice))
    if re.findall(r"\d+", " ".join(ours)) != re.findall(r"\d+", " ".join(theirs)):
        return False
    word_by_word = len(ours) == len(theirs) and all(map(_within_one_slip, ours, theirs))
    return word_by_word or _within_one_slip("".join(ours), "".join(theirs))


def _within_one_slip(one: str, other: str) -> bool:
    """A slip swaps two neighbouring letters, or adds, drops or changes one that is not the first."""
    agreed = 0
    while one[agreed:] and one[agreed : agreed + 1] == other[agreed : agreed + 1]:
        agreed += 1
    one, other = one[agreed:], other[agreed:]
    swapped = one[1::-1] + one[2:] == other
    return swapped or (agreed > 0 and (one[1:] in (other, other[1:]) or one == other[1:]))
