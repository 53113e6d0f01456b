"""Estimates, in bytes, of what a run takes."""

from dataclasses import dataclass

from viac_ray.envs.make import Task
from viac_ray.runs import Run
from viac_ray.words import MB

TRIAL_BYTES = 900 * MB  # Python with torch, RLlib and dm_control.
WORKER_BYTES = 150 * MB
CUDA_BYTES = 1500 * MB  # A process's CUDA context and libraries, on the host and again on the device.
_FLOAT = 4


@dataclass(frozen=True)
class Footprint:
    learner: int  # Replay, weights and activations: on the GPU if there is one.
    envs: int
    disk: int


def footprint(run: Run, task: Task) -> Footprint:
    settings = run.settings
    width, layers, td7 = settings["hidden_size"], settings["hidden_layers"], settings["algorithm"] == "td7"
    networks, wide_layers = (5, layers + 1) if td7 else (3, layers - 1)
    weights = networks * width * (task.obs_size + task.action_size + wide_layers * width)
    state = 4 * weights * _FLOAT  # With the targets, and Adam's two moments.
    replay = (
        min(settings["buffer_size"], run.steps or settings["buffer_size"]) * task.transition_size * _FLOAT
    )
    # Forward and backward, for each phase's graph; then sampled actions and their noise.
    activations = 4 * networks * (wide_layers + 1) * width * settings["batch_size"] * _FLOAT
    samples = max(settings.get("samples", 1), settings.get("target_samples", 1))
    actions = 12 * samples * settings["batch_size"] * task.action_size * _FLOAT
    envs = (2 + settings["eval_episodes"]) * task.env_bytes
    # The guard holds two more copies of the state while it checks a graph.
    return Footprint(replay + 3 * state + activations + actions, envs, replay + 2 * state)
