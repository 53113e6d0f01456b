"""A stored policy as a function from observation to action."""

import json
import os
import warnings
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from viac_ray.agents.build import build_policy
from viac_ray.envs.make import Task, load_task
from viac_ray.envs.slots import flattener
from viac_ray.errors import UserError, one_line
from viac_ray.provenance.folders import folders_now, make_importable
from viac_ray.provenance.stored import StoredCode
from viac_ray.provenance.user_code import env_keys
from viac_ray.runs import Run
from viac_ray.storage.files import FORMAT, Damaged
from viac_ray.storage.sweep_folder import SweepFolder


class TrainedPolicy:
    """Call it on an observation for the deterministic action. `run` and `step` say where it came from."""

    def __init__(self, policy_file: bytes, run: Run | None = None, code: StoredCode | None = None) -> None:
        """A sweep's storage knows the whole `run`, secrets included, and the `code` that trained it."""
        self._code = code
        weights = safetensors.torch.load(policy_file)
        # safetensors reads metadata only from a path. Its header is a length, then that much JSON.
        header = json.loads(policy_file[8 : 8 + int.from_bytes(policy_file[:8], "little")])
        about = {key: json.loads(value) for key, value in header["__metadata__"].items()}
        if about["format"] > FORMAT:
            raise UserError("This policy was written by a newer viac-ray. Upgrade to read it.")
        self.run, self.step = run or Run(about["settings"], about["seed"]), about["step"]
        self._masked = about.get("id", self.run.id) != self.run.id
        self.carried: str = about.get("carried", "")  # This is the state that its environment offered.
        self._network = build_policy(self.run.settings, weights)
        self.obs_size = self._network.shape.obs_size

    @torch.no_grad()
    def __call__(self, observation: Any) -> np.ndarray:
        """Takes an observation as the environment gives it, or flat ones as `[..., obs]`."""
        flat = self._flatten(observation)
        actions = self._network(torch.tensor(flat, dtype=torch.float32).reshape(1, -1, self.obs_size))
        return actions.numpy().reshape(*flat.shape[:-1], -1)

    @cached_property
    def task(self) -> Task:
        """`task.make()` builds the environment that it was trained on."""
        if self._masked:
            raise UserError(
                "This policy's environment needs a secret that its file leaves out. "
                "Load it from its sweep, by the sweep's name and the run's id."
            )
        folder = self._code.stand_in() if self._code else None
        task = load_task(self.run.settings, folder=folder)
        if (task.obs_size, task.action_size) != (self.obs_size, self._network.low.numel()):
            raise UserError(
                f"{self.run.settings['env']} has changed its sizes since this policy was trained."
            )
        if self._code and (edits := self._code.edited(folder)):
            warnings.warn(f"{', '.join(edits)} changed after this policy was trained.", stacklevel=1)
        return replace(task, initial_state=self.carried)

    @cached_property
    def _space(self) -> gym.Space:
        with self.task.make() as env:
            return env.observation_space

    def _flatten(self, observation: Any) -> np.ndarray:
        if isinstance(observation, np.ndarray | list) and np.shape(observation)[-1:] == (self.obs_size,):
            return np.asarray(observation)
        # By the space, as in training: dm_control's observations come in another order than its keys.
        flat = np.concatenate(flattener(self._space)(observation), axis=None)
        if flat.shape != (self.obs_size,):
            raise ValueError(f"This policy observes {self.obs_size} numbers, but was given {flat.size}.")
        return flat


def load_policy(
    source: str | os.PathLike[str], run: str | None = None, storage: str | os.PathLike[str] | None = None
) -> TrainedPolicy:
    """The policy at a run's last checkpoint, or the one in a `policy.safetensors` file.

    `source` is a sweep's name, with `run` a run's name or the start of its id; or else the file's path.
    """
    if run is not None:
        return _stored_policy(SweepFolder.existing(os.fspath(source), storage), run)
    try:
        return TrainedPolicy(Path(source).expanduser().read_bytes())
    except OSError as error:
        raise UserError(
            f"Cannot read {source} ({error.strerror}). Give a policy.safetensors, or a sweep and a run."
        ) from None
    except (SafetensorError, KeyError, json.JSONDecodeError, RuntimeError) as error:
        raise UserError(f"{source} is not a viac-ray policy ({one_line(error)}).") from None


def _stored_policy(sweep: SweepFolder, text: str) -> TrainedPolicy:
    run, launch = sweep.find_run(text), sweep.last_launch()
    make_importable(folders_now(launch.paths, sweep.storage))
    code = StoredCode(sweep, {key: launch.code[key] for key in env_keys(run) if key in launch.code}, [run])
    folder = sweep.run(run)
    while (commit := folder.latest()).checkpoints:
        try:
            return TrainedPolicy(folder.policy_file(run, commit), run, code)
        except Damaged as damage:
            if folder.latest() == commit:  # Else training has just replaced the checkpoint.
                raise UserError(f"{run.name} has no policy, as {damage}.") from None
    raise UserError(f"{run.name} has no checkpoint yet.")
