"""Inside a trial: the RLlib callback that restores a pack from storage and commits its progress."""

import socket
import time
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from viac_ray.agents.replay import Replay
from viac_ray.errors import UserError
from viac_ray.metrics import RETURN_MEAN
from viac_ray.provenance.versions import VersionMismatch, current_versions, describe_changes, version_problem
from viac_ray.redact import redact
from viac_ray.storage.files import Damaged
from viac_ray.storage.lease import Superseded, check_held, latest_holder
from viac_ray.storage.logs import LogWriter
from viac_ray.storage.run_folder import Arrays, Checkpoint, Row, RunFolder, Segment, State
from viac_ray.storage.run_writer import RunWriter
from viac_ray.sweep.trial.assignment import Assignment
from viac_ray.sweep.trial.messages import Repack, RunProgress
from viac_ray.training.pack import Pack

PARALLEL_READS = 8  # Each holds one segment in memory.


class Checkpointer(RLlibCallback):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__()
        self.assignment, self._job, self._sweep = assignment, assignment.job, assignment.job.sweep
        self.begun = False

    def begin(self, pack: Pack) -> None:
        """Claims the pack's runs, and restores them from their checkpoints."""
        self.begun = True
        self._sweep.folder.expect_answers()
        self._check_launch()
        if problem := version_problem(self._job.versions):
            raise VersionMismatch(f"Node {socket.gethostname()}: {problem.removesuffix('.')}")
        self._writers = dict(
            enumerate(self._sweep.map(lambda run: RunWriter(self._sweep.run(run)), pack.runs))
        )
        if len({writer.commit.position for writer in self._writers.values()}) > 1:
            raise Repack("the runs' checkpoints are at different steps")
        self._sweep.map(lambda writer: self._claim(writer, pack.engine.device.type), self._writers.values())
        if self._writers[0].commit.checkpoints:
            self._restore(pack)
        self._rows: list[list[Row]] = [[] for _ in pack.runs]
        self._committed_at = time.monotonic()

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        pack: Pack = algorithm.pack
        for rows, new in zip(self._rows, algorithm.new_rows, strict=True):
            rows += new
        self._check_driver()
        stopping = self._sweep.stop_requested(self._job.launch)
        due = (
            pack.finished or stopping or time.monotonic() - self._committed_at >= self._job.checkpoint_seconds
        )
        if due:
            pack.end_diverged_runs()
        state: State = "finished" if pack.finished else "stopped" if stopping else "running"
        indices = [index for index in self._writers if due or index in pack.endings]
        if indices:
            self._check_launch()
        committed = dict(self._sweep.map(lambda index: self._commit(pack, index, state), indices))
        if due:
            self._committed_at = time.monotonic()
        # The driver needs little, and Tune copies and flattens all that it is sent.
        live = [(run.id, result["runs"][str(index)]) for index, run in enumerate(pack.runs)]
        result["progress"] = [
            RunProgress(id, own["state"], own.get(RETURN_MEAN), committed.get(id)) for id, own in live
        ]
        result.update(runs={}, config={}, done=pack.finished or stopping or not self._writers)

    def _commit(self, pack: Pack, index: int, state: State) -> tuple[str, int]:
        """Returns the run's id, and the step of its last committed row."""
        writer, rows = self._writers[index], self._rows[index]
        # Asking the environment for its state may end the run.
        snapshot = None if index in pack.endings else pack.snapshot(index)
        notes = list(dict.fromkeys([*writer.commit.notes, *pack.notes(index)]))
        files = writer.commit.files | self.assignment.named(pack.pool)
        if ending := pack.endings.get(index):
            cause = redact(f"step {pack.step:,}: {ending.fault.cause}")
            writer.record(rows, state=ending.state, error=cause, notes=notes, files=files)
            LogWriter(writer.run.folder, writer.number).append(f"{cause}\n{ending.fault.traceback}")
            del self._writers[index]
        else:
            writer.record(rows, snapshot, state=state, notes=notes, files=files)
        rows.clear()
        return pack.runs[index].id, writer.commit.last_row_step

    def _check_launch(self) -> None:
        check_held(self._sweep.lease, self._job.launch)
        self._holder = latest_holder(self._sweep.lease)
        self._check_driver()

    def _check_driver(self) -> None:
        """Ray takes a few seconds to end the trials of a killed driver. This asks nothing of storage."""
        if self._holder and self._holder.known_alive() is False:
            raise Superseded(f"launch {self._holder.number} has ended")

    def _claim(self, writer: RunWriter, device: str) -> None:
        commit, now = writer.commit, current_versions() | {"device": device}
        versions, notes = commit.versions, commit.notes
        if not versions or (change := describe_changes(versions[-1], now)):
            notes = [*notes, f"from step {commit.step:,}: {change}"] if versions else notes
            versions = [*versions, now | {"from_step": commit.step}]
        if commit.must_start_over:
            notes = [
                *notes,
                f"up to step {commit.step:,}, its curve is that of the sweep {commit.taken_from}",
            ]
        writer.record(
            checkpoints=[] if commit.must_start_over else commit.checkpoints,
            taken_from="",
            launch=self._job.launch,
            attempt=commit.next_attempt,
            state="running",
            error=None,
            host=socket.gethostname(),
            versions=versions,
            notes=notes,
        )

    def _restore(self, pack: Pack) -> None:
        states = []
        for index, writer in self._writers.items():
            try:
                states.append(
                    load_checkpoint(writer.run, writer.commit.checkpoints[0], pack.engine.replay, index)
                )
            except Damaged as damage:
                _fall_back(writer, damage)
        if len(states) < len(pack.runs):
            raise Repack("a checkpoint was damaged")
        pack.restore(self._writers[0].commit.step, states)


def load_checkpoint(run: RunFolder, checkpoint: Checkpoint, replay: Replay, index: int) -> Arrays:
    """Fills the run's replay and returns its state. A row left unfilled would be trained on, unnoticed."""
    filled = oldest = max(checkpoint["step"] - replay.capacity, 0)
    segments = run.segments(checkpoint)
    for segment in segments:
        filled = segment["stop"] if segment["start"] <= filled <= segment["stop"] else filled
    if filled != checkpoint["step"]:
        raise UserError(f"{run.folder} has no replay from step {filled:,}. Was it pruned?")

    def load(segment: Segment) -> None:
        # Steps before the oldest share their rows with the newest, which may have been loaded already.
        start = max(segment["start"], oldest)
        replay.write(index, start, run.arrays(segment)["transitions"][start - segment["start"] :])

    run.folder.map(load, segments, PARALLEL_READS)
    return run.arrays(checkpoint["state"])


def _fall_back(writer: RunWriter, damage: Damaged) -> None:
    commit = writer.commit
    older = commit.checkpoints[1:]
    if older and not _is_whole(writer, older[0]):
        writer.record(state="failed", error=writer.run.advise(damage))
    else:
        remedy = "the one before was used" if older else "the run started over"
        note = f"the checkpoint at step {commit.step:,} was damaged, so {remedy}"
        writer.record(state="pending", checkpoints=older, notes=[*commit.notes, note])


def _is_whole(writer: RunWriter, checkpoint: Checkpoint) -> bool:
    try:
        run = writer.run
        run.folder.map(lambda file: len(run.read(file)), run.files(checkpoint), PARALLEL_READS)
    except Damaged:
        return False
    return True
