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
from viac_ray.metrics import RETURN_MEAN
from viac_ray.playback.exporting import write_onnx
from viac_ray.provenance.folders import folders_now, make_importable
from viac_ray.provenance.stored import StoredCode
from viac_ray.provenance.user_code import keys_by_part
from viac_ray.redact import redact
from viac_ray.runs import Run, is_users_code
from viac_ray.storage.files import FORMAT, Damaged
from viac_ray.storage.run_folder import Arrays, Commit, RunFolder
from viac_ray.storage.sweep_folder import SweepFolder
from viac_ray.training.pack import BEST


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
        if code and is_users_code(self.run.settings["algorithm"]):
            self._warn_of_edits(code.stand_in())
        self._network = build_policy(self.run, weights)
        self.obs_size = self._network.shape.obs_size

    @torch.no_grad()
    def __call__(self, observation: Any) -> np.ndarray:
        """Takes an observation as the environment gives it, or flat ones as `[..., obs]`."""
        flat = self._flatten(observation)
        actions = self._network.act(torch.tensor(flat, dtype=torch.float32).reshape(1, -1, self.obs_size))
        return actions.numpy().reshape(*flat.shape[:-1], -1)

    def to_onnx(self, file: str | os.PathLike[str]) -> None:
        """Writes a model from `observation`, `[batch, obs]`, to `action`, `[batch, action]`, both float32."""
        about = {"env": redact(self.run.settings["env"]), "seed": self.run.seed, "step": self.step}
        write_onnx(self._network, Path(file), about)

    def _rewind(self, best: Arrays) -> None:
        """Becomes the policy that a checkpoint has kept from its best evaluation."""
        names = [name for name in best if name.startswith("policy.")]
        weights = {name.removeprefix("policy."): torch.tensor(best[name]) for name in names}
        self._network, self.step = build_policy(self.run, weights), int(best["step"])
        self.carried = best["carried"].tobytes().decode() if "carried" in best else ""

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
        self._warn_of_edits(folder)
        return replace(task, initial_state=self.carried)

    def _warn_of_edits(self, folder: str | None) -> None:
        if self._code and (edits := self._code.edited(folder)):
            warnings.warn(f"{', '.join(edits)} changed after this policy was trained.", stacklevel=1)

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
    source: str | os.PathLike[str],
    run: str | None = None,
    storage: str | os.PathLike[str] | None = None,
    *,
    best: bool = False,
) -> TrainedPolicy:
    """The policy at a run's last checkpoint, or the one in a `policy.safetensors` file.

    `source` is a sweep's name, with `run` a run's name or the start of its id; or else the file's path.
    With `best`, it is the policy of the run's highest evaluation so far, the earliest if several tie.
    """
    if run is not None:
        return _stored_policy(SweepFolder.existing(os.fspath(source), storage), run, best)
    if best:
        raise UserError("A policy file holds one policy. For --best, give a sweep's name and a run.")
    try:
        return TrainedPolicy(Path(source).expanduser().read_bytes())
    except OSError as error:
        raise UserError(
            f"Cannot read {source} ({error.strerror}). Give a policy.safetensors, or a sweep and a run."
        ) from None
    except (SafetensorError, KeyError, json.JSONDecodeError, RuntimeError) as error:
        raise UserError(f"{source} is not a viac-ray policy ({one_line(error)}).") from None


def _stored_policy(sweep: SweepFolder, text: str, best: bool) -> TrainedPolicy:
    run, launch = sweep.find_run(text), sweep.last_launch()
    make_importable(folders_now(launch.paths, sweep.storage))
    keys = [key for part in ("env", "algorithm") for key in keys_by_part(run)[part] if key in launch.code]
    code = StoredCode(sweep, {key: launch.code[key] for key in keys}, [run])
    folder = sweep.run(run)
    while (commit := folder.latest()).checkpoints:
        try:
            policy = TrainedPolicy(folder.policy_file(run, commit), run, code)
            if best:
                policy._rewind(_best_kept(folder, run, commit))
            return policy
        except Damaged as damage:
            if folder.latest() == commit:  # Else training has just replaced the checkpoint.
                raise UserError(f"{run.name} has no policy, as {damage}.") from None
    if commit.taken_from:
        raise UserError(
            f"{run.name} has no policy at step {commit.step:,}: its curve was taken over from the "
            f"sweep {commit.taken_from}, which had trained it further. Play that sweep's, or train it in "
            "another storage."
        )
    raise UserError(f"{run.name} has no checkpoint yet.")


def _best_kept(folder: RunFolder, run: Run, commit: Commit) -> Arrays:
    state = folder.arrays(commit.checkpoints[0]["state"])
    best = {name.removeprefix(BEST): array for name, array in state.items() if name.startswith(BEST)}
    rows = folder.history()[1]
    scores = {row["step"]: row["metrics"][RETURN_MEAN] for row in rows if RETURN_MEAN in row["metrics"]}
    if not scores:
        raise UserError(f"{run.name} has no best policy, as it has not been evaluated. Leave out --best.")
    top = max(scores, key=scores.__getitem__)
    cause = "viac-ray 0.2.0 kept only the last policy" if top <= commit.step else "no checkpoint has followed"
    lost = f"The policy of {run.name} at its best evaluation, at step {top:,}, is not stored, as {cause}."
    if not best:
        raise UserError(f"{lost} Leave out --best.")
    if scores[top] > best["return"]:
        warnings.warn(f"{lost} This is the best that is stored, from step {best['step']:,}.", stacklevel=1)
    return best
