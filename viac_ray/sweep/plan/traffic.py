"""Estimates of the files that a launch leaves, and of the requests that it makes of an S3 bucket."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from viac_ray.runs import Run
from viac_ray.storage.run_writer import BLOCK_STEPS, ROWS_PER_FILE
from viac_ray.sweep.plan.packing import Placement
from viac_ray.sweep.plan.plan import Plan

# These were counted by a proxy. tests/cluster/test_s3_cost.py holds the estimate to its count.
_PER_LAUNCH = 90
_PER_TRIAL = 4  # A trial makes these as it begins, and again at each checkpoint.
_PER_RUN = 50
_PER_CHECKPOINT = 13  # Seven commit a run's checkpoint, and six publish it.
_DRIVER_PER_SECOND = 3.6
_POLL_SECONDS = 3.0
_FILES_BESIDE_RUNS = 6
_RECORD_FILES = 6  # A run keeps two commits, two states and two lists of its replay.


@dataclass(frozen=True)
class Traffic:
    """A plan cannot know how long training takes, so the requests that go by the clock are given apart."""

    files: int  # These are left once every run has finished.
    requests: int
    requests_per_hour: int


def traffic(plan: Plan, trials: Sequence[Placement], at_once: int) -> Traffic:
    """`at_once` of the trials run at a time. Nothing is asked of storage."""
    runs, seconds = sum(len(pack.members) for pack in trials), plan.options.checkpoint_seconds
    checkpoint = _PER_TRIAL + _PER_CHECKPOINT * runs / max(len(trials), 1)
    per_second = _DRIVER_PER_SECOND + at_once * (1 / min(_POLL_SECONDS, seconds) + checkpoint / seconds)
    code_files = sum(len(found.paths) for found in plan.code.values())
    return Traffic(
        _FILES_BESIDE_RUNS + code_files + sum(map(_files_of, plan.launch.runs)),
        _PER_LAUNCH + _PER_TRIAL * len(trials) + _PER_RUN * runs,
        round(3600 * per_second),
    )


def _files_of(run: Run) -> int:
    steps, settings = run.steps or 0, run.settings
    blocks = ceil(steps / BLOCK_STEPS) - max(steps - settings["buffer_size"], 0) // BLOCK_STEPS
    return _RECORD_FILES + blocks + ceil((steps // settings["eval_every"] + 1) / ROWS_PER_FILE)
