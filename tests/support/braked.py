"""An environment that is slow while the file named by BRAKE exists, so that a blow always lands mid-run."""

import os
import time
from pathlib import Path

import gymnasium as gym
from toys import Reach


class Braked(Reach):
    def step(self, action):
        if "BRAKE" in os.environ and Path(os.environ["BRAKE"]).exists():
            time.sleep(0.1)
        return super().step(action)


gym.register("Braked-v0", entry_point="braked:Braked", max_episode_steps=20)
