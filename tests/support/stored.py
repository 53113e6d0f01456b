"""Puts runs in storage without training them."""

import numpy as np

from viac_ray.envs.processes.accesses import hash_of
from viac_ray.provenance.user_code import lists_modules, modules_behind, reference_of, references
from viac_ray.settings import SweepSettings
from viac_ray.storage.files import Folder
from viac_ray.storage.lease import Lease
from viac_ray.storage.run_writer import RunWriter, Snapshot
from viac_ray.storage.sweep_folder import Launch, SweepFolder


def fingerprints(runs):
    keys = filter(lists_modules, {key for run in runs for key in references(run)})
    return {
        key: {name: hash_of(path) for name, path in modules_behind(reference_of(key)).items()} for key in keys
    }


def store_launch(storage, runs, name="s", **fields):
    sweep = SweepFolder(Folder.at(storage), name)
    with Lease(sweep.lease, "test") as number:
        options = SweepSettings(name=name).model_dump()
        sweep.save_launch(number, Launch(runs, options, code=fingerprints(runs), **fields))
    return sweep


def row(step, value=None):
    return {
        "step": step,
        "time": 1000 + step,
        "metrics": {"eval/return_mean": step / 3 if value is None else value},
    }


def snapshot(step, capacity=10**9):
    """Each transition holds its own step."""
    arrays = {"agent.policy.weight": np.array([step], np.float32)}
    return Snapshot(
        step, step, arrays, max(step - capacity, 0), lambda a, b: np.arange(a, b, dtype=np.float32)[:, None]
    )


def store_progress(sweep, run, steps, state="finished", **changes):
    writer = RunWriter(sweep.run(run))
    writer.record([row(step) for step in steps], snapshot(steps[-1]), state=state, attempt=1, **changes)
    return writer


def resumed(sweep, pack):
    """The pack, restored from the sweep's storage as a trial would."""
    from viac_ray.sweep.trial.assignment import Assignment, Job
    from viac_ray.sweep.trial.checkpointing import Checkpointer

    with Lease(sweep.lease, "test") as number:
        Checkpointer(Assignment(Job(sweep.storage, sweep.name, number, 60), pack.runs, {}, b"")).begin(pack)
    return pack
