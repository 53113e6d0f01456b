"""Checkpoints that 0.2.0 wrote open and go on. `expected.json` has what 0.2.0 itself went on to reach."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.tune.utils.serialization import TuneFunctionDecoder

from viac_ray import VITD3

STORED = Path(__file__).parent / "released_0_2_0"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def assert_acts_as_it_did(module, expected):
    actions = module.forward_inference({"obs": expected["obs"]})["actions"]
    np.testing.assert_allclose(actions, expected["actions"], rtol=1e-5)


@pytest.mark.parametrize("name", EXPECTED)
def test_an_algorithm_opens_whole_and_goes_on(name):
    algo = Algorithm.from_checkpoint(str(STORED / name))
    stored = pickle.loads((STORED / name / "algorithm_state.pkl").read_bytes())["pack"]
    loaded = algo.get_state()["pack"]
    np.testing.assert_equal(loaded["replay"], stored["replay"])
    assert loaded["endings"] == stored["endings"]
    for new, old in zip(loaded["arrays"], stored["arrays"], strict=True):
        agent = [key for key in old if key.startswith("agent.")]
        np.testing.assert_equal([new[key] for key in agent], [old[key] for key in agent])
    assert_acts_as_it_did(algo.get_module(), EXPECTED[name])

    result = algo.train()
    assert result["training_iteration"] == 2
    for index, expected in EXPECTED[name]["next_result"].items():
        got = {key: value for key, value in result["runs"][index].items() if not key.startswith("perf/")}
        assert (got["state"], got["seed"]) == (expected["state"], expected["seed"])
        # Another processor may round differently.
        assert got | {"state": 0} == pytest.approx(expected | {"state": 0}, rel=1e-4)


def test_a_module_opens():
    assert_acts_as_it_did(RLModule.from_checkpoint(STORED / "module"), EXPECTED["users_operator"])


def test_a_trials_config_is_read_as_tuner_restore_hands_it_over():
    config = TuneFunctionDecoder(allow_cloudpickle=True).decode((STORED / "trial_config.json").read_text())
    assert VITD3(config).pack.runs == VITD3.from_checkpoint(STORED / "users_operator").pack.runs
