"""Estimates, in bytes, of what a run takes."""

from dataclasses import dataclass

from viac_ray.envs.make import Task
from viac_ray.runs import Run, mark_of, operator_settings, typed_settings
from viac_ray.settings import CountsActions
from viac_ray.storage.run_writer import BLOCK_STEPS
from viac_ray.words import MB

TRIAL_BYTES = 900 * MB  # Python with torch, RLlib and dm_control.
WORKER_BYTES = 150 * MB
CUDA_BYTES = 1500 * MB  # A process's CUDA context and libraries, on the host and again on the device.
_FLOAT = 4
_COPIES_OF_AN_ACTION = 12  # Sampling one takes about this many floats, with its noise and the steps between.


@dataclass(frozen=True)
class Footprint:
    """The bytes that one run adds to its trial."""

    learner: int  # Replay, weights and activations: on the GPU if there is one.
    envs: int
    disk: int


def footprint(run: Run, task: Task) -> Footprint:
    """An estimate from the run's settings and the sizes of its task. It builds nothing."""
    settings = typed_settings(run.settings)
    width, (networks, square_layers) = settings.hidden_size, settings.networks()
    weights = networks * width * (task.obs_size + task.action_size + square_layers * width)
    state = 4 * weights * _FLOAT  # Each weight also has a target, and Adam's two moments.
    row = (task.transition_size + (settings.n_step > 1)) * _FLOAT
    replay = min(settings.buffer_size, run.steps or settings.buffer_size) * row
    # Each of the two phases of an update keeps the activations of a forward and a backward pass.
    activations = 4 * networks * (square_layers + 1) * width * settings.batch_size * _FLOAT
    activations *= 1 + settings.layer_norm
    actions = _COPIES_OF_AN_ACTION * _actions_per_state(run) * settings.batch_size * task.action_size * _FLOAT
    envs = (2 + settings.eval_episodes) * task.env_bytes
    # A block's file is kept until the last of its steps has left the buffer.
    kept = min(
        settings.buffer_size + min(settings.buffer_size, BLOCK_STEPS), run.steps or settings.buffer_size
    )
    # The guard holds two more copies of the state while it checks a graph.
    return Footprint(replay + 3 * state + activations + actions, envs, kept * row + 2 * state)


def _actions_per_state(run: Run) -> int:
    # A setting's name says nothing here, since a user's operator may mean anything by `samples`.
    fields = operator_settings(run.settings["operator"]).model_fields
    counts = [run.settings.get(name) for name, field in fields.items() if mark_of(field, CountsActions)]
    return max([1, *filter(None, counts)])
