"""Small packs, built without RLlib."""

import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from viac_ray.envs.make import load_task
from viac_ray.runs import Run, resolve, value_of
from viac_ray.settings import OPERATORS, TASK_SETTINGS
from viac_ray.training.pack import Pack

SMALL = {
    "env": "toys:Reach-v0",
    "hidden_size": 16,
    "batch_size": 16,
    "learning_starts": 20,
    "eval_every": 20,
    "eval_episodes": 2,
    "gamma": 0.5,
    "samples": 4,
    "gradient_steps": 2,
    "target_update_every": 5,
    "update_every": 1,
}
MODERN = {"layer_norm": True, "critics": 3, "n_step": 3, "normalize_obs": True, "reset_every": 30}
PAIRS = [
    (algorithm, operator) for operator, declared in OPERATORS.items() for algorithm in declared.algorithms
]


def make_pack(*runs, workers=0, device="cpu", **settings):
    """Each run is a dict of its own seed and settings."""
    resolved = [Run(resolve(SMALL | settings | run)[0], run.get("seed", 0)) for run in runs or [{}]]
    task = _task(json.dumps({name: value_of(resolved[0].settings, name) for name in TASK_SETTINGS}))
    return Pack.of(resolved, device, workers, task)


@cache
def _task(settings):
    """The toys can share this process, which is quicker than a process for each."""
    task = load_task(json.loads(settings))
    return replace(task, isolated=False) if task.recipe.name.startswith("toys:") else task


def documented_algorithms(folder):
    """Writes the algorithms of docs/extending.md into the folder, as they are printed."""
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    files = dict(re.findall(r"```\w+\n# Save as (\S+)\n(.*?)```", page, re.DOTALL))
    for name, text in files.items():
        (folder / name).write_text(text)
    return files


def results(pack):
    """Each run's rows since the last call, without what depends on the clock."""
    return [
        [
            (row["step"], {k: v for k, v in row["metrics"].items() if not k.startswith("perf/")})
            for row in rows
        ]
        for rows in pack.take_rows()
    ]


def eager(pack):
    """Recording takes most of a short test's time, and other tests hold a tape to the eager result."""
    if pack.engine.device.type == "cpu":
        pack.engine.record = None
    return pack


def transplant(source, target, runs):
    target.continue_from(source, runs)
    return target


def assert_same_state(one, other, tolerance=0.0):
    assert one.arrays.keys() == other.arrays.keys()
    for name, array in one.arrays.items():
        np.testing.assert_allclose(array, other.arrays[name], rtol=tolerance, atol=tolerance, err_msg=name)
    replays = (each.transitions(each.oldest, each.step) for each in (one, other))
    np.testing.assert_allclose(*replays, rtol=tolerance, atol=tolerance)
