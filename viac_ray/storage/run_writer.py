"""Writing one run's folder: immutable files first, then the commit record that makes them count.

The files reach the disk before their record, and the record before anything older is deleted. So a power
cut leaves either the new commit or the one before it.

Each checkpoint adds a small file of new transitions. Once a block of steps is complete, its small files are
replaced by one. So a run keeps few files, and writes each transition twice whatever its buffer's size.
"""

import json
import secrets
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from viac_ray.errors import StorageError
from viac_ray.metrics import RETURN_MEAN
from viac_ray.storage.files import Damaged, numbered
from viac_ray.storage.lease import Superseded
from viac_ray.storage.run_folder import Arrays, Checkpoint, Commit, File, Row, RunFolder, Segment, State

ROWS_PER_FILE = 1000
SEGMENT_STEPS = 20_000  # Bounds the memory that saving or loading replay takes.
BLOCK_STEPS = 250_000
LOOSE_FILES = 3  # A finished run may keep its last, incomplete block in this many.
_DATA_FOLDERS = ("state", "replay", "rows")


@dataclass(frozen=True)
class Snapshot:
    """A run at one moment. `transitions(start, stop)` reads its replay, which holds steps `oldest` on."""

    step: int
    updates: int
    arrays: Arrays
    oldest: int
    transitions: Callable[[int, int], np.ndarray]
    last_row_step: int = -1


class RunWriter:
    """Extends a run's chain of commits. Each number can be created once, so a stale writer loses."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.number = max(run.commits.numbers(), default=0)
        self.commit, rows = run.history()
        self._open_rows = _unsealed(rows)
        self._tag = secrets.token_hex(3)
        self._unflushed: list[str] = []
        # These spare most commits from asking storage what they have written themselves.
        self._stored: set[str] | None = None
        self._lists: dict[str, list[Segment]] = {}

    def record(self, rows: Sequence[Row] = (), snapshot: Snapshot | None = None, **changes: Any) -> None:
        """Commits new metric rows, a checkpoint and changes to the commit's fields, all or nothing."""
        commit = replace(self.commit, **changes)
        if not commit.origin:
            commit = replace(commit, origin=secrets.token_hex(6), started=time.time_ns() // 10**6)
        stem = self._stem(commit)
        # A resume from an older checkpoint makes some rows again; the first committed one stands.
        rows = [row for row in rows if row["step"] > commit.last_row_step]
        open_rows = self._open_rows
        if rows:
            sealed = commit.row_files[:-1] if open_rows else commit.row_files
            commit = self._with_rows(commit, stem, sealed, [*open_rows, *rows])
            open_rows = _unsealed([*open_rows, *rows])
        if snapshot:
            checkpoint = self._checkpoint(stem, snapshot, commit.checkpoints[:1], commit.state)
            commit = replace(commit, checkpoints=[checkpoint, *commit.checkpoints[:1]])
        for each in (self.commit, commit):  # A record of format 1 has no `finished_at` yet.
            if each.state == "finished":
                commit = replace(commit, finished_at=each.step)
        if commit.step < (commit.finished_at or 0):  # The run has fallen back from a damaged checkpoint.
            commit = replace(commit, finished_at=None)
        self._commit(commit, open_rows)

        if snapshot and commit.state == "finished":
            with suppress(Damaged):
                last, *older = ({s["name"] for s in self._segments(each)} for each in commit.checkpoints)
                # A copy of the last checkpoint takes the place of the one that holds on to the small files.
                if older and len(older[0] - last) > LOOSE_FILES:
                    self.record(snapshot=snapshot)

    def adopt(self, source: RunFolder, theirs: Commit) -> None:
        """Replaces this run by a copy of what `theirs` names in `source`, unless that is Damaged."""
        rows = [row for row in source.rows(theirs) if row["step"] <= theirs.last_row_step]
        stem, ours = self._stem(theirs), self.run.history()[1]
        lists = [source.segments(each) for each in theirs.checkpoints]
        by_file: dict[str, dict[int, Segment]] = defaultdict(dict)
        for segment in (segment for each in lists for segment in each):
            by_file[segment["name"]][segment["start"]] = segment
        copies = {}
        for index, (name, segments) in enumerate(by_file.items()):
            pieces = [(start, each["stop"], source.read(each)) for start, each in sorted(segments.items())]
            for copy in self._put_segments(f"replay/{stem}-{index}", pieces.copy):
                copies[name, copy["start"]] = copy
        checkpoints: list[Checkpoint] = []
        for index, (checkpoint, each) in enumerate(zip(theirs.checkpoints, lists, strict=True)):
            state = self._put(f"state/{stem}-{index}.safetensors", source.read(checkpoint["state"]))
            copied = [copies[segment["name"], segment["start"]] for segment in each]
            listing = checkpoint["replay"] and self._put_list(f"{stem}-{index}", copied)
            checkpoints.append({**checkpoint, "state": state, "replay": listing})
        # Two copies of a folder that went on apart are two trainings, which MLflow must not splice together.
        forked = theirs.origin == self.commit.origin and json.dumps(rows[: len(ours)]) != json.dumps(ours)
        origin = secrets.token_hex(6) if forked else theirs.origin
        commit = replace(theirs, origin=origin, launch=0, checkpoints=checkpoints)
        commit = self._with_rows(commit, stem, [], rows) if rows else commit
        for _ in range(2):  # The record that is kept in reserve must name no deleted file.
            self._commit(commit, _unsealed(rows))

    def _with_rows(self, commit: Commit, stem: str, sealed: list[File], rows: list[Row]) -> Commit:
        chunks = [rows[i : i + ROWS_PER_FILE] for i in range(0, len(rows), ROWS_PER_FILE)]
        files = [self._put(f"rows/{stem}-{i}.json", json.dumps(c).encode()) for i, c in enumerate(chunks)]
        latest = rows[-1]["metrics"].get(RETURN_MEAN)
        return replace(commit, row_files=sealed + files, last_row_step=rows[-1]["step"], latest_return=latest)

    def _stem(self, commit: Commit) -> str:
        return f"{commit.attempt:04d}-{self.number + 1:08d}-{self._tag}"

    def _commit(self, commit: Commit, open_rows: list[Row]) -> None:
        self.run.folder.flush(self._unflushed)
        if self._stored is not None:
            self._stored.update(self._unflushed)
        self._unflushed.clear()
        try:
            self.run.commits.write_record(numbered(self.number + 1), vars(commit), overwrite=False)
        except FileExistsError:
            raise Superseded(f"a newer attempt has written to {self.run.folder}") from None
        numbers = self.run.commits.numbers()
        if numbers[-1] != self.number + 1:  # Our number had been used, and deleted as old.
            raise Superseded(f"a newer attempt has written to {self.run.folder}")
        # The commit before stays readable, in case this one is damaged later.
        row_files = commit.row_files + self.commit.row_files
        self.commit, self._open_rows, self.number = commit, open_rows, self.number + 1
        # Without a checkpoint's list of segments, any file may be needed. The next commit cleans up too.
        with suppress(Damaged, StorageError):
            self._clean_up(numbers[:-2], row_files)

    def _clean_up(self, old_commits: list[int], row_files: list[File]) -> None:
        checkpoints = self.commit.checkpoints
        lists = [each["replay"] for each in checkpoints if each["replay"]]
        segments = [segment for each in checkpoints for segment in self._segments(each)]
        keep = {file["name"] for file in (*row_files, *lists, *segments, *(c["state"] for c in checkpoints))}
        self._lists = {name: each for name, each in self._lists.items() if name in keep}
        # A listing also finds what a lost attempt left behind.
        if self._stored is None or self.commit.state != "running":
            self._stored = set(self._stored_files())
        # A newer attempt may have begun since our commit; its files carry a higher number.
        unused = [name for name in self._stored - keep if int(name.split("-")[1]) <= self.number]
        self.run.folder.delete(*(f"commits/{numbered(number)}" for number in old_commits), *unused)
        self._stored.difference_update(unused)

    def _segments(self, checkpoint: Checkpoint) -> list[Segment]:
        name = checkpoint["replay"]["name"] if checkpoint["replay"] else ""
        if name not in self._lists:
            self._lists[name] = self.run.segments(checkpoint)
        return self._lists[name]

    def _stored_files(self) -> Iterator[str]:
        for kind in _DATA_FOLDERS:
            for name in (self.run.folder / kind).files():
                if name[:4].isdecimal() and name.count("-") >= 2:
                    yield f"{kind}/{name}"

    def _checkpoint(self, stem: str, snapshot: Snapshot, last: list[Checkpoint], state: State) -> Checkpoint:
        held: list[Segment] = []
        with suppress(Damaged):  # Then all of the replay is written again.
            held = [s for old in last for s in self._segments(old) if s["stop"] > snapshot.oldest]
        for start, stop in _steps_to_write(held, snapshot, state):
            held = [each for each in held if not start < each["stop"] <= stop]
            held += self._put_segments(f"replay/{stem}-{start}", partial(_pieces, snapshot, start, stop))
        listing = self._put_list(stem, sorted(held, key=lambda each: each["start"]))
        return Checkpoint(
            step=snapshot.step,
            updates=snapshot.updates,
            last_row_step=snapshot.last_row_step,
            state=self._put(f"state/{stem}.safetensors", safetensors.numpy.save(snapshot.arrays)),
            replay=listing,
        )

    def _put_segments(
        self, stem: str, pieces: Callable[[], Iterable[tuple[int, int, bytes]]]
    ) -> list[Segment]:
        """Writes one file. Each piece is a start, a stop, and those steps' transitions as safetensors."""
        name, segments = f"{stem}.segments", {}

        def content() -> Iterator[bytes]:
            end = 0
            for start, stop, data in pieces():
                span = [end, end := end + len(data)]
                segments[start] = Segment(
                    name=name, crc32=zlib.crc32(data), span=span, start=start, stop=stop
                )
                yield data

        self.run.folder.write(name, content, flush=False)
        self._unflushed.append(name)
        return list(segments.values())

    def _put_list(self, stem: str, segments: list[Segment]) -> File:
        file = self._put(f"replay/{stem}-list.json", json.dumps(segments).encode())
        self._lists[file["name"]] = segments
        return file

    def _put(self, name: str, data: bytes) -> File:
        self.run.folder.write(name, data, flush=False)  # Flushing a commit's files together is quicker.
        self._unflushed.append(name)
        return File(name=name, crc32=zlib.crc32(data))


def _unsealed(rows: list[Row]) -> list[Row]:
    return rows[len(rows) // ROWS_PER_FILE * ROWS_PER_FILE :]


def _steps_to_write(held: list[Segment], snapshot: Snapshot, state: State) -> list[tuple[int, int]]:
    """The start and stop of each file to write: the new steps, and any block that is to become one file."""
    blocks: dict[int, list[tuple[str, int, int]]] = defaultdict(list)
    for each in held:
        blocks[each["start"] // BLOCK_STEPS].append((each["name"], each["start"], each["stop"]))
    ranges, start = {}, held[-1]["stop"] if held else snapshot.oldest
    while start < snapshot.step:
        block = start // BLOCK_STEPS
        ranges[block] = (start, stop := min((block + 1) * BLOCK_STEPS, snapshot.step))
        blocks[block].append(("new", start, stop))
        start = stop

    def is_scattered(block: int) -> bool:
        files = len({name for name, _, _ in blocks[block]})
        complete = (block + 1) * BLOCK_STEPS <= snapshot.step
        return files > 1 if complete else state == "finished" and files > LOOSE_FILES

    # A stop must be quick. A finish has its own block to gather, and perhaps one that a stop put off.
    for block in list(filter(is_scattered, blocks))[: {"stopped": 0, "finished": 2}.get(state, 1)]:
        ranges[block] = (max(blocks[block][0][1], snapshot.oldest), blocks[block][-1][2])
    return sorted(ranges.values())


def _pieces(snapshot: Snapshot, start: int, stop: int) -> Iterator[tuple[int, int, bytes]]:
    for first in range(start, stop, SEGMENT_STEPS):
        last = min(first + SEGMENT_STEPS, stop)
        yield first, last, safetensors.numpy.save({"transitions": snapshot.transitions(first, last)})
