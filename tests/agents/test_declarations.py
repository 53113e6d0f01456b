"""An algorithm's one declaration gives its scopes, its typed settings, its memory and its stored policy."""

import json
import subprocess
import sys
from typing import get_type_hints

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from packs import make_pack
from pydantic import ValidationError

from viac_ray.agents.build import agent_class, build_agent, build_policy
from viac_ray.envs.make import load_task
from viac_ray.errors import UserError
from viac_ray.runs import SCOPES, Run, algorithm_settings, resolve, typed_settings, value_of
from viac_ray.settings import ALGORITHMS
from viac_ray.sweep.plan.footprint import footprint

EVERY_ALGORITHM = pytest.mark.parametrize("algorithm", ALGORITHMS)


def run_of(**settings):
    return Run(resolve({"env": "Pendulum-v1"} | settings)[0], seed=0)


def learner_bytes(**settings):
    run = run_of(**settings)
    return footprint(run, load_task(run.settings)).learner


@EVERY_ALGORITHM
def test_an_agent_gets_the_frozen_model_that_it_is_annotated_with(algorithm):
    settings = make_pack(algorithm=algorithm).engine.agent.settings
    assert type(settings) is get_type_hints(agent_class(algorithm))["settings"]
    with pytest.raises(ValidationError, match="frozen"):
        settings.gamma = 0.1


@EVERY_ALGORITHM
@given(
    chosen=st.fixed_dictionaries(
        {},
        optional={
            "critic_lr": st.sampled_from([3e-4, "1e-3"]),
            "update_every": st.sampled_from([1, "1k"]),
            "alpha": st.sampled_from(["AUTO", 0.2]),
            "precision": st.sampled_from(["float32", "tf32"]),
            "max_episode_steps": st.sampled_from([None, 7]),
        },
    )
)
def test_resolving_loses_nothing_that_the_agent_needs(algorithm, chosen):
    model, settings = algorithm_settings(algorithm), run_of(algorithm=algorithm, **chosen).settings
    own = {name: value for name, value in chosen.items() if name in model.model_fields}
    assert typed_settings(settings) == model(env="Pendulum-v1", algorithm=algorithm, **own)
    assert resolve(settings)[0] == settings
    assert (value_of(settings, "alpha_lr") is not ...) == (settings.get("alpha") == "auto")


def test_scopes_follow_from_the_declarations():
    assert SCOPES["gamma"].algorithms == ALGORITHMS
    assert SCOPES["polyak"].algorithms == ("td3", "sac")
    assert SCOPES["noise_clip"].algorithms == ("td3", "td7")
    changed = {name: scope.defaults for name, scope in SCOPES.items() if scope.defaults}
    assert changed == {"critic_lr": {"sac": 1e-3}, "update_every": {"td7": 1000}}


def test_resolving_and_estimating_memory_import_no_torch():
    code = (
        "import sys, viac_ray.agents.algorithms.td7_settings, viac_ray.runs, viac_ray.sweep.plan.footprint;"
        "[viac_ray.runs.default_settings(each) for each in viac_ray.settings.ALGORITHMS];"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@EVERY_ALGORITHM
@pytest.mark.parametrize("hidden_layers", [2, 4])
def test_the_declared_networks_are_about_those_that_are_trained(algorithm, hidden_layers):
    run = run_of(algorithm=algorithm, hidden_layers=hidden_layers)
    agent = build_agent([run], 3, (-1.0,), (1.0,))
    trained = sum(weight.numel() for weight in agent.parameters() if weight.requires_grad)
    networks, square_layers = agent.settings.networks()
    assert networks * square_layers * 256**2 == pytest.approx(trained, rel=0.1)


def test_memory_grows_with_sampled_actions_and_not_with_settings_that_only_share_their_name():
    plain = learner_bytes()
    assert learner_bytes(operator="best_of_n", samples=9) > plain
    assert learner_bytes(operator="expectile", target_samples=9) > plain
    for borrowed in ({}, {"samples": 10**12}, {"target_samples": [1, 2]}):
        assert learner_bytes(operator="operators:BorrowsNames", **borrowed) == plain


@EVERY_ALGORITHM
def test_a_policy_is_rebuilt_from_its_settings_and_weights_alone(algorithm):
    run = Run(run_of(algorithm=algorithm, hidden_size=8, hidden_layers=3).settings, seed=5)
    original = build_agent([run], 5, (-1.0, 0.0), (1.0, 4.0)).policy
    rebuilt = build_policy(run, {name: each[0] for name, each in original.state_dict().items()})
    obs = torch.linspace(-2, 2, 20).view(1, 4, 5)
    assert rebuilt.shape == original.shape
    assert rebuilt(obs).equal(original(obs))


def test_the_order_of_wrappers_survives_sorted_keys_and_is_part_of_the_id():
    run = run_of(wrappers={"b:Inner": None, "a:Outer": {"size": 3}})
    assert run.settings["wrappers"] == [{"b:Inner": {}}, {"a:Outer": {"size": 3}}]
    assert run_of(**json.loads(json.dumps(run.settings, sort_keys=True))).id == run.id
    assert run_of(wrappers={"a:Outer": {"size": 3}, "b:Inner": {}}).id != run.id
    assert run_of(wrappers={}, action_repeat=1).id == run_of(wrappers=[]).id == run_of().id


@pytest.mark.parametrize(
    ("wrappers", "problem"),
    [("a:B", "should map each"), ({"Frames": {}}, "my_module:MyWrapper"), ({"a:B": 4}, "arguments of a:B")],
)
def test_misspelt_wrappers_are_refused(wrappers, problem):
    with pytest.raises(UserError, match=problem):
        run_of(wrappers=wrappers)
