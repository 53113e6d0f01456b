"""A peer's steps a second.

`python peers.py sb3|sbx td3|sac STEPS` learns walker-walk. `python peers.py envpool TASK COUNT STEPS` only
steps that many simulators.
"""

import os
import sys
import time
from importlib import import_module

os.environ.update(MUJOCO_GL="disable", OMP_NUM_THREADS="1", JAX_PLATFORMS="cpu")

WARM_UP = 500


def learning(library: str, algorithm: str, steps: int) -> float:
    import gymnasium as gym
    import shimmy

    gym.register_envs(shimmy)
    env = gym.wrappers.FlattenObservation(gym.make("dm_control/walker-walk-v0"))
    learner = getattr(import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[library]), algorithm.upper())
    sizes = {
        "batch_size": 256,
        "train_freq": 1,
        "gradient_steps": 1,
        "policy_kwargs": {"net_arch": [256, 256]},
    }
    model = learner("MlpPolicy", env, learning_starts=WARM_UP, seed=0, device="cpu", **sizes)
    model.learn(WARM_UP + 200)  # JAX compiles here.
    started = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - started)


def simulating(task: str, count: int, steps: int) -> float:
    import envpool
    import numpy as np

    name = task.title().replace("-", "").replace("_", "") + "-v1"
    envs = envpool.make_gymnasium(name, num_envs=count, num_threads=1)
    space = envs.action_space
    actions = np.random.default_rng(0).uniform(space.low, space.high, (steps, count, *space.shape))
    envs.reset()
    started = time.process_time()
    for action in actions:
        envs.step(action)
    return count * steps / (time.process_time() - started)


if __name__ == "__main__":
    library, what, *counts = sys.argv[1:]
    sizes = map(int, counts)
    print(simulating(what, *sizes) if library == "envpool" else learning(library, what, *sizes))
