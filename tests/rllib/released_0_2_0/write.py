"""Wrote these checkpoints, with viac-ray 0.2.0 and tests/support on the path. Do not run it on later code."""

import json
from pathlib import Path

import numpy as np
from ray.tune.utils.serialization import TuneFunctionEncoder

from viac_ray import TD7Config, VISACConfig, VITD3Config
from viac_ray.envs.seeds import episode_seed

HERE = Path(__file__).resolve().parent
OBS = [[0.1, -0.2], [0.7, 0.4]]


def small(config, env="toys:Reach-v0"):
    sizes = {"hidden_size": 4, "batch_size": 8, "learning_starts": 20, "eval_every": 30, "update_every": 1}
    return config.environment(env).learners(num_gpus_per_learner=0).training(eval_episodes=1, **sizes)


cursed = {"fault": "nan", "seeds": [episode_seed(2, "train", 0)]}
configs = {
    "td7_without_a_seed": small(TD7Config()).training(target_update_every=5, buffer_size=25),
    "users_operator": small(VITD3Config()).training(operator="operators:Bolder").debugging(seed=3),
    "pack_with_an_ended_run": small(VISACConfig(), "toys:Faulty-v0")
    .environment(env_config=cursed)
    .pack([{"seed": 1, "expectile": 0.6}, {"seed": 2}]),
}
expected = {}
for name, config in configs.items():
    algo = config.build_algo()
    algo.train()
    algo.save_to_path(HERE / name)
    actions = algo.get_module().forward_inference({"obs": np.float32(OBS)})["actions"].tolist()
    if name == "users_operator":
        algo.get_module().save_to_path(HERE / "module")
        (HERE / "trial_config.json").write_text(json.dumps(config.to_dict(), cls=TuneFunctionEncoder))
    runs = algo.train()["runs"]
    for run in runs.values():
        run.pop("perf/steps_per_second", None)
    expected[name] = {"obs": OBS, "actions": actions, "next_result": runs}
(HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
