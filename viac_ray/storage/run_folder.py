"""Reading one run's folder. Its newest whole commit record says which files count."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
import safetensors.numpy

from viac_ray.redact import without_secrets
from viac_ray.runs import Run
from viac_ray.storage.files import FORMAT, Damaged, Folder

State = Literal["pending", "running", "finished", "cut", "stopped", "failed", "diverged"]
COMPLETE = frozenset({"finished", "cut"})  # Such a run has done all that was asked of it.
SETTLED = COMPLETE | {"diverged"}  # A launch trains the runs in any other state.
ENDED = SETTLED | {"failed"}  # Within one launch, a run in such a state is not tried again.
Arrays = dict[str, np.ndarray]
POLICY_PREFIX = "agent.policy."
START = (0,)  # The position of a run with no checkpoint.


class Row(TypedDict):
    step: int
    time: int  # Milliseconds. MLflow merges a resent point only if its time is unchanged.
    metrics: dict[str, float]


class File(TypedDict):
    name: str
    crc32: int
    span: NotRequired[list[int]]  # If it is only a piece of the named file, where its bytes begin and end.


class Segment(File):
    """The transitions of steps `start` to `stop`, as safetensors. A file may hold several in a row."""

    start: int
    stop: int


class Checkpoint(TypedDict):
    step: int
    updates: int
    last_row_step: int
    state: File
    replay: File | None  # The list of its segments, kept apart so that records stay small. None once pruned.


@dataclass(frozen=True)
class Commit:
    """All that is known about a run at one moment. The defaults describe one that never started."""

    origin: str = ""  # Random: tells this folder from a deleted or foreign one with the same id.
    started: int = 0  # Milliseconds.
    launch: int = 0
    attempt: int = 0  # One, and one more for each time that the run went on after failing or being lost.
    state: State = "pending"
    finished_at: int | None = None  # The last budget that the run finished, whatever became of it since.
    error: str | None = None
    host: str = ""
    checkpoints: list[Checkpoint] = field(default_factory=list)  # The newest, then the one before.
    row_files: list[File] = field(default_factory=list)
    last_row_step: int = -1
    latest_return: float | None = None
    versions: list[dict[str, Any]] = field(default_factory=list)  # Each change, with its `from_step`.
    notes: list[str] = field(default_factory=list)
    # The hash of each of the user's files that the environment read, or None for one that it wrote.
    files: dict[str, str | None] = field(default_factory=dict)
    taken_from: str = ""  # It names the sweep that the run was taken over from, until the run trains here.

    @property
    def step(self) -> int:
        """That of its checkpoint. A run that was taken over as a curve alone has finished without one."""
        if self.checkpoints:
            return self.checkpoints[0]["step"]
        return (self.finished_at or 0) if self.taken_from else 0

    @property
    def has_replay(self) -> bool:
        return bool(self.checkpoints and self.checkpoints[0]["replay"])

    @property
    def must_start_over(self) -> bool:
        """Whether it was taken over without the replay that it would need in order to go further."""
        return bool(self.taken_from) and not self.has_replay

    @property
    def next_attempt(self) -> int:
        """The attempt that a new trial would be. Going on from a clean stop or finish is no new attempt."""
        return self.attempt + (self.attempt == 0 or self.state == "running" or self.error is not None)

    def has_finished(self, budget: int) -> bool:
        """Whether the run has done all that this budget asks, even if it then failed under a larger one."""
        if self.step != budget:
            return self.step > budget
        # A step's row is the last of its work.
        row_taken = bool(self.checkpoints) and self.checkpoints[0].get("last_row_step") == budget
        return (
            self.state == "finished" or self.finished_at == budget or row_taken or self.last_row_step > budget
        )

    @property
    def position(self) -> tuple[int, ...]:
        """Where in its loop the run is checkpointed. Only runs that agree can go on in one pack."""
        if not self.checkpoints or self.must_start_over:
            return START
        return self.step, self.checkpoints[0]["updates"], self.checkpoints[0]["last_row_step"]


class RunFolder:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.commits = folder / "commits"

    def latest(self) -> Commit:
        for _, record in self.commits.newest_records():
            return Commit(**record)
        # Listed afresh first: a run's very first record may have arrived since.
        if self.commits.numbers() and not next(self.commits.newest_records(), None):
            return Commit(attempt=1, state="failed", error=self.advise(f"{self.commits} is damaged"))
        return Commit()

    def history(self) -> tuple[Commit, list[Row]]:
        """The newest commit whose metric rows are whole, and those rows. Raises Damaged if there is none."""
        while numbers := self.commits.numbers():
            damage = f"{self.commits} is damaged"
            for _, record in self.commits.newest_records():
                commit = Commit(**record)
                try:
                    return commit, self.rows(commit)
                except Damaged as error:
                    damage = str(error)
            if self.commits.numbers() == numbers:  # Else a writer replaced the files under us.
                raise Damaged(self.advise(damage))
        return Commit(), []

    def rows(self, commit: Commit) -> list[Row]:
        return [row for file in commit.row_files for row in json.loads(self.read(file))]

    def advise(self, damage: object) -> str:
        return f"{damage}, with no whole copy. Restore it, or delete {self.folder} to start this run over."

    def read(self, file: File) -> bytes:
        try:
            span = file.get("span")
            data = self.folder.read(file["name"], (span[0], span[1]) if span else None)
        except FileNotFoundError:
            raise Damaged(f"{self.folder}/{file['name']} is missing") from None
        if zlib.crc32(data) != file["crc32"]:
            raise Damaged(f"{self.folder}/{file['name']} is damaged")
        return data

    def segments(self, checkpoint: Checkpoint) -> list[Segment]:
        return json.loads(self.read(checkpoint["replay"])) if checkpoint["replay"] else []

    def files(self, checkpoint: Checkpoint) -> list[File]:
        listing = [checkpoint["replay"]] if checkpoint["replay"] else []
        return [checkpoint["state"], *listing, *self.segments(checkpoint)]

    def arrays(self, file: File) -> Arrays:
        return safetensors.numpy.load(self.read(file))

    def policy_file(self, run: Run, commit: Commit) -> bytes:
        """The weights and bounds needed to act at the commit's checkpoint, as a safetensors file."""
        state = self.arrays(commit.checkpoints[0]["state"])
        policy = {k.removeprefix(POLICY_PREFIX): v for k, v in state.items() if k.startswith(POLICY_PREFIX)}
        about = {
            "format": FORMAT,
            "id": run.id,
            "settings": without_secrets(run.settings),
            "seed": run.seed,
            "step": commit.step,
        }
        if "episode.carried" in state:
            about["carried"] = state["episode.carried"].tobytes().decode()
        return safetensors.numpy.save(policy, {key: json.dumps(value) for key, value in about.items()})
