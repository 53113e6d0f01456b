"""What a trial tells its driver: how each run is getting on, or why the trial failed."""

import os
import traceback
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from viac_ray.errors import StorageError, UserError, one_line
from viac_ray.provenance.versions import VersionMismatch
from viac_ray.redact import redact
from viac_ray.storage.run_folder import State


@dataclass(frozen=True)
class RunProgress:
    id: str
    state: State
    latest_return: float | None
    committed_row: int | None  # This is the step of its last row in storage, if it has just committed.


class Repack(Exception):
    """The runs' checkpoints are not where the driver thought. It forms their packs anew."""


class Kind(Enum):
    """What the driver should do about a failure."""

    OTHER = auto()  # The runs are retried, and their pack is halved once that gets them nowhere.
    OUT_OF_MEMORY = auto()  # The pack is halved at once.
    CERTAIN = auto()  # A retry would meet it again, so the runs fail.
    REPACK = auto()  # No run is to blame.
    STORAGE = auto()  # On a cluster it becomes NODE or LAST_NODE. Otherwise the sweep stops.
    VERSIONS = auto()  # It is treated as STORAGE is.
    NODE = auto()  # The node is at fault, so the runs go elsewhere and use up no retry.
    LAST_NODE = auto()  # The node is at fault and no other could take the runs, so the sweep stops.


_KINDS = {Repack: Kind.REPACK, StorageError: Kind.STORAGE, VersionMismatch: Kind.VERSIONS}


class Failure(NamedTuple):
    kind: Kind
    cause: str
    traceback: str = ""
    gpus: str | None = None  # This is the trial's CUDA_VISIBLE_DEVICES, if the trial lived to tell it.

    @classmethod
    def of(cls, error: BaseException, otherwise: Kind = Kind.OTHER) -> "Failure":
        kind = next((kind for each, kind in _KINDS.items() if isinstance(error, each)), otherwise)
        ours = isinstance(error, (UserError, *_KINDS))
        trace = "".join(traceback.format_exception(error))
        cause = redact(str(error) if ours else one_line(error))
        return cls(kind, cause, redact(trace), os.environ.get("CUDA_VISIBLE_DEVICES"))


class TrialFailed(Exception):
    """Carries a failure to the driver, which may be unable to unpickle the user's own exception."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.cause
