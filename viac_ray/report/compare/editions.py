"""Sorts runs by the version of the user's code that made them.

A run's `revision` does not settle this, since it is raised for an edit to the environment, the operator or
the algorithm, and two sweeps may use one revision for different code.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from viac_ray.provenance.user_code import keys_by_part, lists_modules
from viac_ray.runs import Run, digest, value_of
from viac_ray.storage.sweep_folder import Launch


@dataclass(frozen=True)
class Code:
    """The user's code behind one part of a run: its environment, its operator or its algorithm."""

    hashes: tuple[tuple[str, str], ...] = ()  # Each pair names a module or a data file, and gives its hash.
    revision: int | None = None  # This is None if the part is not the user's own.

    def edits(self, other: "Code") -> list[str]:
        """The names whose hashes differ. An older record lacks some names, and those do not count."""
        theirs = dict(other.hashes)
        return [name for name, ours in self.hashes if theirs.get(name, ours) != ours]

    def agrees_with(self, other: "Code") -> bool:
        if dict(self.hashes).keys() & dict(other.hashes).keys():
            return not self.edits(other)
        return self.revision == other.revision


def read_code(launch: Launch, run: Run, files: Mapping[str, str | None]) -> dict[str, Code]:
    """The code behind each part of a run. `files` are those that its environment read as it trained."""
    found = {}
    for part, keys in keys_by_part(run).items():
        hashes = dict(files) if part == "env" else {}
        # The launch's hashes prevail, since `--same-code` may have vouched for an edit to one of the files.
        for key in keys:
            hashes |= launch.code.get(key, {})
        # A file that the environment wrote has no hash.
        known = tuple(sorted((name, value) for name, value in hashes.items() if value))
        own = known or any(map(lists_modules, keys))
        found[part] = Code(known, value_of(run.settings, "revision")) if own else Code()
    return found


def name_editions(codes: Iterable[Code]) -> dict[Code, Mapping[str, str]]:
    """For each code, the words that set it apart: none if all agree, else its revision or a hash."""
    editions: list[list[Code]] = []
    for code in sorted(set(codes), key=lambda code: (code.revision or 0, code.hashes)):
        if agreeing := next((each for each in editions if all(map(code.agrees_with, each))), None):
            agreeing.append(code)
        else:
            editions.append([code])
    revisions = [sorted({code.revision or 1 for code in each}) for each in editions]
    by_revision = sum(map(len, revisions)) == len(set().union(*revisions))
    names: dict[Code, Mapping[str, str]] = {}
    for each, own in zip(editions, revisions, strict=True):
        words = {"revision": ",".join(map(str, own))}
        if not by_revision:
            words = {"code": digest([each[0].hashes, own])[:6]}
        names |= dict.fromkeys(each, words if len(editions) > 1 else {})
    return names
