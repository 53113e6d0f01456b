"""Films one episode as an MP4, at the speed of the simulation."""

import sys
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path

import gymnasium as gym
import imageio
import numpy as np

from viac_ray.envs.make import Task
from viac_ray.envs.wrapping import dm_control_of
from viac_ray.errors import UserError, one_line
from viac_ray.playback import opengl
from viac_ray.playback.policy import TrainedPolicy
from viac_ray.playback.rollout import Episode, play

WIDTH, HEIGHT = 640, 480
FRAMES_PER_SECOND = 30  # Roughly: a faster simulation has steps skipped.


def film(policy: TrainedPolicy, path: Path) -> Episode:
    """Episode 0. Call it before anything imports MuJoCo."""
    can_draw = opengl.choose_opengl()
    try:
        env, render, rate = _camera(policy.task)
    except (TypeError, gym.error.Error) as error:
        raise _cannot_film(policy, one_line(error)) from None
    rate /= policy.task.recipe.repeat
    stride, ticks = max(1, round(rate / FRAMES_PER_SECOND)), count()

    def shoot() -> None:
        if next(ticks) % stride == 0:
            try:
                frame = np.asarray(render())
            except Exception as error:  # The environment's own code, or a graphics driver's.
                needs_opengl = not can_draw and "mujoco" in sys.modules
                raise _cannot_film(policy, one_line(error), needs_opengl=needs_opengl) from None
            if frame.ndim != 3:
                raise _cannot_film(policy, "its render() returns no image")
            writer.append_data(frame)

    # Made aside, so that a failure leaves no half of a video.
    with env, tempfile.TemporaryDirectory(dir=path.parent, prefix=".viac-") as aside:
        draft = Path(aside) / "video.mp4"
        with imageio.get_writer(draft, fps=rate / stride, macro_block_size=2) as writer:
            episode = play(policy, env, 0, shoot)
        draft.replace(path)
    return episode


def _camera(task: Task) -> tuple[gym.Env, Callable[[], object], float]:
    """An environment, what draws it, and its steps per second."""
    env = task.make()
    if simulation := dm_control_of(env):
        # Not shimmy's render_fps, which is the step in milliseconds. Camera 0 follows the body.
        physics, seconds = simulation.physics, simulation.control_timestep()
        return (
            env,
            lambda: physics.render(HEIGHT, WIDTH, camera_id=min(0, physics.model.ncam - 1)),
            1 / seconds,
        )
    env.close()
    env = task.make(render_mode="rgb_array")
    return env, env.render, env.metadata.get("render_fps") or FRAMES_PER_SECOND


def _cannot_film(policy: TrainedPolicy, cause: str, *, needs_opengl: bool = False) -> UserError:
    advice = opengl.ADVICE if needs_opengl else 'It must support render_mode="rgb_array".'
    return UserError(f"Cannot film {policy.run.settings['env']} ({cause}). {advice}")
