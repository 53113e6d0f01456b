"""Plays a trained policy, on the episodes that training's own evaluation would draw at its step."""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from viac_ray.envs.seeds import episode_seed
from viac_ray.envs.slots import Order, Outcome, Slot, Slots, board_type
from viac_ray.errors import UserError
from viac_ray.playback.policy import TrainedPolicy


@dataclass(frozen=True)
class Episode:
    reward: float
    steps: int
    physics_error: bool  # It ended there, with the reward so far, as in training's evaluations.


def play(
    policy: TrainedPolicy, env: gym.Env, number: int, on_state: Callable[[], None] = lambda: None
) -> Episode:
    """Calls `on_state` after the reset and after each step."""
    board = np.zeros(1, board_type(policy.task))
    slot = Slot(policy.task, board, env)
    slot.give_state(policy.carried)
    slots = Slots(policy.task, board, [0], {0: slot})
    board["seed"], board["order"] = episode_seed(policy.run.seed, "eval", policy.step, number), Order.RESET
    reward, steps = 0.0, 0
    while not (faults := slots.carry_out()):
        on_state()
        if board["order"][0] == Order.STEP:
            reward, steps = reward + float(board["reward"][0]), steps + 1
        if board["outcome"][0] != Outcome.OK:
            return Episode(reward, steps, physics_error=False)
        board["action"], board["order"] = policy(board["obs"]), Order.STEP
        if not np.isfinite(board["action"]).all():
            raise UserError(f"The action of {policy.run.name} is not finite: the run has diverged.")
    if board["outcome"][0] == Outcome.PHYSICS_ERROR and board["order"][0] == Order.STEP:
        return Episode(reward, steps, physics_error=True)
    raise UserError(f"{policy.run.settings['env']} failed in episode {number}: {faults[0].cause}")
