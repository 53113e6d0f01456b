"""A peer's steps a second on walker-walk: `python peers.py sb3|sbx td3|sac STEPS`."""

import os
import sys
import time
from importlib import import_module

os.environ.update(MUJOCO_GL="disable", OMP_NUM_THREADS="1", JAX_PLATFORMS="cpu")

WARM_UP = 500


def main(library: str, algorithm: str, steps: int) -> None:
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
    print(steps / (time.perf_counter() - started))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
