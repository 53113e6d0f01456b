"""`viac eval`: evaluate or film a trained policy."""

from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated

import typer

from viac_ray.cli.commands.options import Storage
from viac_ray.errors import UserError


def eval(
    name: Annotated[str, typer.Argument(help="The sweep's name, or the path of a policy.safetensors.")],
    run: Annotated[str | None, typer.Argument(help="A run's name, its id, or the start of its id.")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="Deterministic episodes to play.")] = 10,
    video: Annotated[Path | None, typer.Option(metavar="FILE.mp4", help="Film the first episode.")] = None,
    storage: Storage = None,
) -> None:
    """Play a run's policy from its last checkpoint. Needs no display, and starts no Ray."""
    if video and (video.suffix != ".mp4" or video.is_dir()):
        raise UserError(f"--video is {video}. Name a file that ends in .mp4.")
    import torch

    from viac_ray.playback.policy import load_policy
    from viac_ray.playback.rollout import play
    from viac_ray.playback.video import film

    torch.set_num_threads(1)  # As in training. More only slow a network this small.
    policy, played = load_policy(name, run, storage), []
    print(f"{policy.run.name}, at step {policy.step:,}", flush=True)
    if video:
        try:
            video.parent.mkdir(parents=True, exist_ok=True)
            played.append(film(policy, video))
        except OSError as error:
            raise UserError(f"Cannot write --video {video}: {error}") from None
        print(f"Wrote {video}")
    while len(played) < episodes:
        # As in training's evaluations, an episode must not start from what an earlier one has left.
        batch = 1 if policy.task.habits.carried else episodes - len(played)
        with policy.task.make() as env:
            played += [play(policy, env, len(played) + number) for number in range(batch)]
    for number, episode in enumerate(played):
        cut = ", cut short by a physics error" * episode.physics_error
        print(f"  episode {number}: return {episode.reward:.2f} in {episode.steps:,} steps{cut}")
    returns = [episode.reward for episode in played]
    spread = f", standard deviation {stdev(returns):.2f}" if episodes > 1 else ""
    print(f"Mean return {fmean(returns):.2f}{spread}")
