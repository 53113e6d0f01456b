"""Playing a policy for some episodes, and filming the first."""

from pathlib import Path

import torch

from viac_ray.errors import UserError
from viac_ray.playback.policy import TrainedPolicy
from viac_ray.playback.rollout import Episode, play
from viac_ray.playback.video import film


def evaluate_policy(policy: TrainedPolicy, episodes: int, video: Path | None = None) -> list[Episode]:
    if video and (video.suffix != ".mp4" or video.is_dir()):
        raise UserError(f"--video is {video}. Name a file that ends in .mp4.")
    torch.set_num_threads(1)  # Training uses one too, and more would only slow a network this small.
    played = []
    if video:
        try:
            video.parent.mkdir(parents=True, exist_ok=True)
            played.append(film(policy, video))
        except OSError as error:
            raise UserError(f"Cannot write --video {video}: {error}") from None
    while len(played) < episodes:
        # As in training's evaluations, an episode must not start from what an earlier one has left.
        batch = 1 if policy.task.habits.carried else episodes - len(played)
        with policy.task.make() as env:
            played += [play(policy, env, len(played) + number) for number in range(batch)]
    return played
