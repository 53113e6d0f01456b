import os
import subprocess
import sys
from ctypes.util import find_library

import gymnasium as gym
import imageio
import numpy as np
import pytest
import toys
from typer.testing import CliRunner

from viac_ray.cli.main import app
from viac_ray.errors import UserError
from viac_ray.playback import opengl

WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from viac_ray.cli.main import main; main()"


class Painted(toys.Reach):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((32, 48, 3), 200, np.uint8)


def arguments(trained, *options):
    return [
        "eval",
        "tiny",
        trained.run.id,
        "--storage",
        trained.storage,
        "--episodes",
        "2",
        *map(str, options),
    ]


def eval_here(trained, *options):
    return CliRunner().invoke(app, arguments(trained, *options), catch_exceptions=False).output


def eval_apart(trained, *options, **environment):
    command = [sys.executable, "-c", WITHOUT_RAY, *arguments(trained, *options)]
    headless = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", "MUJOCO_GL")}
    return subprocess.run(command, env=headless | environment, capture_output=True, text=True)


def read_video(path):
    with imageio.get_reader(path) as video:
        return np.array(list(video.iter_data()), float), video.get_meta_data()["fps"]


@pytest.mark.skipif(not find_library("OSMesa"), reason="needs libosmesa6")
def test_dm_control_is_filmed_with_no_display_or_the_missing_package_is_named(train, tmp_path):
    trained, video = train(env="cartpole-swingup", max_episode_steps=12), tmp_path / "films/pole.mp4"
    broken = eval_apart(trained, "--video", video, MUJOCO_GL="glfw")
    assert broken.returncode == 2
    assert "apt install libosmesa6" in broken.stderr
    assert list(video.parent.iterdir()) == []

    done = eval_apart(trained, "--video", video)
    assert done.returncode == 0, done.stderr
    assert f"Mean return {trained.logged:.2f}," in done.stdout
    frames, rate = read_video(video)
    assert frames.shape == (5, 480, 640, 3)  # Every third of 13 states, 10 ms apart.
    assert rate == pytest.approx(100 / 3, abs=0.01)
    assert frames[0].std() > 10
    assert (frames[0] != frames[-1]).any()


def test_a_gymnasium_environment_draws_itself_and_needs_no_opengl(train, tmp_path, monkeypatch):
    monkeypatch.setattr(opengl, "HEADLESS", ())
    monkeypatch.setitem(
        gym.registry, "Painted-v0", gym.envs.registration.EnvSpec("Painted-v0", Painted, max_episode_steps=5)
    )
    trained = train(env="Painted-v0")
    assert f"Mean return {trained.logged:.2f}," in eval_here(trained, "--video", tmp_path / "a.mp4")
    frames, rate = read_video(tmp_path / "a.mp4")
    assert (frames.shape, rate) == ((6, 32, 48, 3), 10)
    assert frames.mean() == pytest.approx(200, abs=3)


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_what_cannot_be_filmed_is_explained(train, tmp_path, monkeypatch):
    monkeypatch.setattr(opengl, "HEADLESS", ())
    trained = train()
    assert f"Mean return {trained.logged:.2f}," in eval_here(trained)
    with pytest.raises(UserError, match='support render_mode="rgb_array"'):
        eval_here(trained, "--video", tmp_path / "a.mp4")
    with pytest.raises(UserError, match=r"ends in \.mp4"):
        eval_here(trained, "--video", tmp_path / "a.gif")
