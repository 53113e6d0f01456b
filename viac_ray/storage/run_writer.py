"""Writing one run's folder: immutable files first, then the commit record that makes them count.

The files reach the disk before their record, and the record before anything older is deleted. So a power
cut leaves either the new commit or the one before it.
"""

import json
import secrets
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from viac_ray.errors import StorageError
from viac_ray.storage.files import Damaged, numbered
from viac_ray.storage.lease import Superseded
from viac_ray.storage.run_folder import Arrays, Checkpoint, File, Row, RunFolder, Segment

ROWS_PER_FILE = 1000
SEGMENT_STEPS = 20_000  # Bounds the memory that saving or loading replay takes.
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
        self._open_rows = rows[len(rows) // ROWS_PER_FILE * ROWS_PER_FILE :]
        self._tag = secrets.token_hex(3)
        self._unflushed: list[str] = []

    def record(self, rows: Sequence[Row] = (), snapshot: Snapshot | None = None, **changes: Any) -> None:
        """Commits new metric rows, a checkpoint and changes to the commit's fields, all or nothing."""
        commit = replace(self.commit, **changes)
        if not commit.origin:
            commit = replace(commit, origin=secrets.token_hex(6), started=time.time_ns() // 10**6)
        stem = f"{commit.attempt:04d}-{self.number + 1:08d}-{self._tag}"
        # A resume from an older checkpoint makes some rows again; the first committed one stands.
        rows = [row for row in rows if row["step"] > commit.last_row_step]
        open_rows = self._open_rows
        if rows:
            sealed = commit.row_files[:-1] if open_rows else commit.row_files
            unsealed = [*open_rows, *rows]
            chunks = [unsealed[i : i + ROWS_PER_FILE] for i in range(0, len(unsealed), ROWS_PER_FILE)]
            files = [self._put(f"rows/{stem}-{i}.json", json.dumps(c).encode()) for i, c in enumerate(chunks)]
            open_rows = chunks[-1] if len(chunks[-1]) < ROWS_PER_FILE else []
            commit = replace(
                commit,
                row_files=sealed + files,
                last_row_step=rows[-1]["step"],
                latest_return=rows[-1]["metrics"].get("eval/return_mean"),
            )
        if snapshot:
            checkpoint = self._checkpoint(stem, snapshot, commit.checkpoints[:1])
            commit = replace(commit, checkpoints=[checkpoint, *commit.checkpoints[:1]])
        for each in (self.commit, commit):  # A record of format 1 has no `finished_at` yet.
            if each.state == "finished":
                commit = replace(commit, finished_at=each.step)
        if commit.step < (commit.finished_at or 0):  # The run has fallen back from a damaged checkpoint.
            commit = replace(commit, finished_at=None)

        self.run.folder.flush(self._unflushed)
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
            self.run.commits.delete(*map(numbered, numbers[:-2]))
            self._delete_all_but(row_files + [f for each in commit.checkpoints for f in self.run.files(each)])

    def _delete_all_but(self, keep: list[File]) -> None:
        unused = set(self._stored_files()) - {file["name"] for file in keep}
        # A newer attempt may have begun since our commit; its files carry a higher number.
        self.run.folder.delete(*(name for name in unused if int(name.split("-")[1]) <= self.number))

    def _stored_files(self) -> Iterator[str]:
        for kind in _DATA_FOLDERS:
            for name in (self.run.folder / kind).files():
                if name[:4].isdecimal() and name.count("-") >= 2:
                    yield f"{kind}/{name}"

    def _checkpoint(self, stem: str, snapshot: Snapshot, last: list[Checkpoint]) -> Checkpoint:
        replay: list[Segment] = []
        with suppress(Damaged):  # Then all of the replay is written again.
            replay = [s for old in last for s in self.run.segments(old) if s["stop"] > snapshot.oldest]
        first_new = replay[-1]["stop"] if replay else snapshot.oldest
        for start in range(first_new, snapshot.step, SEGMENT_STEPS):
            stop = min(start + SEGMENT_STEPS, snapshot.step)
            data = safetensors.numpy.save({"transitions": snapshot.transitions(start, stop)})
            file = self._put(f"replay/{stem}-{start}.safetensors", data)
            replay.append(Segment(**file, start=start, stop=stop))
        listing = self._put(f"replay/{stem}-list.json", json.dumps(replay).encode())
        state = self._put(f"state/{stem}.safetensors", safetensors.numpy.save(snapshot.arrays))
        return Checkpoint(
            step=snapshot.step,
            updates=snapshot.updates,
            last_row_step=snapshot.last_row_step,
            state=state,
            replay=listing,
        )

    def _put(self, name: str, data: bytes) -> File:
        self.run.folder.write(name, data, flush=False)  # Flushing a commit's files together is quicker.
        self._unflushed.append(name)
        return File(name=name, crc32=zlib.crc32(data))
