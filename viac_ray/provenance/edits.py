"""Comparing the user's code with what made a sweep's results, and deciding which runs a `revision` renews."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from viac_ray.envs.processes.accesses import hash_of
from viac_ray.errors import UserError
from viac_ray.provenance.stored import stored_name
from viac_ray.provenance.user_code import (
    Fingerprint,
    Found,
    changed_modules,
    env_keys,
    lists_modules,
    reference_of,
    references,
)
from viac_ray.runs import Run, Settings, digest, value_of
from viac_ray.storage.run_folder import SETTLED, Commit
from viac_ray.storage.sweep_folder import SweepFolder

Code = Mapping[str, Found]  # By key, less its revision.


class CodeHistory:
    """The user's code as a sweep's earlier launches and its runs recorded it, beside `now`."""

    def __init__(self, sweep: SweepFolder, recorded: Mapping[str, Fingerprint], now: Code) -> None:
        self._sweep, self._recorded, self._now = sweep, recorded, now
        # By run id. Whatever the caller has read need not be read again.
        self.commits: dict[str, Commit] = {}

    def with_revisions_settled(self, runs: Sequence[Run]) -> list[Run]:
        """A raised `revision` applies only to runs whose code was edited, and others keep their last one.

        If no edit can be found, it may lie where we cannot see, so all runs of the user's code are renewed.
        """
        raised = {digest(run.settings): run for run in runs if _revision(run.settings) > 1}
        stored: dict[str, set[int]] = defaultdict(set)
        for run in self._earlier if raised else []:
            stored[digest(_at(run.settings, 1))].add(_revision(run.settings))
        explained = {_revision(run.settings) for run in raised.values() if self._explains(run)}
        settled = {}
        for name, run in raised.items():
            wanted, known = _revision(run.settings), stored[digest(_at(run.settings, 1))]
            last = max((each for each in known if each <= wanted), default=None)
            before = replace(run, settings=_at(run.settings, last or 1))
            own = any(self._found(key).paths for key in references(run))
            unedited = last and wanted in explained and not any(map(self._may_differ, references(before)))
            settled[name] = before.settings if last == wanted or not own or unedited else run.settings
        renewed = (replace(run, settings=settled.get(digest(run.settings), run.settings)) for run in runs)
        return list({run.id: run for run in renewed}.values()) if raised else list(runs)

    def check(self, runs: Sequence[Run], *, same_code: bool) -> Iterator[str]:
        """Refuses an edit to code that has made results. With `same_code`, yields a note instead."""
        edits: dict[str, set[str]] = defaultdict(set)
        for key, users in _users(runs).items():
            users = [*users, *self._earlier_users.get(key, [])]
            if (changed := self._changed(key, users)) and any(map(_has_results, self._commits(users))):
                edits[reference_of(key)].update(changed)
        for reference, changed_names in edits.items():
            modules = {
                name.replace(".", "/") + end for name in changed_names for end in (".py", "/__init__.py")
            }
            names = ", ".join(sorted(changed_names - modules))
            if not same_code:
                unused = max(map(_revision_of, [*self._recorded, *_users(runs)])) + 1
                raise UserError(
                    f"Your code has changed since {reference} made this sweep's results: {names}.\n"
                    f"Set `revision: {unused}` for new runs, "
                    "or pass --same-code if the edit changes no result."
                )
            yield f"Your edit to {names} is taken to change no result."

    def code_of(self, runs: Sequence[Run]) -> dict[str, Found]:
        """By key, the code as it is now, with the files that the runs have gone on to read and write."""
        code = {}
        for key, users in _users(runs).items():
            found, used = self._found(key), self._used(key, users)
            written = _written(found, used | set(self._recorded.get(key, {}).items()))
            paths = {name: found.base / name for name, _ in used} | dict(found.paths)
            read = {name: path for name, path in paths.items() if name not in written}
            code[key] = replace(found, paths=read, written=written)
        return code

    def _changed(self, key: str, users: Sequence[Run]) -> list[str]:
        found, before = self._found(key), self._recorded.get(key)
        now = found.fingerprint
        if lists_modules(key):
            # The launch that recorded the key may be damaged, but each launch also stores its sources.
            stored = {name: now[name] for name in now if stored_name(key, name, now[name]) in self._stored}
            return changed_modules(stored if before is None else before, now)
        # What a launch recorded stands over what a run did, since the user may have declared it the same.
        used = self._used(key, users)
        recorded = before or {}
        pairs = set(recorded.items()) | {(name, each) for name, each in used if name not in recorded}
        written = _written(found, pairs | used)
        changed = set()
        for name, was in pairs:
            here = hash_of(found.base / name)
            if name not in written and here != was and (here or was not in now.values()):
                changed.add(name)
        known = written | {each for pair in pairs for each in pair}
        added = {name for name in found.read_at_start if not {name, now.get(name)} & known}
        return sorted(changed if before is None else changed | added)

    def _may_differ(self, key: str) -> bool:
        """Storage format 1 has no record of data files, so any of them may have changed."""
        if key not in self._recorded and not lists_modules(key):
            found = self._found(key)
            return bool(found.read_at_start) or any(not name.endswith(".py") for name in found.paths)
        return bool(self._changed(key, self._earlier_users.get(key, [])))

    def _explains(self, run: Run) -> bool:
        """Whether this run's revision is accounted for: by an edit to its code, or by an earlier launch."""
        wanted = _revision(run.settings)
        if any(_revision_of(key) == wanted for key in self._recorded):
            return True
        for key in references(run):
            same = [
                each for each in self._recorded if _piece(each) == _piece(key) and _revision_of(each) < wanted
            ]
            if same and self._may_differ(max(same, key=_revision_of)):
                return True
        return False

    def _found(self, key: str) -> Found:
        return self._now[_piece(key)]

    def _used(self, key: str, users: Sequence[Run]) -> set[tuple[str, str | None]]:
        if lists_modules(key) or not users or key not in env_keys(users[0]):
            return set()
        return {pair for commit in self._commits(users) for pair in commit.files.items()}

    def _commits(self, runs: Sequence[Run]) -> list[Commit]:
        unread = [run for run in runs if run.id not in self.commits]
        self.commits |= {each.run.id: each.commit for each in self._sweep.standings(unread)} if unread else {}
        return [self.commits[run.id] for run in runs]

    @cached_property
    def _earlier(self) -> list[Run]:
        return self._sweep.all_runs()

    @cached_property
    def _earlier_users(self) -> dict[str, list[Run]]:
        return _users(self._earlier)

    @cached_property
    def _stored(self) -> set[str]:
        return set((self._sweep.folder / "code").files())


def by_piece(code: Mapping[str, Found]) -> Code:
    return {_piece(key): found for key, found in code.items()}


def _users(runs: Iterable[Run]) -> dict[str, list[Run]]:
    users = defaultdict(list)
    for run in runs:
        for key in references(run):
            users[key].append(run)
    return users


def _written(found: Found, hashes: Iterable[tuple[str, str | None]]) -> frozenset[str]:
    """The files that the environment has ever been seen to write, and the folders that hold them."""
    files = found.written | {name for name, each in hashes if each is None}
    return files | {f"{Path(name).parent}/" for name in files}


def _has_results(commit: Commit) -> bool:
    return bool(commit.checkpoints or commit.row_files or commit.state in SETTLED)


def _piece(key: str) -> str:
    return key.partition("/")[2]


def _revision_of(key: str) -> int:
    return int(key.partition("/")[0])


def _revision(settings: Settings) -> int:
    return value_of(settings, "revision")


def _at(settings: Settings, revision: int) -> Settings:
    rest = {name: value for name, value in settings.items() if name != "revision"}
    return rest | {"revision": revision} if revision > 1 else rest
